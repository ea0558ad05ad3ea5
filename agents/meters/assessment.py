"""What was worked out about readings, as the evidence of alerts, as verdicts and as samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gridwarden.agents.meters import features as f
from gridwarden.agents.meters import values as v
from gridwarden.agents.meters.alerts import Finding, duration, moment, spelt
from gridwarden.agents.meters.history import Description
from gridwarden.agents.meters.kinds import (
    BAD_DATA,
    CLASSES,
    CLEARED,
    KINDS,
    LEAKAGE,
    NORMAL,
    UNKNOWN,
)
from gridwarden.agents.meters.levels import FROZEN_READINGS
from gridwarden.agents.meters.model import MeterModel
from gridwarden.agents.meters.standards import BAND
from gridwarden.agents.timeline import LATE
from gridwarden.events.base import Event
from gridwarden.events.learning import Sample
from gridwarden.events.outputs import Verdict, episode_id
from gridwarden.events.topology import WIRINGS

_STRONGEST_FEATURES = 3
_LEAKAGE_OR_NOT = 1 << LEAKAGE | 1 << NORMAL
_FEATURE_NAMES = np.array(f.FEATURES, object)
_DATA_PROBLEMS = {
    v.CLOCK_JUMPED: "the meter's clock jumped by more than a month",
    v.PHASE_NEVER_LIVE: "a phase has never shown voltage; register the wiring if it should",
    v.LEVEL_UNKNOWN: "the voltage fits no standard level; register the nominal voltage",
    v.VOLTS_SCALED: "the voltages are {:g} times what they should be, and are read accordingly",
    v.AMPERES_SCALED: "the currents seem scaled by a power of ten, and are read accordingly",
    v.FROZEN: f"no value has changed in {FROZEN_READINGS} readings",
}


def _rounded(values: np.ndarray) -> list[Any]:
    """To four decimals and six digits, without those that widening from 32 bits makes up."""
    wide = values.astype(np.float64)
    size = np.abs(wide)
    scale = np.where(size < 1e2, 1e4, np.where(size < 1e3, 1e3, np.where(size < 1e4, 1e2, 10)))
    return list((np.rint(wide * scale) / scale).tolist())


def _known(names: Sequence[str], values: Sequence[float]) -> dict[str, float]:
    return {name: value for name, value in zip(names, values, strict=True) if value == value}


def _chances(scores: np.ndarray, admitted: np.ndarray | None = None) -> np.ndarray:
    """The model's belief, shared among each reading's admitted classes."""
    if admitted is not None:
        scores = np.where(admitted[:, None] >> np.arange(len(CLASSES)) & 1, scores, -1e300)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
    return np.round(odds / odds.sum(axis=1, keepdims=True), 4)


class Standard(NamedTuple):
    """What readings are held against, which many meters share."""

    evidence: dict[str, Any]
    band: str


@lru_cache(1024)
def _standard(lowest: float, highest: float, wiring: int, rated: bool, wired: bool) -> Standard:
    evidence: dict[str, Any] = {}
    limits = [round((1 - BAND) * lowest, 2), round((1 + BAND) * highest, 2)]
    if lowest:
        evidence["nominal_voltage"] = sorted({lowest, highest})
        evidence["nominal_voltage_assumed"] = not rated
        evidence["voltage_limits"] = limits
    evidence["wiring"], evidence["wiring_assumed"] = WIRINGS[wiring - 1], not wired
    band = " against {:.0f}–{:.0f} V".format(*limits)
    return Standard(evidence, band if rated else f"{band} (level assumed)")


def _summary(kind: int, evidence: dict[str, Any], outside_band: int, band: str) -> str:
    reading, features = evidence["reading"], evidence["features"]
    if kind == LEAKAGE:
        return f"residual current {abs(reading['i_residual']) * 1000:.0f} mA"
    phases = [name for phase, name in enumerate("abc") if outside_band >> phase & 1]
    summary = ", ".join([f"U{name} {reading['u' + name]:g} V" for name in phases]) + band
    if (surge := features.get(f.FEATURES[f.SURGE], 0)) >= 2:
        current = features[f.FEATURES[f.CURRENT]]
        summary += f"; {current:.0f} A is {surge:.0f} times the recent load"
    return summary


@dataclass(frozen=True)
class Assessment:
    """A batch of described readings, with the model's scores and the judgements."""

    model: MeterModel
    seen: Description
    scores: np.ndarray
    judgements: np.ndarray

    def findings(self, transitions: np.ndarray) -> Iterator[Finding]:
        positions, kinds = transitions["end"] - 1, transitions["kind"]
        explained = (transitions["state"] != CLEARED) & (kinds != BAD_DATA)
        reasons = self._reasons(positions[explained], kinds[explained])
        for (end, kind, state, onset, time), read_at, (reading, standard) in zip(
            transitions[["end", "kind", "state", "onset", "time"]].tolist(),
            self.seen.times[positions].tolist(),
            self._measured(positions),
            strict=True,
        ):
            evidence = {"summary": "", "reading": reading, **standard.evidence}
            confidence = 1.0
            if state == CLEARED:
                # What ended a fault that came late is another reading than this.
                evidence = evidence if time == read_at else {}
                evidence["summary"] = f"over after {duration(onset, time)}"
            elif kind == BAD_DATA:
                evidence["summary"] = self._data_problems(end - 1)
            else:
                confidence, outside_band, why = next(reasons)
                evidence |= why
                evidence["summary"] = _summary(kind, evidence, outside_band, standard.band)
            yield confidence, evidence

    def verdicts(self) -> Iterator[Verdict]:
        positions = np.flatnonzero(self.seen.admissions["status"] <= LATE)
        judged = self.judgements[positions]
        for (event_id, meter, time), label, chances, (reading, standard), features, version in zip(
            self._identities(positions),
            judged["label"].tolist(),
            _chances(self.scores[positions], judged["admitted"]).tolist(),
            self._measured(positions),
            _rounded(self.seen.features[positions]),
            self.seen.registrations["version"][positions].tolist(),
            strict=True,
        ):
            known = _known(f.FEATURES, features)
            yield Verdict(
                event_id=event_id,
                subject=meter,
                time=time,
                label=KINDS[label],
                probabilities={} if label == UNKNOWN else dict(zip(CLASSES, chances, strict=True)),
                evidence={"reading": reading, **standard.evidence, "features": known},
                model=self.model.version,
                topology_version=version,
            )

    def samples(
        self, positions: np.ndarray, weights: np.ndarray, behind: np.ndarray
    ) -> list[Event]:
        return [
            Sample(
                model="meter",
                event_id=event_id,
                subject=meter,
                time=time,
                attributes={
                    name: f"{value:.9g}" for name, value in _known(f.FEATURES, features).items()
                },
                version=self.model.version.version,
                episode=episode_id("meter", meter, KINDS[kind], moment(onset)) if kind else None,
                presumed=KINDS[NORMAL] if label == kind == NORMAL else None,
                weight=min(weight, 1e9),
            )
            for (event_id, meter, time), features, label, (kind, onset), weight in zip(
                self._identities(positions),
                self.seen.features[positions].tolist(),
                self.judgements["label"][positions].tolist(),
                behind[positions][["kind", "onset"]].tolist(),
                weights.tolist(),
                strict=True,
            )
        ]

    def _identities(self, positions: np.ndarray) -> list[tuple[str, str, Any]]:
        meters = self.seen.readings["meter_id"].take(positions).to_pylist()
        return [
            (f"{meter}@{spelt(time)}", meter, moment(time))
            for meter, time in zip(meters, self.seen.times[positions].tolist(), strict=True)
        ]

    def _measured(self, positions: np.ndarray) -> Iterator[tuple[dict[str, float], Standard]]:
        expected, registered = self.seen.expectations[positions], self.seen.registrations[positions]
        standards = map(
            _standard,
            _rounded(expected["lowest"]),
            _rounded(expected["highest"]),
            expected["wiring"].tolist(),
            (registered["nominal"] > 0).tolist(),
            (registered["wiring"] > 0).tolist(),
        )
        readings = [_known(v.FIELDS, row) for row in _rounded(self.seen.values[:, positions].T)]
        return zip(readings, standards, strict=True)

    def _reasons(
        self, positions: np.ndarray, kinds: np.ndarray
    ) -> Iterator[tuple[float, int, dict[str, Any]]]:
        """For each fault: the confidence, the phases outside the band, and why it is this kind."""
        judged, scores = self.judgements[positions], self.scores[positions]
        features, phases = self.seen.features[positions], self.seen.phases[positions]
        own = np.arange(len(kinds)), kinds
        marginal_leak = (kinds == LEAKAGE) & ~judged["gross_leak"]
        rivals = np.where(marginal_leak, _LEAKAGE_OR_NOT, judged["admitted"])
        odds = self.model.odds(features, kinds)
        strongest = np.argsort(-odds, axis=1, kind="stable")[:, :_STRONGEST_FEATURES]
        for confidence, outside_band, row, only, belief, names, parts in zip(
            # An episode that a milder reading keeps open rests on the limits alone.
            np.where(rivals >> kinds & 1, _chances(scores, rivals)[own], 1).tolist(),
            (phases["low"] | phases["high"]).tolist(),
            _rounded(features),
            (judged["admitted"] == 1 << kinds).tolist(),
            _chances(scores)[own].tolist(),
            _FEATURE_NAMES[strongest].tolist(),
            np.take_along_axis(odds, strongest, 1).round(2).tolist(),
            strict=True,
        ):
            why = {
                "features": _known(f.FEATURES, row),
                "decided_by": "limits" if only else "model",
                "model_probability": belief,
                "strongest_features": {n: p for n, p in zip(names, parts, strict=True) if p > 0},
            }
            yield confidence, outside_band, why

    def _data_problems(self, position: int) -> str:
        problems = int(self.seen.problems[position])
        sentences = [
            f"{name} = {self.seen.readings[name][position].as_py():g} "
            "is an error code or impossible"
            for bit, name in enumerate(v.FIELDS)
            if problems >> bit & 1
        ]
        factor = 10.0 ** int(self.seen.expectations[position]["scale"])
        sentences += [text.format(factor) for bit, text in _DATA_PROBLEMS.items() if problems & bit]
        return "; ".join(sentences)
