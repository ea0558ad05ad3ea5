"""Histories of faults and outages, replayed with their labels through the live processors."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property

import numpy as np
import pyarrow as pa

from gridwarden.agents.attributes import AttributeColumns, Inputs, Model
from gridwarden.agents.learning.catalog import cards_in
from gridwarden.agents.learning.processor import Learner
from gridwarden.agents.learning.syllabus import class_names
from gridwarden.agents.regions.processor import RegionProcessor
from gridwarden.events.base import Event
from gridwarden.events.columns import to_table
from gridwarden.events.learning import Declared, Label, Learning, Sample, Task
from gridwarden.events.outputs import Verdict
from gridwarden.models.bundle import Bundle, load_pretrained, unpack_bundle
from gridwarden.training.regions.bc_hydro import Recording
from gridwarden.training.tables.metrics import measure

FLIPPED_SHARE = 0.3
_PIECE = 100
Period = tuple[np.datetime64, np.datetime64]


@dataclass(frozen=True)
class History:
    """`truth` has each event's class, or "" where there is none to learn or to be judged by."""

    task: Task
    recording: Recording
    event_ids: list[str]
    truth: np.ndarray
    timezone: str
    learning_from: np.datetime64
    test: Period
    label_delay: np.timedelta64
    declared: Declared | None = None

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.truth.tolist()) - {""})

    def during(self, period: Period) -> np.ndarray:
        times = self.recording.times
        return (times >= period[0]) & (times < period[1]) & (self.truth != "")

    def labels(self, bursts: Sequence[Period]) -> pa.Table:
        """In a burst, 30% give another class. The service labels outages itself, and a person's
        wrong label overrules it."""
        random, classes, labels = np.random.default_rng(0), self.classes, []
        wrong = np.any([self.during(burst) for burst in bursts], axis=0)
        wrong = wrong & (random.random(len(self.truth)) < FLIPPED_SHARE)
        given = self.during((self.learning_from, self.test[1])) & (wrong | (self.task != "outage"))
        times = (self.recording.times + self.label_delay).tolist()
        for at in np.flatnonzero(given).tolist():
            step = random.integers(1, len(classes)) if wrong[at] else 0
            label = classes[(classes.index(self.truth[at]) + step) % len(classes)]
            known = times[at].replace(tzinfo=UTC)
            labels.append(
                Label(
                    task=self.task, event_id=self.event_ids[at], label=label, time=known, by="crew"
                )
            )
        return to_table(Label, labels)


class Run:
    """One pass over a history up to the end of its test period, learning from `start`."""

    def __init__(self, history: History, start: Bundle, bursts: Sequence[Period] = ()) -> None:
        self._history, task, recording = history, history.task, history.recording
        declared = {str(task): history.declared} if history.declared else {}
        bundles = [start if each == task else load_pretrained(each) for each in ("cause", "outage")]
        scorer = RegionProcessor(
            *bundles, timezone=history.timezone, learning=True, declared=declared
        )
        learner = Learner(task, {task: start}, Learning(declared=declared), whole_feed=True)
        first, last = np.searchsorted(recording.times, [history.learning_from, history.test[1]])
        # What the first model was fitted on fills the windows, and is not learned again.
        scorer.process(recording.batch | {recording.stream: recording.events[:first]})
        views = learner.process({"regions": recording.batch["regions"]}).views

        tested = {history.event_ids[at] for at in np.flatnonzero(history.during(history.test))}
        self.served = [(history.learning_from, start)]
        """Each version, after the time from which it served."""
        self._verdicts: dict[str, Verdict] = {}
        samples: list[Event] = []
        began, stream = time.process_time(), f"samples.{task}"
        for now, events, labels in _pieces(recording.events[first:last], history.labels(bursts)):
            outcome = scorer.process({recording.stream: events})
            for verdict, sample in zip(outcome.verdicts, outcome.sent[stream], strict=True):
                if isinstance(verdict, Verdict) and verdict.event_id in tested:
                    self._verdicts[verdict.event_id] = verdict
                    samples.append(sample)
            own = to_table(Label, outcome.sent.get("labels", []))
            batch = {
                stream: to_table(Sample, outcome.sent[stream]),
                "labels": pa.concat_tables([labels, own]).sort_by("time"),
            }
            views |= learner.process(batch).views
            serving = json.loads(views[f"serving:{task}"] or "")
            if serving["version"] != self.served[-1][1].version:
                self.served.append((now, unpack_bundle(views[f"bundle:{serving['digest']}"] or "")))
                scorer.adopt(task, self.served[-1][1])
        self.cpu_seconds = time.process_time() - began
        self._features = AttributeColumns(to_table(Sample, samples)["attributes"])
        (self.card,) = cards_in(views)
        truths = dict(zip(history.event_ids, history.truth.tolist(), strict=True))
        self._y = np.array([history.classes.index(truths[each]) for each in self._verdicts])

    def as_served(self) -> dict[str, float]:
        """The figures of the verdicts given in the test period, each before its label came."""
        classes = self._history.classes
        chances = [[v.probabilities.get(c, 0) for c in classes] for v in self._verdicts.values()]
        return self._figures(np.array(chances))

    def frozen(self, bundle: Bundle) -> dict[str, float]:
        """Those of one model, on the same events with the same features."""
        matrix = Inputs(Model(bundle, bundle.task), self._features.get, len(self._y)).matrix
        own = dict(zip(class_names(bundle), bundle.probabilities(matrix).T, strict=True))
        never = np.zeros(len(matrix))
        return self._figures(np.column_stack([own.get(c, never) for c in self._history.classes]))

    def worst_fall(self, bursts: Sequence[Period]) -> float:
        """In points of accuracy on the test period: from the version that served when a burst
        began, to the worst that served from then until the next burst, or the end."""
        since = np.array([time for time, _ in self.served])
        accuracies = [self.frozen(bundle)["accuracy"] for _, bundle in self.served]
        starts = np.searchsorted(since, [start for start, _ in bursts], "right").tolist()
        stretches = zip(starts, [*starts[1:], len(since)], strict=True)
        falls = [accuracies[a - 1] - min(accuracies[a - 1 : b]) for a, b in stretches]
        return round(100 * max(falls), 2)

    def _figures(self, chances: np.ndarray) -> dict[str, float]:
        figures = measure(self._y, chances, self._history.classes).headline()
        return {name: figures[name] for name in ("accuracy", "macro_f1", "auc")}


def _pieces(
    events: pa.Table, labels: pa.Table
) -> Iterator[tuple[np.datetime64, pa.Table, pa.Table]]:
    """A hundred events at a time, with the labels that have come by the last of them."""
    known, given = labels["time"].to_numpy(), 0
    for start in range(0, len(events), _PIECE):
        piece = events[start : start + _PIECE]
        now = piece["time"].to_numpy()[-1]
        before, given = given, int(np.searchsorted(known, now, "right"))
        yield now, piece, labels[before:given]
