"""A real worker's CPU for each reading, beside the floor's for the same records. Needs Linux."""

import argparse
import json
import multiprocessing
import os
import re
import secrets
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Producer
from redis import Redis

from benchmarks import floor
from gridwarden.cli.stack import local_redis, local_worker, mock_kafka
from gridwarden.streams import Client
from gridwarden.streams.codecs.arrow_records import KEYED, write_table
from gridwarden.streams.partitioning import partitions_of
from gridwarden.training.meters.traffic import Utility

PARTS = "forms", "learning", "storm"
PARTITIONS = 4
FAULT_SHARE, STORM_SHARE = 0.001, 0.2
ROWS_PER_ARROW_RECORD = 1000
# Each burst is about 3 MB a partition, which the mock broker can hold.
FORWARDED, MIXED = "JSON, librdkafka's hash", "Arrow, mixed"
BURSTS = {"JSON": 50_000, "Arrow": 180_000, FORWARDED: 50_000, MIXED: 50_000}
LEAST_READINGS = {"JSON": 2_000_000, "Arrow": 20_000_000, FORWARDED: 2_000_000, MIXED: 2_000_000}
# More than a worker takes between snapshots, so that the figure includes them.
LEAST_STEPS = 20
# Workers that are compared take turns, so that the machine's other work weighs on them alike.
TURNS = 10
STORM_READINGS = 500_000


def json_values(readings: pa.Table) -> list[bytes]:
    """What `json.dumps` would write, fast enough to feed a worker."""
    times = pc.strftime(readings["time"].cast(pa.timestamp("s", "UTC")), "%Y-%m-%dT%H:%M:%SZ")
    parts = ['{"meter_id": "', readings["meter_id"], '", "time": "', times, '"']
    for name in readings.column_names[2:]:
        parts.append(
            pc.binary_join_element_wise(f', "{name}": ', readings[name].cast("string"), "")
        )
    joined = pc.binary_join_element_wise(*parts, "}", "", null_handling="replace")
    return joined.cast(pa.binary()).to_pylist()


class Feed:
    """Simulated readings, with the meters in a new random order at each step."""

    def __init__(self, meters: int, seed: int, fault_share: float) -> None:
        self.utility, self._rng = Utility(meters, seed, fault_share), np.random.default_rng(seed)
        self._time = datetime(2027, 1, 1, tzinfo=UTC)

    def bursts(self, readings: int, size: int) -> Iterator[pa.Table]:
        waiting: list[pa.Table] = []
        while readings > 0:
            self._time += timedelta(minutes=15)
            step = self.utility.readings(self._time)
            waiting.append(step.take(self._rng.permutation(step.num_rows)))
            readings -= step.num_rows
            if len(waiting) * step.num_rows >= size or readings <= 0:
                table, waiting = pa.concat_tables(waiting), []
                yield from (table[start : start + size] for start in range(0, len(table), size))


class Bench:
    def __init__(
        self,
        stack: ExitStack,
        meters: int,
        seed: int,
        fault_share: float = FAULT_SHARE,
        learning: bool = True,
    ) -> None:
        kafka = os.environ.get("GRIDWARDEN_TEST_KAFKA") or stack.enter_context(mock_kafka())
        redis_url, self._prefix = stack.enter_context(local_redis()), f"bench{secrets.token_hex(3)}"
        settings = {"kafka": kafka, "redis": redis_url, "prefix": self._prefix}
        settings |= {"partitions": PARTITIONS, "log_level": "warning", "timeout": 120}
        self._redis, self._topic = Redis.from_url(redis_url), f"{self._prefix}.readings"
        self.worker = stack.enter_context(
            local_worker(settings | {"learning": {"enabled": learning}})
        )
        self._feed = Feed(meters, seed, fault_share)
        with Client(**settings) as client:
            client.publish("readings", [])
            client.publish("topology", self._feed.utility.registry())

        spawning = multiprocessing.get_context("spawn")
        self._decoded, self._sent = spawning.Value("q", 0), 0
        self._floor = spawning.Process(target=floor.run, args=(kafka, self._topic, self._decoded))
        self._floor.start()
        stack.callback(self._floor.terminate)
        self._producer = Producer({"bootstrap.servers": kafka, "linger.ms": 1000, "log_level": 0})
        self._ends = dict.fromkeys(range(PARTITIONS), 0)

    def cost(self, form: str, readings: int) -> np.ndarray:
        """Microseconds of CPU for each reading: the worker's, the floor's and Redis's."""
        before, sent = self._cpu_seconds(), self._sent
        for burst in self._feed.bursts(readings, BURSTS[form]):
            self._send(form, burst)
            while self._decoded.value < self._sent or self._committed() != self._ends:
                assert self.worker.poll() is None, "the worker stopped"
                time.sleep(0.01)
        return (self._cpu_seconds() - before) / (self._sent - sent) * 1e6

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.worker.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6

    def _send(self, form: str, burst: pa.Table) -> None:
        homes = partitions_of(burst["meter_id"], PARTITIONS)
        if form == FORWARDED:
            ids = burst["meter_id"].cast(pa.binary()).to_pylist()
            homes = np.array(list(map(zlib.crc32, ids))) % PARTITIONS
        elif form == MIXED:
            homes = np.arange(len(burst)) // ROWS_PER_ARROW_RECORD % PARTITIONS
        headers = {KEYED: b""} if form == "Arrow" else {}
        for partition in range(PARTITIONS):
            rows = burst.filter(homes == partition)
            if form.startswith("JSON"):
                keys, values = rows["meter_id"].to_pylist(), json_values(rows)
            else:
                starts = range(0, len(rows), ROWS_PER_ARROW_RECORD)
                keys = [rows["meter_id"][start].as_py() for start in starts]
                values = [write_table(rows.slice(start, ROWS_PER_ARROW_RECORD)) for start in starts]
            for key, value in zip(keys, values, strict=True):
                self._producer.produce(self._topic, value, key, partition, headers=headers)
            self._ends[partition] += len(values)
        self._producer.flush()
        self._sent += len(burst)

    def _committed(self) -> dict[int, int]:
        heads = [f"{{{self._prefix}:meters:{shard}}}:head" for shard in range(PARTITIONS)]
        return {
            shard: json.loads(progress)["offsets"][f"{self._topic}/{shard}"]
            for shard, head in enumerate(heads)
            if (progress := self._redis.hget(head, "progress"))
        }

    def _cpu_seconds(self) -> np.ndarray:
        pids = self.worker.pid, self._floor.pid, self._redis.info("server")["process_id"]
        seconds = np.array([sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids])
        for helper in psutil.Process(self.worker.pid).children(recursive=True):
            seconds[0] += sum(helper.cpu_times()[:2])
        return seconds


