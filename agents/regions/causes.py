"""What caused each fault, and one alert for each run of like faults in a region."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gridwarden.agents.arrivals import HOUR
from gridwarden.agents.attributes import Inputs, Model
from gridwarden.agents.episodes import Episodes
from gridwarden.agents.regions.evidence import Evidence
from gridwarden.agents.regions.features import Described
from gridwarden.events.outputs import Verdict

UNCERTAIN = "uncertain"
CERTAIN_FROM = 0.5
QUIET = HOUR
LAPSE = "no further such fault for an hour"
FAULTS_TO_ESCALATE = 5
RANKED = 3

# A class belongs to the first category with one of its words. A card's `ieee_1782` overrides this.
_CATEGORIES = {
    "lightning": ("lightning",),
    "vegetation": ("vegetation", "tree", "branch"),
    "wildlife": ("wildlife", "animal", "bird", "squirrel", "snake"),
    "weather": ("weather", "storm", "wind", "snow", "flood", "icing"),
    "public": ("public", "party", "vehicle", "construction", "vandal", "excavat"),
    "planned": ("planned", "maintenance", "company"),
    "power supply": ("supply", "transmission"),
    "equipment": ("equipment", "insulator", "cable", "conductor", "transformer"),
    "unknown": ("unknown",),
}


def ieee_category(cause: str) -> str:
    words = cause.lower().replace("_", " ").replace("-", " ").split()
    for category, stems in _CATEGORIES.items():
        if any(word.startswith(stems) for word in words):
            return category
    return "other"


class Causes:
    """The verdicts on one batch's faults."""

    def __init__(self, model: Model, faults: Described) -> None:
        self._model, self._rows, bundle = model, faults.rows, model.bundle
        self._inputs = Inputs(model, faults.column, len(faults.rows))
        self._evidence = Evidence(model, faults, self._inputs)
        probabilities = bundle.probabilities(self._inputs.matrix)
        order = np.argsort(-probabilities, axis=1, kind="stable")
        self._best = order[:, 0]
        self._ranked = np.array(bundle.classes, object)[order].tolist()
        self._chances = np.take_along_axis(probabilities, order, axis=1).round(4).tolist()
        named = bundle.card.get("ieee_1782", {})
        self._categories = {name: named.get(name) or ieee_category(name) for name in bundle.classes}

    def follow(self, i: int, episodes: Episodes) -> str:
        """Returns the fault's episode."""
        row = self._rows[i]
        kind = UNCERTAIN if self._uncertain(i) else self._ranked[i][0]
        episode = episodes.prolong(row.region, kind, row.time, row.time + QUIET)
        if episode is None:
            fields = self._alert(i, "fault")
            episodes.begin(
                row.region, kind, row.time, row.time + QUIET, severity="medium", **fields
            )
        elif episode.events == FAULTS_TO_ESCALATE:
            fields = self._alert(i, f"{episode.events} faults")
            episodes.update(episode, severity="high", **fields)
        return episodes.of(row.region)[kind].alert.episode

    def verdicts(self) -> Iterator[Verdict]:
        for i, (row, time, evidence) in enumerate(self._evidence.all()):
            ranked = self._ranked[i]
            yield Verdict(
                event_id=row.event_id,
                subject=row.region,
                time=time,
                label=ranked[0],
                probabilities=dict(zip(ranked, self._chances[i], strict=True)),
                evidence=self._opinion(i) | evidence,
                model=self._model.version,
                topology_version=row.version,
            )

    def _uncertain(self, i: int) -> bool:
        return self._chances[i][0] < CERTAIN_FROM or self._evidence.unfamiliar[i]

    def _opinion(self, i: int) -> dict[str, Any]:
        ranked, chances, uncertain = self._ranked[i], self._chances[i], self._uncertain(i)
        summary = f"{ranked[0]} ({chances[0]:.0%})"
        if uncertain:
            summary = f"uncertain: {summary} or {ranked[1]} ({chances[1]:.0%})"
        return {
            "summary": summary + self._model.caveat,
            "uncertain": uncertain,
            "ieee_1782": {name: self._categories[name] for name in ranked[:RANKED]},
        }

    def _alert(self, i: int, what: str) -> dict[str, Any]:
        row, opinion = self._rows[i], self._opinion(i)
        evidence = {
            "summary": f"{what} in {row.region}; cause {opinion['summary']}",
            "event_id": row.event_id,
            "probabilities": dict(zip(self._ranked[i], self._chances[i], strict=True)),
            "reasons": self._model.reasons(self._inputs.matrix[i], self._best[i]),
            "starter_model": self._model.starter,
        }
        return {
            "confidence": self._chances[i][0],
            "evidence": opinion | evidence | self._evidence.of(i),
            "model": self._model.version,
            "topology_version": row.version,
        }
