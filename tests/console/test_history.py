import csv
import io
import json
import socket
from contextlib import ExitStack
from datetime import timedelta

import pytest

from tests.console.site import NOW, READING, alert, bearer, dead_letter, incident, news


def exported(site, name, **query):
    answer = site.http.get(f"/api/{name}.csv", params=query)
    return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"), newline="")))


def test_pages_and_the_export_give_every_match_once_newest_first(site):
    site.store(*(alert(f"P-{n}", n, kind="paged") for n in range(620)), alert("P-other"))
    subjects, query = [], {"kind": "paged", "limit": 200}
    while query.get("cursor", True):
        page = site.http.get("/api/alerts", params=query).json()
        subjects += [item["subject"] for item in page["items"]]
        query["cursor"] = page["next"]
    assert subjects == [f"P-{n}" for n in reversed(range(620))]
    assert [row["subject"] for row in exported(site, "alerts", kind="paged")] == subjects
    assert len(exported(site, "alerts", kind="paged", limit=300)) == 300


@pytest.mark.parametrize("query", ["limit=1001", "since=2027-01-02T08:00:00", "severty=high"])
def test_a_query_that_could_mislead_is_refused(site, query):
    answer = site.http.get(f"/api/alerts?{query}")
    assert answer.status_code == 422
    assert query.partition("=")[0] in answer.json()["detail"]


def test_text_stays_text_in_a_spreadsheet(site):
    cells = {text: f"'{text}" for text in ("=1+1", "+1", "-1", "@A1", "＝1", "007", "12E3")}
    cells |= {"9" * 18: "'" + "9" * 18, "a;=1": "a;'=1", "a\n=1": "a\n'=1"}
    cells |= {text: text for text in ('M-1, "north"', "变压器", "42")}
    site.store(*(alert(text, -n, kind="cells") for n, text in enumerate(cells)))
    rows = exported(site, "alerts", kind="cells")
    assert [row["subject"] for row in rows] == list(cells.values())
    assert rows[0]["confidence"] == "0.9"
    site.store(incident("=F-1", kind="cells"))
    (row,) = exported(site, "incidents", kind="cells")
    assert (row["title"], row["location_name"], row["cause_label"]) == ("'=F-1", "'=F-1", "")


def test_events_resume_after_the_last_one_seen(site):
    forged = "S-2\n\nevent: incident\rdata: {}"
    with site.events() as events:
        site.store(alert("S-1"), alert(forged))
        (_, first, _), (name, _, second) = news(events, 2)
    assert (name, second["subject"]) == ("alert", forged)
    site.store(alert("S-3"))
    with site.events({"Last-Event-ID": first}, after="overruled") as events:
        assert [data["subject"] for *_, data in news(events, 2)] == [forged, "S-3"]


def test_events_follow_on_from_a_page_and_only_of_the_kinds_asked_for(site):
    position = site.http.get("/api/incidents").json()["position"]
    site.store(*(alert(f"K-{n}") for n in range(500)), incident("K"))
    with site.events(after=position, kinds="incident") as events:
        ((name, _, data),) = news(events, 1)
    assert (name, data["id"]) == ("incident", "K")


def test_a_position_that_the_history_does_not_reach_gives_a_reset(site):
    with site.events(after="long-gone") as events:
        assert news(events, 1)[0][0] == "reset"
        site.store(alert("R-1"))
        assert news(events, 1)[0][2]["subject"] == "R-1"


def test_a_stalled_subscriber_holds_up_no_one_and_loses_nothing(site):
    flood = [alert(f"B-{n}", evidence={"summary": "x" * 20_000}) for n in range(600)]
    with site.events() as stalled, site.events() as reading:
        for start in range(0, len(flood), 100):
            site.store(*flood[start : start + 100])
        for subscriber in (reading, stalled):
            assert [data["id"] for *_, data in news(subscriber, 600)] == [a.id for a in flood]


def test_subscribers_are_limited(guarded):
    lines = "Host: localhost", "Authorization: " + bearer("viewer")["Authorization"], "", ""
    statuses = []
    with ExitStack() as stack:
        for _ in range(201):
            address = "127.0.0.1", guarded.http.base_url.port
            connection = stack.enter_context(socket.create_connection(address, 60))
            connection.sendall("\r\n".join(["GET /api/events HTTP/1.1", *lines]).encode())
            statuses.append(connection.recv(12)[-3:])
    assert statuses == [b"200"] * 200 + [b"429"]


def test_an_action_is_in_kafka_under_its_operators_name(guarded):
    guarded.store(incident("A", claims=[{"task": "cause", "predicted": None}]))

    def act(name="A", **action):
        path = f"/api/incidents/{name}/actions"
        return guarded.http.post(path, json=action, headers=bearer("operator")).status_code

    before = len(guarded.records("internal.actions"))
    assert act("missing", action="acknowledge") == 404
    assert act(action="acknowledge", by="vera") == 422
    assert act(action="shelve") == 422
    assert act(action="confirm") == 409
    guarded.store(incident("B", merged_into="A", claims=[{"task": "cause", "predicted": "wind"}]))
    assert act("B", action="confirm") == 409
    assert act(action="shelve", until=(NOW + timedelta(days=1)).isoformat(), text="works") == 202
    (action,) = map(json.loads, guarded.records("internal.actions")[before:])
    assert (action["by"], action["incident_id"], action["text"]) == ("ana", "A", "works")


def test_a_dead_letter_is_listed_and_sent_again_as_it_was(site):
    payload = json.dumps(READING | {"meter_id": "again"}).encode()
    site.store(dead_letter("D-1", f"{site.prefix}.readings", payload))
    site.store(dead_letter("D-2", f"{site.prefix}.internal.actions", payload))
    assert {"D-1", "D-2"} <= {d["id"] for d in site.http.get("/api/dead-letters").json()["items"]}
    statuses = [site.http.post(f"/api/dead-letters/D-{n}/redrive").status_code for n in (1, 2, 3)]
    assert statuses == [202, 422, 404]
    assert site.records("readings").count(payload) == 1
