"""One stream processor on topics of its own, with its feed and a plain consumer of its alerts."""

import json
import os
import re
import secrets
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis

from benchmarks.meters import PARTITIONS, REAL_KAFKA, Feed, delete_topics, json_values
from benchmarks.operations_rig import cpu_seconds
from gridwarden.cli.stack import local_redis, mock_kafka, running
from gridwarden.streams import Client
from gridwarden.streams.store.connection import shard_tag

PEERS_PYTHON = Path(__file__).parents[2] / "build/peers/bin/python"
# The feed stays far enough ahead that no processor idles, and within what the mock broker holds.
_BURST, _AHEAD = 20_000, 60_000
_TICK, _QUIET_SECONDS, _STUCK_SECONDS = 0.005, 2, 180
_BUSY_SHARE = 0.15


class Script:
    """Readings as records, made beforehand. A step is one reading from each meter."""

    def __init__(self, meters: int, steps: int, seed: int, fault_share: float) -> None:
        feed = Feed(meters, seed, fault_share)
        self.meters, self.registry = meters, feed.utility.registry()
        self.records = pa.concat_tables(
            burst.select(["meter_id", "time"]).append_column("json", [json_values(burst)])
            for burst in feed.bursts(steps * meters, 100_000)
        )

    def positions(self, alerts: list[dict[str, Any]]) -> np.ndarray:
        """Of the readings behind these alerts."""
        wanted = [(alert["subject"], datetime.fromisoformat(alert["time"])) for alert in alerts]
        subjects = pa.array({subject for subject, _ in wanted}, pa.string())
        rows = np.flatnonzero(pc.is_in(self.records["meter_id"], subjects))
        found = self.records.select(["meter_id", "time"]).take(rows).to_pydict().values()
        places = dict(zip(zip(*found, strict=True), rows, strict=True))
        return np.array([places[each] for each in wanted], np.int64)


class Run:
    """A subclass starts the processor, and tells how many readings it has judged."""

    def __init__(self, stack: ExitStack, script: Script) -> None:
        self._script, self._prefix, self.sent = script, f"bench{secrets.token_hex(3)}", 0
        self._kafka = REAL_KAFKA or stack.enter_context(mock_kafka())
        self._topic, alerts = f"{self._prefix}.readings", f"{self._prefix}.alerts.meter"
        client = {"bootstrap.servers": self._kafka, "socket.nagle.disable": True, "log_level": 0}
        self._admin = AdminClient(client)
        if REAL_KAFKA:
            stack.callback(delete_topics, self._kafka, self._prefix)
        self._create_topics(self._topic, alerts)

        feeding = client | {"partitioner": "murmur2_random", "enable.idempotence": True}
        self._bulk, self._prompt = (Producer(feeding | {"linger.ms": ms}) for ms in (1000, 1))
        self._consumer = Consumer(client | {"group.id": "none", "enable.auto.commit": False})
        stack.callback(self._consumer.close)
        self._consumer.assign(
            [TopicPartition(alerts, number, OFFSET_BEGINNING) for number in range(PARTITIONS)]
        )
        self._received: list[tuple[bytes, float]] = []
        self._sent_at = np.full(len(script.records), np.nan)
        self._servers: list[int] = []

    def judged(self) -> int:
        raise NotImplementedError

    def cost(self, steps: int) -> float:
        """Feed as fast as they are judged. Gives microseconds of CPU for each reading."""
        before, count = self._cpu_seconds(), steps * self._script.meters
        end = self.sent + count
        while self.sent < end:
            self._wait_for(self.sent + _BURST - _AHEAD)
            self._send(self._bulk, min(_BURST, end - self.sent))
            self._bulk.flush()
        self._wait_for(end)
        self._finish()
        return (self._cpu_seconds() - before) / count * 1e6

    def offer(self, rate: int, seconds: float) -> range:
        """Feed at this rate, however far the processor lags. Gives the readings' positions."""
        self._prompt.list_topics(self._topic)
        first, began, count = self.sent, time.monotonic(), int(rate * seconds)
        while self.sent < first + count:
            now = time.monotonic()
            due = first + min(int((now - began) * rate), count)
            self._sent_at[self.sent : due] = now
            self._send(self._prompt, due - self.sent)
            self._receive(now + _TICK)
        assert time.monotonic() - began < 1.05 * seconds, "the feed could not keep its rate"
        return range(first, self.sent)

    def alerts(self) -> list[dict[str, Any]]:
        """All of them, once no more come, each with the time when it was `received`."""
        self._wait_for(self.sent)
        while self._receive(time.monotonic() + _QUIET_SECONDS):
            pass
        return [json.loads(value) | {"received": at} for value, at in self._received]

    def latencies(self, alerts: list[dict[str, Any]], readings: range) -> np.ndarray:
        """In milliseconds, of the alerts that these readings caused."""
        behind = self._script.positions(alerts)
        waits = np.array([alert["received"] for alert in alerts]) - self._sent_at[behind]
        return 1000 * waits[(readings.start <= behind) & (behind < readings.stop)]

    def peak_megabytes(self) -> float:
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in self._pids())
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 / 1e6

    def _finish(self) -> None:
        """Wait for work that follows the judging. A peer would only be charged its idling."""

    def _start(self, stack: ExitStack, python: str, name: str, *arguments: str, **env: str) -> None:
        command = [python, "-m", f"benchmarks.peers.on_{name}", *arguments]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"} | env
        self._process = stack.enter_context(running(command, env=environment, stdout=DEVNULL))

    def _send(self, producer: Producer, count: int) -> None:
        records, produce = self._script.records.slice(self.sent, count), producer.produce
        keys, values = (records[name].to_numpy() for name in ("meter_id", "json"))
        for key, value in zip(keys, values, strict=True):
            produce(self._topic, value, key)
        producer.poll(0)
        self.sent += count

    def _receive(self, until: float) -> int:
        before = len(self._received)
        while record := self._consumer.poll(max(until - time.monotonic(), 0)):
            assert not record.error(), record.error()
            self._received.append((record.value(), time.monotonic()))
        return len(self._received) - before

    def _wait_for(self, readings: int) -> None:
        deadline = time.monotonic() + _STUCK_SECONDS
        while self.judged() < readings:
            assert self._process.poll() is None, f"{self._process.args} stopped"
            assert time.monotonic() < deadline, f"{self._process.args} is stuck"
            self._receive(time.monotonic() + 2 * _TICK)

    def _pids(self) -> list[int]:
        children = psutil.Process(self._process.pid).children(recursive=True)
        return [self._process.pid, *(child.pid for child in children), *self._servers]

    def _cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self._pids()))

    def _create_topics(self, *names: str) -> None:
        if REAL_KAFKA:
            for made in self._admin.create_topics(
                [NewTopic(n, PARTITIONS) for n in names]
            ).values():
                made.result()
        else:
            for name in names:
                self._admin.list_topics(name)  # the mock makes a topic when it is asked about


