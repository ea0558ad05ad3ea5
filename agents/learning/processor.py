"""The learner of one task: samples, labels and decisions in, versions of its models out."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from gridwarden.agents.learning import catalog
from gridwarden.agents.learning.cases import Claim
from gridwarden.agents.learning.course import Course
from gridwarden.agents.learning.decisions import Decisions, Vet
from gridwarden.agents.learning.parking import Parking
from gridwarden.agents.processor import BACKGROUND, Batch, Outcome, Processor, Tick
from gridwarden.agents.regions.atlas import Atlas
from gridwarden.events.base import Event, to_microseconds
from gridwarden.events.columns import Rejection, arrow_schema, microseconds, to_events
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Decision, Label, Learning, Sample, Task
from gridwarden.events.outputs import Alert
from gridwarden.events.regions import RegionChange
from gridwarden.models.bundle import Bundle
from gridwarden.streams.codecs.origins import SENT

LABELS, DECISIONS, REGIONS = "labels", "decisions", "regions"


class _Stored(BaseModel):
    models: list[str]
    map: list[tuple[RegionChange, int]]


class Learner(Processor):
    """Reads `samples.TASK`, `labels`, `decisions` and, for outages, `regions`.

    Its views are `serving:MODEL`, `bundle:DIGEST`, and those that `catalog` reads.

    Parameters
    ----------
    bundles
        By model, what the settings name. After `restore`, one that has changed takes over at the
        next empty batch, so that recovery first repeats what happened under the old one.
    whole_feed
        Events come in order of time, and studies run at once rather than as slow jobs.
    vet
        Raises InputError for a pushed bundle that the workers could not score with.
    """

    def __init__(
        self,
        task: Task,
        bundles: Mapping[str, Bundle],
        settings: Learning,
        whole_feed: bool = False,
        vet: Vet = lambda model, bundle: None,
    ) -> None:
        self._task, self._bundles, self._settings = task, bundles, settings
        self._whole_feed, self._samples = whole_feed, f"samples.{task}"
        self._courses: dict[str, Course] = {}
        self._parking, self._atlas = Parking(settings.keep), Atlas()
        self._decisions = Decisions(self._courses, self._open, vet)
        self._shown: tuple[int, ...] = ()
        self._configure()

    def process(self, batch: Batch) -> Outcome:
        outcome, changed = Outcome(), not batch
        if not batch:
            outcome.views = self._configure()
        if self._task == "outage" and batch.get(REGIONS):
            changed |= self._change_map(batch[REGIONS])
        streams = (self._samples, Sample), (LABELS, Label), (DECISIONS, Decision)
        events = [self._events(batch[name], kind) for name, kind in streams if batch.get(name)]
        for now, row, event in heapq.merge(*events, key=itemgetter(0)):
            for course in self._courses.values():
                course.intake.taken.now = now
            if isinstance(event, Sample):
                self._sample(event, outcome)
            elif isinstance(event, Label):
                self._label(event, batch[LABELS], row, outcome)
            else:
                outcome.views |= self._decisions.take(event)
            changed |= not isinstance(event, Sample)
        return self._with_views(outcome, changed)

    def due(self) -> int | None:
        return self._parking.due()

    def tick(self, tick: Tick) -> Outcome:
        letters = self._parking.overdue(tick.now)
        return self._with_views(Outcome(dead_letters=letters), bool(letters))

    def slow_jobs(self) -> Mapping[str, Callable[[], str]]:
        studies = (course.study() for course in self._courses.values())
        return {BACKGROUND + name: study for each in studies for name, study in each.items()}

    def finish(self, job_id: str, result: str) -> Outcome:
        self._courses[job_id.removeprefix(BACKGROUND).rpartition(":")[0]].finish(result)
        return self._with_views(Outcome(), True)

    def state(self) -> dict[str, np.ndarray]:
        stored = _Stored(models=list(self._courses), map=self._atlas.accepted).model_dump_json()
        return {
            "learner": np.frombuffer(stored.encode(), np.uint8),
            "parked": self._parking.state(),
            "decisions": self._decisions.state(),
            **{
                f"{number}/{name}": array
                for number, course in enumerate(self._courses.values())
                for name, array in course.state().items()
            },
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        stored = _Stored.model_validate_json(state["learner"].tobytes())
        self._parking.restore(state["parked"])
        self._decisions.restore(state["decisions"])
        self._atlas = Atlas()
        for change, now in stored.map:
            self._atlas.apply(change, now)
        self._courses.clear()
        for number, model in enumerate(stored.models):
            parts = (name.partition("/") for name in state)
            own = {rest: state[f"{at}/{rest}"] for at, _, rest in parts if at == str(number)}
            self._open(model).restore(own)

    def reopen(self, alerts: Sequence[Alert]) -> None:
        """A learner raises none."""

    def _configure(self) -> dict[str, str | None]:
        """Returns the views of the models that the settings no longer name, to be deleted."""
        gone: dict[str, str | None] = {}
        for model, course in list(self._courses.items()):
            if model not in self._bundles and course.versions.record.configured:
                gone |= dict.fromkeys(self._courses.pop(model).versions.view_names())
        for model, bundle in self._bundles.items():
            (self._courses.get(model) or self._open(model)).configure(bundle)
        return gone

    def _open(self, model: str) -> Course:
        course = self._courses[model] = Course(model, self._settings, at_once=self._whole_feed)
        course.neighbours = self._atlas.edges()
        return course

    def _events(self, table: pa.Table, kind: type[Event]) -> Iterator[tuple[int, int, Any]]:
        """This task's events, each after its place in the order of all streams and its row."""
        rows = np.arange(len(table))
        if kind is not Sample:
            rows = np.flatnonzero(pc.equal(table["task"], self._task).to_numpy())
        own = table.take(rows)
        live = SENT in own.column_names
        order = 1000 * own[SENT].to_numpy() if live else microseconds(own["time"])
        events = to_events(kind, own.select(arrow_schema(kind).names))
        return zip(order.tolist(), rows.tolist(), events, strict=True)

    def _change_map(self, table: pa.Table) -> bool:
        course = self._courses[self._task]
        now = max(course.intake.taken.clocks.values(), default=0)
        for change in to_events(RegionChange, table.select(arrow_schema(RegionChange).names)):
            try:
                self._atlas.apply(change, now)
            except InputError:
                continue  # The job that scores the regions says why.
            course.remap(self._atlas.edges())
        return True

    def _sample(self, sample: Sample, outcome: Outcome) -> None:
        course = self._courses.get(sample.model)
        if course is None:
            return
        course.intake.cases.most_bytes = self._settings.memory_mb * 2**20 / len(self._courses)
        if not course.intake.admit(sample):
            outcome.repeats[self._samples] += 1
            return
        for label, letter, _ in self._parking.waiting_for(sample):
            if course.intake.find(label)[0]:
                self._parking.remove(letter.id)
                if refusal := self._join(course, label, outcome):
                    outcome.dead_letters.append(letter.model_copy(update=refusal))
        course.intake.settle()

    def _label(self, label: Label, table: pa.Table, row: int, outcome: Outcome) -> None:
        courses = list(self._courses.values())
        course = next((each for each in courses if each.intake.find(label)[0]), None)
        if course:
            refusal = self._join(course, label, outcome)
        elif not (refusal := _undeclared(label, courses)):
            outcome.dead_letters += self._parking.park(label, table, row)
        if refusal:
            outcome.rejections.setdefault(LABELS, []).append(Rejection(row, **refusal))

    def _join(self, course: Course, label: Label, outcome: Outcome) -> dict[str, str] | None:
        if refusal := _undeclared(label, [course]):
            return refusal
        cases, target = course.intake.find(label)
        name = None if label.withdrawn else course.intake.class_named(label.label or "")
        if not course.intake.claim(
            cases, Claim(to_microseconds(label.time), label.by, name, target)
        ):
            outcome.repeats[LABELS] += 1
        return None

    def _with_views(self, outcome: Outcome, changed: bool) -> Outcome:
        courses = list(self._courses.values())
        for course in courses:
            outcome.views |= course.versions.views
            course.versions.views = {}
        # Two types of equipment may share a bundle.
        listed = {name for course in courses for name in course.versions.view_names()}
        outcome.views = {k: v for k, v in outcome.views.items() if v or k not in listed}
        waiting = sum(each.intake.cases.waiting for each in courses)
        # Samples come all the time, and the shelf need not be written for each.
        shown = sum(each.intake.taken.count for each in courses), round(8 * np.log1p(waiting))
        if changed or shown != self._shown:
            self._shown = shown
            outcome.views[catalog.MODELS] = catalog.Shelf(
                models=[each.card() for each in courses],
                parked_labels=len(self._parking),
            ).model_dump_json()
        return outcome


def _undeclared(label: Label, courses: Sequence[Course]) -> dict[str, str] | None:
    if label.withdrawn or any(each.intake.class_named(label.label or "") for each in courses):
        return None
    classes = dict.fromkeys(name for each in courses for name in each.ledger.classes)
    own = label.task in ("cause", "equipment")
    advice = ". Declare your own in the setting learning.declared.MODEL.classes"
    return {
        "reason": "undeclared_class",
        "detail": f"{label.label!r} is not a class of {' or '.join(c.name for c in courses)}; "
        f"there are {', '.join(classes)}{advice * own}",
    }
