import asyncio
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest

from gridwarden.agents.live.pacing import CROWDED, Pacing
from gridwarden.events.readings import Reading
from gridwarden.streams.codecs.arrow_records import conform, write_table
from gridwarden.streams.source import Log
from gridwarden.streams.store.shards import Progress, Surveyed
from tests.builders import simulated
from tests.live.service import eventually, replayed

METERS, STEPS = 6_000, 80
FIRST_SENT = 1_700_000_000_000


def test_a_backlog_of_unkeyed_readings_gives_the_alerts_of_replay(service):
    """Each step is in one partition, and the first has most, so the others would run ahead."""
    _, readings = simulated(METERS, STEPS, seed=5, fault_share=0.002)
    readings = readings.select(["meter_id", "time", "ua", "ub", "uc"])
    for step in range(STEPS):
        value = write_table(readings.slice(step * METERS, METERS), "zstd")
        partition = step // 2 % 4 if step % 2 else 0
        sent = FIRST_SENT + 1000 * step
        service.producer.produce(
            f"{service.prefix}.readings", value, None, partition, timestamp=sent
        )
    service.producer.flush()
    worker = service.start_worker()
    eventually(lambda: not service.unread())
    worker.kill()
    service.start_worker()
    service.assert_alerts(replayed(readings=conform(Reading, readings)))


@pytest.mark.parametrize(("held", "paused"), [(CROWDED - 1, set()), (CROWDED, {1})])
def test_partitions_ahead_of_the_slowest_pause_once_a_shard_is_crowded(held, paused):
    logs = [Log("readings", number) for number in range(2)]
    progress = Progress(sent={"readings/0": 1_000, "readings/1": 9_000}, arrivals=held)
    layout = Mock(logs=lambda *_: logs, own_logs=lambda _: logs, job=Mock(streams=(), follows=()))
    source = Mock(paused=set(), ends=AsyncMock(return_value=dict.fromkeys(logs, 5)))
    store = Mock(survey=AsyncMock(return_value=[Surveyed(progress, 0, 0, None)]))
    pacing = Pacing(layout, 0, MagicMock(unkeyed=held), source, store, reorder_wait=1)

    async def look_once():
        looking = asyncio.create_task(pacing.next())
        while not store.survey.await_count:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        looking.cancel()

    asyncio.run(look_once())
    pacing.hold_back(progress)
    assert {log.partition for log in source.paused} == paused