class Peer(Run):
    def __init__(self, stack: ExitStack, script: Script, name: str) -> None:
        super().__init__(stack, script)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gridwarden-")))
        pyarrow.feather.write_feather(script.registry, folder / "registry")
        self._judged = np.memmap(folder / "judged", np.int64, "w+", shape=1)
        changelogs = {
            "quix": [f"changelog__{self._prefix}--{self._topic}--default"],
            "faust": [f"{self._prefix}-rows-changelog"],
        }
        if name in changelogs:
            self._create_topics(*changelogs[name])
        self._start(stack, str(PEERS_PYTHON), name, self._kafka, self._prefix, str(folder))
        stack.callback(self._process.kill)  # its state is not wanted again

    def judged(self) -> int:
        return int(self._judged[0])


class Ours(Run):
    """A worker at the default settings, with all of its jobs or those of `streams`, and Redis."""

    def __init__(self, stack: ExitStack, script: Script, streams: str = "") -> None:
        super().__init__(stack, script)
        url = stack.enter_context(local_redis())
        self._redis = Redis.from_url(url)
        self._servers = [self._redis.info("server")["process_id"]]
        settings = {"kafka": self._kafka, "redis": url, "prefix": self._prefix, "timeout": 120}
        settings |= {"partitions": PARTITIONS, "log_level": "warning", "streams": streams}
        variables = {f"GRIDWARDEN_{name.upper()}": str(value) for name, value in settings.items()}
        self._start(stack, sys.executable, "gridwarden", **variables)
        with Client(**settings) as client:
            client.publish("topology", script.registry)

    def judged(self) -> int:
        offsets = [json.loads(head)["offsets"] for head in self.heads("progress") if head]
        return sum(at for own in offsets for log, at in own.items() if log.startswith(self._topic))

    def heads(self, field: str) -> list[Any]:
        tags = (shard_tag(self._prefix, "meters", number) for number in range(PARTITIONS))
        return [self._redis.hget(f"{tag}:head", field) for tag in tags]

    def stop_snapshots(self) -> None:
        self._process.send_signal(signal.SIGUSR1)

    def _finish(self) -> None:
        """The outbox and the incidents, and at first the start of the other jobs."""
        before = 0.0
        while (now := self._cpu_seconds()) - before > _BUSY_SHARE:
            before = now
            self._receive(time.monotonic() + 1)
