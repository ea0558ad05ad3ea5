import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridwarden.console.bodies import MOST_BODY_BYTES, events_in
from gridwarden.console.lanes import MOST_WAITING_BYTES
from gridwarden.events.columns import to_table
from gridwarden.events.errors import InputError
from gridwarden.events.readings import Reading
from gridwarden.streams.codecs import Record, arrow_records
from gridwarden.streams.codecs.decoding import decode
from gridwarden.streams.topics import READINGS
from tests.console.site import NOW, READING, bearer
from tests.live.service import eventually

FAULT = {"fault_id": "F-1", "time": READING["time"], "region": "Hope", "attributes": {"n": 120}}
DEVICE = {"type": "device", "grid_id": "g", "device": "trafo/0"}
TRICKY = st.text('"\\,[]{} \né', min_size=1, max_size=6)
EXTRA = st.recursive(TRICKY | st.none(), lambda s: st.lists(s) | st.dictionaries(TRICKY, s))
READING_LISTS = st.lists(
    st.builds(lambda name, more: READING | {"meter_id": name, "more": more}, TRICKY, EXTRA),
    max_size=4,
)


def meters_in_kafka(site, start):
    records = [Record(n, 0, None, value) for n, value in enumerate(site.records("readings"))]
    names = decode(READINGS, ("", 0), records).table["meter_id"].to_pylist() if records else []
    return sorted(name for name in names if name.startswith(start))


def readings(start, count):
    return [READING | {"meter_id": f"{start}{n:05}"} for n in range(count)]


@given(READING_LISTS, st.sampled_from([None, 2, "\t"]), st.booleans(), st.data())
def test_a_list_is_read_as_a_json_parser_reads_it(events, indent, escaped, data):
    text = json.dumps(events, indent=indent, ensure_ascii=escaped)
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(TRICKY | st.just("")) + text[at + data.draw(st.booleans()) :]
    for body in (text, damaged):
        try:
            expected = [Reading.model_validate_json(json.dumps(each)) for each in json.loads(body)]
        except ValueError:
            with pytest.raises(InputError):
                events_in(READINGS, body.encode())
        else:
            assert events_in(READINGS, body.encode()) == to_table(Reading, expected)


def test_kafka_has_every_event_of_concurrent_requests_once_they_are_accepted(site):
    batches = [readings(f"many{n}-", size) for n, size in enumerate([1, 70, 9000, 3] * 4)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda each: site.http.post("/api/readings", json=each), batches))
    assert [(a.status_code, a.json()["accepted"]) for a in answers] == [
        (202, len(batch)) for batch in batches
    ]
    assert meters_in_kafka(site, "many") == sorted(e["meter_id"] for b in batches for e in b)


def test_one_invalid_event_is_named_and_nothing_is_sent(site):
    events = readings("half", 9000)
    events[8500]["time"] = "2027-01-02T08:00:00"
    answer = site.http.post("/api/readings", json=events)
    assert answer.status_code == 422
    assert answer.json()["detail"].startswith("event 8500 of readings: time")
    assert meters_in_kafka(site, "half") == []


def test_readings_may_come_as_arrow(site):
    table = pa.table({"meter_id": ["arrow1", "arrow2"], "time": [NOW, NOW], "ua": [230, 0]})
    assert site.http.post("/api/readings", content=arrow_records.write_table(table)).is_success
    bad = table.set_column(0, "meter_id", [["arrow3", ""]])
    refused = site.http.post("/api/readings", content=arrow_records.write_table(bad))
    assert (refused.status_code, refused.json()["detail"][:5]) == (422, "row 1")
    assert meters_in_kafka(site, "arrow") == ["arrow1", "arrow2"]


def test_curl_needs_no_content_type_and_a_saved_file_may_have_a_mark(site):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    body = f"{json.dumps([FAULT], indent=1)}\r\n".encode("utf-8-sig")
    assert site.http.post("/api/faults", content=body, headers=form).status_code == 202
    assert json.loads(site.records("faults")[-1])["attributes"] == {"n": "120"}
    assert (
        site.http.post("/api/assess", content='{"grid_id": "g"}', headers=form).status_code == 202
    )


def test_topology_takes_changes_of_every_type(site):
    changes = [{"meter_id": "M-1"}, {"type": "regions", "regions": [{"name": "Hope"}]}]
    assert site.http.post("/api/topology", json=changes).json() == {"accepted": 2}
    assert {json.loads(value)["type"] for value in site.records("topology")} == {"meter", "regions"}


def test_a_label_is_recorded_as_its_senders(guarded):
    label = {"task": "cause", "event_id": "F-1", "label": "wind", "time": READING["time"]}
    guarded.http.post("/api/labels", json=[label | {"by": "ana"}], headers=bearer("publisher"))
    assert "ana" not in (authors := [json.loads(each)["by"] for each in guarded.records("labels")])
    assert "headend" in authors


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("readings", lambda: json.dumps(READING), 422, "JSON list"),
        ("readings", lambda: json.dumps([READING]).encode("utf-16"), 422, "UTF-8"),
        ("readings", lambda: "[" * 30_000 + "]" * 30_000, 422, "event 0"),
        ("readings", lambda: "[" + "{}," * 100_000 + "{}]", 413, "100,000"),
        ("readings", lambda: iter([b" " * 2**20] * 9), 413, "8,388,608"),
        ("faults", lambda: json.dumps([FAULT | {"note": "x" * 70_000}]), 422, "65,536"),
        ("assess", lambda: " " * 70_000, 413, "65,536"),
        ("assess", lambda: "[" * 30_000, 422, "not JSON"),
        ("assess", lambda: '{"grid_id": "g", "device": "\\ud800"}', 422, "not JSON"),
        ("grids", lambda: json.dumps([DEVICE | {"tap": 10**30}]), 422, "tap"),
        ("readings?" + "x" * 5000, lambda: "[]", 414, "4,096"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_is_past_a_limit_is_refused_with_the_cause(site, path, body, status, cause):
    answer = site.http.post(f"/api/{path}", content=body())
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


def offer(stack, site, size):
    """The status that a request gets before it has sent any of its body."""
    address = "127.0.0.1", site.http.base_url.port
    connection = stack.enter_context(socket.create_connection(address, 60))
    lines = "Host: localhost", "Expect: 100-continue", f"Content-Length: {size}"
    connection.sendall("\r\n".join(["POST /api/readings HTTP/1.1", *lines, "", ""]).encode())
    return int(connection.recv(12)[-3:])


def test_a_body_that_declares_too_much_is_refused_unread(site):
    with ExitStack() as stack:
        assert offer(stack, site, 10**12) == 413


def test_a_full_lane_answers_429_while_others_flow_and_then_recovers(site):
    def post():
        return site.http.post("/api/readings", json=[READING])

    with ExitStack() as stack:
        for _ in range(MOST_WAITING_BYTES // MOST_BODY_BYTES):
            assert offer(stack, site, MOST_BODY_BYTES) == 100
        assert (post().status_code, post().headers["Retry-After"]) == (429, "1")
        assert site.http.post("/api/faults", json=[FAULT]).status_code == 202
    eventually(lambda: post().status_code == 202)
    assert "traceback" not in site.log.read_text()


def test_a_full_broker_is_back_pressure_and_not_an_outage(site):
    forecast = {"region": "Hope", "time": READING["time"], "attributes": {"note": "x" * 60_000}}
    assert site.http.post("/api/weather", json=[forecast] * 40).status_code == 202
    assert site.http.post("/api/weather", json=[forecast]).status_code == 429
    assert len(site.records("weather")) == 40
