import json

from gridwarden.agents.live.pacing import CROWDED
from gridwarden.events.readings import Reading
from gridwarden.streams.codecs.arrow_records import conform, write_table
from tests.builders import simulated
from tests.live.service import eventually, replayed

METERS, STEPS = 6_000, 80
FIRST_SENT = 1_700_000_000_000


def test_a_backlog_of_unkeyed_readings_is_paced_and_gives_the_alerts_of_replay(service):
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
    most_held = 0

    def read_all():
        nonlocal most_held
        for progress in map(json.loads, filter(None, service.heads("progress"))):
            most_held = max(most_held, progress["arrivals"] - progress["released"])
        return not service.unread()

    worker = service.start_worker()
    eventually(read_all)
    worker.kill()
    service.start_worker()
    service.assert_alerts(replayed(readings=conform(Reading, readings)))
    assert most_held < 2 * CROWDED
