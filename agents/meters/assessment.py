"""Everything that was worked out about a batch of readings, and how to say it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridwarden.agents.meters import features as f
from gridwarden.agents.meters import values as v
from gridwarden.agents.meters.history import Description
from gridwarden.agents.meters.kinds import BAD_DATA, CLASSES, KINDS, LEAKAGE, NORMAL, UNKNOWN
from gridwarden.agents.meters.levels import BAND
from gridwarden.agents.timeline import LATE
from gridwarden.events.base import from_microseconds
from gridwarden.events.outputs import ModelVersion, Verdict
from gridwarden.events.topology import WIRINGS
from gridwarden.models.bundle import Bundle

_STRONGEST_FEATURES = 3
_LEAKAGE_OR_NOT = 1 << LEAKAGE | 1 << NORMAL
_DATA_PROBLEMS = {
    v.CLOCK_JUMPED: "the meter's clock jumped ahead and came back",
    v.PHASE_NEVER_LIVE: "a phase has never shown voltage; register the wiring if it should",
    v.LEVEL_UNKNOWN: "the voltage fits no standard level; register the nominal voltage",
}


def _short(value: float) -> float:
    """Without the digits that widening from 32 bits makes up."""
    return float(f"{value:.6g}")


def _known(names: tuple[str, ...], values: np.ndarray) -> dict[str, float]:
    pairs = zip(names, values.tolist(), strict=True)
    return {name: _short(value) for name, value in pairs if value == value}


def _chances(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max())
    return odds / odds.sum()


@dataclass(frozen=True)
class Assessment:
    """A batch of described readings, with the model's scores and the judgements."""

    bundle: Bundle
    seen: Description
    scores: np.ndarray
    judgements: np.ndarray

    @property
    def model(self) -> ModelVersion:
        return ModelVersion(name=self.bundle.name, version=self.bundle.version)

    def probabilities(self, i: int, admitted: int) -> dict[str, float]:
        """The model's belief, shared among the classes that the limits admit."""
        kinds = [kind for kind in range(len(CLASSES)) if admitted >> kind & 1]
        chances = _chances(self.scores[i, kinds]).tolist()
        return {KINDS[kind]: round(chance, 4) for kind, chance in zip(kinds, chances, strict=True)}

    def confidence(self, i: int, kind: int) -> float:
        admitted = int(self.judgements["admitted"][i])
        if kind == LEAKAGE and not self.judgements["gross_leak"][i]:
            admitted = _LEAKAGE_OR_NOT
        # An episode that a milder reading keeps open rests on the limits alone.
        return self.probabilities(i, admitted).get(KINDS[kind], 1.0)

    def measured(self, i: int) -> dict[str, Any]:
        """The reading, and what it was held against."""
        lowest, highest, _, wiring = self.seen.expectations[i].item()
        _, nominal, registered_wiring = self.seen.registrations[i].item()
        evidence: dict[str, Any] = {"reading": _known(v.FIELDS, self.seen.values[:, i])}
        if lowest:
            evidence |= {
                "nominal_voltage": sorted({_short(lowest), _short(highest)}),
                "nominal_voltage_assumed": not nominal,
                "voltage_limits": [_short((1 - BAND) * lowest), _short((1 + BAND) * highest)],
            }
        return evidence | {"wiring": WIRINGS[wiring - 1], "wiring_assumed": not registered_wiring}

    def evidence(self, i: int, kind: int) -> dict[str, Any]:
        """Why reading `i` shows a fault of this kind."""
        measured = self.measured(i)
        if kind == BAD_DATA:
            return {"summary": self._data_problems(i), **measured}
        features = _known(f.FEATURES, self.seen.features[i])
        admitted = int(self.judgements["admitted"][i])
        return {
            "summary": self._summary(i, kind, measured),
            **measured,
            "features": features,
            "decided_by": "limits" if admitted == 1 << kind else "model",
            "model_probability": round(float(_chances(self.scores[i])[kind]), 4),
            "strongest_features": self._strongest(i, kind),
        }

    def verdicts(self) -> Iterator[Verdict]:
        meters, model = self.seen.readings["meter_id"].to_pylist(), self.model
        for i in np.flatnonzero(self.seen.admissions["status"] <= LATE).tolist():
            time = from_microseconds(self.seen.times[i])
            label, admitted = self.judgements[i].item()[:2]
            chances = {} if label == UNKNOWN else self.probabilities(i, admitted)
            yield Verdict(
                event_id=f"{meters[i]}@{time.isoformat().replace('+00:00', 'Z')}",
                subject=meters[i],
                time=time,
                label=KINDS[label],
                probabilities=dict.fromkeys(CLASSES if chances else (), 0.0) | chances,
                evidence=self.measured(i) | {"features": _known(f.FEATURES, self.seen.features[i])},
                model=model,
                topology_version=int(self.seen.registrations["version"][i]),
            )

    def _strongest(self, i: int, kind: int) -> dict[str, float]:
        """The features that most favour this kind over its best rival, in natural log odds."""
        reasons = self.bundle.explain(self.seen.features[i], kind)
        favourable = [reason for reason in reasons if reason.contribution > 0][:_STRONGEST_FEATURES]
        return {reason.feature: round(reason.contribution, 2) for reason in favourable}

    def _summary(self, i: int, kind: int, measured: dict[str, Any]) -> str:
        reading = measured["reading"]
        if kind == LEAKAGE:
            return f"residual current {abs(reading['i_residual']) * 1000:.0f} mA"
        _, low, high = self.seen.phases[i].item()
        faulty = [name for bit, name in enumerate("abc") if (low | high) >> bit & 1]
        volts = ", ".join(f"U{name} {reading[f'u{name}']:g} V" for name in faulty)
        summary = "{} against {:.0f}–{:.0f} V".format(volts, *measured["voltage_limits"])
        if measured["nominal_voltage_assumed"]:
            summary += " (level assumed)"
        current, surge = self.seen.features[i, [f.CURRENT, f.SURGE]].tolist()
        if surge >= 2:
            summary += f"; {current:.0f} A is {surge:.0f} times the recent load"
        return summary

    def _data_problems(self, i: int) -> str:
        problems = int(self.seen.problems[i])
        fields = [name for bit, name in enumerate(v.FIELDS) if problems >> bit & 1]
        return "; ".join(
            [
                f"{name} = {self.seen.readings[name][i].as_py():g} is an error code or impossible"
                for name in fields
            ]
            + [sentence for bit, sentence in _DATA_PROBLEMS.items() if problems & bit]
        )
