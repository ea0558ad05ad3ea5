"""What Gridwarden publishes: alerts, verdicts and dead letters."""

import hashlib
from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import AwareDatetime

from gridwarden.events.base import Event

Source = Literal["meter", "fault", "equipment", "dispatch", "outage", "system"]
SOURCES: tuple[Source, ...] = get_args(Source)
State = Literal["raised", "updated", "cleared"]
Severity = Literal["low", "medium", "high", "critical"]


def stable_id(*parts: object) -> str:
    """An id that is the same whenever, and on whichever worker, it is worked out."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def episode_id(source: str, subject: str, kind: str, onset: datetime) -> str:
    return stable_id(source, subject, kind, onset.timestamp())


class Output(Event):
    """What Gridwarden publishes. Jobs that follow others read some of it back."""


class ModelVersion(Output):
    name: str
    version: str


class Alert(Output):
    """One step in an episode: it is raised once, may be updated, and is cleared once."""

    id: str
    episode: str
    """The same in all the alerts of one episode."""
    source: Source
    kind: str
    state: State
    severity: Severity
    subject: str
    time: AwareDatetime
    """When the event behind this step happened."""
    onset: AwareDatetime
    """When the episode began, which is before `time` if it had to persist."""
    confidence: float
    evidence: dict[str, Any]
    model: ModelVersion
    topology_version: int

    @classmethod
    def of(cls, **fields: Any) -> "Alert":
        """Build an alert whose ids follow from its episode and state, never from offsets."""
        episode = episode_id(fields["source"], fields["subject"], fields["kind"], fields["onset"])
        return cls(id=stable_id(episode, fields["state"]), episode=episode, **fields)


class Verdict(Output):
    """A model's answer for one event."""

    event_id: str
    subject: str
    time: AwareDatetime
    label: str
    probabilities: dict[str, float]
    evidence: dict[str, Any]
    model: ModelVersion
    topology_version: int


class DeadLetter(Output):
    """A record, or one row of an Arrow record, that could not be used."""

    id: str
    topic: str
    partition: int
    offset: int
    row: int | None
    reason: str
    detail: str
    size: int
    """Of the original, in bytes. `payload` is cut short where it would not fit in a record."""
    payload: str
    """The bytes as they came, in Base64; for an Arrow row, that row as JSON."""
