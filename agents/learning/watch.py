"""How the serving model does on each label as it comes: rolling quality, and drift."""

import numpy as np
from pydantic import BaseModel

from gridwarden.agents.learning.catalog import Drift, Lesson, Quality
from gridwarden.agents.learning.ledger import Ledger
from gridwarden.agents.learning.versions import Versions
from gridwarden.events.base import from_microseconds
from gridwarden.models.online.monitoring import DriftDetector, scores
from gridwarden.models.online.trial import Answers

WINDOW = 1_000
_MOST_POINTS, _MOST_DRIFTS, _LATEST = 64, 20, 5


class Watched(BaseModel):
    position: int = 0
    """In the ledger, of the first case that the serving model has not been scored on."""
    errors: list[int] = []
    drifts: list[Drift] = []
    drifted: bool = False
    """Since the learner last looked."""
    history: list[Quality] = []
    spacing: int = 16
    """Labels between the points of the history. It doubles when the history is full."""
    next_point: int = 16


class Watch:
    def __init__(self, ledger: Ledger, versions: Versions, watched: Watched) -> None:
        self._ledger, self._versions, self._watched = ledger, versions, watched
        self._detector = DriftDetector(watched.errors)

    @property
    def watched(self) -> Watched:
        self._watched.errors = self._detector.errors
        return self._watched

    def catch_up(self) -> None:
        """Call it before another version serves, and before any student sees the new cases."""
        ledger, watched, digest = self._ledger, self._watched, self._versions.serving.digest
        if watched.position == ledger.end:
            return
        positions = np.arange(watched.position, ledger.end)
        answers = ledger.answers(self._versions.bundle(digest), digest, positions, remember=False)
        rows = zip(answers.verdicts.tolist(), answers.probabilities[:, -1].tolist(), strict=True)
        for case, (verdict, chance) in zip(ledger.between(watched.position), rows, strict=True):
            case.verdict, case.chance = ledger.classes[verdict] if verdict >= 0 else None, chance
            first = case.claims[0]
            if first.label and (rates := self._detector.update(first.label != case.verdict)):
                before, after = (round(rate, 4) for rate in rates)
                drift = Drift(
                    time=from_microseconds(first.time), error_before=before, error_after=after
                )
                watched.drifts = [*watched.drifts, drift][-_MOST_DRIFTS:]
                watched.drifted |= after > before
        watched.position = ledger.end

    def record(self) -> None:
        watched = self._watched
        if self._ledger.end >= watched.next_point and (quality := self.quality()):
            watched.history.append(quality.model_copy(update={"recalls": {}}))
            if len(watched.history) > _MOST_POINTS:
                watched.history = watched.history[::2]
                watched.spacing = min(2 * watched.spacing, WINDOW)
            watched.next_point = self._ledger.end + watched.spacing

    def quality(self) -> Quality | None:
        ledger = self._ledger
        start = max(ledger.end - WINDOW, ledger.first)
        labelled, cases = ledger.labelled(start), ledger.between(start)
        if not len(labelled.y):
            return None
        class_at: dict[str | None, int] = {name: at for at, name in enumerate(ledger.classes)}
        verdicts = np.array([class_at.get(case.verdict, -1) for case in cases])
        chances = np.array([case.chance for case in cases])
        answers = Answers(verdicts, np.column_stack([1 - chances, chances]))
        return Quality(
            **scores(labelled.y, answers.take(labelled.positions - start), ledger.classes),
            time=from_microseconds(labelled.known[-1]),
            labels=len(labelled.y),
            version=self._versions.record.serving,
        )

    def latest(self) -> list[Lesson]:
        return [
            Lesson(
                event_id=case.event_id,
                label=truth.label,
                verdict=case.verdict,
                by=truth.by,
                time=from_microseconds(truth.time),
            )
            for case in self._ledger.between(self._ledger.end - _LATEST)
            if (truth := case.truth) and truth.label
        ]
