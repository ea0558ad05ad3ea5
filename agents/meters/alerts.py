"""Transitions of episodes as alerts. Whatever can be is worked out for a whole batch at once."""

from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache
from typing import Any

import numpy as np

from gridwarden.agents.meters import kinds
from gridwarden.agents.meters.history import Description, MeterHistory
from gridwarden.agents.meters.trace import TRACED
from gridwarden.agents.timeline import SECOND
from gridwarden.events.base import from_microseconds
from gridwarden.events.outputs import Alert, ModelVersion, Severity

# For a marginal episode, and for a gross one.
SEVERITIES: dict[int, tuple[Severity, Severity]] = {
    kinds.LEAKAGE: ("medium", "critical"),
    kinds.UNDERVOLTAGE: ("medium", "high"),
    kinds.OVERVOLTAGE: ("medium", "critical"),
    kinds.LOST_NEUTRAL: ("high", "critical"),
    kinds.PHASE_LOSS: ("high", "high"),
    kinds.SUPPLY_LOSS: ("high", "high"),
    kinds.SHORT_CIRCUIT: ("critical", "critical"),
    kinds.BAD_DATA: ("low", "low"),
    kinds.SILENT: ("low", "low"),
}
Finding = tuple[float, dict[str, Any]]
"""An alert's confidence and evidence."""

# A fleet's readings share few times.
moment = lru_cache(4096)(from_microseconds)


@lru_cache(4096)
def spelt(time: int) -> str:
    return from_microseconds(time).isoformat().replace("+00:00", "Z")


def duration(start: int, end: int) -> timedelta:
    return timedelta(seconds=max(end - start, 0) // SECOND)


def build(
    history: MeterHistory,
    model: ModelVersion,
    transitions: np.ndarray,
    findings: Iterable[Finding],
    seen: Description | None = None,
) -> list[Alert]:
    """`seen` is the batch that the transitions' `end` counts in, if they came of one."""
    if not len(transitions):
        return []
    rows, times = transitions["row"].copy(), transitions["time"].copy()
    versions, places = history.registry.places(history.meters["first_change"], rows, times)
    alerts = []
    for step, name, version, place, (confidence, evidence), window in zip(
        transitions[["kind", "state", "gross", "onset", "time"]].tolist(),
        history.meters.names(rows),
        versions,
        places,
        findings,
        windows(history, rows, times, transitions["end"], seen),
        strict=True,
    ):
        kind, state, gross, onset, time = step
        evidence |= place
        if window:
            evidence["window"] = window
        alerts.append(
            Alert.of(
                source="meter",
                kind=kinds.KINDS[kind],
                state=kinds.STATES[state],
                severity=SEVERITIES[kind][gross],
                subject=name,
                time=moment(time),
                onset=moment(onset),
                confidence=confidence,
                evidence=evidence,
                model=model,
                topology_version=version,
            )
        )
    return alerts


def windows(
    history: MeterHistory,
    rows: np.ndarray,
    times: np.ndarray,
    ends: np.ndarray,
    seen: Description | None,
) -> list[dict[str, list]]:
    """What `MeterHistory.windows` finds, as lists by field. Empty for a meter without readings."""
    window_times, starts, values, known = history.windows(rows, times, ends, seen)
    distinct, inverse = np.unique(window_times, return_inverse=True)
    spellings = np.array(list(map(spelt, distinct.tolist())), object)[inverse, None]
    columns = np.hstack([spellings.transpose(0, 2, 1), values]).tolist()
    present = np.packbits(known, axis=1, bitorder="little")[:, 0].tolist()
    return [
        {field: own[at][start:] if start else own[at] for at, field in _SHOWN[fields]}
        if fields
        else {}
        for own, start, fields in zip(columns, starts.tolist(), present, strict=True)
    ]


# By one bit for each traced field that a window knows.
_SHOWN = [
    [(0, "time"), *((at + 1, name) for at, name in enumerate(TRACED) if bits >> at & 1)]
    for bits in range(1 << len(TRACED))
]
