"""Where the cases run: a folder of files, topics that nobody reads, and a whole deployment."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from confluent_kafka import Consumer, TopicPartition
from redis import Redis

from benchmarks.console import Site
from benchmarks.interfaces.costs import GRIDWARDEN, Cost, cpu_seconds, run
from benchmarks.interfaces.inputs import START, STEP, Files, events, labels
from benchmarks.meters import FAULT_SHARE, PARTITIONS, delete_topics
from benchmarks.streams import REGIONS
from gridwarden.cli.stack import local_worker, running
from gridwarden.streams import Client
from gridwarden.training.dispatch import demo
from gridwarden.training.meters.traffic import Utility
from gridwarden.training.regions.traffic import Territory

STEPS, TRIPPED_SHARE = 4, 0.1
_PATIENCE = 300
_MOCK = """
import signal
from gridwarden.cli.stack import mock_kafka
with mock_kafka() as address:
    print(address, flush=True)
    signal.pause()
"""


class Desk:
    """A folder to run commands in, and a broker."""

    def __init__(self, stack: ExitStack, folder: Path, seed: int) -> None:
        self.stack, self.folder, self.seed = stack, folder, seed

    def command(self, line: str, size: int, **settings: Any) -> tuple[Cost, list[bytes]]:
        files = Files(self.folder, size, self.seed)
        files.update(settings, fresh=secrets.token_hex(4))
        words = [word.format_map(files) for word in line.split()]
        variables = {f"GRIDWARDEN_{name.upper()}": str(value) for name, value in settings.items()}
        return run([*GRIDWARDEN, *words], cwd=self.folder, env=variables)

    @cached_property
    def kafka(self) -> str:
        if address := os.environ.get("GRIDWARDEN_TEST_KAFKA"):
            return address
        # In a process of its own, so that its CPU is not taken for the client's.
        mock = running([sys.executable, "-c", _MOCK], stdout=subprocess.PIPE)
        return self.stack.enter_context(mock).stdout.readline().decode().strip()

    def site(self, stack: ExitStack) -> Site:
        """On a real broker, its topics are deleted afterwards."""
        prefix = f"bench{secrets.token_hex(3)}"
        if "GRIDWARDEN_TEST_KAFKA" in os.environ:
            stack.callback(delete_topics, self.kafka, prefix)
        return Site(stack, self.kafka, prefix)

    @cached_property
    def inlet(self) -> Site:
        """It has no worker, which would share the cores with what is measured."""
        site = self.site(self.stack)
        prefix, names = site.settings["prefix"], ("readings", "topology", "faults")
        with Client(**site.settings) as client:
            for name in names:
                client.publish(name, [])
        # Publishers wait for the mock's partitions to be read, so they are told that all is.
        with closing(Consumer({"bootstrap.servers": self.kafka, "group.id": prefix})) as consumer:
            logs = [(f"{prefix}.{name}", n) for name in names for n in range(PARTITIONS)]
            read = [TopicPartition(*log, 2**40) for log in logs]
            consumer.commit(offsets=read, asynchronous=False)
        return site

    @cached_property
    def client(self) -> Client:
        return self.stack.enter_context(Client(**self.inlet.settings))


class Deployment:
    """A worker and a console that have seen an hour of a utility, and then a tenth of it trip."""

    def __init__(self, stack: ExitStack, desk: Desk, meters: int) -> None:
        self.desk, self.site = desk, desk.site(stack)
        self.settings = self.site.settings | {"timeout": _PATIENCE}
        self._redis = Redis.from_url(self.settings["redis"])
        self._worker = stack.enter_context(local_worker(self.settings))
        self.client = client = stack.enter_context(Client(**self.settings))
        utility = Utility(meters, desk.seed, FAULT_SHARE)
        grid, *_ = demo.events(START, 0)
        client.publish("topology", [Territory(REGIONS, desk.seed).map(), grid])
        client.publish("topology", utility.registry())
        client.publish("faults", events("faults", meters // 10, desk.seed))
        client.publish("labels", labels(meters // 10, desk.seed))
        for step in range(1, STEPS + 1):
            dead = np.arange(meters) < TRIPPED_SHARE * meters * (step == STEPS)
            client.publish("readings", utility.readings(START + step * STEP, dead))
        self.alerts = round(TRIPPED_SHARE * meters)
        self._settle(meters * STEPS)

    def _settle(self, readings: int) -> None:
        deadline = time.monotonic() + _PATIENCE
        while True:
            assert self._worker.poll() is None, "the worker stopped"
            assert time.monotonic() < deadline, "the worker did not catch up"
            time.sleep(0.5)
            pipeline = self.site.get("pipeline").json()
            shards = pipeline["status"]["shards"]
            read = sum(shard["events"].get("readings", 0) for shard in shards)
            behind = pipeline["problems"] or any(shard["lag"] for shard in shards)
            if read >= readings and not behind and self.site.get("incidents").json()["items"]:
                return

    def with_redis(self, measure: Callable[[], Cost], redis: Redis | None = None) -> Cost:
        """Redis's CPU includes what the idle worker asks of it meanwhile."""
        redis = redis or self._redis
        pid = redis.info("server")["process_id"]
        before, cost = cpu_seconds(pid), measure()
        return cost._replace(
            redis_seconds=(cpu_seconds(pid) - before) / len(cost.latencies),
            redis_megabytes=redis.info("memory")["used_memory"] / 1e6,
        )
