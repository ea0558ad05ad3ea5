from collections import defaultdict
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.agents.jobs import JOBS
from gridwarden.agents.replay import Replay, replay
from gridwarden.agents.replay.cutting import Pace
from gridwarden.agents.replay.served import Served
from gridwarden.events.adoptions import Adoption
from gridwarden.streams.codecs.origins import PARTITION, POSITION
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.settings import Settings
from gridwarden.training.regions.traffic import Territory
from tests.builders import START, reading, simulated, table


class Clock:
    def __init__(self):
        self.now = 0.0

    def pace(self, speed):
        return Pace(speed, lambda: self.now, self.sleep)

    def sleep(self, seconds):
        self.now += seconds


def test_each_event_waits_for_its_time_but_not_for_a_clock_years_ahead():
    clock = Clock()
    pace, shown_at = clock.pace(60), []
    for steps in ([0, 1, 1, 2], [4, 10**6, 10**6 + 1]):
        for piece in pace({"readings": table([reading(step) for step in steps])}):
            shown_at += [clock.now] * len(piece["readings"])
            clock.now += 1  # processing takes time, which must not add up
    assert shown_at == pytest.approx([0, 15, 15, 30, 60, 61, 76])


def test_streams_come_merged_and_pacing_changes_no_result():
    registry, readings = simulated(30, 20, seed=1)
    territory, parts = Territory(regions=9, seed=1), defaultdict(list)
    for step in range(40):
        for name, events in territory.step(START, step).items():
            parts[name].append(events)
    conflict = table([reading(19, ua=1)])
    streams = {name: pa.concat_tables(each).sort_by("time") for name, each in parts.items()}
    streams |= {"topology": registry, "readings": pa.concat_tables([readings, conflict])}

    def results(run):
        found = list(run)
        rejected = [bad for each in found for bad in each.rejections.get("readings", [])]
        return [alert for each in found for alert in each.alerts], rejected

    paced = Replay(streams, Settings(), cutter=Clock().pace(60))
    alerts, rejected = results(replay(streams, Settings()))
    paced_alerts, paced_rejected = results([*paced.feed(streams), paced.close()])
    assert {alert.source for alert in alerts} >= {"meter", "fault"}
    assert [alert.time for alert in alerts] == sorted(alert.time for alert in alerts)
    assert {a.id: a for a in alerts} == {a.id: a for a in paced_alerts}
    assert [bad.position for bad in rejected] == [len(readings)]
    assert rejected == paced_rejected


@settings(max_examples=50, deadline=None)
@given(st.lists(st.sampled_from(["read", "hold", "release", "adopt"]), max_size=40), st.randoms())
def test_each_row_meets_the_version_that_its_shard_scored_it_with(script, random):
    """Two shards, whose meters' records may lie in either of two partitions."""
    rows, versions, held, ends, serving, adoptions = [], [], [[], []], [0, 0], [0, 0], []

    def announce(shard):
        waiting = defaultdict(list)
        for at in held[shard]:
            waiting[f"p.readings/{rows[at][1]}"].append(rows[at][2])
        reached = {f"p.readings/{partition}": end for partition, end in enumerate(ends)}
        named = {"job": "meters", "model": "meter", "version": "v", "time": START, "shards": 2}
        where = {"shard": shard, "reached": reached, "held": waiting}
        adoptions.append(Adoption(digest=str(serving[shard]), **named, **where))

    announce(0)
    announce(1)
    for act in [*script, "release", "release"]:
        meter, partition = f"M-{random.randrange(6)}", random.randrange(2)
        (shard,) = partitions_of(pa.array([meter]), 2).tolist()
        if act == "adopt":
            serving[shard] = random.randrange(3)
            announce(shard)
        elif act == "release":
            for number, own in enumerate(held):
                while own:
                    versions[own.pop()] = serving[number]
        else:
            held[shard] += [len(rows)] if act == "hold" else []
            rows.append((meter, partition, ends[partition]))
            versions.append(serving[shard])
            ends[partition] += 1

    events = table(
        [reading(0, row[0], time=START + timedelta(seconds=i)) for i, row in enumerate(rows)]
    )
    for name, at in ((PARTITION, 1), (POSITION, 2)):
        events = events.append_column(name, [np.array([row[at] for row in rows], np.int64)])
    adopted, met = {}, []
    for piece in Served("p", adoptions, str).cut(JOBS, adopted.__setitem__, {"readings": events}):
        met += [int(adopted["meter"])] * len(piece["readings"])
    assert met == versions
