"""The meter processor: readings and meters' events in, verdicts, alerts and samples out."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby, pairwise

import numpy as np
import pyarrow as pa

from gridwarden.agents import timeline
from gridwarden.agents.meters import episodes, kinds, limits, sampling, silence
from gridwarden.agents.meters.alerts import SEVERITIES, Finding, build, duration, moment, windows
from gridwarden.agents.meters.announcements import Codes
from gridwarden.agents.meters.assessment import Assessment
from gridwarden.agents.meters.departures import Departures
from gridwarden.agents.meters.history import Description, MeterHistory
from gridwarden.agents.meters.model import MeterModel
from gridwarden.agents.meters.registry import times_and_removals
from gridwarden.agents.meters.tracks import TRANSITION, WATCH
from gridwarden.agents.processor import Batch, Outcome, Processor, Tick
from gridwarden.events.base import to_microseconds
from gridwarden.events.columns import Rejection, microseconds
from gridwarden.events.meter_events import Meters
from gridwarden.events.outputs import Alert
from gridwarden.models.bundle import Bundle

TOPOLOGY, READINGS, EVENTS, SAMPLES = "topology", "readings", "meter_events", "samples.meter"
_DEFAULTS = Meters()


class MeterProcessor(Processor):
    """Judges one shard's readings and events against its meters' registrations.

    Parameters
    ----------
    bundle
        What `MeterModel` takes.
    lateness
        Seconds by which a reading may trail its meter's newest.
    whole_feed
        The readings are every meter's, in order of time, so ticks are made from them.
    learning
        Send samples of the readings.
    shards
        How many shards' meters it may hold.
    """

    def __init__(
        self,
        bundle: Bundle,
        *,
        lateness: float = timeline.LATENESS,
        whole_feed: bool = False,
        learning: bool = False,
        settings: Meters = _DEFAULTS,
        shards: int = 1,
    ) -> None:
        self._model, self._codes = MeterModel(bundle), Codes(settings.codes)
        self._history = MeterHistory(lateness, watch=WATCH, cadence=silence.CADENCE)
        self._episodes = episodes.Episodes()
        self._meters = self._history.meters
        self._feed, self._sampler = np.zeros(1, silence.FEED), np.zeros(1, sampling.SAMPLER)
        self._whole_feed, self._learning = whole_feed, learning
        self._limit = settings.per_shard * shards
        patience = int(settings.forget_after * timeline.SECOND)
        self._departures = Departures(self._history, self._episodes, patience)

    def process(self, batch: Batch) -> Outcome:
        whole, verdicts = Outcome(), []
        for stream, start, table in _in_turn(batch):
            whole.rejections.setdefault(stream, [])
            while len(table):
                head = self._until_due(stream, table, whole)
                part = self._within_limit(stream, head)
                whole.alerts += part.alerts
                whole.repeats.update(part.repeats)
                verdicts.append(part.verdicts)
                whole.rejections[stream] += [
                    found._replace(position=start + found.position)
                    for found in part.rejections.get(stream, ())
                ]
                if part.sent:
                    whole.sent.setdefault(SAMPLES, []).extend(part.sent[SAMPLES])
                if head is table:
                    break
                start, table = start + len(head), table[len(head) :]
        whole.verdicts = chain.from_iterable(verdicts)
        return whole

    def adopt(self, model: str, bundle: Bundle) -> None:
        if model != "meter":
            raise KeyError(model)
        self._model = MeterModel(bundle)

    def glimpse(self, subjects: Sequence[str]) -> dict[str, str]:
        rows = self._meters.rows(pa.array(subjects, pa.string()), limit=0)
        if not len(rows := rows[rows >= 0]):
            return {}
        newest = self._meters["timeline"]["newest"][rows]
        latest = windows(self._history, rows, newest, rows, None)
        named = zip(self._meters.names(rows), latest, strict=True)
        return {meter: json.dumps(window) for meter, window in named if window}

    def pulse(self) -> Tick | None:
        tick = Tick(*silence.pulse(self._meters["cadence"]))
        return tick if tick.now else None

    def tick(self, tick: Tick) -> Outcome:
        gone = self._let_go(tick.now, tick)
        silences = silence.sweep(self._meters["cadence"], self._feed[0], *tick, 0)
        return Outcome(alerts=gone + self._silence_alerts(silences))

    def state(self) -> dict[str, np.ndarray]:
        own = {"feed": self._feed, "sampler": self._sampler, "episodes": self._episodes.state()}
        return (
            self._meters.state() | self._history.registry.state() | self._departures.state() | own
        )

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._meters.restore(state)
        self._history.registry.restore(state)
        self._episodes.restore(state["episodes"])
        self._departures.restore(state)
        self._feed = state["feed"].view(silence.FEED)
        self._sampler = state["sampler"].view(sampling.SAMPLER)

    def reopen(self, alerts: Sequence[Alert]) -> None:
        rows = self._meters.rows(pa.array([alert.subject for alert in alerts], pa.string()))
        cadences = self._meters["cadence"]
        self._episodes.close_all()
        cadences["silent_since"] = 0
        for row, alert in zip(rows.tolist(), alerts, strict=True):
            kind, onset = kinds.KINDS.index(alert.kind), to_microseconds(alert.onset)
            if kind == kinds.SILENT:
                cadences["silent_since"][row] = onset
            else:
                gross = alert.severity == SEVERITIES[kind][True]
                self._episodes.open(self._meters["watch"][row], kind, onset, gross)

    def _until_due(self, stream: str, table: pa.Table, outcome: Outcome) -> pa.Table:
        """The rows before meters are next due to be let go. A live shard does that on its ticks."""
        if not self._whole_feed or stream == TOPOLOGY:
            return table
        times = microseconds(table["time"])
        if times[0] >= self._departures.due():
            outcome.alerts += self._let_go(int(times[0]), self.pulse())
        due = times >= self._departures.due()
        return table[: int(due.argmax())] if due.any() else table

    def _let_go(self, now: int, tick: Tick | None) -> list[Alert]:
        departures, full = self._departures, len(self._meters) >= self._limit
        alerts, periodic = (
            departures.remove_due(now, self._model.version),
            departures.period_ends(now),
        )
        if periodic and tick:
            alerts += departures.forget_silent(*tick, self._model.version)
        if tick and (periodic or (full and departures.has_freed)):
            kept = departures.reclaim(tick.now, full)
            for counter in self._feed, self._sampler:
                counter["meters"] = kept[: counter["meters"][0]].sum()
        return alerts

    def _within_limit(self, stream: str, table: pa.Table) -> Outcome:
        take = {TOPOLOGY: self._register, READINGS: self._judge, EVENTS: self._hear}[stream]
        if len(self._meters) + len(table) <= self._limit:
            return take(table)
        admitted = self._meters.rows(table["meter_id"], self._limit) >= 0
        if admitted.all():
            return take(table)
        outcome = take(table.filter(admitted)) if admitted.any() else Outcome()
        positions = np.flatnonzero(admitted).tolist()
        detail = f"there is room for {self._limit:,} meters; see the setting meters.per_shard"
        outcome.rejections[stream] = sorted(
            [
                bad._replace(position=positions[bad.position])
                for bad in outcome.rejections.get(stream, ())
            ]
            + [
                Rejection(at, "too_many_meters", detail)
                for at in np.flatnonzero(~admitted).tolist()
            ]
        )
        return outcome

    def _register(self, changes: pa.Table) -> Outcome:
        outcome, (times, removed) = Outcome(), times_and_removals(changes)
        at_once = removed & (times == 0)
        for start, end in pairwise([0, *np.flatnonzero(np.diff(at_once)) + 1, len(changes)]):
            if at_once[start]:
                rows = self._meters.rows(changes["meter_id"][start:end])
                outcome.alerts += self._departures.remove(
                    rows, times[start:end], self._model.version
                )
                self._meters["first_change"][rows] = 0
            else:
                rows = self._history.register(changes[start:end])
                if (gone := removed[start:end]).any():
                    self._departures.expect(rows[gone], times[start:end][gone])
        return outcome

    def _judge(self, readings: pa.Table) -> Outcome:
        meters, seen = self._meters, self._history.describe(readings)
        scores = self._model.log_scores(seen.features, limits.in_doubt(seen.features, seen.phases))
        judgements = limits.judge(seen.features, seen.phases, seen.expectations, scores)
        assessment = Assessment(self._model, seen, scores, judgements)
        placed = seen.rows, seen.times, seen.admissions, judgements
        silences = silence.hear(meters["cadence"], self._feed[0], *placed, self._whole_feed)
        transitions, behind = self._episodes.follow(meters["watch"], seen, judgements)

        found = build(
            self._history, self._model.version, transitions, assessment.findings(transitions), seen
        )
        if silences:
            found = self._silence_alerts(silences, seen) + found
            order = np.argsort(
                [i for i, *_ in silences] + (transitions["end"] - 0.5).tolist(), kind="stable"
            )
            found = [found[at] for at in order.tolist()]
        outcome = Outcome(
            alerts=found,
            verdicts=assessment.verdicts(),
            rejections={READINGS: timeline.rejections(seen.admissions, self._history.allowance)},
            repeats=Counter(readings=int((seen.admissions["status"] == timeline.REPEAT).sum())),
        )
        if self._learning:
            positions, weights = sampling.choose(self._sampler[0], *placed, behind, seen.problems)
            if len(positions):
                outcome.sent[SAMPLES] = assessment.samples(positions, weights, behind)
        return outcome

    def _hear(self, events: pa.Table) -> Outcome:
        meters, times = self._meters, microseconds(events["time"])
        rows, said = meters.rows(events["meter_id"]), self._codes.read(events["code"])
        transitions, statuses = self._episodes.hear(
            meters["watch"], meters["cadence"], rows, times, said
        )
        codes = events["code"].to_pylist()

        def finding(end: int, state: int, onset: int, time: int) -> Finding:
            code = codes[end - 1]
            summary = f"the meter reports {self._codes.meaning(code)}".replace("_", " ")
            if state == kinds.CLEARED:
                summary = f"over after {duration(onset, time)}"
            return 1.0, {"summary": summary, "event_code": code, "decided_by": "meter"}

        steps = transitions[["end", "state", "onset", "time"]].tolist()
        rejections = [
            Rejection(at, "too_late", "a later episode of this meter has already ended")
            if statuses[at] == timeline.TOO_LATE
            else Rejection(at, "unknown_code", f"the setting meters.codes lacks {codes[at]!r}")
            for at in np.flatnonzero(
                (statuses == timeline.TOO_LATE) | (said["kind"] == kinds.UNKNOWN)
            ).tolist()
        ]
        return Outcome(
            alerts=build(
                self._history, self._model.version, transitions, (finding(*step) for step in steps)
            ),
            rejections={EVENTS: rejections},
            repeats=Counter({EVENTS: int((statuses == timeline.REPEAT).sum())}),
        )

    def _silence_alerts(
        self, silences: silence.Silences, seen: Description | None = None
    ) -> list[Alert]:
        steps, findings = [], []
        for i, row, state, last_report, onset, time in silences:
            ended = state == kinds.CLEARED
            news = "reporting again after" if ended else "no reading for"
            summary = f"{news} {duration(last_report, time)}"
            steps.append((i + ended, row, kinds.SILENT, state, 0, onset, time))
            findings.append(
                (1.0, {"summary": summary, "last_reading": moment(last_report).isoformat()})
            )
        return build(
            self._history,
            self._model.version,
            np.array(steps, TRANSITION),
            iter(findings),
            seen,
        )


def _in_turn(batch: Batch) -> Iterator[tuple[str, int, pa.Table]]:
    """Runs of one stream with their first rows, merged by time. At one time, readings are first."""
    if batch.get(TOPOLOGY):
        yield TOPOLOGY, 0, batch[TOPOLOGY]
    readings, events = batch.get(READINGS), batch.get(EVENTS)
    done = heard = 0
    if readings and events:
        read, said = (
            np.maximum.accumulate(microseconds(each["time"])) for each in (readings, events)
        )
        for before, run in groupby(np.searchsorted(read, said, "right").tolist()):
            count = len(list(run))
            if before > done:
                yield READINGS, done, readings[done:before]
            yield EVENTS, heard, events[heard : heard + count]
            done, heard = before, heard + count
    for stream, table, start in (READINGS, readings, done), (EVENTS, events, heard):
        if table and start < len(table):
            yield stream, start, table[start:] if start else table
