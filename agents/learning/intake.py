"""Joins one model's labels to its samples."""

from collections.abc import Callable, Sequence
from statistics import median_low

from pydantic import BaseModel

from gridwarden.agents.learning.cases import Case, Cases, Claim, in_order
from gridwarden.agents.learning.catalog import LabelCounts
from gridwarden.agents.learning.vocabulary import Vocabulary
from gridwarden.agents.timeline import SECOND
from gridwarden.events.base import to_microseconds
from gridwarden.events.learning import SERVICE, Decision, Label, Learning, Sample
from gridwarden.models.labels import class_named

_CLOCKS, _ERAS, _SUBJECTS_WITH_ERAS = 9, 32, 10_000
# Presumed examples are plentiful and teach little. Unchecked, they would crowd the others out.
_PRESUMED_AT_FIRST, _PRESUMED_PER_LABEL = 1_000, 4


class Taken(BaseModel):
    classes: tuple[str, ...] = ()
    aliases: dict[str, str] = {}
    labels: LabelCounts = LabelCounts()
    count: int = 0
    """How many times an event's class has been set or changed."""
    now: int = 0
    """When the latest record was sent, or in a replay its time."""
    clocks: dict[str, int] = {}
    """The latest subjects' times. Their median is the feed's, which one wrong clock cannot move."""
    eras: dict[str, list[str]] = {}
    """By subject, oldest first."""
    may_presume: int = _PRESUMED_AT_FIRST
    informed: bool = False
    """Some label was more than presumed. Until then, all agree with the model that gave them."""
    evicted: int = 0
    amended: list[str] = []
    """The events whose labels have changed since the latest study began."""


class Intake:
    on_label: Callable[[], None]
    """Called once a label has changed what there is to learn."""
    on_change: Callable[[], None]
    """Called when a subject's topology has changed."""

    def __init__(
        self, model: str, settings: Learning, vocabulary: Vocabulary, taken: Taken
    ) -> None:
        self._model, self._vocabulary, self.taken = model, vocabulary, taken
        self._keep = round(settings.keep * SECOND)
        self._presume_after = min(round(settings.presume_after * SECOND), self._keep)
        self.cases = Cases(settings.memory_mb * 2**20, by_subject=model == "meter")

    def class_named(self, label: str) -> str | None:
        return class_named(self.taken.aliases.get(label, label), self.taken.classes)

    def admit(self, sample: Sample) -> bool:
        """Whether the sample is new. Call `settle` after any labels that waited for it."""
        time, taken = to_microseconds(sample.time), self.taken
        if any(case.time == time for case in self.cases.of_event(sample.event_id)):
            return False
        taken.clocks.pop(sample.subject, None)
        taken.clocks[sample.subject] = time
        if len(taken.clocks) > _CLOCKS:
            del taken.clocks[next(iter(taken.clocks))]
        if sample.era:
            self._note_era(sample.subject, sample.era)
        presumed = sample.presumed and self.class_named(sample.presumed)
        case = Case(
            sample.event_id,
            sample.subject,
            time,
            self._vocabulary.encode(sample.attributes),
            sample.episode,
            sample.era,
            sample.weight,
            presumed,
            max(time, self._now) + (self._presume_after if presumed else self._keep),
        )
        # A label on an alert holds for the rest of its episode too.
        earlier = self.cases.of_alert(sample.episode) if sample.episode else []
        last = max(earlier, key=lambda each: (each.time, each.event_id), default=case)
        claims = [each for each in last.claims if each.target == sample.episode]
        if sample.label and (known := self.class_named(sample.label)):
            claims.append(Claim(time, SERVICE, known, None))
        self.cases.add(case)
        for claim in claims:
            self.claim([case], claim)
        return True

    def settle(self) -> None:
        """Presume or drop what has waited long enough, and keep within the memory bound."""
        for case in self.cases.overdue(self._now):
            if case.spare or not case.presumed:
                self.cases.drop(case)
            elif self.taken.may_presume > 0:
                self.taken.may_presume -= 1
                self.claim([case], Claim(case.due, SERVICE, case.presumed, None))
            else:
                self.cases.postpone(case, case.due - self._presume_after + self._keep)
        self.cases.make_room()

    def find(self, label: Label) -> tuple[list[Case], str | None]:
        """The cases that a label names, and what it names if that is more than one event."""
        if label.event_id:
            # An id may be used again, as a command's is.
            cases, time = in_order(self.cases.of_event(label.event_id)), to_microseconds(label.time)
            if self._model == "dispatch" and label.by == SERVICE:
                return [case for case in cases if case.time == time], None
            return [case for case in cases if case.time <= time][-1:] or cases[:1], None
        if label.alert_id:
            cases = in_order(self.cases.of_alert(label.alert_id))
            return cases, cases[0].episode if cases else None
        if not (label.meter_id and label.start and label.end):
            return [], None
        start, end = to_microseconds(label.start), to_microseconds(label.end)
        cases = in_order(self.cases.of_subject(label.meter_id, start, end))
        return cases, f"{label.meter_id} {start} {end}"

    def claim(self, cases: Sequence[Case], claim: Claim) -> bool:
        """Whether any of the cases had not heard it before."""
        counts, count, heard = self.taken.labels, self.taken.count, False
        for case in cases:
            first, before = not case.claims, case.label
            if case.claim(claim._replace(heard=count)):
                heard = True
                self.taken.informed |= claim.by != SERVICE or case.label != case.presumed
                if first:
                    self.cases.enter(case)
                if self._recount(case, before, first):
                    counts.corrected += bool(before and case.label)
                    counts.withdrawn += not case.label
        if self.taken.count == count:
            counts.repeated += 1
            return heard
        if claim.by != SERVICE:
            self.taken.may_presume += _PRESUMED_PER_LABEL
        self.on_label()
        return True

    def undo(self, decision: Decision) -> list[int]:
        """Take back the labels that a decision names. Returns, for each case, the first `heard`."""
        start = to_microseconds(decision.start) if decision.start else 0
        end = to_microseconds(decision.end) if decision.end else 2**62
        heard = []
        for case in self.cases.ledger:
            claims = tuple(
                each._replace(undone=True)
                if start <= each.time <= end and decision.labels_by in (None, each.by)
                else each
                for each in case.claims
            )
            if claims != case.claims:
                heard.append(min(each.heard for each in claims if each not in case.claims))
                before, case.claims = case.label, claims
                self._recount(case, before, first=False)
        self.taken.labels.undone += len(heard)
        return heard

    @property
    def _now(self) -> int:
        return median_low(self.taken.clocks.values())

    def _recount(self, case: Case, before: str | None, first: bool) -> bool:
        taken, after = self.taken, case.label
        if after == before:
            return False
        taken.count += 1
        if not first:
            taken.amended.append(case.event_id)
        for name, step in ((before, -1), (after, 1)):
            if name:
                taken.labels.learned += step
                taken.labels.by_class[name] = taken.labels.by_class.get(name, 0) + step
        return True

    def _note_era(self, subject: str, era: str) -> None:
        eras = self.taken.eras
        if era not in eras.get(subject, ()):
            eras[subject] = [*eras.pop(subject, ()), era][-_ERAS:]
            if len(eras) > _SUBJECTS_WITH_ERAS:
                del eras[next(iter(eras))]
            self.on_change()
