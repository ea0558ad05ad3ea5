import base64
import json
import random

import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from gridwarden.events.errors import InputError
from gridwarden.events.outputs import Alert
from gridwarden.streams.codecs.arrow_records import write_table
from tests.builders import (
    PHASE_LOST,
    as_json,
    healthy,
    json_records,
    reading,
    series,
    simulated,
    steps_of,
)
from tests.live.service import eventually, replayed


@pytest.mark.parametrize("way", ["client", "keyed", "unkeyed", "mixed arrow", "arrow by meter"])
def test_however_readings_are_sent_the_alerts_are_those_of_replay(service, way):
    registry, readings = simulated(120, 60, seed=1)
    expected = replayed(topology=registry[:80], readings=readings)
    assert len(expected) > 50
    service.start_worker()
    service.start_worker()
    eventually(lambda: all(service.heads("progress")))

    service.client.publish("topology", registry[:80])
    anywhere = random.Random(0)
    if way == "client":
        service.client.publish("readings", readings)
    elif way == "keyed":
        service.produce(json_records(readings))
    elif way == "unkeyed":
        service.produce(
            json_records(readings, keyed=False), partition=lambda: anywhere.randrange(4)
        )
    else:
        readings = readings.sort_by("meter_id") if way == "arrow by meter" else readings
        cuts = [readings[start : start + 37] for start in range(0, readings.num_rows, 37)]
        service.produce([(cut["meter_id"][0].as_py(), write_table(cut)) for cut in cuts])
    service.assert_alerts(expected)


def test_publish_and_subscribe_give_the_real_files_alerts(service, public_data):
    options = ["--readings", public_data / "transformer-telemetry" / "readings.csv"]
    options += ["--nominal-voltage", 240]
    expected = service.command("replay", *options).stdout.splitlines()
    service.start_worker()
    assert b"9,140 published" in service.command("publish", *options).stderr
    service.alerts(len(expected))
    assert (
        service.command("subscribe", "--from-start", "--timeout", 2).stdout.splitlines() == expected
    )


def test_bad_records_are_dead_lettered_and_their_neighbours_processed(service):
    service.start_worker()
    # Some of these meters' records are forwarded, which must not cost them their bytes.
    meters = [f"M-{number}" for number in range(6)]
    expected = {b"not json": "malformed", b"x" * 100_000: "too_large"}
    records = [("junk", value) for value in expected]
    for meter in meters:
        late, conflicting = as_json(reading(-99, meter)), as_json(reading(1, meter, ua=1))
        expected |= {late: "too_late", conflicting: "conflict"}
        good = list(map(as_json, series({}, {}, PHASE_LOST, meter=meter)))
        records += [(meter, value) for value in [*good[:2], late, conflicting, good[1], good[2]]]
    service.produce(records)
    service.produce([("M-1", b'{"meter_id": "M-1", "nominal": 230}')], "topology")
    expected[b'{"meter_id": "M-1", "nominal": 230}'] = "malformed"

    letters = service.gather(service.client.dead_letters, len(expected))
    assert len(letters) == len(expected)
    assert {base64.b64decode(letter.payload): letter.reason for letter in letters} == expected
    assert sorted(alert.subject for alert in service.alerts(len(meters))) == meters
    for letter in letters[:3]:
        service.offsets.assign([TopicPartition(letter.topic, letter.partition, letter.offset)])
        assert service.offsets.poll(30).value() == base64.b64decode(letter.payload)


def test_alerts_are_cloud_events_and_offsets_show_in_kafka(service):
    service.start_worker()
    alerts = service.client.subscribe(timeout=120)
    service.client.publish("readings", series({}, PHASE_LOST))
    alert = next(alerts)
    topic = f"{service.prefix}.alerts.meter"
    service.offsets.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(4)])
    record = service.offsets.poll(30)
    headers = dict(record.headers())
    assert Alert(**json.loads(record.value())) == alert
    assert (headers["ce_id"], headers["ce_specversion"]) == (alert.id.encode(), b"1.0")
    partitions = [TopicPartition(f"{service.prefix}.readings", number) for number in range(4)]
    eventually(lambda: sum(max(p.offset, 0) for p in service.offsets.committed(partitions)) == 2)


def test_a_meter_falls_silent_while_meters_of_other_shards_report(service):
    service.start_worker()
    others = [reading(step, f"M-{meter}") for step in range(20) for meter in range(2, 5)]
    service.client.publish("readings", [*series(*healthy(6)), *others])
    (raised,) = service.alerts(1)
    assert (raised.subject, steps_of([raised])) == ("M-1", [("silent", "raised", 8.5)])
    service.client.publish("readings", reading(20))
    assert [alert.state for alert in service.alerts(2)] == ["raised", "cleared"]


def test_the_client_sends_nothing_if_one_event_is_invalid(service):
    with pytest.raises(InputError, match=r"event 1 of readings: time: .*timezone"):
        service.client.publish("readings", [reading(0), reading(1) | {"time": "2027-01-02T08:00"}])
    with pytest.raises(InputError, match="no stream 'reading'"):
        service.client.publish("reading", [])
    assert service.unread() == 0
