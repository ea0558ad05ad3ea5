import json
import random
from collections import defaultdict
from operator import attrgetter

import pyarrow as pa

from gridwarden.agents.replay import replay
from gridwarden.events.columns import to_dicts, to_table
from gridwarden.events.regions import RegionChange
from gridwarden.streams.settings import Settings
from gridwarden.training.regions.traffic import STEP, Territory
from tests.builders import START, as_json
from tests.live.service import eventually, replayed


def storm(steps):
    territory, parts = Territory(regions=9, seed=1), defaultdict(list)
    for step in range(steps):
        for stream, events in territory.step(START, step).items():
            parts[stream].append(events)
    streams = {name: pa.concat_tables(tables).sort_by("time") for name, tables in parts.items()}
    return territory.map(), streams


def by_event(verdicts):
    found = {
        (verdict.model.name, verdict.event_id): verdict.model_dump_json() for verdict in verdicts
    }
    assert len(found) == len(verdicts)
    return found


def test_two_workers_and_a_kill_give_the_verdicts_and_alerts_of_replay(service):
    regions, streams = storm(40)
    everything = {"regions": to_table(RegionChange, [regions]), **streams}
    expected = [v for outcome in replay(everything, Settings()) for v in outcome.verdicts]
    assert len(expected) == sum(map(len, streams.values())) > 150

    first = service.start_worker()
    service.client.publish("topology", regions)
    events = [(row, name) for name, table in streams.items() for row in to_dicts(table)]
    events.sort(key=lambda event: event[0]["time"])
    anywhere = random.Random(0)

    def send(part):
        for row, stream in part:
            service.produce([(None, as_json(row))], stream, lambda: anywhere.randrange(4))

    halfway = START + 14.5 * STEP
    send([event for event in events if event[0]["time"] < halfway])
    service.gather(service.client.verdicts, 1)
    service.start_worker()
    service.start_worker()
    first.kill()
    send([event for event in events if event[0]["time"] >= halfway])
    assert by_event(service.gather(service.client.verdicts, len(expected))) == by_event(expected)
    service.assert_alerts(replayed(**everything))


def test_a_region_added_mid_stream_shows_in_the_next_verdict(service):
    def verdict_for(minute, region):
        fault = {"fault_id": f"F-{minute}", "time": START + minute * STEP, "region": region}
        service.client.publish("faults", fault)
        return next(verdicts)

    service.start_worker()
    verdicts = service.client.verdicts(timeout=120)
    service.client.publish("topology", {"type": "regions", "regions": [{"name": "Hope"}]})
    verdict_for(0, "Yale")
    before = verdict_for(1, "Hope")
    joined = {"type": "regions", "regions": [{"name": "Yale"}], "edges": [["Hope", "Yale"]]}
    service.client.publish("topology", joined)
    after = verdict_for(2, "Hope")
    assert (before.topology_version, after.topology_version) == (1, 2)
    assert "Yale" in json.dumps(after.evidence)
    assert "Yale" not in json.dumps(before.evidence)
    views = f"{{{service.prefix}:regions:0}}:views"
    assert b"Yale" in eventually(lambda: service.redis.hget(views, "region:Hope"))


def test_an_invalid_change_is_dead_lettered_once_and_whole(service):
    service.start_worker()
    unknown_end = {"type": "regions", "regions": [{"name": "Hope"}], "edges": [["Hope", "Oz"]]}
    misspelt = {"type": "regions", "region": "Hope"}
    service.produce([("x", as_json(change)) for change in (unknown_end, misspelt)], "topology")
    service.client.publish("faults", {"fault_id": "F-1", "time": START, "region": "Hope"})
    (verdict,) = service.gather(service.client.verdicts, 1)
    assert verdict.topology_version == 0
    refused, malformed = sorted(
        service.gather(service.client.dead_letters, 2), key=attrgetter("offset")
    )
    assert "'Oz'" in refused.detail
    assert malformed.reason == "malformed"
