"""System alerts: what Gridwarden says about itself."""

from datetime import UTC, datetime, timedelta
from typing import TypeGuard

from gridwarden.events.outputs import Alert, ModelVersion, Output, Severity, stable_id
from gridwarden.streams.outages import log
from gridwarden.streams.source import Log, log_name

_LOSSES = "data_lost", "state_lost"
LOSS_STANDS = timedelta(hours=1)
"""A loss cannot be undone, so its alert clears once it has had time to be seen."""


def notice(
    kind: str, subject: str, identity: object, summary: str, severity: Severity = "high"
) -> Alert:
    log.error("%s.", summary[0].upper() + summary[1:], extra={"kind": kind, "subject": subject})
    episode, now = stable_id(kind, subject, identity), datetime.now(UTC)
    return Alert(
        id=stable_id(episode, "raised"),
        episode=episode,
        source="system",
        kind=kind,
        state="raised",
        severity=severity,
        subject=subject,
        time=now,
        onset=now,
        confidence=1,
        evidence={"summary": summary},
        model=ModelVersion(name="none", version="0"),
        topology_version=0,
    )


def loss(kind: str, part: Log, start: int, end: int | None, consequence: str) -> Alert:
    """Of the offsets from `start` up to `end`, or to wherever the log ended."""
    name = log_name(part)
    span = f"from {start} on" if end is None else f"{start} to {end - 1}"
    alert = notice(kind, name, (start, end, consequence), f"offsets {span} of {name} {consequence}")
    last = None if end is None else end - 1
    where = {"topic": part.topic, "partition": part.partition, "first": start, "last": last}
    return alert.model_copy(update={"evidence": alert.evidence | where})


def is_new_loss(output: Output) -> TypeGuard[Alert]:
    return isinstance(output, Alert) and output.kind in _LOSSES and output.state == "raised"


def cleared(alert: Alert, summary: str) -> Alert:
    changes = {"id": stable_id(alert.episode, "cleared"), "state": "cleared"}
    evidence = alert.evidence | {"summary": summary}
    return alert.model_copy(update=changes | {"time": datetime.now(UTC), "evidence": evidence})
