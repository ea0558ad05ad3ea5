"""Drive the jobs' processors as workers do, but in one process and by event time alone."""

import heapq
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gridwarden.agents.jobs import JOBS, Job
from gridwarden.agents.processor import Batch, Outcome, Processor, Tick
from gridwarden.agents.replay.cutting import Cutter, by_count
from gridwarden.events.columns import Rejection, arrow_schema, to_table
from gridwarden.events.incidents import Incident
from gridwarden.events.learning import task_of
from gridwarden.events.outputs import Output
from gridwarden.models.bundle import Bundle, unpack_bundle
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import ALERTS, COMMANDS, LABELS, SAMPLES, STREAMS

if TYPE_CHECKING:
    from gridwarden.agents.replay.served import Served

_THE_END = Tick(2**62, 0)
# A promotion takes effect between pieces, so these bound how long it waits.
_WHILE_LEARNING = {"labels": 32, "others": 256}
_time = attrgetter("time")


@dataclass
class Results(Outcome):
    """What all jobs made of one piece of history. Read its verdicts before the next piece."""

    incidents: list[Incident] = field(default_factory=list)
    """The latest revision of each that changed."""


class Replay:
    """Only the jobs that `streams` need are loaded.

    Parameters
    ----------
    learn, incidents
        Also run the learners, or the grouping of alerts.
    served
        The versions that a recording's events met. Its batches must have their origins.
    cutter
        Cuts batches finer, and may wait between pieces. It changes no result.
    """

    def __init__(
        self,
        streams: Collection[str],
        settings: Settings,
        *,
        learn: bool = False,
        incidents: bool = False,
        served: "Served | None" = None,
        cutter: Cutter | None = None,
    ) -> None:
        # Nobody is there to approve a promotion.
        learning = settings.learning.model_copy(update={"enabled": learn, "promotion": "automatic"})
        settings = settings.model_copy(update={"learning": learning})
        scoring = [j for j in JOBS if not j.follows and any(s.name in streams for s in j.streams)]
        wanted = [SAMPLES[task] for job in scoring for task in job.tasks if learn]
        wanted += ALERTS.values() if incidents else []
        following = [job for job in JOBS if any(stream in wanted for stream in job.streams)]
        self._scorers = {job: job.prepare(settings)(True) for job in scoring}
        self._followers = {job: job.prepare(settings)(True) for job in following}
        self.views: dict[str, dict[str, str]] = {
            job.name: {} for job in following if LABELS in job.streams
        }
        """By learner, what it would keep in Redis."""
        self.adopted: dict[str, Bundle] = {}
        """By model, the last version to replace the one in the settings."""
        self._serving: dict[str, str] = {}
        self._learned = {task for task, stream in SAMPLES.items() if stream in wanted}
        self._scored = {stream.name for job in scoring for stream in job.inputs}
        self._learn, self._cutters = learn, [cutter] if cutter else []
        if served:
            self._cutters.append(partial(served.cut, scoring, self._adopt))
        self._follow({}, {})
        self._adopt_promoted()

    def feed(self, batch: Batch) -> Iterator[Results]:
        """Take the next batch in order of time. Rejections are by position in it."""
        starts: Counter[str] = Counter()
        for lesson in by_count(batch, **_WHILE_LEARNING) if self._learn else [batch]:
            pieces: Iterable[Batch] = [lesson]
            for cutter in self._cutters:
                pieces = chain.from_iterable(map(cutter, pieces))
            for piece in pieces:
                results = self._process(piece)
                results.rejections = {
                    name: [bad._replace(position=bad.position + starts[name]) for bad in found]
                    for name, found in results.rejections.items()
                }
                starts.update({name: len(table) for name, table in piece.items()})
                yield results
            self._adopt_promoted()

    def close(self) -> Results:
        """Let the last of the history's time pass."""
        scored = {
            job: _with_slow_jobs(processor, processor.tick(tick))
            for job, processor in self._scorers.items()
            if (tick := processor.pulse())
        }
        results = self._follow({}, scored, _THE_END)
        self._adopt_promoted()
        return results

    def _process(self, piece: Batch) -> Results:
        plain = {n: t.select(arrow_schema(STREAMS[n].model).names) for n, t in piece.items()}
        scored = {
            job: _with_slow_jobs(processor, processor.process(own))
            for job, processor in self._scorers.items()
            if (own := _inputs(job, plain))
        }
        results = self._follow(plain, scored)
        if self._learn and LABELS.name in plain:
            results.rejections.setdefault(LABELS.name, []).extend(
                Rejection(position, "unknown_event", f"no events of the {task} task are replayed")
                for position, task in enumerate(plain[LABELS.name]["task"].to_pylist())
                if task not in self._learned
            )
        return results

    def _follow(
        self, piece: Batch, scored: dict[Job, Outcome], tick: Tick | None = None
    ) -> Results:
        published: list[Output] = []
        for job, outcome in scored.items():
            if COMMANDS in job.streams:
                # A sweep's answers come after those of the piece's later commands.
                outcome.alerts.sort(key=_time)
                outcome.verdicts = sorted(outcome.verdicts, key=_time)
            if self._followers and job.publishes_verdicts:
                outcome.verdicts = list(outcome.verdicts)
                published += outcome.verdicts
        results = Results(
            alerts=list(heapq.merge(*(each.alerts for each in scored.values()), key=_time)),
            verdicts=heapq.merge(*(each.verdicts for each in scored.values()), key=_time),
        )
        for outcome in scored.values():
            _add_accounts(results, outcome)
            results.views |= outcome.views
        for job, processor in self._followers.items():
            own, made = _inputs(job, piece), _made_for(job, results, published)
            # The service's own labels go apart, so that positions in `piece` hold.
            apart = {name: made.pop(name) for name in made.keys() & STREAMS.keys()}
            outcomes = [_only(own.keys() - self._scored, processor.process(own | made))]
            if apart:
                outcomes.append(_only((), processor.process(apart)))
            outcome = _with_slow_jobs(processor, *outcomes)
            if tick:
                outcome = _with_slow_jobs(processor, outcome, processor.tick(tick))
            _add_accounts(results, outcome)
            results.alerts += outcome.alerts
            revisions = (each for each in outcome.verdicts if isinstance(each, Incident))
            results.incidents += {each.id: each for each in revisions}.values()
            if job.name in self.views:
                views = self.views[job.name] | outcome.views
                self.views[job.name] = {key: text for key, text in views.items() if text}
        return results

    def _adopt_promoted(self) -> None:
        for views in self.views.values():
            for key in [key for key in views if key.startswith("serving:")]:
                model, serving = key.removeprefix("serving:"), json.loads(views[key])
                if serving["digest"] != self._serving.get(model, serving["base"]):
                    self._serving[model] = serving["digest"]
                    self._adopt(model, unpack_bundle(views[f"bundle:{serving['digest']}"]))

    def _adopt(self, model: str, bundle: Bundle) -> None:
        self.adopted[model] = bundle
        for job, processor in self._scorers.items():
            if task_of(model) in job.tasks:
                processor.adopt(model, bundle)


