"""One model's learning: when to study, when to look at the trials, and what to promote."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import numpy as np
from pydantic import BaseModel

from gridwarden.agents.learning.catalog import Candidate, ModelCard, Version
from gridwarden.agents.learning.intake import Intake, Taken
from gridwarden.agents.learning.ledger import Ledger
from gridwarden.agents.learning.shadow import Shadow, survivors
from gridwarden.agents.learning.study import Findings, Study
from gridwarden.agents.learning.syllabus import SYLLABUSES, classes_of, student_for
from gridwarden.agents.learning.versions import Entrant, Kept, Versions
from gridwarden.agents.learning.vocabulary import Vocabulary
from gridwarden.agents.learning.watch import Watch, Watched
from gridwarden.events.base import from_microseconds
from gridwarden.events.errors import InputError
from gridwarden.events.learning import SERVICE, Declared, Learning, task_of
from gridwarden.models.bundle import Bundle
from gridwarden.models.features import Feature

FIRST_STUDY, _FEWEST_BETWEEN_STUDIES = 32, 16
_OLDER_CANDIDATES = 4
_MOST_BETWEEN_REVIEWS = 250


class Progress(BaseModel):
    """Studies and reviews fall due by counts of labels, so batches may be cut anywhere."""

    first: int = 0
    features: tuple[Feature, ...] = ()
    taken: Taken = Taken()
    watched: Watched = Watched()
    next_study: int = FIRST_STUDY
    next_review: int = 0
    began: int = 0
    """The count of labels at the latest change of topology."""
    studies: int = 0
    studying: bool = False
    fell_due: int = 0
    """The count of labels at which the latest study did."""
    problem: str | None = None


class Course:
    """With `at_once`, studies run within the call that makes them due, and not as slow jobs."""

    def __init__(self, name: str, settings: Learning, *, at_once: bool) -> None:
        self.name, self._settings, self._at_once = name, settings, at_once
        self._syllabus = SYLLABUSES[task_of(name)]
        self._declared = self._syllabus.declared or settings.declared.get(name, Declared())
        self.versions = Versions(name, settings.versions)
        self.neighbours: tuple[tuple[str, str], ...] | None = None
        self._set_up(Progress())

    def _set_up(self, progress: Progress) -> None:
        self._progress, self._vocabulary = progress, Vocabulary(progress.features)
        self.intake = Intake(self.name, self._settings, self._vocabulary, progress.taken)
        self.intake.on_label, self.intake.on_change = self._after_label, self.adapt
        cases, eras = self.intake.cases.ledger, progress.taken.eras
        self.ledger = Ledger(cases, self._vocabulary, eras, progress.first)
        self._watch = Watch(self.ledger, self.versions, progress.watched)
        self._shadow = Shadow(self.ledger, self.versions, self._syllabus, self._settings)
        self._study: Study | None = None

    def configure(self, bundle: Bundle) -> None:
        """Start from the settings' bundle, unless that is where it started from."""
        if bundle.digest != self.versions.record.configured:
            self._catch_up()
            self.versions.configure(bundle)
            self.restart()
        elif classes_of(self._base, self._declared) != self.ledger.classes:
            self.restart()
        self._follow_base()

    def push(self, bundle: Bundle, time: datetime, by: str, reason: str | None) -> None:
        self._catch_up()
        self.versions.begin_from(bundle, "push", time, by, reason)
        self.restart()

    def promote(self, version: str | None, time: datetime, by: str, reason: str | None) -> None:
        record = self.versions.record
        self._catch_up()
        # The leader is the one that the operator saw, whatever the latest labels say.
        named = [each for each in record.candidates if version in (None, each.version)]
        self._shadow.review()
        if named:
            self._promote(named[0], time, by, reason)
        elif version is None:
            raise InputError(f"{self.name} has no candidate yet")
        else:
            self.versions.serve(self.versions.named(version), "promote", time, by, reason)
            self.restart()

    def rollback(self, version: str | None, time: datetime, by: str, reason: str | None) -> None:
        serving = self.versions.serving
        if version == serving.version:
            raise InputError(f"{self.name} serves {version} already")
        if (version := version or serving.parent) is None:
            raise InputError(f"{self.name} has no version before {serving.version}")
        self._catch_up()
        self.versions.serve(self.versions.named(version), "rollback", time, by, reason)
        self.restart()

    def undo(self, first: int, time: datetime, by: str, reason: str | None) -> None:
        """Leave every version that was chosen once the count of labels had passed `first`."""
        version = self.versions.serving
        self._catch_up()
        passed = set()
        while version.chosen_at > first and version.parent and version.parent not in passed:
            passed.add(version.version)
            version = self.versions.named(version.parent)
        self.versions.serve(version, "undo", time, by, reason)
        self.restart(retry=True)

    def restart(self, *, retry: bool = False) -> None:
        """Drop the candidates and any study under way, and make new ones from what holds now.

        With `retry` the labels count as having come all at once, so a trial needs no new ones.
        """
        self.versions.record.candidates = []
        self._follow_base()
        self._progress.studying = False
        if self.intake.taken.labels.learned >= FIRST_STUDY:
            if retry:
                self._progress.next_study = 0
            self._begin_study()
        self._tidy()

    def adapt(self) -> None:
        """The topology has changed: study early and often, as at the start."""
        progress = self._progress
        progress.began = progress.next_review = progress.taken.count
        progress.next_study = progress.began + FIRST_STUDY

    def remap(self, neighbours: tuple[tuple[str, str], ...] | None) -> None:
        """Carry what has been learned over to another map of the regions, at once."""
        if neighbours != self.neighbours:
            self.neighbours = neighbours
            self.adapt()
            if self.intake.taken.labels.learned >= FIRST_STUDY:
                self._begin_study()

    def study(self) -> dict[str, Study]:
        """The outstanding one by its id, with the ledger as it is when first asked for."""
        if not self._progress.studying:
            return {}
        if self._study is None:
            self._catch_up()
            base, labelled = self._base, self.ledger.labelled(0)
            window, kept = self._settings.examples * self._syllabus.window, self.intake.cases.ledger
            # Of labels that came all at once, a third is left to try the candidates on.
            overdue = self.intake.taken.count - self._progress.fell_due
            seen = self.ledger.end - min(overdue, window, len(kept)) // 3
            labelled = labelled.take(labelled.positions < seen)
            examples = self.ledger.examples(labelled, self._features(base))
            # An outage bundle has its own words for its classes.
            classes = base.classes if base.task == "outage" else examples.classes
            self._study = Study(
                student_for(base, self._settings),
                self.versions.text(self.versions.record.base),
                self.versions.text(self.versions.serving.digest),
                replace(examples, classes=classes, neighbours=self.neighbours),
                labelled.positions - self.ledger.first,
                max(len(kept) - window, 0),
                seen,
                self._syllabus.balance,
            )
        return {f"{self.name}:{self._progress.studies}": self._study}

    def finish(self, result: str) -> None:
        findings, record = Findings.model_validate_json(result), self.versions.record
        self._progress.studying, self._study = False, None
        self._progress.problem = findings.problem
        self._catch_up()
        leaving = self.intake.cases.ledger[: findings.absorbed]
        # What was corrected meanwhile would be absorbed as it was. The next study takes it.
        if set(self.intake.taken.amended).isdisjoint(case.event_id for case in leaving):
            if findings.base:
                self.versions.hold(findings.base.digest, findings.base.text)
                record.base = findings.base.digest
            self.intake.cases.let_go(findings.absorbed)
            self.ledger.first += findings.absorbed
        self._shadow.review()
        record.candidates = survivors(record.candidates, _OLDER_CANDIDATES)
        known = {each.digest for each in (*record.versions, *record.candidates)}
        for method, packed in findings.candidates.items():
            if packed.digest not in known:
                known.add(packed.digest)
                self.versions.hold(packed.digest, packed.text)
                entrant = Entrant(
                    version=packed.version,
                    digest=packed.digest,
                    origin="learned",
                    method=method,
                    created=self._now,
                    by=SERVICE,
                    learned=self.intake.taken.labels.learned - (self.ledger.end - findings.seen),
                    seen=findings.seen,
                    rivals=len(findings.candidates),
                    class_weights=findings.class_weights,
                )
                record.candidates.append(entrant)
        self._review()
        self._tidy()
        self._study_if_due()

    def card(self) -> ModelCard:
        self._catch_up()
        record, watched = self.versions.record, self._watch.watched
        return ModelCard(
            name=self.name,
            task=task_of(self.name),
            serving=record.serving,
            configured=record.configured,
            classes=list(self.ledger.classes),
            promotion="approval" if record.held else self._settings.promotion,
            versions=[Version(**dict(each)) for each in record.versions],
            candidates=[Candidate(**dict(each)) for each in record.candidates],
            log=record.log,
            quality=self._watch.quality(),
            history=watched.history,
            drifts=watched.drifts,
            labels=self.intake.taken.labels,
            latest=self._watch.latest(),
            waiting_samples=self.intake.cases.waiting,
            evicted_samples=self.intake.cases.evicted,
            problem=self._progress.problem,
        )

    def state(self) -> dict[str, np.ndarray]:
        self._catch_up()
        progress = self._progress
        progress.first, progress.features = self.ledger.first, self._vocabulary.features
        progress.watched, progress.taken.evicted = self._watch.watched, self.intake.cases.evicted
        return self.versions.state() | {
            "progress": np.frombuffer(progress.model_dump_json().encode(), np.uint8),
            "cases": self.intake.cases.state(),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.versions.restore(state)
        self._set_up(Progress.model_validate_json(state["progress"].tobytes()))
        self.intake.cases.restore(state["cases"])
        self.intake.cases.evicted = self._progress.taken.evicted
        self.ledger.classes = self.intake.taken.classes

    @property
    def _base(self) -> Bundle:
        return self.versions.bundle(self.versions.record.base)

    @property
    def _now(self) -> datetime:
        return from_microseconds(self.intake.taken.now)

    def _features(self, base: Bundle) -> list[Feature]:
        own = {each.name.lower() for each in base.features}
        return [
            *base.features,
            *(
                Feature(name, () if kind == "text" else None)
                for name, kind in self._declared.attributes.items()
                if name.lower() not in own
            ),
        ]

    def _follow_base(self) -> None:
        base = self._base
        self._vocabulary.extend(self._features(base))
        self.ledger.classes = self.intake.taken.classes = classes_of(base, self._declared)
        self.intake.taken.aliases = (
            dict(zip(base.classes, self.ledger.classes, strict=True))
            if base.task == "outage"
            else {}
        )
        self.ledger.remembered.clear()

    def _catch_up(self) -> None:
        if self.versions.record.versions:
            self._watch.catch_up()

    def _after_label(self) -> None:
        if self._progress.taken.count >= self._progress.next_review:
            self._review()
        self._study_if_due()

    def _study_if_due(self) -> None:
        progress, taken = self._progress, self._progress.taken
        if taken.informed and taken.count >= progress.next_study and not progress.studying:
            self._begin_study()

    def _begin_study(self) -> None:
        progress, count = self._progress, self._progress.taken.count
        progress.fell_due = min(progress.next_study, count)
        progress.next_study = count + self._between_studies
        progress.studies, progress.studying, self._study = progress.studies + 1, True, None
        progress.taken.amended.clear()
        if self._at_once:
            (study,) = self.study().values()
            self.finish(study())

    @property
    def _between_studies(self) -> int:
        since = self._progress.taken.count - self._progress.began
        return max(min(since // 3, self._settings.examples // 10), _FEWEST_BETWEEN_STUDIES)

    def _review(self) -> None:
        progress, record = self._progress, self.versions.record
        self._catch_up()
        self._watch.record()
        self._shadow.review()
        automatic = self._settings.promotion == "automatic" and not record.held
        if automatic and record.candidates and record.candidates[0].ready:
            self._promote(record.candidates[0], self._now, SERVICE, None)
        if progress.watched.drifted:
            progress.watched.drifted = False
            soon = progress.taken.count + self._between_studies // 4
            progress.next_study = min(progress.next_study, soon)
        longest = max((c.evidence.labels for c in record.candidates if c.evidence), default=0)
        between = longest // 8 if record.candidates else self._between_studies // 8
        progress.next_review = progress.taken.count + min(max(between, 4), _MOST_BETWEEN_REVIEWS)

    def _promote(self, winner: Entrant, time: datetime, by: str, reason: str | None) -> None:
        record = self.versions.record
        version = Kept(
            **dict(Version(**dict(winner))) | {"by": by},
            root=record.root,
            learned_to=winner.seen,
            chosen_at=self.intake.taken.count,
        )
        record.candidates = [
            each for each in record.candidates if each.seen >= winner.seen and each is not winner
        ]
        self.versions.serve(version, "promote", time, by, reason)
        self._tidy()

    def _tidy(self) -> None:
        self.versions.tidy()
        record = self.versions.record
        scoring = {self.versions.serving.digest, *(each.digest for each in record.candidates)}
        for digest in self.ledger.remembered.keys() - scoring:
            del self.ledger.remembered[digest]
