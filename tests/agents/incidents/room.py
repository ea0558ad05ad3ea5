"""Drive the incident processor as a worker does, on a clock of the test's own."""

import itertools
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from gridwarden.agents.incidents.processor import IncidentProcessor
from gridwarden.agents.processor import Tick
from gridwarden.events.base import from_microseconds, to_microseconds
from gridwarden.events.columns import to_table
from gridwarden.events.incidents import Action, Incidents
from gridwarden.events.outputs import Alert
from gridwarden.events.topology import MeterChange
from gridwarden.streams.topics import ALERTS, ALL_STREAMS, INCIDENTS, VERDICTS

START = datetime(2026, 3, 2, 8, tzinfo=UTC)
MODEL = {"name": "test", "version": "1"}
STREAMS = ALL_STREAMS | {each.name: each for each in (*ALERTS.values(), INCIDENTS, VERDICTS)}
CHANGES = ("topology", "grids", "incidents")


def meters(feeder, transformers=range(10), each=20, region="North"):
    return [
        MeterChange(
            meter_id=f"{feeder}-{t}-{m}", transformer=f"{feeder}-{t}", feeder=feeder, region=region
        )
        for t in transformers
        for m in range(each)
    ]


def alert(subject, kind="supply_loss", minute=0, source="meter", severity="high", **evidence):
    if isinstance(subject, MeterChange):
        evidence |= subject.model_dump(include={"transformer", "feeder", "region"})
        subject = subject.meter_id
    onset = START + timedelta(minutes=minute)
    return Alert.of(
        source=source,
        kind=kind,
        state="raised",
        severity=severity,
        subject=subject,
        time=onset,
        onset=onset,
        confidence=1,
        evidence={"summary": f"{kind} at {subject}"} | evidence,
        model=MODEL,
        topology_version=1,
    )


def out(subjects, **options):
    return [alert(subject, **options) for subject in subjects]


def cleared(alerts, minute=30):
    later = {"state": "cleared", "time": START + timedelta(minutes=minute)}
    return [Alert.of(**a.model_dump(exclude={"id", "episode"}) | later) for a in alerts]


class Room:
    def __init__(self, registry=(), **settings):
        self.settings = Incidents(**settings)
        self.processor = IncidentProcessor(self.settings)
        self.now = to_microseconds(START + timedelta(days=1))
        self.topics, self.published, self.labels, self.refused = [], [], [], []
        self._ids = itertools.count()
        self.send("topology", list(registry))

    def send(self, stream, events):
        table = to_table(STREAMS[stream].model, events)
        if not STREAMS[stream].change_types:
            table = table.append_column("_sent", pa.array(np.full(len(table), self.now // 1000)))
        self.topics.append({stream: table})
        self._note(self.processor.process({stream: table}))

    def hear(self, alerts, then=2):
        for source, own in itertools.groupby(alerts, lambda each: each.source):
            self.send(f"alerts.{source}", list(own))
        return self.wait(then)

    def wait(self, seconds):
        end = self.now + int(seconds * 1e6)
        while (due := self.processor.due()) is not None and due <= end:
            self.now = max(self.now + 1000, due)
            self._note(self.processor.tick(Tick(self.now, 0)))
        self.now = max(self.now, end)
        return self.incidents

    def act(self, incident, action, **fields):
        named = {"id": f"A-{next(self._ids)}", "by": "ana", "time": from_microseconds(self.now)}
        self.send("actions", [Action(incident_id=incident.id, action=action, **named | fields)])
        self.wait(0.01)
        return self.latest(incident)

    def in_seconds(self, seconds):
        return from_microseconds(self.now) + timedelta(seconds=seconds)

    @property
    def incidents(self):
        """The latest revision of every incident that was ever published."""
        return list({incident.id: incident for incident in self.published}.values())

    def latest(self, incident):
        return next(each for each in self.incidents if each.id == incident.id)

    def places(self):
        return sorted((i.location.level, i.location.name, i.affected) for i in self.incidents)

    def snapshot(self):
        return {name: array.copy() for name, array in self.processor.state().items()}

    def restore(self, state):
        self.processor = IncidentProcessor(self.settings)
        self.processor.restore(state)

    def wipe(self, without=()):
        """Read all the topics again, changes first and with no tick until the end."""
        self.processor = IncidentProcessor(self.settings)
        for batch in sorted(self.topics, key=lambda batch: batch.keys().isdisjoint(CHANGES)):
            if batch.keys().isdisjoint(without):
                self._note(self.processor.process(batch))
        return self.wait(2)

    def _note(self, outcome):
        self.labels += outcome.sent.get("labels", [])
        self.refused += outcome.rejections.get("actions", [])
        if incidents := list(outcome.verdicts):
            self.published += incidents
            self.send("incidents", incidents)
