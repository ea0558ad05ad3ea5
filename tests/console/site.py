"""A real console, and what tests put behind it."""

import asyncio
import base64
import json
import secrets
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import httpx
from confluent_kafka import OFFSET_BEGINNING, Consumer

from gridwarden.cli.stack import local_console
from gridwarden.events.incidents import Incident
from gridwarden.events.outputs import Alert, DeadLetter
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.history import History

NAMES = {"viewer": "vera", "publisher": "headend", "operator": "ana"}
USERS = {name: {"role": role, "token": secrets.token_hex(16)} for role, name in NAMES.items()}
NOW = datetime.now(UTC).replace(microsecond=0)
READING = {"meter_id": "M-1", "time": "2027-01-02T08:00:00Z", "ua": 231.0}


def bearer(role):
    return {"Authorization": f"Bearer {USERS[NAMES[role]]['token']}"}


def alert(subject, second=0, **fields):
    time = NOW + timedelta(seconds=second)
    usual = {"source": "meter", "kind": "phase_loss", "state": "raised", "severity": "high"}
    usual |= {"confidence": 0.9, "evidence": {}, "model": {"name": "meter", "version": "1"}}
    return Alert.of(subject=subject, time=time, onset=time, topology_version=0, **usual | fields)


def incident(name, **fields):
    usual = {"revision": 1, "title": name, "source": "meter", "kind": "phase_loss"}
    usual |= {"priority": "high", "state": "unacknowledged", "active": True}
    usual |= {"location": {"level": "feeder", "name": name}, "affected": 1, "still_affected": 1}
    return Incident(id=name, time=NOW, onset=NOW, last_onset=NOW, **usual | fields)


def dead_letter(name, topic, payload):
    place = {"topic": topic, "partition": 0, "offset": 0, "row": None}
    content = {"size": len(payload), "payload": base64.b64encode(payload).decode()}
    return DeadLetter(id=name, reason="too_late", detail="", **place, **content)


class Site:
    def __init__(self, stack, folder, **settings):
        self.prefix, self.log = f"test-{secrets.token_hex(4)}", folder / "console.log"
        self.settings = settings | {"prefix": self.prefix, "partitions": 4}
        log = stack.enter_context(self.log.open("ab"))
        self.url = stack.enter_context(local_console(self.settings, stderr=log))
        self.http = stack.enter_context(httpx.Client(base_url=self.url, timeout=120))

    def store(self, *items):
        async def add(settings):
            async with connect(settings) as redis:
                await History(redis, settings).add(items)

        asyncio.run(add(Settings(**self.settings)))

    def records(self, name):
        """The values that a topic holds at this moment."""
        cluster, topic = Cluster(Settings(**self.settings)), f"{self.prefix}.{name}"
        logs = cluster.ends(cluster.ensure({topic: 4}, 60), 60)
        count = sum(log.offset for log in logs)
        for log in logs:
            log.offset = OFFSET_BEGINNING
        options = {"bootstrap.servers": self.settings["kafka"], "group.id": "test", "log_level": 0}
        with closing(Consumer(options | {"enable.auto.commit": False})) as consumer:
            consumer.assign(logs)
            return [record.value() for record in consumer.consume(count, 60)] if count else []

    @contextmanager
    def events(self, headers=None, **query):
        """Server-sent events as (name, id, data), once the first heartbeat has come."""

        def parsed(lines):
            fields = {}
            for line in lines:
                if line:
                    name, _, fields[name] = line.partition(": ")
                elif "event" in fields:
                    yield fields.pop("event"), fields["id"], json.loads(fields["data"])

        with self.http.stream("GET", "/api/events", params=query, headers=headers) as answer:
            events = parsed(answer.iter_lines())
            assert next(events)[0] == "heartbeat"
            yield events


def news(events, count):
    """The next events other than heartbeats."""
    found, beats = [], 0
    while len(found) < count:
        event = next(events)
        beats += event[0] == "heartbeat"
        found += [event] * (event[0] != "heartbeat")
        assert beats < 30, f"only {len(found)} events came"
    return found
