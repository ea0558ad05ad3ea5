"""Drive real workers from outside, as producers and subscribers do."""

import json
import os
import subprocess
import sys
import time

from confluent_kafka import Consumer, Producer
from redis import Redis

from gridwarden.agents.replay import replay
from gridwarden.cli.stack import local_worker
from gridwarden.streams import Client
from gridwarden.streams.cluster import Cluster, librdkafka_options
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import STREAMS, Topics

PATIENCE = 120


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def replayed(**streams):
    return [alert for outcome in replay(streams, Settings()) for alert in outcome.alerts]


def by_id(alerts):
    found = {alert.id: alert.model_dump_json() for alert in alerts}
    assert len(found) == len(alerts)
    return found


class Service:
    def __init__(self, stack, kafka, redis_url, prefix, folder):
        self.stack, self.prefix, self.log = stack, prefix, folder / "workers.log"
        self.settings = {"kafka": kafka, "redis": redis_url, "prefix": prefix, "partitions": 4}
        self.redis = stack.enter_context(Redis.from_url(redis_url))
        self.client = stack.enter_context(Client(**self.settings))
        topics = dict.fromkeys(map(Topics(prefix).of, STREAMS.values()), 4)
        self.cluster = Cluster(Settings(**self.settings))
        self.cluster.ensure(topics, PATIENCE)
        self._options = librdkafka_options(Settings(**self.settings))
        self.connect_producer()
        self.offsets = Consumer(self._options | {"group.id": prefix})
        stack.callback(self.offsets.close)

    def connect_producer(self):
        self.producer = Producer(self._options | {"enable.idempotence": True})

    def start_worker(self, **changes):
        settings = self.settings | {"lease": 2, "reorder_wait": 0.5} | changes
        log = self.stack.enter_context(self.log.open("ab"))
        return self.stack.enter_context(local_worker(settings, stderr=log))

    def command(self, *arguments):
        variables = {f"GRIDWARDEN_{k.upper()}": str(v) for k, v in self.settings.items()}
        return subprocess.run(
            [sys.executable, "-m", "gridwarden.cli", *map(str, arguments)],
            env=os.environ | variables,
            capture_output=True,
            check=True,
            timeout=PATIENCE,
        )

    def produce(self, records, stream="readings", partition=lambda: -1):
        """As an ordinary librdkafka client, which hashes keys otherwise than the shards do."""
        for key, value in records:
            self.producer.produce(f"{self.prefix}.{stream}", value, key, partition=partition())
        assert self.producer.flush(PATIENCE) == 0

    def heads(self, field, job="meters"):
        return [self.redis.hget(f"{{{self.prefix}:{job}:{n}}}:head", field) for n in range(4)]

    def unread(self, stream="readings", job="meters"):
        read = {}
        for progress in self.heads("progress", job):
            read |= json.loads(progress)["offsets"] if progress else {}
        ends = self.cluster.ends({f"{self.prefix}.{stream}": 4}, PATIENCE)
        return sum(end.offset - read.get(f"{end.topic}/{end.partition}", 0) for end in ends)

    def gather(self, follow, count):
        """At least `count` results, and any that follow within two quiet seconds."""

        def enough():
            results = list(follow(from_start=True, timeout=2))
            return [results] if len(results) >= count else None

        return eventually(enough)[0]

    def alerts(self, count):
        return self.gather(self.client.subscribe, count)

    def assert_alerts(self, expected):
        assert by_id(self.alerts(len(expected))) == by_id(expected)
        assert "Traceback" not in self.log.read_text()