def compare(
    title: str, meters: int, seed: int, readings: dict[str, float], *cases: tuple[float, bool]
) -> None:
    """Two workers, each with a share of faulty meters and with or without learning."""
    print(f"\n| Meters | Form | Without {title} | With | Ratio |\n|--:|---|--:|--:|--:|")
    with ExitStack() as stack:
        benches = [Bench(stack, meters, seed, *case) for case in cases]
        for form, count in readings.items():
            turn = max(int(count / TURNS), meters)
            # The first turn warms up.
            costs = [[bench.cost(form, turn)[0] for bench in benches] for _ in range(TURNS + 1)]
            plain, loaded = np.mean(costs[1:], axis=0)
            print(
                f"| {meters:,} | {form} | {plain:.2f} | {loaded:.2f} | {loaded / plain:.2f} |",
                flush=True,
            )


def by_form(sizes: list[int], forms: list[str], scale: float, seed: int) -> None:
    print("| Meters | Form | Worker | Floor | Worker / floor | JSON / form | Redis | Peak MB |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|")
    for meters in sizes:
        with ExitStack() as stack:
            bench, costs = Bench(stack, meters, seed), {}
            bench.cost("Arrow", 4 * meters)
            # What forwarding adds does not depend on the number of meters.
            for form in [f for f in forms if meters == sizes[0] or f not in (FORWARDED, MIXED)]:
                readings = int(scale * max(LEAST_READINGS[form], LEAST_STEPS * meters))
                costs[form], least, redis = bench.cost(form, readings)
                print(
                    f"| {meters:,} | {form} | {costs[form]:.2f} | {least:.2f} "
                    f"| {costs[form] / least:.2f} | {costs.get('JSON', np.nan) / costs[form]:.1f} "
                    f"| {redis:.2f} | {bench.peak_megabytes():.0f} |",
                    flush=True,
                )


def main(parts: list[str], sizes: list[int], forms: list[str], scale: float) -> None:
    seed = secrets.randbits(32)
    print(f"Seed {seed}. CPU in microseconds for each reading.\n")
    if "forms" in parts:
        by_form(sizes, forms, scale, seed)
    plain_forms = [form for form in forms if form not in (FORWARDED, MIXED)]
    if "learning" in parts:
        readings = {form: scale * LEAST_READINGS[form] for form in plain_forms}
        compare("learning", sizes[0], seed, readings, (FAULT_SHARE, False), (FAULT_SHARE, True))
    if "storm" in parts:
        readings = dict.fromkeys(plain_forms, scale * STORM_READINGS)
        compare("a storm", sizes[0], seed, readings, (FAULT_SHARE, True), (STORM_SHARE, True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--meters", type=int, nargs="+", default=[2_000, 1_000_000])
    parser.add_argument("--forms", nargs="+", choices=list(BURSTS), default=list(BURSTS))
    parser.add_argument("--scale", type=float, default=1, help="of the number of readings")
    arguments = parser.parse_args()
    main(arguments.parts, arguments.meters, arguments.forms, arguments.scale)
