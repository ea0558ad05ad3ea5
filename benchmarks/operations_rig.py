"""Real workers on a real Kafka, with a process that feeds them readings at a chosen rate."""

import json
import multiprocessing
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from multiprocessing.sharedctypes import Synchronized
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis

from benchmarks.meters import FAULT_SHARE, ROWS_PER_ARROW_RECORD, delete_topics
from gridwarden.cli.stack import local_redis, local_worker
from gridwarden.streams import Client
from gridwarden.streams.codecs.arrow_records import KEYED, write_table
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.store.status import ShardStatus, status_key
from gridwarden.training.meters.traffic import Utility

PARTITIONS = 4
JSON, ARROW, UNKEYED = FORMS = "JSON", "Arrow", "Arrow, mixed"
_KEPT_BYTES_PER_PARTITION = 3 * 2**30
_SENDS_PER_SECOND, _MOST_AT_ONCE = 50, 40_000

Worker = subprocess.Popen[bytes]


def _with_json(readings: pa.Table, when: datetime) -> pa.Table:
    """Each distinct number is written once, or the feed would cost more than the worker."""
    parts = ['{"meter_id": "', readings["meter_id"], f'", "time": "{when:%Y-%m-%dT%H:%M:%SZ}"']
    for name in readings.column_names[2:]:
        numbers = readings[name].combine_chunks().dictionary_encode()
        texts = pc.binary_join_element_wise(f', "{name}": ', numbers.dictionary.cast("string"), "")
        parts.append(texts.take(numbers.indices))
    joined = pc.binary_join_element_wise(*parts, "}", "", null_handling="replace")
    return pa.table(
        {"meter_id": readings["meter_id"].cast("binary"), "json": joined.cast("binary")}
    )


def _send(producer: Producer, topic: str, form: str, burst: pa.Table) -> None:
    if form == JSON:
        for key, value in zip(*(column.to_numpy() for column in burst.columns), strict=True):
            producer.produce(topic, value, key)
        return
    homes = np.arange(len(burst)) % PARTITIONS
    if form == ARROW:
        homes = partitions_of(burst["meter_id"], PARTITIONS)
    for partition in range(PARTITIONS):
        rows = burst.take(np.flatnonzero(homes == partition))
        for start in range(0, len(rows), ROWS_PER_ARROW_RECORD):
            value = write_table(rows.slice(start, ROWS_PER_ARROW_RECORD))
            headers = {KEYED: b""} if form == ARROW else {}
            producer.produce(topic, value, None, partition, headers=headers)


