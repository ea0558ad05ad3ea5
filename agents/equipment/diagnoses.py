"""One model's verdicts on a batch's samples of its type of asset."""

from functools import cached_property
from typing import Any

import numpy as np

from gridwarden.agents.attributes import Inputs, Model, rows_of
from gridwarden.agents.equipment.duval import ZONES, duval_zones
from gridwarden.agents.equipment.history import PER_DAY, Described
from gridwarden.models.bundle import Bundle
from gridwarden.models.gas import GAS_FEATURES, GASES

UNKNOWN = "unknown"
CERTAIN_FROM = 0.5
_HEALTHY = ("normal", "healthy", "ok", "good", "none", "no", "no failure", "false", "0", "正常")


def healthy_class(bundle: Bundle) -> str | None:
    """The class that raises no alert: one named so, or else one with most of the training rows."""
    for name in bundle.classes:
        if name.lower().replace("_", " ") in _HEALTHY:
            return name
    rows: dict[str, int] = bundle.card.get("training_rows", {})
    return next((name for name, count in rows.items() if 2 * count > sum(rows.values())), None)


class Diagnoses:
    def __init__(self, model: Model, described: Described) -> None:
        self.model, self._described, bundle = model, described, model.bundle
        count, names = len(described.samples), [each.name.lower() for _, each in model.used]
        self._inputs = Inputs(model, described.column, count)
        self._best, probabilities = bundle.classify(self._inputs.matrix)
        self._chances = probabilities.round(4).tolist()
        self.healthy = healthy_class(bundle)
        self._reads_gases = not set(names).isdisjoint((*GASES, *GAS_FEATURES))
        # A first sample has no trend, and a missing gas is named in place of its ratios.
        derived = [n for n in names if n in (*GASES, *GAS_FEATURES) or n.endswith(PER_DAY)]
        self._given = [each for _, each in model.used if each.name.lower() not in derived]
        self._gases = {gas: described.numbers(gas) for gas in GASES if self._reads_gases}
        self._missing = [
            [*absent, *(f"a {name} that the model knows" for name in new)]
            for absent, new in self._inputs.gaps(derived)
        ]
        for gas, values in self._gases.items():
            for i in np.flatnonzero(~(values >= 0)).tolist():
                self._missing[i].append(gas)
        limits: dict[str, float] = bundle.card.get("typical_ppm", {})
        typical = np.full(count, bool(limits))
        for gas, limit in limits.items():
            typical &= ~(described.numbers(gas) > limit)
        self.typical: list[bool] = typical.tolist()
        """Whether a sample has too little of any gas for their ratios to mean a defect."""

    def label(self, i: int) -> str:
        if 2 * len(self._missing[i]) > len(self._given) + len(self._gases):
            return UNKNOWN
        return self.model.bundle.classes[self._best[i]]

    def confidence(self, i: int) -> float:
        return self._chances[i][self._best[i]]

    def uncertain(self, i: int) -> bool:
        unfounded = self.typical[i] and self.label(i) != self.healthy
        return self.confidence(i) < CERTAIN_FROM or bool(self._missing[i]) or unfounded

    def sound(self, i: int) -> bool:
        """Whether a sample is enough to end an episode."""
        healthy = self.label(i) == self.healthy and not self.uncertain(i)
        return healthy or (self.typical[i] and not self._missing[i])

    def probabilities(self, i: int) -> dict[str, float]:
        if self.label(i) == UNKNOWN:
            return {}
        pairs = zip(self.model.bundle.classes, self._chances[i], strict=True)
        return dict(sorted(pairs, key=lambda pair: -pair[1]))

    def reasons(self, i: int) -> list[dict[str, Any]]:
        return self.model.reasons(self._inputs.matrix[i], self._best[i])

    def evidence(self, i: int) -> dict[str, Any]:
        label, missing, zone = self.label(i), self._missing[i], self._zones[i]
        if label == UNKNOWN:
            summary = f"no diagnosis without {', '.join(missing)}"
        else:
            summary = f"{'uncertain: ' * self.uncertain(i)}{label} ({self.confidence(i):.0%})"
            if self.typical[i] and label != self.healthy:
                summary += ", but the gases are within typical values"
            elif zone and label != self.healthy:
                summary += f"; Duval zone {zone}, {ZONES[zone]}"
            summary += self.model.caveat
        evidence = {"summary": summary, "uncertain": self.uncertain(i), "missing": missing}
        return evidence | {"duval_zone": zone, "features": self._features[i]}

    @cached_property
    def _zones(self) -> list[str | None]:
        if not self._reads_gases:
            return [None] * len(self._missing)
        return duval_zones(*(self._gases[gas] for gas in ("ch4", "c2h4", "c2h2")))

    @cached_property
    def _features(self) -> list[dict[str, Any]]:
        columns = self._gases | {each.name: self._inputs.columns[each.name] for each in self._given}
        measured = [*self._gases, *(each.name.lower() for each in self._given if not each.nominal)]
        return rows_of(
            columns | {n + PER_DAY: self._described.numbers(n + PER_DAY) for n in measured}
        )
