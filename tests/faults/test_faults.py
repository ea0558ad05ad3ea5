"""Faults on top of traffic on every stream but labels, against an undisturbed run.

The quick form does each kind of fault once. GRIDWARDEN_TEST_FAULTS asks for at least that many.
"""

import asyncio
import base64
import json
import math
import os
import random
from contextlib import suppress
from threading import Thread

import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from gridwarden.events.outputs import SOURCES
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.history import AlertQuery, History
from tests.faults.rig import Rig
from tests.live.service import PATIENCE, by_id, eventually

_EACH_RUN = len(Rig.FAULTS) + 1
_RUNS = math.ceil(int(os.environ.get("GRIDWARDEN_TEST_FAULTS", 1)) / _EACH_RUN)
_FIRST_SEED = int(os.environ.get("GRIDWARDEN_TEST_SEED", 0))


def followed(follow):
    """A list that a subscriber keeps adding to."""
    seen, results = [], follow(from_start=True)
    Thread(target=lambda: any(map(seen.append, results)), daemon=True).start()
    return seen


def of_the_grid(alerts):
    return [alert for alert in alerts if alert.source != "system"]


def settled(answers):
    """Verdicts and final assessments."""
    return sorted(each.model_dump_json() for each in answers if getattr(each, "final", True))


def stored_alerts(settings):
    async def read():
        async with connect(settings) as redis:
            history, alerts, query = History(redis, settings), [], AlertQuery()
            while True:
                page = await history.alerts(query)
                alerts += page.items
                if not page.next:
                    return alerts
                query = AlertQuery(cursor=page.next)

    return asyncio.run(read())


def every_copy(service):
    """The alerts as Kafka has them, repeats and all."""
    topics = {f"{service.prefix}.alerts.{source}": 4 for source in SOURCES if source != "system"}
    ends = service.cluster.ends(topics, PATIENCE)
    service.offsets.assign([TopicPartition(e.topic, e.partition, OFFSET_BEGINNING) for e in ends])
    records = service.offsets.consume(sum(end.offset for end in ends), PATIENCE)
    return [record.value().decode() for record in records]


@pytest.mark.parametrize("seed", range(_FIRST_SEED, _FIRST_SEED + _RUNS))
def test_no_alert_is_lost_wrong_or_shown_twice(service, tmp_path, seed):
    rig, rng, client = Rig(service, tmp_path, seed), random.Random(seed), service.client
    alerts, answers, letters = map(
        followed, (client.subscribe, client.verdicts, client.dead_letters)
    )
    for fault in [*rng.sample(Rig.FAULTS, len(Rig.FAULTS)), "let_retention_overtake"]:
        print(f"step {rig.traffic.steps}: {fault}")
        rig.flow(rng.uniform(0.3, 1.5))
        getattr(rig, fault)()
        rig.flow(rng.uniform(0.3, 1.5))
        # Otherwise the next fault strikes during the recovery from this one.
        if rng.random() < 0.7:
            rig.catch_up()
    rig.catch_up()

    expected, expected_answers = rig.traffic.undisturbed()
    assert {alert.source for alert in expected} >= {"meter", "fault", "equipment", "dispatch"}
    assert any("event_code" in alert.evidence for alert in expected)
    settings = Settings(**rig.settings)
    with suppress(AssertionError):  # the comparisons below say more than a timeout does
        eventually(
            lambda: (
                len(of_the_grid(stored_alerts(settings))) >= len(expected)
                and len(of_the_grid(alerts)) >= len(expected)
                and len(settled(answers)) >= len(settled(expected_answers))
            )
        )
    losses = [alert for alert in alerts if alert.kind.endswith("_lost")]
    assert {alert.subject for alert in losses} == {f"{service.prefix}.readings/0"}
    assert by_id(of_the_grid(alerts)) == by_id(expected)
    assert by_id(of_the_grid(stored_alerts(settings))) == by_id(expected)
    assert set(every_copy(service)) == set(by_id(expected).values())
    assert settled(answers) == settled(expected_answers)

    unusable = [(letter.reason, base64.b64decode(letter.payload)) for letter in letters]
    assert sorted(unusable) == sorted(rig.unusable)
    named = ("topic", "partition", "first", "last")
    gone = [tuple(a.evidence[name] for name in named) for a in losses if a.kind == "data_lost"]
    assert gone == rig.deleted
    # Python itself warns, in plain text, of what a killed worker leaves behind.
    logs = [json.loads(line) for line in service.log.read_text().splitlines() if line[0] == "{"]
    assert not [line for line in logs if "poison" not in line.get("traceback", "poison")]
