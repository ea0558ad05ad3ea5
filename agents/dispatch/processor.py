"""Commands and grid changes in; assessments, sweeps and alerts out."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

import numpy as np
from pydantic import BaseModel

from gridwarden.agents.dispatch import alerts
from gridwarden.agents.dispatch.adaptation import Adaptation, topology_of
from gridwarden.agents.dispatch.assessor import (
    SWEPT,
    Assessor,
    Draft,
    flaw_of,
    key_of,
    run_sweep,
    steps_of,
)
from gridwarden.agents.dispatch.window import MOST_RECENT, with_recent
from gridwarden.agents.processor import BACKGROUND, Batch, Outcome, Processor
from gridwarden.events.base import MICROSECOND, from_microseconds, to_microseconds
from gridwarden.events.columns import Rejection, to_events
from gridwarden.events.dispatch import (
    Assessment,
    Command,
    GridChange,
    Judgement,
    Limits,
)
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import Alert, stable_id
from gridwarden.grid.history import History, Version
from gridwarden.grid.sheets import Checked, check_in_order, is_done, unanswerable
from gridwarden.grid.state import State
from gridwarden.models.bundle import Bundle
from gridwarden.streams.topics import LABELS, SAMPLES

MOST_GRIDS = 1000
_KEPT_CHANGES = 512
_KEPT_COMMANDS = 4096
_SAMPLES = SAMPLES["dispatch"].name


class Case(BaseModel):
    """A command from its arrival until it is carried out, replaced or too old.

    It has one sweep at a time, so an older answer never follows a newer one.
    """

    command: Command
    at: int
    """The moment last judged, in microseconds."""
    until: int
    recent: list[tuple[Command, bool]]
    """The window as the command found it."""
    version: int = 0
    fingerprint: str = ""
    revision: int = 0
    steps_done: int = 0
    verdict: Judgement | None = None
    draft: Draft | None = None
    swept_state: tuple[str, str] | None = None
    """While a sweep runs: its network's id, and the state."""
    topology: str = ""
    taught: str = ""
    """The topology on which it last became samples. New powers alone make no new ones."""
    ending: tuple[datetime, str] | None = None


class Desk(BaseModel):
    """All that is known of one grid."""

    history: History = History()
    recent: list[tuple[Command, bool]] = []
    watched: dict[str, str] = {}
    """The key of each command id's case."""
    next_end: int = 2**62


class Memory(BaseModel):
    desks: dict[str, Desk] = {}
    cases: dict[str, Case] = {}
    networks: dict[str, str] = {}
    answered: dict[str, None] = {}
    episodes: dict[str, Alert] = {}
    adaptations: dict[str, Adaptation] = {}


@dataclass
class _Outcome(Outcome):
    verdicts: list[Assessment] = field(default_factory=list)


