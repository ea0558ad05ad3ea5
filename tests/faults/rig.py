"""A deployment with traffic running through it, and the faults that can be done to it."""

import json
import os
import random
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from confluent_kafka import TopicPartition
from redis import RedisError

from gridwarden.cli.stack import running
from gridwarden.streams.codecs import arrow_records
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.store.status import status_key
from tests.builders import as_json, reading, table
from tests.faults.poisoned_worker import POISON
from tests.faults.traffic import Traffic
from tests.live.proxy import Proxy
from tests.live.sentinel import Watched
from tests.live.service import PATIENCE, eventually

LEASE = 2
_STEP_SECONDS = 0.7
_JOBS = {"readings": "meters", "faults": "regions", "weather": "regions"}
_JOBS |= {"meter_events": "meters", "equipment": "equipment", "commands": "dispatch"}


class Rig:
    """Each method named in `FAULTS` does its fault while traffic goes on, and then lifts it."""

    FAULTS = (
        "kill_a_worker",
        "pause_a_worker",
        "add_and_remove_a_worker",
        "kill_redis",
        "lose_redis_last_second",
        "fail_redis_over",
        "fill_redis",
        "wipe_redis",
        "cut_off_the_broker",
        "lose_the_brokers_answers",
        "send_poison",
        "send_corrupt_arrow",
        "corrupt_the_snapshots",
    )

    def __init__(self, service, folder, seed):
        self.service, self._rng = service, random.Random(seed)
        self.redis, self._proxy = Watched(service.stack, folder), Proxy(service.settings["kafka"])
        self.settings = service.settings | self.redis.settings
        self.settings |= {"kafka": service.stack.enter_context(self._proxy.serving())}
        self.traffic, self._workers = Traffic(service, seed), []
        self.unusable, self.deleted = [], []
        self._start()
        self.catch_up()

    def flow(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.traffic.step()
            time.sleep(self._rng.uniform(0, min(2 * _STEP_SECONDS, max(end - time.monotonic(), 0))))

    def catch_up(self):
        def has_read_everything():
            assert all(worker.poll() is None for worker in self._workers), "a worker stopped"
            with suppress(RedisError):
                self.service.redis = self.redis.primary()
                return not any(self.service.unread(*pair) for pair in _JOBS.items())

        eventually(has_read_everything)

    def kill_a_worker(self):
        self._take_a_worker().kill()
        self._start()

    def pause_a_worker(self):
        if len(self._workers) == 1:
            self._add_a_worker()
        sleeper = self._rng.choice(self._workers)
        sleeper.send_signal(signal.SIGSTOP)
        try:
            self.flow(2 * LEASE)
        finally:
            sleeper.send_signal(signal.SIGCONT)

    def add_and_remove_a_worker(self):
        self._add_a_worker()
        self.flow(1)
        while len(self._workers) > 1:
            self._stop(self._take_a_worker())

    def kill_redis(self, lose_seconds=0):
        primary, replica = self.redis.ports()
        file = self.redis.append_only_file(primary)
        size = file.stat().st_size
        self.flow(lose_seconds)
        self.redis.kill(replica)
        self.redis.kill(primary)
        if lose_seconds and file == self.redis.append_only_file(primary):
            os.truncate(file, size)
        self.traffic.step()
        self.redis.start(primary)
        self.redis.start(replica, replica_of=primary)
        self.redis.settle()

    def lose_redis_last_second(self):
        self.kill_redis(lose_seconds=1)

    def fail_redis_over(self):
        primary, replica = self.redis.ports()
        self.redis.kill(primary)
        eventually(lambda: self.flow(0.5) or self.redis.ports()[0] == replica)
        self.redis.start(primary, replica_of=replica)
        self.redis.settle()

    def fill_redis(self):
        self.redis.primary().config_set("maxmemory", 1)
        self.flow(self._rng.uniform(1, 3))
        self.redis.primary().config_set("maxmemory", 0)

    def wipe_redis(self):
        self.redis.primary().flushall()

    def cut_off_the_broker(self, how="shut"):
        setattr(self._proxy, how, True)
        if how == "shut":
            self._proxy.drop_connections()
        self.flow(self._rng.uniform(1, 3))
        setattr(self._proxy, how, False)
        self._proxy.drop_connections()

    def lose_the_brokers_answers(self):
        self.cut_off_the_broker("deaf")

    def send_poison(self):
        stream = self._rng.choice(["topology", *_JOBS])
        self._send_unusable(stream, self._rng.randbytes(200), "malformed")
        self._send_unusable("readings", as_json(reading(len(self.unusable), POISON)), "poisonous")

    def send_corrupt_arrow(self):
        ((_, record),) = arrow_records.write(table([reading(step, "X") for step in range(50)]))
        self._send_unusable("readings", record[: self._rng.randrange(20, len(record) - 20)])

    def corrupt_the_snapshots(self):
        """Each shard's latest, so that the next owner has to go further back."""
        self._hand_over()
        redis = self.redis.primary()
        for head in redis.scan_iter(f"{{{self.service.prefix}:*}}:head"):
            latest, spare = redis.hmget(head, "snapshot", "spare")
            if spare:
                redis.lset(json.loads(latest)["key"], 0, b"damaged")
        self._start()

    def let_retention_overtake(self):
        """The last fault of a run, since a wiped Redis could no longer be rebuilt after it."""
        self._hand_over()
        cluster, topic = self.service.cluster, f"{self.service.prefix}.readings"
        (read, *_) = cluster.ends({topic: 1}, PATIENCE)
        # Of the first shard, so that forwarding it does not overflow an inbox too.
        names = pa.array(f"filler-{number}" for number in range(50))
        name = names.filter(partitions_of(names, 4) == 0)[0].as_py()
        filler = as_json(reading(0, name, padding="x" * 60_000))
        self.service.produce([(name, filler)] * 100, partition=lambda: 0)
        if not cluster.is_mock:  # which drops all but 5 MiB by itself
            (deleted,) = cluster.admin.delete_records(
                [TopicPartition(topic, 0, read.offset + 9)]
            ).values()
            deleted.result()
        (first, *_) = cluster.ends({topic: 1}, PATIENCE, earliest=True)
        self.deleted.append((topic, 0, read.offset, first.offset - 1))
        self._start()

    def _hand_over(self):
        """Stop the workers once they serve, so that each shard leaves a snapshot."""
        since = time.time()

        def serving():
            with suppress(RedisError):
                reports = self.redis.primary().hvals(status_key(self.service.prefix))
                return reports and all(json.loads(each)["reported"] > since for each in reports)

        self.catch_up()
        eventually(serving)
        while self._workers:
            self._stop(self._take_a_worker())

    def _send_unusable(self, stream, record, reason="malformed"):
        self.service.produce([(POISON, record)], stream)
        self.unusable.append((reason, record))

    def _start(self):
        settings = self.settings | {"lease": LEASE, "reorder_wait": 0.5}
        settings |= {"learning__promotion": "approval"}  # holds the model versions fixed
        # The learners' samples would overflow the mock broker.
        settings |= {"learning__enabled": not self.service.cluster.is_mock}
        variables = {f"GRIDWARDEN_{name.upper()}": str(value) for name, value in settings.items()}
        command = [sys.executable, "-P", Path(__file__).with_name("poisoned_worker.py"), "worker"]
        log = self.service.stack.enter_context(self.service.log.open("ab"))
        worker = running(command, env=os.environ | variables, stderr=log)
        self._workers.append(self.service.stack.enter_context(worker))

    def _add_a_worker(self):
        self._start()
        key = f"{{{self.service.prefix}}}:workers"
        eventually(lambda: self.flow(0.5) or self.redis.primary().zcard(key) == len(self._workers))

    def _take_a_worker(self):
        return self._workers.pop(self._rng.randrange(len(self._workers)))

    def _stop(self, worker):
        worker.terminate()
        assert worker.wait(PATIENCE) in (0, -signal.SIGTERM)