def _feed(kafka: str, topic: str, meters: int, seed: int, orders: Any, sent: Synchronized) -> None:
    """Obeys the latest of the orders, each a form and readings a second."""
    options = {"partitioner": "murmur2_random", "linger.ms": 20, "enable.idempotence": True}
    producer = Producer(options | {"bootstrap.servers": kafka, "log_level": 0})
    utility, rng = Utility(meters, seed, FAULT_SHARE), np.random.default_rng(seed)
    when, step, ready, rate = datetime(2027, 1, 1, tzinfo=UTC), pa.table({}), pa.table({}), 0
    while True:
        if not len(ready) and (not rate or orders.poll()):
            producer.flush()
            (form, rate), began, before = orders.recv(), time.monotonic(), sent.value
            continue
        if not len(step) and not len(ready):
            when += timedelta(minutes=15)
            # A new order at each step, turned by whole blocks since a full shuffle costs too much.
            blocks = utility.readings(when).to_batches(ROWS_PER_ARROW_RECORD // 10)
            step = pa.Table.from_batches([blocks[i] for i in rng.permutation(len(blocks))])
        if not len(ready):
            count = min(rate // 2, _MOST_AT_ONCE)
            ready, step = step[:count].combine_chunks(), step[count:]
            ready = _with_json(ready, when) if form == JSON else ready
        size = min(max(rate // _SENDS_PER_SECOND, 1), _MOST_AT_ONCE)
        burst, ready = ready[:size], ready[size:]
        _send(producer, topic, form, burst)
        while len(producer) > (50_000 if form == JSON else 400):
            producer.poll(0.005)
        producer.poll(0)
        sent.value += len(burst)
        time.sleep(max(began + (sent.value - before) / rate - time.monotonic(), 0))


def megabytes(worker: Worker) -> float:
    return psutil.Process(worker.pid).memory_info().rss / 1e6


def cpu_seconds(pid: int) -> float:
    return float(sum(psutil.Process(pid).cpu_times()[:2]))


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 900
    while not condition():
        assert time.monotonic() < deadline, "the workers are stuck"
        time.sleep(0.05)


class Rig:
    """Its topics are deleted afterwards."""

    def __init__(self, stack: ExitStack, kafka: str, meters: int, seed: int) -> None:
        self._stack, self.prefix, self.meters = stack, f"bench{secrets.token_hex(3)}", meters
        self._admin, topic = AdminClient({"bootstrap.servers": kafka}), f"{self.prefix}.readings"
        stack.callback(delete_topics, kafka, self.prefix)
        url = stack.enter_context(local_redis())
        self.redis = Redis.from_url(url)
        self._settings = {"kafka": kafka, "redis": url, "prefix": self.prefix, "timeout": 120}
        self._settings |= {"partitions": PARTITIONS, "log_level": "warning"}
        kept = {"retention.bytes": str(_KEPT_BYTES_PER_PARTITION), "segment.bytes": str(2**27)}
        names = topic, f"{self.prefix}.internal.meters"
        topics = [NewTopic(name, PARTITIONS, config=kept) for name in names]
        for created in self._admin.create_topics(topics).values():
            created.result()
        self.client = stack.enter_context(Client(**self._settings))
        self.client.publish("topology", Utility(meters, seed).registry())

        spawning = multiprocessing.get_context("spawn")
        self._sent, (theirs, self._orders) = spawning.Value("q", 0), spawning.Pipe(duplex=False)
        feeder = spawning.Process(
            target=_feed, args=(kafka, topic, meters, seed, theirs, self._sent)
        )
        feeder.start()
        stack.callback(feeder.terminate)

    def start_worker(self, **changes: Any) -> Worker:
        return self._stack.enter_context(local_worker(self._settings | changes))

    @contextmanager
    def feeding(self, form: str, rate: int) -> Iterator[None]:
        self._orders.send((form, rate))
        yield
        self._orders.send((form, 0))

    @property
    def sent(self) -> int:
        return int(self._sent.value)

    def shards(self, job: str = "meters") -> list[ShardStatus]:
        reports = self.redis.hvals(status_key(self.prefix))
        return [
            shard for shard in map(ShardStatus.model_validate_json, reports) if shard.job == job
        ]

    def read(self, stream: str = "readings") -> int:
        return sum(shard.events.get(stream, 0) for shard in self.shards())

    def heads(self, field: str, job: str = "meters") -> list[Any]:
        numbers = range(PARTITIONS if job == "meters" else 1)
        return [self.redis.hget(f"{{{self.prefix}:{job}:{n}}}:head", field) for n in numbers]

    def catch_up(self) -> None:
        def registered(job: str) -> bool:
            heads = (json.loads(head or '{"offsets": {}}') for head in self.heads("progress", job))
            return all(
                sum(at for log, at in head["offsets"].items() if ".topology/" in log) >= self.meters
                for head in heads
            )

        def settled() -> bool:
            # A killed worker's last counts are lost, so the lag is asked rather than the total.
            before = time.time()
            time.sleep(2.5)
            shards = self.shards()
            return all(
                shard.reported > before and (shard.last_event or 0) < before and not shard.lag
                for shard in shards
            )

        until(lambda: registered("meters") and registered("incidents"))
        until(settled)

    def redis_megabytes(self) -> float:
        return float(self.redis.info("memory")["used_memory"]) / 1e6
