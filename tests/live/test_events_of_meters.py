from collections import Counter

import pyarrow.compute as pc
import pytest

from gridwarden.events.meter_events import MeterEvent
from tests.builders import DEAD, START, STEP, json_records, reading, table, volts
from tests.live.service import eventually, replayed

GASP, RESTORED, SAG, SAG_END = "3.26.0.85", "3.26.0.216", "3.26.131.223", "3.26.131.224"
METERS, STEPS = 24, 40


def history():
    """Outages and sags that events tell of first, alone or last, or that readings end."""
    stories = [
        ({0.5: GASP, 2.5: RESTORED}, {1: DEAD, 2: DEAD}),
        ({0.2: GASP, 0.7: RESTORED}, {}),
        ({0.5: GASP}, {1: DEAD}),
        ({1.5: GASP, 2.5: RESTORED}, {1: DEAD, 2: DEAD}),
        ({0.5: SAG, 1.5: SAG_END}, {1: volts(231) | {"ua": 190}}),
        ({0.5: SAG}, {}),
    ]
    readings, events = [], []
    for number in range(METERS):
        meter, start, (said, shown) = f"M-{number}", 5 + number, stories[number % len(stories)]
        readings += [reading(step, meter, **shown.get(step - start, {})) for step in range(STEPS)]
        events += [
            {"meter_id": meter, "time": START + (start + step) * STEP, "code": code}
            for step, code in said.items()
        ]
    return table(readings).sort_by("time"), table(events, MeterEvent).sort_by("time")


def expected_of(readings, events):
    alerts = replayed(readings=readings, meter_events=events)
    assert Counter(alert.state for alert in alerts) == {"raised": METERS, "cleared": METERS}
    assert {"event_code" in alert.evidence for alert in alerts} == {True, False}
    return alerts


def test_events_that_come_as_they_happen_give_the_alerts_of_replay(service):
    readings, events = history()
    # Each turn waits for the worker, so a few meters' stories must do.
    until = START + 14 * STEP
    streams = {"readings": readings, "meter_events": events}
    streams = {name: rows.filter(pc.field("time") < until) for name, rows in streams.items()}
    service.start_worker()
    for name, rows in in_turns(streams):
        service.client.publish(name, rows)
        eventually(lambda name=name: not service.unread(name))
    service.assert_alerts(replayed(**streams))


def in_turns(streams):
    times = sorted({time for rows in streams.values() for time in rows["time"].to_pylist()})
    for time in times:
        for name, rows in streams.items():
            if part := rows.filter(pc.field("time") == time):
                yield name, part


@pytest.mark.parametrize("way", ["client", "keyed"])
def test_a_backlog_of_both_topics_gives_the_alerts_of_replay(service, way):
    readings, events = history()
    for name, rows in ("readings", readings), ("meter_events", events):
        if way == "client":
            service.client.publish(name, rows)
        else:
            service.produce(json_records(rows), name)
    service.start_worker()
    service.assert_alerts(expected_of(readings, events))
