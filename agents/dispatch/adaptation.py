"""What the dispatch learner is told: each sweep, and simulated commands when a grid changes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from pydantic import BaseModel, TypeAdapter

from gridwarden.agents.dispatch.assessor import Draft, named
from gridwarden.agents.processor import BACKGROUND
from gridwarden.events.base import EARLIEST_TIME
from gridwarden.events.dispatch import GRID, RISKS, Assessment, Limits, Risk
from gridwarden.events.errors import InputError
from gridwarden.events.learning import SERVICE, Label, Sample
from gridwarden.events.outputs import Alert, stable_id
from gridwarden.grid.findings import worst
from gridwarden.grid.portrait import portrait
from gridwarden.grid.sheets import Swept
from gridwarden.grid.simulation import around, draw
from gridwarden.grid.state import State

JOB_COMMANDS = 100
"""On a grid of up to `_SMALL_GRID` buses. A larger one gets fewer, in proportion."""
ROUND_JOBS = 60
MOST_CREDIT = 3 * ROUND_JOBS
SECONDS_PER_JOB, COMMANDS_PER_JOB = 120, 10
_SMALL_GRID = 500
# A new era restarts the learner's trials, so constant switching must not start one each time.
_SHORTEST_ERA = 10
_SIMULATED = TypeAdapter(list[tuple[dict[str, float | None], Risk]])


def topology_of(state: State) -> str:
    return stable_id(state.network.digest, state.closed.tobytes())


class Adaptation(BaseModel):
    """One grid's simulation: a round of jobs after each change, one job at a time.

    Each job spends one credit. Time and real commands earn credit, and changes earn none.
    """

    grid_id: str
    time: datetime | None = None
    credit: float = MOST_CREDIT
    topology: str = ""
    network: str = ""
    opened: list[int] = []
    """The switches that are open."""
    moved: list[int] = []
    """Those that have moved since the era began."""
    era: str = ""
    era_jobs: int = 0
    jobs_left: int = 0
    jobs_started: int = 0
    running: tuple[str, str, list[int]] | None = None
    """The network, state and moved switches of the outstanding job, which no change disturbs."""
    running_on: str = ""
    grid: tuple[str, str] | None = None
    """While jobs are left, the network and its state."""

    def earn(self, time: datetime | None, commands: int = 0) -> None:
        earned = commands / COMMANDS_PER_JOB
        if time and self.time:
            earned += max((time - self.time).total_seconds(), 0) / SECONDS_PER_JOB
        self.time = max(filter(None, (time, self.time)), default=None)
        self.credit = min(self.credit + earned, MOST_CREDIT)
        self._start()

    def notice(self, state: State) -> None:
        """Begin a round if the topology is new, in place of what is left of the last."""
        if (topology := topology_of(state)) == self.topology:
            return
        opened, reloaded = np.flatnonzero(~state.closed), state.network.digest != self.network
        if reloaded or self.era_jobs >= _SHORTEST_ERA:
            self.era, self.era_jobs = stable_id(self.grid_id, topology, self.jobs_started), 0
            self.moved = []
        if not reloaded:
            self.moved = sorted({*self.moved, *set(self.opened) ^ set(opened.tolist())})
        self.topology, self.network, self.opened = topology, state.network.digest, opened.tolist()
        self.grid, self.jobs_left = (state.network.packed, state.packed), ROUND_JOBS
        self._start()

    @property
    def job_id(self) -> str:
        return BACKGROUND + stable_id(self.grid_id, self.jobs_started, self.running_on)

    def job(self, limits: Limits) -> Callable[[], str]:
        assert self.running is not None
        return partial(run_simulation, *self.running, self.jobs_started, limits)

    def finish(self, result: str) -> list[Sample]:
        samples = [
            self._sample(f"{self.job_id}/{at}", self.time or EARLIEST_TIME, features, label=risk)
            for at, (features, risk) in enumerate(_SIMULATED.validate_json(result))
        ]
        self.running, self.era_jobs = None, self.era_jobs + 1
        if self.running_on == self.topology:
            self.jobs_left = self.jobs_left - 1 if samples else 0
        if not self.jobs_left:
            self.grid = None
        self._start()
        return samples

    def taught_by(
        self, draft: Draft, swept: Swept, answer: Assessment, alert: Alert | None
    ) -> Iterator[tuple[Sample, Label]]:
        """Each step that the forest judged, with what its sweep found."""
        steps = zip(draft.opinions, swept.findings, answer.steps or [answer], strict=False)
        for number, (opinion, findings, judged) in enumerate(steps, draft.steps_done + 1):
            risk = worst(found.level for found in findings)
            if not opinion.provisional or risk not in RISKS:
                continue
            event_id = draft.command_id + f"/{number}" * draft.is_sheet
            event_id += f"@{draft.revision}" * bool(draft.revision)
            episode = alert.episode if alert and judged.verdict == answer.verdict else None
            yield (
                self._sample(
                    event_id,
                    draft.time,
                    opinion.portrait,
                    version=draft.model.version,
                    episode=episode,
                ),
                Label(task="dispatch", event_id=event_id, label=risk, time=draft.time, by=SERVICE),
            )

    def _start(self) -> None:
        if self.grid and not self.running and self.credit >= 1:
            self.credit, self.jobs_started = self.credit - 1, self.jobs_started + 1
            self.running, self.running_on = (*self.grid, self.moved), self.topology

    def _sample(self, event_id: str, time: datetime, features: dict, **fields: Any) -> Sample:
        return Sample(
            model="dispatch",
            event_id=event_id,
            subject=self.grid_id,
            time=time,
            attributes=features | {GRID: self.grid_id},
            era=self.era or None,
            **fields,
        )


def run_simulation(network: str, packed: str, moved: list[int], seed: int, limits: Limits) -> str:
    """The background job. A grid on which no command can be judged gives none."""
    state, rows = State.unpack(network, packed), []
    if seed % 2:
        # A change at night must prepare the forest for sunshine too.
        filed = State.as_imported(state.network)
        given = filed.p_mw != 0
        state = replace(
            state,
            p_mw=np.where(given, filed.p_mw, state.p_mw),
            q_mvar=np.where(given, filed.q_mvar, state.q_mvar),
        )
    count = -(-JOB_COMMANDS * _SMALL_GRID // max(len(state.network.kv), _SMALL_GRID))
    with suppress(InputError):
        for move, risk, _ in islice(draw(state, limits, seed, around(state, moved)), count):
            rows.append((named(portrait(move, limits)), RISKS[risk]))
    return _SIMULATED.dump_json(rows).decode()
