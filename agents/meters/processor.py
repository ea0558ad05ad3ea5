"""The meter processor: readings in, verdicts and alerts out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from gridwarden.agents import timeline
from gridwarden.agents.meters import episodes, kinds, limits, silence
from gridwarden.agents.meters.assessment import Assessment
from gridwarden.agents.meters.history import MeterHistory
from gridwarden.agents.meters.model import MeterModel
from gridwarden.agents.processor import Batch, Outcome, Processor, Tick
from gridwarden.events.base import from_microseconds, to_microseconds
from gridwarden.events.outputs import Alert, Severity
from gridwarden.models.bundle import Bundle

# For a marginal episode, and for a gross one.
_SEVERITIES: dict[int, tuple[Severity, Severity]] = {
    kinds.LEAKAGE: ("medium", "critical"),
    kinds.UNDERVOLTAGE: ("medium", "high"),
    kinds.OVERVOLTAGE: ("medium", "critical"),
    kinds.LOST_NEUTRAL: ("high", "critical"),
    kinds.PHASE_LOSS: ("high", "high"),
    kinds.SUPPLY_LOSS: ("high", "high"),
    kinds.SHORT_CIRCUIT: ("critical", "critical"),
    kinds.BAD_DATA: ("low", "low"),
    kinds.SILENT: ("low", "low"),
}


class MeterProcessor(Processor):
    """Judges one shard's readings against its meters' registrations.

    Parameters
    ----------
    bundle
        What `MeterModel` takes.
    lateness
        Seconds by which a reading may trail its meter's newest.
    whole_feed
        The readings are every meter's, in order of time, so ticks are made from them.
    """

    def __init__(
        self, bundle: Bundle, *, lateness: float = timeline.LATENESS, whole_feed: bool = False
    ) -> None:
        self._model = MeterModel(bundle)
        self._history = MeterHistory(lateness, watch=episodes.WATCH, cadence=silence.CADENCE)
        self._episodes = episodes.Episodes()
        self._meters = self._history.meters
        self._feed = np.zeros(1, silence.FEED)
        self._whole_feed = whole_feed

    def process(self, batch: Batch) -> Outcome:
        if batch.get("topology"):
            self._history.register(batch["topology"])
        if not batch.get("readings"):
            return Outcome()

        meters, seen = self._meters, self._history.describe(batch["readings"])
        scores = self._model.log_scores(seen.features)
        judgements = limits.judge(seen.features, seen.phases, seen.expectations, scores)
        assessment = Assessment(self._model, seen, scores, judgements)
        placed = seen.rows, seen.times, seen.admissions, judgements
        silences = silence.hear(meters["cadence"], self._feed[0], *placed, self._whole_feed)
        transitions = self._episodes.follow(meters["watch"], seen, judgements)

        alerts = [(i, self._silence_alert(*found)) for i, *found in silences]
        alerts += self._fault_alerts(assessment, transitions) if transitions else []
        repeats = np.count_nonzero(seen.admissions["status"] == timeline.REPEAT)
        return Outcome(
            alerts=[alert for _, alert in sorted(alerts, key=itemgetter(0))],
            verdicts=assessment.verdicts(),
            rejections={"readings": timeline.rejections(seen.admissions, self._history.allowance)},
            repeats=Counter(readings=int(repeats)),
        )

    def pulse(self) -> Tick | None:
        tick = Tick(*silence.pulse(self._meters["cadence"]))
        return tick if tick.now else None

    def tick(self, tick: Tick) -> Outcome:
        silences = silence.sweep(self._meters["cadence"], self._feed[0], *tick, 0)
        return Outcome(alerts=[self._silence_alert(*found) for _, *found in silences])

    def state(self) -> dict[str, np.ndarray]:
        own = {"feed": self._feed, "episodes": self._episodes.state()}
        return self._meters.state() | self._history.registry.state() | own

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._meters.restore(state)
        self._history.registry.restore(state)
        self._episodes = episodes.Episodes(state["episodes"])
        self._feed = state["feed"].view(silence.FEED)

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
                gross = alert.severity == _SEVERITIES[kind][True]
                self._episodes.open(self._meters["watch"][row], kind, onset, gross)

    def _fault_alerts(
        self, assessment: Assessment, transitions: episodes.Transitions
    ) -> Iterator[tuple[int, Alert]]:
        positions, fault_kinds = np.array(transitions).T[:2]
        all_odds = self._model.odds(assessment.seen.features[positions], fault_kinds).tolist()
        for (i, kind, state, gross, onset, time), reading, odds in zip(
            transitions, assessment.judged(positions), all_odds, strict=True
        ):
            if state == kinds.CLEARED:
                confidence, evidence = 1.0, {"summary": f"over after {_duration(onset, time)}"}
                # What ended a fault that came late is a reading from before this batch.
                if time == reading.time:
                    evidence |= reading.measured()
            else:
                confidence = reading.confidence(kind)
                evidence = assessment.evidence(reading, kind, odds)
            yield i, self._alert(reading.row, kind, state, gross, onset, time, confidence, evidence)

    def _silence_alert(self, row: int, state: int, last_report: int, *times: int) -> Alert:
        onset, time = times
        news = "reporting again after" if state == kinds.CLEARED else "no reading for"
        evidence = {
            "summary": f"{news} {_duration(last_report, time)}",
            "last_reading": from_microseconds(last_report).isoformat(),
        }
        return self._alert(row, kinds.SILENT, state, False, onset, time, 1.0, evidence)

    def _alert(
        self,
        row: int,
        kind: int,
        state: int,
        gross: int,
        onset: int,
        time: int,
        confidence: float,
        evidence: dict[str, Any],
    ) -> Alert:
        version, place = self._history.registry.place(self._meters["first_change"][row], time)
        return Alert.of(
            source="meter",
            kind=kinds.KINDS[kind],
            state=kinds.STATES[state],
            severity=_SEVERITIES[kind][gross],
            subject=self._meters.name(row),
            time=from_microseconds(time),
            onset=from_microseconds(onset),
            confidence=confidence,
            evidence=evidence | place,
            model=self._model.version,
            topology_version=version,
        )


def _duration(start: int, end: int) -> timedelta:
    return timedelta(seconds=max(end - start, 0) // timeline.SECOND)