class DispatchProcessor(Processor):
    """With the `whole_feed`, changes all come before the commands, so none is forgotten."""

    def __init__(
        self, bundle: Bundle, limits: Limits, whole_feed: bool = False, learning: bool = False
    ) -> None:
        self._assessor, self._limits = Assessor(bundle, limits), limits
        self._whole_feed, self._learning = whole_feed, learning
        self._assessor.warm_up()
        self._memory = Memory()
        self._jobs: dict[str, Callable[[], str]] = {}

    def process(self, batch: Batch) -> Outcome:
        outcome, changed = _Outcome(), set()
        changes = to_events(GridChange, batch["grids"]) if "grids" in batch else []
        for position, change in enumerate(changes):
            try:
                self._change(change, outcome)
                changed.add(change.grid_id)
            except InputError as error:
                refused = Rejection(position, "unusable_change", str(error))
                outcome.rejections.setdefault("grids", []).append(refused)
        for grid_id in changed:
            outcome.views |= _grid_views(grid_id, self._memory.desks[grid_id].history, changes)
        for command in to_events(Command, batch["commands"]) if "commands" in batch else []:
            self._command(command, outcome)
        return outcome

    def adopt(self, model: str, bundle: Bundle) -> None:
        self._assessor = Assessor(bundle, self._limits)

    def slow_jobs(self) -> Mapping[str, Callable[[], str]]:
        adaptations = self._memory.adaptations.values() if self._learning else ()
        return self._jobs | {a.job_id: a.job(self._limits) for a in adaptations if a.running}

    def finish(self, job_id: str, result: str) -> Outcome:
        if job_id.startswith(BACKGROUND):
            (simulating,) = (a for a in self._memory.adaptations.values() if a.job_id == job_id)
            return Outcome(sent={_SAMPLES: [*simulating.finish(result)]})
        outcome, key = _Outcome(), job_id.partition("-")[0]
        del self._jobs[job_id]
        case = self._memory.cases[key]
        assert case.draft is not None
        draft, swept = case.draft, SWEPT.validate_json(result)
        answer = draft.assessment(swept)
        case.draft = case.swept_state = None
        self._publish(key, answer, outcome)
        if self._learning and case.taught != case.topology:
            case.taught, alert = case.topology, self._memory.episodes.get(key)
            for sample, label in self._adaptation(draft.grid_id).taught_by(
                draft, swept, answer, alert
            ):
                outcome.sent.setdefault(_SAMPLES, []).append(sample)
                outcome.sent.setdefault(LABELS.name, []).append(label)
        self._advance(key, outcome)
        if not self._jobs:
            self._memory.networks.clear()
        return outcome

    def state(self) -> dict[str, np.ndarray]:
        return {"dispatch": np.frombuffer(self._memory.model_dump_json().encode(), np.uint8)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._memory, self._jobs = Memory.model_validate_json(state["dispatch"].tobytes()), {}
        for key in self._memory.cases:
            self._list_job(key)

    def reopen(self, alerts: Sequence[Alert]) -> None:
        self._memory.episodes = {alert.evidence["command"]: alert for alert in alerts}
        for desk in self._memory.desks.values():
            desk.next_end = 0

    def _change(self, change: GridChange, outcome: _Outcome) -> None:
        if change.grid_id not in self._memory.desks and len(self._memory.desks) >= MOST_GRIDS:
            raise InputError(f"there is room for {MOST_GRIDS:,} grids")
        desk = self._memory.desks.get(change.grid_id) or Desk()
        desk.history.add(change)
        self._memory.desks[change.grid_id] = desk
        for key in list(desk.watched.values()):
            self._advance(key, outcome)
        if change.time:
            self._expire(desk, change.time, outcome)
        if not self._whole_feed:
            desk.history.keep_last(_KEPT_CHANGES)
            self._adapt(change.grid_id, desk.history.at(2**62).state, change.time)

    def _adapt(
        self, grid_id: str, state: State | None, time: datetime | None, commands: int = 0
    ) -> None:
        if self._learning and state:
            self._adaptation(grid_id).earn(time, commands)
            self._adaptation(grid_id).notice(state)

    def _adaptation(self, grid_id: str) -> Adaptation:
        adaptations = self._memory.adaptations
        if grid_id not in adaptations:
            adaptations[grid_id] = Adaptation(grid_id=grid_id)
        return adaptations[grid_id]

    def _command(self, command: Command, outcome: _Outcome) -> None:
        memory, key, limits = self._memory, key_of(command), self._limits
        if key in memory.answered or key in memory.cases:
            outcome.repeats["commands"] += 1
            return
        memory.answered[key] = None
        if len(memory.answered) > _KEPT_COMMANDS:
            del memory.answered[next(iter(memory.answered))]
        desk = memory.desks.get(command.grid_id) or Desk()
        self._expire(desk, command.time, outcome)
        if command.command_id in desk.watched:
            self._end(desk.watched[command.command_id], command.time, "was replaced", outcome)
        until = command.time + (limits.sheet_watched_for if command.steps else limits.valid_for)
        others = [each for each in desk.recent if each[0].command_id != command.command_id]
        case = memory.cases[key] = Case(
            command=command,
            at=to_microseconds(command.time),
            until=to_microseconds(until),
            recent=[each for each in others if abs(command.time - each[0].time) <= limits.window],
        )
        desk.watched[command.command_id], desk.next_end = key, min(desk.next_end, case.until)
        state, checked = self._check(case, desk.history)
        if state:
            passed = all(step.open_question for step in checked)
            desk.recent = [*others, (command, passed)][-MOST_RECENT:]
            # With the whole feed, the latest change lies in the command's future.
            present = state if self._whole_feed else desk.history.at(2**62).state
            self._adapt(command.grid_id, present, command.time, commands=1)
        self._answer(key, state, checked, outcome)
        hopeless = not command.steps and case.verdict == "cannot_assess"
        if hopeless or command.grid_id not in memory.desks or flaw_of(command):
            self._end(key, command.time, "cannot be assessed", outcome)
        else:
            self._advance(key, outcome)

    def _check(self, case: Case, history: History) -> tuple[State | None, list[Checked]]:
        """The immediate checks, as of `case.at`."""
        command = case.command
        try:
            version = history.at(case.at)
        except InputError as error:
            return None, [unanswerable("stale_state", str(error))]
        case.version, case.fingerprint = version.number, self._fingerprint(version, case.at)
        if problem := flaw_of(command):
            return None, [unanswerable("impossible", problem)]
        if version.state is None:
            text = f"no grid {command.grid_id!r} had been loaded by then"
            return None, [unanswerable("unknown_grid", text)]
        if self._is_stale(version, case.at):
            confirmed = from_microseconds(version.confirmed or 0)
            text = f"the grid's state was last confirmed at {confirmed:%Y-%m-%d %H:%M:%S} UTC"
            return None, [unanswerable("stale_state", f"{text}, which is too long ago")]
        steps = steps_of(command)[case.steps_done :]
        checked = check_in_order(version.state, steps, self._limits)
        return version.state, with_recent(version.state, checked, case.recent, self._limits)

    def _is_stale(self, version: Version, at: int) -> bool:
        """A grid whose changes have no times is a study case, and does not age."""
        return at - (version.confirmed or at) > self._limits.stale_after // MICROSECOND

    def _fingerprint(self, version: Version, at: int) -> str:
        if version.state is None or self._is_stale(version, at):
            return ""
        return stable_id(version.state.network.digest, version.state.packed)

    def _answer(
        self, key: str, state: State | None, checked: list[Checked], outcome: _Outcome
    ) -> None:
        case = self._memory.cases[key]
        time, progress = from_microseconds(case.at), (case.revision, case.steps_done)
        draft = self._assessor.draft(case.command, checked, time, case.version, *progress)
        if state and draft.needs_sweep:
            network = state.network.digest
            self._memory.networks[network] = state.network.packed
            case.draft, case.swept_state = draft, (network, state.packed)
            case.topology = topology_of(state)
            self._list_job(key)
        self._publish(key, draft.assessment(), outcome)

    def _list_job(self, key: str) -> None:
        case = self._memory.cases[key]
        if case.swept_state:
            network, state = case.swept_state
            steps = steps_of(case.command)[case.steps_done :]
            job = partial(run_sweep, self._memory.networks[network], state, steps, self._limits)
            self._jobs[f"{key}-{case.revision}-{case.version}"] = job

    def _publish(self, key: str, answer: Assessment, outcome: _Outcome) -> None:
        """A single command that is judged again is heard of only if its verdict changes."""
        case = self._memory.cases[key]
        if (
            case.command.steps
            or not case.revision
            or answer.verdict not in ("pending", case.verdict)
        ):
            outcome.verdicts.append(answer)
            outcome.views[_view_of(key)] = answer.model_dump_json()
        if answer.final or answer.verdict == "dangerous":
            outcome.alerts += alerts.after_answer(self._memory.episodes, key, case.verdict, answer)
            case.verdict = answer.verdict

    def _advance(self, key: str, outcome: _Outcome) -> None:
        """Judge a command again for each change that it has not met, until one needs a sweep."""
        case = self._memory.cases[key]
        history, steps = self._memory.desks[case.command.grid_id].history, steps_of(case.command)
        while case.draft is None:
            case.at = max(case.at, history.base_time or 0)
            version = history.at(case.at)
            last = min(case.until, to_microseconds(case.ending[0])) if case.ending else case.until
            if version.number == case.version or case.at > last:
                following = history.next_time(case.at, last)
                if following is None:
                    if case.ending:
                        self._forget(key, outcome)
                    return
                case.at, version = following, history.at(following)
            case.version = version.number
            if self._fingerprint(version, case.at) == case.fingerprint:
                continue
            while version.state and is_done(version.state, steps[case.steps_done]):
                case.steps_done += 1
                if case.steps_done == len(steps):
                    case.ending = from_microseconds(case.at), "was carried out"
                    self._forget(key, outcome)
                    return
            case.revision += 1
            self._answer(key, *self._check(case, history), outcome)

    def _expire(self, desk: Desk, time: datetime, outcome: _Outcome) -> None:
        memory, now = self._memory, to_microseconds(time)
        if now <= desk.next_end:
            return
        for key in list(desk.watched.values()):
            if (until := memory.cases[key].until) < now:
                self._end(key, from_microseconds(until), "has expired", outcome)
        for key in [key for key in memory.episodes if key not in memory.cases]:
            outcome.alerts += alerts.ended(memory.episodes, key, time, "The command has expired.")
        desk.next_end = min((memory.cases[k].until for k in desk.watched.values()), default=2**62)

    def _end(self, key: str, time: datetime, why: str, outcome: _Outcome) -> None:
        """A running sweep still gives its answer first."""
        case = self._memory.cases[key]
        case.ending = time, why
        self._unwatch(key)
        if case.draft is None:
            self._forget(key, outcome)

    def _unwatch(self, key: str) -> None:
        command = self._memory.cases[key].command
        desk = self._memory.desks.get(command.grid_id)
        if desk and desk.watched.get(command.command_id) == key:
            del desk.watched[command.command_id]

    def _forget(self, key: str, outcome: _Outcome) -> None:
        self._unwatch(key)
        case = self._memory.cases.pop(key)
        assert case.ending is not None
        time, why = case.ending
        summary = f"{case.command.command_id} {why}."
        outcome.alerts += alerts.ended(self._memory.episodes, key, time, summary)
        outcome.views[_view_of(key)] = None


def _view_of(key: str) -> str:
    return f"assessment:{key}"


def _grid_views(grid_id: str, history: History, changes: list[GridChange]) -> dict[str, str | None]:
    """What `State.unpack` needs for the latest state."""
    number, state, confirmed = history.at(2**62)
    if state is None:
        return {}
    latest = {"version": number, "confirmed": confirmed, "state": state.packed}
    views: dict[str, str | None] = {f"grid-state:{grid_id}": json.dumps(latest)}
    if any(change.network and change.grid_id == grid_id for change in changes):
        views[f"grid-network:{grid_id}"] = json.dumps(state.network.packed)
    return views
