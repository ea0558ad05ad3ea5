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
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from redis import Redis

from benchmarks import floor
from gridwarden.cli.stack import local_redis, local_worker, mock_kafka
from gridwarden.streams import Client
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.codecs.arrow_records import KEYED, write_table
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import shard_tag
from gridwarden.training.meters.traffic import Utility

PARTS = "forms", "bad", "storm", "learning", "idle"
REAL_KAFKA = os.environ.get("GRIDWARDEN_TEST_KAFKA")
PARTITIONS = 4
FAULT_SHARE, STORM_SHARE = 0.001, 0.2
ROWS_PER_ARROW_RECORD = 1000
BAD_SHARE = 0.01
FORWARDED, MIXED = "JSON, librdkafka's hash", "Arrow, mixed"
# Two bursts are under way at a time, and the mock broker holds only 5 MiB of a partition.
BURSTS = {"JSON": 40_000, "Arrow": 140_000, FORWARDED: 30_000, MIXED: 30_000}
# Encoding takes longer than judging, so this many readings are encoded before any is sent.
PREPARED = 5_000_000
QUIET_SECONDS, QUIET_SHARE = 1.2, 0.1
LEAST_READINGS = {"JSON": 2_000_000, "Arrow": 20_000_000, FORWARDED: 2_000_000, MIXED: 2_000_000}
# More than a worker takes between snapshots, so that the figure includes them.
LEAST_STEPS, WARMING_STEPS = 20, 8
# Workers that are compared take turns, so that the machine's other work weighs on them alike.
TURNS = 3
STORM_READINGS = 1_000_000
MOST_UNGROUPED = 3_000
IDLE_SECONDS = 20
Burst = list[tuple[list[bytes], list[bytes]]]
"""Each partition's keys and values."""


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
                table, waiting = pa.concat_tables(waiting).combine_chunks(), []
                yield from (table[start : start + size] for start in range(0, len(table), size))


