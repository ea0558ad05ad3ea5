"""The incident processor: alerts and operators' actions in, incidents and labels out."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from gridwarden.agents.episodes import Codec
from gridwarden.agents.incidents import lifecycle
from gridwarden.agents.incidents.cases import SECOND, Case
from gridwarden.agents.incidents.census import Census
from gridwarden.agents.incidents.docket import Docket, Filed
from gridwarden.agents.incidents.explanations import Explanations
from gridwarden.agents.incidents.grouping import Grouping, Rows
from gridwarden.agents.incidents.ledger import Ledger
from gridwarden.agents.incidents.review import NEVER, QUIET, Review
from gridwarden.agents.processor import Batch, Outcome, Processor, Tick
from gridwarden.events.base import to_microseconds
from gridwarden.events.columns import Rejection, to_dicts, to_events
from gridwarden.events.dispatch import GridChange
from gridwarden.events.findings import Finding
from gridwarden.events.incidents import Action, Incident, Incidents
from gridwarden.events.outputs import Alert
from gridwarden.streams.codecs.origins import SENT
from gridwarden.streams.topics import ALERTS

_ALERTS_BETWEEN_CLEANINGS = _CHANGES_BETWEEN_CLEANINGS = 250_000

Steps = Iterator[tuple[int, Callable[[int], None]]]
"""Each event's time on the processor's clock, and what takes the event at that time."""


@dataclass
class Memory:
    filed: Filed = field(default_factory=Filed)
    due: int = NEVER
    new_reasons: bool = False
    alerts: int = 0
    changes: int = 0


_MEMORY = Codec(Memory)


class IncidentProcessor(Processor):
    """Alerts change cases as they come, and incidents are published when time passes.

    Its clock is Kafka's timestamps and the ticks; with the `whole_feed`, it is event time. It also
    reads its own incidents, so that after a loss of memory they go on under their ids.
    """

    def __init__(self, settings: Incidents, whole_feed: bool = False) -> None:
        self._settings, self._whole_feed = settings, whole_feed
        self._window = int(settings.window * SECOND)
        self._census, self._ledger = Census(), Ledger()
        self._explanations = Explanations(self._window, whole_feed)
        self._take_up(Memory())

    def process(self, batch: Batch) -> Outcome:
        refused = {}
        if batch.get("topology"):
            refused["topology"] = list(self._register(batch["topology"]))
        for change in to_events(GridChange, batch["grids"]) if "grids" in batch else []:
            self._explanations.note_change(change)
            if change.device and self._docket.filed.cases and not self._whole_feed:
                self._memory.new_reasons, self._memory.due = True, 0
        if batch.get("incidents"):
            self._recall(batch["incidents"])
        steps = [self._findings(batch["verdicts"])] if batch.get("verdicts") else []
        if alerts := [batch[each.name] for each in ALERTS.values() if batch.get(each.name)]:
            steps.append(self._alerts(alerts))
        for now, take in heapq.merge(*steps, key=itemgetter(0)):
            if self._whole_feed:
                self._pass_time(now)
            take(now)
        refused["actions"] = list(self._act(batch["actions"])) if batch.get("actions") else []
        return self._outcome(refused)

    def due(self) -> int | None:
        return None if self._memory.due == NEVER else self._memory.due

    def tick(self, tick: Tick) -> Outcome:
        if self._whole_feed:
            self._pass_time(tick.now)
        else:
            self._review_at(tick.now)
        return self._outcome({})

    def state(self) -> dict[str, np.ndarray]:
        own = {"cases": _MEMORY.dump(self._memory), "explanations": self._explanations.state()}
        return self._census.state() | self._ledger.state() | own

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for part in self._census, self._ledger, self._explanations:
            part.restore(state)
        self._take_up(_MEMORY.load(state["cases"]))

    def reopen(self, alerts: Sequence[Alert]) -> None:
        """It raises no alerts, and learns what subscribers have seen from its own topic."""

    def _take_up(self, memory: Memory) -> None:
        self._memory = memory
        self._docket = Docket(memory.filed, self._window, self._settings.kept_incidents)
        self._grouping = Grouping(self._docket, self._census, self._ledger)
        self._review = Review(self._docket, self._grouping, self._census, self._explanations)

    def _outcome(self, refused: Mapping[str, list[Rejection]]) -> Outcome:
        review = self._review
        outcome = Outcome(verdicts=review.incidents)
        outcome.rejections |= {stream: each for stream, each in refused.items() if each}
        if review.labels:
            outcome.sent["labels"] = list(review.labels)
        review.incidents, review.labels = [], []
        return outcome

    def _pass_time(self, now: int) -> None:
        while self._memory.due <= now:
            self._review_at(self._memory.due)

    def _review_at(self, now: int) -> None:
        memory = self._memory
        memory.due, memory.new_reasons = self._review.run(now, memory.new_reasons), False

    def _wake_at(self, time: int) -> None:
        self._memory.due = min(self._memory.due, time)

    def _register(self, changes: pa.Table) -> Iterator[Rejection]:
        """Cleanings come at fixed counts, so that who finds room does not depend on batches."""
        memory, start = self._memory, 0
        while start < len(changes):
            part = changes.slice(start, _CHANGES_BETWEEN_CLEANINGS - memory.changes)
            for position in self._census.register(part).tolist():
                detail = "incidents have no room to count another meter; divide the deployment"
                yield Rejection(start + position, "too_many_meters", detail)
            start += len(part)
            memory.changes = (memory.changes + len(part)) % _CHANGES_BETWEEN_CLEANINGS
            if not memory.changes:
                self._ledger.forget_oldest(self._census)

    def _alerts(self, tables: list[pa.Table]) -> Steps:
        alerts = pa.concat_tables(tables)
        if len(tables) > 1:
            ends = np.cumsum([0, *map(len, tables)])
            order = heapq.merge(*map(range, ends, ends[1:]), key=_clock(alerts).__getitem__)
            alerts = alerts.take(list(order))
        while len(alerts):
            # Cleaning moves the ledger's rows, so it comes between slices, at fixed counts.
            room = _ALERTS_BETWEEN_CLEANINGS - self._memory.alerts
            part, alerts = alerts.slice(0, room), alerts.slice(min(room, len(alerts)))
            rows = Rows(part, self._ledger, self._census)
            for i, now in enumerate(_clock(part)):
                yield now, partial(self._hear, rows, i)
            self._memory.alerts = (self._memory.alerts + len(part)) % _ALERTS_BETWEEN_CLEANINGS
            if not self._memory.alerts:
                self._docket.drop_history()
                self._ledger.forget_oldest(self._census)

    def _hear(self, rows: Rows, i: int, now: int) -> None:
        if rows.times[i] >= self._census.next_change and rows.sources[i] == "meter":
            self._census.advance(rows.times[i])
        self._grouping.hear(rows, i, now)
        self._wake_at(now + QUIET)
        if rows.sources[i] == "fault" and rows.states[i] != "cleared":
            (alert,) = to_dicts(rows.table.slice(i, 1))
            with suppress(ValidationError):
                self._note(Finding.model_validate(alert["evidence"] | alert), now)

    def _findings(self, verdicts: pa.Table) -> Steps:
        on_faults = pc.match_substring(verdicts["evidence"], '"ieee_1782":{').fill_null(False)
        useful = verdicts.filter(pc.or_(on_faults, verdicts["command_id"].is_valid()))
        for now, finding in zip(_clock(useful), to_events(Finding, useful), strict=True):
            yield now, partial(self._note, finding)

    def _note(self, finding: Finding, now: int) -> None:
        if finding.command_id:
            self._explanations.note_command(finding)
        else:
            self._explanations.note_fault(finding)
        self._memory.new_reasons = True
        self._wake_at(now + QUIET)

    def _recall(self, incidents: pa.Table) -> None:
        """Nearly always these are its own last words coming back."""
        named = zip(incidents["id"].to_pylist(), incidents["revision"].to_pylist(), strict=True)
        news = incidents.filter([self._is_news(*each) for each in named])
        for sent, row in zip(_clock(news), to_dicts(news), strict=True):
            if self._is_news(row["id"], row["revision"]):
                self._docket.recall(Incident.model_validate(row), sent)
                self._wake_at(sent)

    def _is_news(self, identity: str, revision: int) -> bool:
        case = self._docket.by_id.get(identity)
        return not (case and case.incident and case.incident.revision >= revision)

    def _act(self, actions: pa.Table) -> Iterator[Rejection]:
        events = zip(_clock(actions), to_events(Action, actions), strict=True)
        for position, (sent, action) in enumerate(events):
            case = self._case_of(action.incident_id)
            if not case and sent <= self._docket.filed.recalled_to:
                continue  # on an incident that has been evicted since
            if not case and self._memory.due <= sent:
                self._review_at(sent)  # a backlog brings no ticks
                case = self._case_of(action.incident_id)
            if not (case and case.incident):
                detail = f"there is no incident {action.incident_id!r}, or it is too old"
                yield Rejection(position, "unknown_incident", detail)
            elif lifecycle.has_seen(case.incident, action):
                continue
            elif refusal := case.incident.refusal(action):
                yield Rejection(position, "unusable_action", refusal)
            else:
                incident = lifecycle.after(case.incident, action)
                self._review.publish(case, incident, sent)
                if action.action in ("confirm", "correct") and (task := incident.log[-1].task):
                    self._review.labels += lifecycle.labels_of(incident, task)
                if incident.shelved_until:
                    self._wake_at(to_microseconds(incident.shelved_until))

    def _case_of(self, identity: str) -> Case | None:
        """An action on a merged incident is meant for the one that goes on."""
        case = self._docket.by_id.get(identity)
        if case and case.incident and case.incident.merged_into:
            return self._case_of(case.incident.merged_into)
        return case


def _clock(table: pa.Table) -> list[int]:
    if SENT in table.column_names:
        return [sent * 1000 for sent in table[SENT].to_pylist()]
    return list(table["time"].cast(pa.int64()).to_pylist())
