"""The dispatch processor and its learner, joined as a worker joins them, for experiments."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

import numpy as np

from gridwarden.agents.dispatch.processor import DispatchProcessor
from gridwarden.agents.learning.catalog import ModelCard, cards_in
from gridwarden.agents.learning.processor import Learner
from gridwarden.agents.processor import BACKGROUND, Batch, Outcome
from gridwarden.events.base import Event
from gridwarden.events.columns import to_table
from gridwarden.events.dispatch import RISKS, Command, GridChange, Limits
from gridwarden.events.learning import Learning
from gridwarden.grid.interlocks import Move
from gridwarden.models.bundle import Bundle, unpack_bundle


def tables(events: Mapping[str, Sequence[Event]]) -> Batch:
    return {name: to_table(type(each[0]), each) for name, each in events.items() if each}


class Service:
    """Background jobs run only when `simulate` is called, so the caller sets their pace.

    Services that meet the same changes may share `simulated`, the jobs' results by id.
    """

    def __init__(self, bundle: Bundle, limits: Limits, simulated: dict[str, str]) -> None:
        self.flipping = 0.0
        """The share of labels that reach the learner as another class."""
        self._simulated, self._rng = simulated, np.random.default_rng(0)
        self.serving, self.seconds = bundle, {"simulating": 0.0, "learning": 0.0}
        self.processor = DispatchProcessor(bundle, limits, learning=True)
        self.learner = Learner("dispatch", {"dispatch": bundle}, Learning())
        self._views: dict[str, str | None] = {}
        self._follow(self.learner.process({}))

    @property
    def card(self) -> ModelCard:
        return cards_in(self._views)[0]

    def change(self, *changes: GridChange) -> None:
        self.teach(self.processor.process(tables({"grids": changes})))

    def command(self, grid_id: str, name: str, move: Move, at: datetime) -> None:
        """Report the powers that a drawn move met, then ask for it and wait for its sweep."""
        state, network = move.before, move.before.network
        powers = {
            network.devices[device].id: (sign * state.p_mw[unit], sign * state.q_mvar[unit])
            for unit, device in enumerate(network.unit_device)
            if not network.is_source[unit]
            for sign in [-1 if network.description.units[unit].battery else 1]
        }
        self.change(GridChange(type="power", grid_id=grid_id, time=at, powers=powers))
        command = Command(command_id=name, grid_id=grid_id, time=at, **move.step.model_dump())
        self.processor.process(tables({"commands": [command]}))
        for job_id, job in list(self.processor.slow_jobs().items()):
            if not job_id.startswith(BACKGROUND):
                self.teach(self.processor.finish(job_id, job()))

    def simulate(self) -> bool:
        """Run each grid's next job, and say whether there was any."""
        jobs = self.processor.slow_jobs()
        for job_id, job in list(jobs.items()):
            with self._timing("simulating"):
                self._simulated[job_id] = self._simulated.get(job_id) or job()
                outcome = self.processor.finish(job_id, self._simulated[job_id])
            self.teach(outcome)
        return bool(jobs)

    def teach(self, outcome: Outcome) -> None:
        sent = {name: [*map(self._flipped, events)] for name, events in outcome.sent.items()}
        with self._timing("learning"):
            if sent:
                self._follow(self.learner.process(tables(sent)))
            while studies := self.learner.slow_jobs():
                job_id, study = next(iter(studies.items()))
                self._follow(self.learner.finish(job_id, study()))

    def _flipped(self, event: Event) -> Event:
        if not (label := getattr(event, "label", None)) or self._rng.random() >= self.flipping:
            return event
        others = [risk for risk in RISKS if risk != label]
        return event.model_copy(update={"label": others[self._rng.integers(len(others))]})

    def _follow(self, outcome: Outcome) -> None:
        self._views |= outcome.views
        if serving := outcome.views.get("serving:dispatch"):
            digest = json.loads(serving)["digest"]
            if digest != self.serving.digest:
                self.serving = unpack_bundle(self._views[f"bundle:{digest}"] or "")
                self.processor.adopt("dispatch", self.serving)

    @contextmanager
    def _timing(self, part: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds[part] += time.process_time() - start