def _spoiled(value: bytes, kind: int) -> bytes:
    """Cut short, with text for a number, with a time that has no zone, or without a meter."""
    changes = (b'"ua": ', b'"ua": "high", "was": '), (b'Z"', b'"'), (b'"meter_id"', b'"meter"')
    return value.replace(*changes[kind]) if kind < len(changes) else value[: len(value) // 2]


@dataclass(frozen=True)
class Case:
    fault_share: float = FAULT_SHARE
    bad_share: float = 0
    learning: bool = True
    streams: str = ""


CLEAN = Case()


def delete_topics(kafka: str, prefix: str) -> None:
    admin = AdminClient({"bootstrap.servers": kafka, "log_level": 0})
    ours = [name for name in admin.list_topics(timeout=30).topics if prefix in name]
    for deleted in admin.delete_topics(ours).values() if ours else ():
        deleted.result()


class Bench:
    def __init__(self, stack: ExitStack, meters: int, seed: int, case: Case = CLEAN) -> None:
        kafka = REAL_KAFKA or stack.enter_context(mock_kafka())
        redis_url, self._prefix = stack.enter_context(local_redis()), f"bench{secrets.token_hex(3)}"
        if REAL_KAFKA:
            stack.callback(delete_topics, kafka, self._prefix)
        settings = {"kafka": kafka, "redis": redis_url, "prefix": self._prefix}
        settings |= {"partitions": PARTITIONS, "log_level": "warning", "timeout": 120}
        settings |= {"streams": case.streams}
        self._redis, self._topic = Redis.from_url(redis_url), f"{self._prefix}.readings"
        self.worker = stack.enter_context(
            local_worker(settings | {"learning": {"enabled": case.learning}})
        )
        self._feed, self._bad_share = Feed(meters, seed, case.fault_share), case.bad_share
        self._rng, self._stormy = np.random.default_rng(seed), case.fault_share > FAULT_SHARE
        self._cluster = Cluster(Settings(kafka=kafka))
        with Client(**settings) as client:
            client.publish("readings", [])
            client.publish("topology", self._feed.utility.registry())

        spawning = multiprocessing.get_context("spawn")
        self._decoded, self._sent = spawning.Value("q", 0), 0
        self._floor = spawning.Process(target=floor.run, args=(kafka, self._topic, self._decoded))
        if not case.bad_share:  # one bad record would end it
            self._floor.start()
            stack.callback(self._floor.terminate)
        self._producer = Producer({"bootstrap.servers": kafka, "linger.ms": 1000, "log_level": 0})
        self._ends = dict.fromkeys(range(PARTITIONS), 0)

    def cost(self, form: str, readings: int) -> np.ndarray:
        """Microseconds of CPU for each reading: the worker's, the floor's and Redis's."""
        bursts, spent, sent = self._feed.bursts(readings, BURSTS[form]), np.zeros(3), self._sent
        while prepared := [
            (len(burst), self._encode(form, burst))
            for burst in islice(bursts, PREPARED // BURSTS[form])
        ]:
            before = self._cpu_seconds()
            for count, burst in prepared:
                earlier = self._sent, dict(self._ends)
                self._send(form, count, burst)
                self._wait_for(*earlier)
            self._wait_for(self._sent, self._ends)
            self._wait_for_quiet()
            spent += self._cpu_seconds() - before
        return spent / (self._sent - sent) * 1e6

    def idle_shares(self) -> np.ndarray:
        """Of a core, in the same order."""
        time.sleep(IDLE_SECONDS / 2)
        before = self._cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return (self._cpu_seconds() - before) / IDLE_SECONDS

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.worker.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6

    def _encode(self, form: str, burst: pa.Table) -> Burst:
        homes = partitions_of(burst["meter_id"], PARTITIONS)
        if form == FORWARDED:
            ids = burst["meter_id"].cast(pa.binary()).to_pylist()
            homes = np.array(list(map(zlib.crc32, ids))) % PARTITIONS
        elif form == MIXED:
            homes = np.arange(len(burst)) // ROWS_PER_ARROW_RECORD % PARTITIONS
        encoded = []
        for partition in range(PARTITIONS):
            rows = burst.filter(homes == partition)
            if form.startswith("JSON"):
                keys, values = rows["meter_id"].cast(pa.binary()).to_pylist(), json_values(rows)
                for at in np.flatnonzero(self._rng.random(len(rows)) < self._bad_share).tolist():
                    values[at] = _spoiled(values[at], at % 4)
            else:
                starts = range(0, len(rows), ROWS_PER_ARROW_RECORD)
                keys = [rows["meter_id"][start].as_py().encode() for start in starts]
                values = [write_table(rows.slice(start, ROWS_PER_ARROW_RECORD)) for start in starts]
            encoded.append((keys, values))
        return encoded

    def _send(self, form: str, count: int, burst: Burst) -> None:
        options = {"headers": {KEYED: b""}} if form == "Arrow" else {}
        for partition, (keys, values) in enumerate(burst):
            for key, value in zip(keys, values, strict=True):
                self._producer.produce(self._topic, value, key, partition, **options)
            self._ends[partition] += len(values)
        self._producer.flush()
        self._sent += count

    def _wait_for(self, readings: int, ends: dict[int, int]) -> None:
        while (
            (self._floor.pid and self._decoded.value < readings)
            or any(offset < ends[shard] for shard, offset in self._committed().items())
            or self._ungrouped_alerts() > MOST_UNGROUPED
        ):
            assert self.worker.poll() is None, "the worker stopped"
            time.sleep(0.005)

    def _ungrouped_alerts(self) -> int:
        """A storm's must be waited for, or the mock broker would drop them."""
        topic = f"{self._prefix}.alerts.meter"
        if not (self._stormy and (read := self._offsets("incidents", 0))):
            return 0
        ends = self._cluster.ends({topic: PARTITIONS}, 10)
        return sum(end.offset - read[f"{topic}/{end.partition}"] for end in ends)

    def _wait_for_quiet(self) -> None:
        """Alerts are still to be grouped and stored, and samples filed. That counts too."""
        before = -np.inf
        while (now := self._cpu_seconds()[0]) - before > QUIET_SHARE * QUIET_SECONDS:
            before = now
            time.sleep(QUIET_SECONDS)

    def _committed(self) -> dict[int, int]:
        return {
            shard: self._offsets("meters", shard).get(f"{self._topic}/{shard}", 0)
            for shard in range(PARTITIONS)
        }

    def _offsets(self, job: str, shard: int) -> dict[str, int]:
        progress = self._redis.hget(f"{shard_tag(self._prefix, job, shard)}:head", "progress")
        return json.loads(progress)["offsets"] if progress else {}

    def _cpu_seconds(self) -> np.ndarray:
        def spent(process: psutil.Process) -> float:
            return sum(process.cpu_times()[:2]) + sum(map(spent, process.children()))

        pids = self.worker.pid, self._floor.pid, self._redis.info("server")["process_id"]
        return np.array([spent(psutil.Process(pid)) if pid else np.nan for pid in pids])


def compare(title: str, meters: int, seed: int, readings: dict[str, float], *cases: Case) -> None:
    print(f"\n| Meters | Form | Without {title} | With | Ratio |\n|--:|---|--:|--:|--:|")
    with ExitStack() as stack:
        benches = [Bench(stack, meters, seed, case) for case in cases]
        for form, count in readings.items():
            turn = max(int(count / TURNS), meters)
            for bench in benches:
                bench.cost(form, WARMING_STEPS * meters)
            costs = [[bench.cost(form, turn)[0] for bench in benches] for _ in range(TURNS)]
            plain, loaded = np.mean(costs, axis=0)
            print(
                f"| {meters:,} | {form} | {plain:.2f} | {loaded:.2f} | {loaded / plain:.2f} |",
                flush=True,
            )


def by_form(sizes: list[int], forms: list[str], scale: float, seed: int, clean: Case) -> None:
    print("| Meters | Form | Worker | Floor | Worker / floor | JSON / form | Redis | Peak MB |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|")
    for meters in sizes:
        with ExitStack() as stack:
            bench, costs = Bench(stack, meters, seed, clean), {}
            bench.cost("Arrow", WARMING_STEPS * meters)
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


def main(parts: list[str], sizes: list[int], forms: list[str], scale: float, streams: str) -> None:
    seed, clean = secrets.randbits(32), Case(streams=streams)
    print(f"Seed {seed}. CPU in microseconds for each reading.\n")
    if "forms" in parts:
        by_form(sizes, forms, scale, seed, clean)
    plain_forms = [form for form in forms if form not in (FORWARDED, MIXED)]
    usual = {form: scale * LEAST_READINGS[form] for form in plain_forms}
    if "bad" in parts:
        bad = replace(clean, bad_share=BAD_SHARE)
        compare("bad records", sizes[0], seed, {"JSON": scale * LEAST_READINGS["JSON"]}, clean, bad)
    if "storm" in parts:
        readings = dict.fromkeys(plain_forms, scale * STORM_READINGS)
        compare("a storm", sizes[0], seed, readings, clean, replace(clean, fault_share=STORM_SHARE))
    if "learning" in parts:
        compare("learning", sizes[0], seed, usual, replace(clean, learning=False), clean)
    if "idle" in parts:
        with ExitStack() as stack:
            bench = Bench(stack, sizes[0], seed, clean)
            bench.cost("JSON", WARMING_STEPS * sizes[0])
            worker, _, redis = bench.idle_shares()
        print(f"\nIdle, the worker takes {worker:.1%} of a core, and Redis {redis:.1%}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--meters", type=int, nargs="+", default=[2_000, 1_000_000])
    parser.add_argument("--forms", nargs="+", choices=list(BURSTS), default=list(BURSTS))
    parser.add_argument("--scale", type=float, default=1, help="of the number of readings")
    parser.add_argument("--streams", default="", help="`readings` for the meter job alone")
    asked = parser.parse_args()
    main(asked.parts, asked.meters, asked.forms, asked.scale, asked.streams)