def _inputs(job: Job, batch: Batch) -> dict[str, pa.Table]:
    return {each.name: batch[each.name] for each in job.inputs if batch.get(each.name)}


def _made_for(job: Job, results: Results, verdicts: list[Output]) -> dict[str, pa.Table]:
    """What the service itself would have sent to the job's topics."""
    sent: dict[str, list[Any]] = dict(results.sent)
    for stream in job.streams:
        if stream.name == "verdicts":
            read = partial(stream.model.model_validate, from_attributes=True)
            sent[stream.name] = list(map(read, verdicts))
    for source, stream in ALERTS.items():
        if stream in job.streams:
            sent[stream.name] = [alert for alert in results.alerts if alert.source == source]
    return {s.name: to_table(s.model, sent[s.name]) for s in job.streams if sent.get(s.name)}


def _with_slow_jobs(processor: Processor, *outcomes: Outcome) -> Outcome:
    """One outcome, with those of all outstanding slow jobs."""
    parts = list(outcomes)
    while slow_jobs := processor.slow_jobs():
        job_id = next(iter(slow_jobs))
        parts.append(processor.finish(job_id, slow_jobs[job_id]()))
    whole = Outcome(verdicts=chain.from_iterable(part.verdicts for part in parts))
    for part in parts:
        whole.alerts += part.alerts
        whole.views |= part.views
        _add_accounts(whole, part)
    return whole


def _add_accounts(whole: Outcome, part: Outcome) -> None:
    for name, rejections in part.rejections.items():
        whole.rejections.setdefault(name, []).extend(rejections)
    for name, events in part.sent.items():
        whole.sent.setdefault(name, []).extend(events)
    whole.repeats += part.repeats
    whole.dead_letters += part.dead_letters


def _only(streams: Collection[str], outcome: Outcome) -> Outcome:
    """Keep a follower's accounts of these streams alone, so that no row counts twice."""
    outcome.rejections = {n: found for n, found in outcome.rejections.items() if n in streams}
    outcome.repeats = Counter({n: count for n, count in outcome.repeats.items() if n in streams})
    return outcome


def replay(
    streams: Batch, settings: Settings, *, learn: bool = False, incidents: bool = False
) -> Iterator[Results]:
    """Replay whole tables, each in order of time. Changes apply as of their own times."""
    whole = partial(by_count, labels=2_000, others=2_000)
    run = Replay(streams, settings, learn=learn, incidents=incidents, cutter=whole)
    yield from run.feed(streams)
    yield run.close()
