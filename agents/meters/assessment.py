"""What was worked out about readings, as the evidence of alerts and verdicts."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import exp
from typing import Any, NamedTuple

import numpy as np

from gridwarden.agents.meters import features as f
from gridwarden.agents.meters import values as v
from gridwarden.agents.meters.history import Description
from gridwarden.agents.meters.kinds import BAD_DATA, CLASSES, KINDS, LEAKAGE, NORMAL, UNKNOWN
from gridwarden.agents.meters.levels import BAND
from gridwarden.agents.meters.model import MeterModel
from gridwarden.agents.timeline import LATE
from gridwarden.events.base import from_microseconds
from gridwarden.events.outputs import Verdict
from gridwarden.events.topology import WIRINGS

_STRONGEST_FEATURES = 3
_ANY_CLASS = (1 << len(CLASSES)) - 1
_LEAKAGE_OR_NOT = 1 << LEAKAGE | 1 << NORMAL
_DATA_PROBLEMS = {
    v.CLOCK_JUMPED: "the meter's clock jumped ahead and came back",
    v.PHASE_NEVER_LIVE: "a phase has never shown voltage; register the wiring if it should",
    v.LEVEL_UNKNOWN: "the voltage fits no standard level; register the nominal voltage",
}


def _rounded(values: np.ndarray) -> list[Any]:
    """To four decimals and six digits, without those that widening from 32 bits makes up."""
    wide = values.astype(np.float64)
    scale = 10.0 ** (4 - np.digitize(np.abs(wide), [1e2, 1e3, 1e4]))
    return list((np.round(wide * scale) / scale).tolist())


def _known(names: Sequence[str], values: Sequence[float]) -> dict[str, float]:
    return {name: value for name, value in zip(names, values, strict=True) if value == value}


class Judged(NamedTuple):
    """One reading in plain Python values, which cost far less to handle than array elements."""

    position: int
    row: int
    time: int
    values: list[float]
    features: list[float]
    scores: list[float]
    label: int
    admitted: int
    gross_leak: bool
    outside_band: int
    problems: int
    levels: list[float]
    wiring: int
    registration: tuple[int, float, int]

    def probabilities(self, admitted: int) -> dict[str, float]:
        """The model's belief, shared among the admitted classes."""
        scores = {KINDS[k]: score for k, score in enumerate(self.scores) if admitted >> k & 1}
        best = max(scores.values())
        total = sum(exp(score - best) for score in scores.values())
        return {name: round(exp(score - best) / total, 4) for name, score in scores.items()}

    def confidence(self, kind: int) -> float:
        marginal_leak = kind == LEAKAGE and not self.gross_leak
        chances = self.probabilities(_LEAKAGE_OR_NOT if marginal_leak else self.admitted)
        # An episode that a milder reading keeps open rests on the limits alone.
        return chances.get(KINDS[kind], 1.0)

    def measured(self) -> dict[str, Any]:
        """The reading, and what it was held against."""
        (lowest, highest), (_, nominal, wiring) = self.levels, self.registration
        evidence: dict[str, Any] = {"reading": _known(v.FIELDS, self.values)}
        if lowest:
            evidence["nominal_voltage"] = sorted({lowest, highest})
            evidence["nominal_voltage_assumed"] = not nominal
            evidence["voltage_limits"] = [
                round((1 - BAND) * lowest, 2),
                round((1 + BAND) * highest, 2),
            ]
        evidence["wiring"], evidence["wiring_assumed"] = WIRINGS[self.wiring - 1], not wiring
        return evidence

    def summary(self, kind: int, measured: dict[str, Any]) -> str:
        if kind == LEAKAGE:
            return f"residual current {abs(self.values[v.I_RESIDUAL]) * 1000:.0f} mA"
        volts = ", ".join(
            f"U{name} {self.values[v.UA + phase]:g} V"
            for phase, name in enumerate("abc")
            if self.outside_band >> phase & 1
        )
        summary = "{} against {:.0f}–{:.0f} V".format(volts, *measured["voltage_limits"])
        if measured["nominal_voltage_assumed"]:
            summary += " (level assumed)"
        current, surge = self.features[f.CURRENT], self.features[f.SURGE]
        if surge >= 2:
            summary += f"; {current:.0f} A is {surge:.0f} times the recent load"
        return summary


@dataclass(frozen=True)
class Assessment:
    """A batch of described readings, with the model's scores and the judgements."""

    model: MeterModel
    seen: Description
    scores: np.ndarray
    judgements: np.ndarray

    def judged(self, positions: np.ndarray) -> list[Judged]:
        seen, judgements = self.seen, self.judgements[positions]
        expected, phases = seen.expectations[positions], seen.phases[positions]
        columns = (
            positions.tolist(),
            seen.rows[positions].tolist(),
            seen.times[positions].tolist(),
            _rounded(seen.values[:, positions].T),
            _rounded(seen.features[positions]),
            self.scores[positions].tolist(),
            judgements["label"].tolist(),
            judgements["admitted"].tolist(),
            judgements["gross_leak"].tolist(),
            (phases["low"] | phases["high"]).tolist(),
            seen.problems[positions].tolist(),
            _rounded(np.column_stack([expected["lowest"], expected["highest"]])),
            expected["wiring"].tolist(),
            seen.registrations[positions].tolist(),
        )
        return list(map(Judged, *columns))

    def evidence(self, reading: Judged, kind: int, odds: Sequence[float]) -> dict[str, Any]:
        """Why a reading shows a fault of this kind, given its features' odds for it."""
        measured = reading.measured()
        if kind == BAD_DATA:
            return {"summary": self._data_problems(reading), **measured}
        strongest = heapq.nlargest(_STRONGEST_FEATURES, zip(odds, f.FEATURES, strict=True))
        return {
            "summary": reading.summary(kind, measured),
            **measured,
            "features": _known(f.FEATURES, reading.features),
            "decided_by": "limits" if reading.admitted == 1 << kind else "model",
            "model_probability": reading.probabilities(_ANY_CLASS)[KINDS[kind]],
            "strongest_features": {name: round(part, 2) for part, name in strongest if part > 0},
        }

    def verdicts(self) -> Iterator[Verdict]:
        meters = self.seen.readings["meter_id"].to_pylist()
        for reading in self.judged(np.flatnonzero(self.seen.admissions["status"] <= LATE)):
            meter, time = meters[reading.position], from_microseconds(reading.time)
            chances = {} if reading.label == UNKNOWN else reading.probabilities(reading.admitted)
            yield Verdict(
                event_id=f"{meter}@{time.isoformat().replace('+00:00', 'Z')}",
                subject=meter,
                time=time,
                label=KINDS[reading.label],
                probabilities=dict.fromkeys(CLASSES if chances else (), 0.0) | chances,
                evidence=reading.measured() | {"features": _known(f.FEATURES, reading.features)},
                model=self.model.version,
                topology_version=reading.registration[0],
            )

    def _data_problems(self, reading: Judged) -> str:
        sentences = [
            f"{name} = {self.seen.readings[name][reading.position].as_py():g} "
            "is an error code or impossible"
            for bit, name in enumerate(v.FIELDS)
            if reading.problems >> bit & 1
        ]
        sentences += [text for bit, text in _DATA_PROBLEMS.items() if reading.problems & bit]
        return "; ".join(sentences)
