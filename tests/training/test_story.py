from collections import defaultdict
from datetime import timedelta

import pyarrow as pa

from gridwarden.agents.replay import replay
from gridwarden.streams.outgoing import checked_tables
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import stream_named
from gridwarden.training.story import Story
from tests.builders import START


def test_the_first_trip_comes_within_seconds_and_is_restored():
    story, parts = Story(), defaultdict(list)
    for second in range(85):
        for name, events in story.second(second, START + timedelta(seconds=second)):
            for stream, table in checked_tables(stream_named(name), events):
                parts[stream.name].append(table)
    assert parts.pop("labels")
    streams = {name: pa.concat_tables(tables) for name, tables in parts.items()}
    alerts = [alert for outcome in replay(streams, Settings()) for alert in outcome.alerts]
    assert {alert.source for alert in alerts} == {
        "meter",
        "fault",
        "outage",
        "equipment",
        "dispatch",
    }
    lost = [a for a in alerts if a.kind == "supply_loss" and a.evidence["feeder"] == "East-Inn"]
    for state, second in ("raised", 7), ("cleared", 80):
        then = START + timedelta(seconds=second)
        assert len({a.subject for a in lost if (a.state, a.time) == (state, then)}) == 96
