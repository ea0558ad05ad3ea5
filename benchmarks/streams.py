"""CPU for each fault, forecast and oil sample: a real worker beside a per-event Faust agent."""

import argparse
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from typing import Any

import numpy as np
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition
from redis import Redis

from benchmarks.per_event import PARTITIONS
from gridwarden.cli.stack import local_redis, local_worker, mock_kafka, running
from gridwarden.models.gas import GASES
from gridwarden.streams import Client
from gridwarden.training.regions.starters import WEATHER
from gridwarden.training.regions.traffic import Territory

STREAMS = ("faults", "weather", "equipment")
REGIONS, ASSETS = 100, 5_000
# A burst must fit the mock broker's partitions. Each side is measured for some seconds.
BURST, BURSTS = 20_000, 5
PEER_BURST = {"faults": 2_000, "weather": 2_000, "equipment": 500}
_START = datetime(2027, 1, 1, tzinfo=UTC)
_CALM = np.array([12, 5, 78, 18, 32, 0.5, 0, 101.7])


def events(stream: str, seed: int) -> Iterator[dict[str, Any]]:
    """A storm of ten faults a second, then hourly forecasts; and daily samples, 2% defective."""
    rng = np.random.default_rng(seed)
    for number in count():
        if stream == "faults":
            event = {"fault_id": f"F-{number}", "region": f"R-{rng.integers(REGIONS) + 1}"}
            seconds, values = number / 10, {"customers": int(rng.lognormal(3.5, 1.8)) + 1}
        elif stream == "weather":
            event, seconds = (
                {"region": f"R-{number % REGIONS + 1}"},
                3600 * (24 + number // REGIONS),
            )
            weather = _CALM * rng.normal(1, [0.2] * 7 + [0.005])
            values = dict(zip(WEATHER, weather.round(1).tolist(), strict=True))
        else:
            event = {"event_id": f"E-{number}", "asset_id": f"T-{number % ASSETS}"}
            typical = [70, 210, 65, 560, 6] if number % 50 == 0 else [14, 16, 5, 1, 0]
            ppm = (typical * rng.lognormal(0, 0.2, len(GASES))).round(1).tolist()
            seconds, values = 86_400 * (number // ASSETS), dict(zip(GASES, ppm, strict=True))
        when = _START + timedelta(seconds=seconds)
        yield event | {"time": when.isoformat(), "attributes": values}


class Contender:
    """A process that reads the streams under a prefix, and writes a verdict for each event."""

    def __init__(
        self, kafka: str, prefix: str, process: subprocess.Popen[bytes], *more: int
    ) -> None:
        self._prefix, self._process, self._pids = prefix, process, (process.pid, *more)
        settings = {"bootstrap.servers": kafka, "log_level": 0}
        self._producer = Producer(settings | {"linger.ms": 1000})
        self._consumer = Consumer(settings | {"group.id": f"{prefix}-watermarks"})
        self._sent = 0

    def cost(self, stream: str, seed: int, burst: int, bursts: int) -> np.ndarray:
        """Microseconds of each process's CPU for an event, after one burst to warm up."""
        feed = events(stream, seed)
        self._send(stream, list(islice(feed, burst)))
        spent = np.zeros(len(self._pids))
        for _ in range(bursts):
            spent += self._send(stream, list(islice(feed, burst)))
        return spent / (burst * bursts) * 1e6

    def _send(self, stream: str, burst: list[dict[str, Any]]) -> np.ndarray:
        values, before = list(map(json.dumps, burst)), self._cpu_seconds()
        for event, value in zip(burst, values, strict=True):
            key = event.get("region") or event["asset_id"]
            self._producer.produce(f"{self._prefix}.{stream}", value, key)
        self._producer.flush()
        self._sent += len(burst)
        while self._verdicts() < self._sent:
            assert self._process.poll() is None, f"{self._prefix} stopped"
            time.sleep(0.05)
        return self._cpu_seconds() - before

    def _verdicts(self) -> int:
        logs = [TopicPartition(f"{self._prefix}.verdicts", number) for number in range(PARTITIONS)]
        return sum(self._consumer.get_watermark_offsets(log, timeout=30)[1] for log in logs)

    def _cpu_seconds(self) -> np.ndarray:
        return np.array([sum(psutil.Process(pid).cpu_times()[:2]) for pid in self._pids])


def _measure(kafka: str, seed: int, bursts: int, peer: str | None) -> dict[str, np.ndarray]:
    prefix = f"bench{secrets.token_hex(3)}"
    settings = {"kafka": kafka, "prefix": prefix, "partitions": PARTITIONS, "timeout": 120}
    with ExitStack() as stack:
        # Topics that the mock broker has not been asked about cannot be measured.
        Producer({"bootstrap.servers": kafka, "log_level": 0}).list_topics(f"{prefix}.verdicts", 30)
        with Client(**settings) as client:
            client.publish("topology", Territory(REGIONS, seed).map())
            for stream in STREAMS:
                client.publish(stream, [])
        if peer:
            command = [sys.executable, "-m", "benchmarks.per_event", kafka, prefix, peer]
            contender = Contender(
                kafka, prefix, stack.enter_context(running(command, stdout=subprocess.DEVNULL))
            )
            return {name: contender.cost(name, seed, PEER_BURST[name], 2) for name in STREAMS}
        redis = stack.enter_context(local_redis())
        worker = stack.enter_context(
            local_worker(settings | {"redis": redis, "log_level": "warning"})
        )
        contender = Contender(kafka, prefix, worker, Redis.from_url(redis).info()["process_id"])
        return {name: contender.cost(name, seed, BURST, bursts) for name in STREAMS}


def main(bursts: int = BURSTS) -> None:
    seed = secrets.randbits(32)
    print(f"Seed {seed}. CPU in microseconds for each event, from its record to its verdict's.\n")
    with ExitStack() as stack:
        kafka = os.environ.get("GRIDWARDEN_TEST_KAFKA") or stack.enter_context(mock_kafka())
        ours, *peers = (_measure(kafka, seed, bursts, peer) for peer in (None, "whole", "bare"))
    print("| Stream | Worker | Redis | Per-event agent | Ratio | Without the region | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for stream in STREAMS:
        cells = [f"{cost:.0f}" for cost in ours[stream]]
        for (cost,) in (peer[stream] for peer in peers):
            cells += [f"{cost:,.0f}", f"{cost / ours[stream].sum():.1f}"]
        print(f"| {stream} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bursts", type=int, default=BURSTS, help=f"of {BURST:,} events each")
    main(parser.parse_args().bursts)
