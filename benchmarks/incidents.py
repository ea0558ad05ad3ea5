"""How soon a trip becomes an incident, and what a storm costs the grouping and the history."""

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import numpy as np
import psutil
import pyarrow as pa

from gridwarden.agents.incidents.processor import IncidentProcessor
from gridwarden.agents.meters.processor import MeterProcessor
from gridwarden.agents.processor import Tick
from gridwarden.cli.stack import local_redis, local_worker, mock_kafka
from gridwarden.events.incidents import Incident, Incidents
from gridwarden.events.outputs import Alert, stable_id
from gridwarden.models.bundle import load_pretrained
from gridwarden.streams import Client
from gridwarden.streams.codecs import Record
from gridwarden.streams.codecs.decoding import decode
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import tune_memory_for_batches
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.history import History
from gridwarden.streams.topics import ALERTS
from gridwarden.training.meters.traffic import Utility

CUT_OFF, SPARED, HEALTHY_STEPS, BATCH = 5_000, 5_000, 8, 5_000
START, STEP = datetime(2027, 1, 1, tzinfo=UTC), timedelta(minutes=15)


def trips(count: int) -> None:
    """Each is timed from before its readings are published until a subscriber has it whole."""
    utility, tripped = Utility(CUT_OFF + SPARED, 0, 0), np.arange(CUT_OFF + SPARED) < CUT_OFF
    registry = utility.registry()
    feeders = pa.array(np.where(tripped, "tripped", "spared"))
    registry = registry.set_column(registry.column_names.index("feeder"), "feeder", feeders)
    with ExitStack() as stack:
        places = {"kafka": mock_kafka(), "redis": local_redis()}
        settings = {name: stack.enter_context(place) for name, place in places.items()}
        started = stack.enter_context(local_worker(settings | {"log_level": "error"}))
        worker = psutil.Process(started.pid)
        client = stack.enter_context(Client(timeout=300, **settings))
        steps = (START + number * STEP for number in range(10**6))
        incidents, seen = stack.enter_context(closing(client.incidents(timeout=300))), set()

        def timed(cut_off: np.ndarray | None, still: int) -> tuple[float, float]:
            readings, began = utility.readings(next(steps), cut_off), time.monotonic()
            used = sum(worker.cpu_times()[:2])
            client.publish("readings", readings)
            for incident in incidents:
                seen.add(incident.id)
                assert incident.location.name == "tripped", incident.title
                if (incident.affected, incident.still_affected) == (CUT_OFF, still):
                    return time.monotonic() - began, sum(worker.cpu_times()[:2]) - used
            raise TimeoutError

        client.publish("topology", registry)
        times = []
        for _ in range(count + 1):
            for _ in range(3):
                client.publish("readings", utility.readings(next(steps)))
            time.sleep(3)
            raised = timed(tripped, CUT_OFF)
            time.sleep(3)
            times.append((raised, timed(None, 0)))
    print(f"{count + 1} trips of {CUT_OFF:,} meters gave {len(seen)} incidents")
    # The first waits for the worker to start.
    for name, own in zip(("raised", "cleared"), zip(*times[1:], strict=True), strict=True):
        (median, cpu), slowest = np.median(own, axis=0), max(own)[0]
        print(f"  {name}: median {median:.2f} s, slowest {slowest:.2f} s; worker's CPU {cpu:.2f} s")


def blackout(registry: pa.Table) -> Iterator[list[Alert]]:
    """Every meter's alert, with the evidence of a real one."""
    small, meters = Utility(BATCH, 0, 0), MeterProcessor(load_pretrained("meter"))
    meters.process({"topology": small.registry()})
    for step in range(HEALTHY_STEPS + 1):
        cut_off = np.full(BATCH, step == HEALTHY_STEPS)
        real = meters.process({"readings": small.readings(START + step * STEP, cut_off)}).alerts
    places = registry.select(["meter_id", "transformer", "feeder", "region"])
    for batch in places.to_batches(BATCH):
        alerts = []
        for alert, place in zip(real, batch.to_pylist(), strict=False):
            episode = stable_id(meter := place.pop("meter_id"))
            own = {"id": stable_id(episode), "episode": episode, "subject": meter}
            alerts.append(alert.model_copy(update=own | {"evidence": alert.evidence | place}))
        yield alerts


async def storm(registered: int, count: int, url: str) -> None:
    processor, registry = IncidentProcessor(Incidents()), Utility(registered, 0, 0).registry()
    spent: dict[str, float] = dict.fromkeys(["decoding", "grouping", "history"], 0)
    began = time.process_time()
    for batch in registry.to_batches(100_000):
        processor.process({"topology": pa.table(batch)})
    at_rest = sum(array.nbytes for array in processor.state().values())
    print(
        f"{registered:,} meters: {(time.process_time() - began) / registered * 1e6:.1f} µs "
        f"and {at_rest / registered:.0f} bytes of snapshot each"
    )
    settings, stream = Settings(redis=url), ALERTS["meter"]
    incidents: dict[str, Incident] = {}
    size = 0
    async with connect(settings) as redis:
        history, before = History(redis, settings), await redis.info()
        for number, alerts in enumerate(blackout(registry.slice(0, count))):
            sent = 1_800_000_000_000 + 100 * number
            records = [Record(0, sent, None, alert.model_dump_json().encode()) for alert in alerts]
            size += sum(len(record.value or b"") for record in records)
            marks = [time.process_time()]
            table = decode(stream, ("", 0), records).traced(np.arange(len(records)))
            marks.append(time.process_time())
            processor.process({stream.name: table})
            now = sent + (100 if (number + 1) * BATCH < count else 2000)
            for incident in processor.tick(Tick(now * 1000, 0)).verdicts:
                assert isinstance(incident, Incident)
                incidents[incident.id] = incident
            marks.append(time.process_time())
            await history.add(alerts)
            marks.append(time.process_time())
            for name, seconds in zip(spent, np.diff(marks), strict=True):
                spent[name] += seconds
        after = await redis.info()
    spent["Redis"] = sum(after[k] - before[k] for k in ("used_cpu_user", "used_cpu_sys"))
    levels = Counter(i.state if i.merged_into else i.location.level for i in incidents.values())
    print(f"{count:,} alerts of {size // count:,} bytes gave these incidents: {dict(levels)}")
    print("  µs of CPU each:", ", ".join(f"{n} {s / count * 1e6:.0f}" for n, s in spent.items()))
    grown = sum(array.nbytes for array in processor.state().values()) - at_rest
    stored = after["used_memory"] - before["used_memory"]
    print(f"  bytes each: snapshot {grown / count:.0f}, history {stored / count:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=int, default=10)
    parser.add_argument("--meters", type=int, default=1_000_000)
    parser.add_argument("--alerts", type=int, default=100_000)
    options = parser.parse_args()
    if options.trips:
        trips(options.trips)
    if options.alerts:
        tune_memory_for_batches()
        with local_redis() as redis_url:
            asyncio.run(storm(options.meters, min(options.alerts, options.meters), redis_url))
