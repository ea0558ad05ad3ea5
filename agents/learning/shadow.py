"""Candidates in the shadow of the serving version: their evidence, and what speaks against them."""

from collections.abc import Sequence

import numpy as np

from gridwarden.agents.learning.catalog import Evidence, Scores
from gridwarden.agents.learning.ledger import Labelled, Ledger
from gridwarden.agents.learning.syllabus import Syllabus, class_names
from gridwarden.agents.learning.versions import Entrant, Versions
from gridwarden.agents.timeline import SECOND
from gridwarden.events.learning import Learning
from gridwarden.models.online.monitoring import scores
from gridwarden.models.online.trial import Trial, e_value

FEWEST_LABELS = 30
_SHORT_TRIAL = 150
_EARLIER_ROWS, _EARLIER_PARTS = 4_000, 4
_FEWEST_PROTECTED = 5
_LEAST_AGREEMENT = 0.1
_CLEAR_LEAD = 0.15
_DAY = 86_400


class Shadow:
    def __init__(
        self, ledger: Ledger, versions: Versions, syllabus: Syllabus, settings: Learning
    ) -> None:
        self._ledger, self._versions = ledger, versions
        self._syllabus, self._settings = syllabus, settings

    def review(self) -> None:
        """Bring each candidate's evidence up to date, and put the best first."""
        candidates = self._versions.record.candidates
        if not candidates:
            return
        labelled = self._ledger.labelled(min(each.seen for each in candidates))
        labelled = labelled.take(labelled.fresh)
        for candidate in candidates:
            self._judge(candidate, labelled.take(labelled.positions >= self._unseen(candidate)))
        candidates.sort(key=lambda each: (not each.ready, -stake(each)))

    def _unseen(self, candidate: Entrant) -> int:
        return max(candidate.seen, self._versions.serving.learned_to)

    def _judge(self, candidate: Entrant, labelled: Labelled) -> None:
        candidate.evidence, candidate.ready = None, False
        if not len(labelled.y):
            return
        trial, classes = self._trial(candidate, labelled, remember=True), self._ledger.classes
        bets = self._gains(candidate, trial)
        evidence = candidate.evidence = Evidence(
            against=self._versions.record.serving,
            labels=len(bets[0]),
            candidate=Scores(**scores(trial.y, trial.candidate, classes)),
            serving=Scores(**scores(trial.y, trial.serving, classes)),
            e_value=float(f"{np.mean([e_value(gains) for gains in bets]):.3g}"),
            needed=candidate.rivals / self._settings.significance,
        )
        if evidence.e_value >= evidence.needed and evidence.labels >= FEWEST_LABELS:
            evidence.objection = self._objection(candidate, trial, labelled)
            candidate.ready = evidence.objection is None

    def _gains(self, candidate: Entrant, trial: Trial) -> list[np.ndarray]:
        weights = np.array(candidate.class_weights)
        return [trial.gains(merit, weights) for merit in self._syllabus.merits]

    def _trial(self, candidate: Entrant, labelled: Labelled, *, remember: bool = False) -> Trial:
        answers = (
            self._ledger.answers(
                self._versions.bundle(digest), digest, labelled.positions, remember
            )
            for digest in (candidate.digest, self._versions.serving.digest)
        )
        return Trial(labelled.y, labelled.groups, *answers)

    def _objection(self, candidate: Entrant, trial: Trial, labelled: Labelled) -> str | None:
        protected = self._syllabus.protected
        if len(np.unique(trial.y)) < 2:
            return "its trial has seen only one class"
        # A model of a few labels can win a short trial on its probabilities by mere modesty.
        hasty = "probability" in self._syllabus.merits and len(trial.y) < _SHORT_TRIAL
        if not trial.keeps_accuracy() or (hasty and not self._proves(trial.accuracy_gains())):
            return "it may be less accurate"
        if protected and not self._protects(candidate, trial, protected):
            return f"its recall of {protected} is lower"
        return None if self._syllabus.computed else self._doubt(candidate, trial, labelled)

    def _doubt(self, candidate: Entrant, trial: Trial, labelled: Labelled) -> str | None:
        """Why the labels that it won on may be wrong."""
        serving = self._versions.bundle(self._versions.serving.digest)
        same_classes = set(class_names(serving)) == set(self._ledger.classes)
        at_odds = same_classes and trial.agreement(trial.serving) < _LEAST_AGREEMENT
        if at_odds and trial.agreement(trial.candidate) < _LEAST_AGREEMENT:
            return "the labels agree with neither model more than chance"
        if _span(labelled.known) >= self._settings.probation * SECOND:
            return None
        probation = f"so they must hold for {self._settings.probation / _DAY:g} days"
        if at_odds and not self._knows_more(trial):
            return f"the labels may be the serving model's classes mixed up, {probation}"
        if candidate.contradicts is None:
            candidate.contradicts = self._contradicts(candidate)
        return f"the labels contradict earlier ones, {probation}" if candidate.contradicts else None

    def _knows_more(self, trial: Trial) -> bool:
        """Whether the labels follow a rule that the serving model lacks, under any names."""
        gains = trial.against_renamed().accuracy_gains()
        return bool(gains.mean() >= _CLEAR_LEAD) and self._proves(gains)

    def _proves(self, gains: np.ndarray) -> bool:
        return e_value(gains) >= 1 / self._settings.significance

    def _protects(self, candidate: Entrant, trial: Trial, protected: str) -> bool:
        """Where the trial saw few of the class, the earlier ones must bear it out."""
        if protected not in self._ledger.classes:
            return True
        position = self._ledger.classes.index(protected)
        if not trial.keeps_recall(position) or (trial.y == position).sum() >= _FEWEST_PROTECTED:
            return trial.keeps_recall(position)
        labelled = self._ledger.labelled(0)
        rows = np.flatnonzero(labelled.y == position)[-_EARLIER_ROWS:]
        return self._trial(candidate, labelled.take(rows)).keeps_recall(position)

    def _contradicts(self, candidate: Entrant) -> bool:
        """A candidate that wins by a burst of wrong labels loses on some stretch before it."""
        labelled = self._ledger.labelled(0)
        rows = np.flatnonzero(labelled.fresh & (labelled.positions < candidate.seen))
        trial = self._trial(candidate, labelled.take(rows[:: len(rows) // _EARLIER_ROWS + 1]))
        parts = map(trial.take, np.array_split(np.arange(len(trial.y)), _EARLIER_PARTS))
        return any(
            self._proves(-gains)
            for part in parts
            for gains in (part.accuracy_gains(), self._gains(candidate, part)[0])
        )


def stake(candidate: Entrant) -> float:
    return candidate.evidence.e_value if candidate.evidence else 1.0


def survivors(candidates: Sequence[Entrant], most: int) -> list[Entrant]:
    """The best, which come first. Those that are objected to may not take all the places."""
    objected = [each for each in candidates if each.evidence and each.evidence.objection]
    crowding = {each.digest for each in objected[most // 2 :]}
    return [c for c in candidates if c.digest not in crowding and stake(c) >= 0.5][:most]


def _span(times: np.ndarray) -> float:
    """How long labels kept coming, whatever a few wrong clocks say."""
    early, late = np.quantile(times, [0.1, 0.9])
    return float(late - early) / 0.8
