"""How soon the dispatch model recovers from a reconfiguration, beside frozen and retrained ones."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from gridwarden.agents.dispatch.assessor import Assessor
from gridwarden.events.dispatch import GridChange, Limits, Step
from gridwarden.events.errors import InputError
from gridwarden.grid.interlocks import Move
from gridwarden.grid.network import Network
from gridwarden.grid.sheets import check
from gridwarden.grid.simulation import Labelled, draw, operable, simulate
from gridwarden.grid.state import State
from gridwarden.models.bundle import Bundle
from gridwarden.models.trees.caution import confusion, macro_f1
from gridwarden.training.dispatch.fitting import evaluate
from gridwarden.training.learning.dispatch_service import Service

REAL_COMMANDS = 200
LEAST_LOSS = 0.10
FLIPPED, BURST = 0.3, range(16, 46)
"""The share of wrong labels, and the real commands between which they come."""
_TRAINING, _SCREEN, _TEST = 6000, 300, 1500
_SWITCHINGS = 2, 6
_TRIES_PER_CHANGE = 15
_START, _PAUSE = datetime(2027, 1, 1, tzinfo=UTC), timedelta(minutes=16)
_GRID_ID = "grid"


Confusion = list[list[int]]
"""Counts by true and predicted position in RISKS."""


def f1(counts: Confusion) -> float:
    return macro_f1(np.array(counts))


class Point(NamedTuple):
    """The serving version on the test, after so many real commands and labels of any kind."""

    commands: int
    labels: int
    counts: Confusion

    @property
    def f1(self) -> float:
        return f1(self.counts)


@dataclass(frozen=True)
class Recovery:
    """One reconfiguration. `before` is the frozen model on the grid as it was."""

    switchings: list[GridChange]
    tried: int
    """How many reconfigurations were drawn to find it."""
    before: Confusion
    retrained: Confusion
    adapting: list[Point]
    unaided: list[Point]
    """Learning from the real commands' sweeps alone."""
    misled: list[Point]
    """Adapting through a burst of wrong labels."""
    methods: list[str]
    seconds: dict[str, float]

    @property
    def frozen(self) -> Point:
        return self.adapting[0]

    @property
    def worst_fall(self) -> float:
        """Of the misled model's accuracy below its best so far, from the burst on."""
        counts = np.array([point.counts for point in self.misled[BURST.start - 1 :]])
        accuracy = counts.trace(axis1=1, axis2=2) / counts.sum(axis=(1, 2))
        return float((np.maximum.accumulate(accuracy) - accuracy).max())

    def regained(self, counts: Confusion) -> float:
        """The share of the frozen model's loss."""
        return (f1(counts) - self.frozen.f1) / (f1(self.before) - self.frozen.f1)


RECOVERIES = TypeAdapter(list[Recovery])


def ieee_case(name: str) -> State:
    import pandapower.networks

    from gridwarden.grid.importing.from_pandapower import convert

    with warnings.catch_warnings(action="ignore"):
        description, _ = convert(getattr(pandapower.networks, name)()).checked()
    return State.as_imported(Network(description))


class Experiment:
    """Every set of commands has a seed of its own, and none is the service's."""

    def __init__(self, name: str, state: State, limits: Limits, seed: int) -> None:
        self._name, self._state, self._limits = name, state, limits
        self._rng = np.random.default_rng([seed, *name.encode()])
        self._frozen = self._trained(state)
        self._before = self._judged(self._frozen, self._commands(state, _TEST))

    def recoveries(self, count: int) -> Iterator[Recovery]:
        """For the first random reconfigurations that cost the frozen model enough."""
        seen, tried, found = set(), 0, 0
        for _ in range(count * _TRIES_PER_CHANGE):
            state, switchings = self._reconfigured()
            if state.packed in seen:
                continue
            seen.add(state.packed)
            tried += 1
            if test := self._test_if_costly(state):
                yield self._recovery(state, switchings, test, tried)
                tried, found = 0, found + 1
                if found == count:
                    return

    def _test_if_costly(self, state: State) -> Labelled | None:
        for size in (_SCREEN, _TEST):
            try:
                test = self._commands(state, size)
            except InputError:
                return None
            if f1(self._before) - f1(self._judged(self._frozen, test)) < LEAST_LOSS:
                return None
        return test

    def _reconfigured(self) -> tuple[State, list[GridChange]]:
        """Branches switched one by one, past the interlocks and with no bus cut off."""
        state, switchings = self._state, list[GridChange]()
        wanted = self._rng.integers(_SWITCHINGS[0], _SWITCHINGS[1], endpoint=True)
        branches = [device for device in state.network.devices if device.branches]
        for device in (branches[at] for at in self._rng.permutation(len(branches))):
            closing = not state.closed[device.switches].all()
            operation = "close" if closing else "open"
            step = Step(device=device.id, operation=operation, parallel_approved=True)
            move = check(state, step, self._limits).open_question
            if move and (move.after.supplied >= state.supplied).all():
                state = move.after
                switchings.append(
                    GridChange(
                        type="device",
                        grid_id=_GRID_ID,
                        time=_START,
                        device=device.id,
                        closed=closing,
                    )
                )
                if len(switchings) == wanted:
                    break
        return state, switchings

    def _recovery(
        self, state: State, switchings: list[GridChange], test: Labelled, tried: int
    ) -> Recovery:
        start = time.process_time()
        retrained = self._trained(state)
        seconds = {"retraining": time.process_time() - start}
        drawn = draw(state, self._limits, self._seed(), operable(state), steps_per_scenario=1)
        moves, simulated = [move for move, *_ in islice(drawn, REAL_COMMANDS)], dict[str, str]()
        clean, unaided, misled = (Service(self._frozen, self._limits, simulated) for _ in range(3))
        follow = partial(self._followed, switchings, moves, test)
        return Recovery(
            switchings,
            tried,
            self._before,
            self._judged(retrained, test),
            follow(clean),
            follow(unaided, simulating=False),
            follow(misled, flipped=FLIPPED),
            [version.method for version in clean.card.versions[1:]],
            seconds | clean.seconds,
        )

    def _followed(
        self,
        switchings: list[GridChange],
        moves: list[Move],
        test: Labelled,
        service: Service,
        simulating: bool = True,
        flipped: float = 0,
    ) -> list[Point]:
        """One background job runs after each real command, far slower than a worker's pace."""
        network = self._state.network.packed
        loaded = GridChange(type="grid", grid_id=_GRID_ID, time=_START, network=network)
        service.change(loaded, *switchings)
        points, scored = [Point(0, 0, self._judged(self._frozen, test))], self._frozen
        for number, move in enumerate(moves, 1):
            service.flipping = flipped * (number in BURST)
            service.command(_GRID_ID, f"C-{number}", move, _START + number * _PAUSE)
            if simulating:
                service.simulate()
            counts = points[-1].counts
            if service.serving is not scored:
                scored, counts = service.serving, self._judged(service.serving, test)
            points.append(Point(number, service.card.labels.learned, counts))
        return points

    def _trained(self, state: State) -> Bundle:
        """As `gridwarden train dispatch` does."""
        commands = simulate(state, self._limits, _TRAINING, self._seed())
        return evaluate(commands, self._name, self._limits).bundle

    def _commands(self, state: State, count: int) -> Labelled:
        drawn = draw(state, self._limits, self._seed(), operable(state))
        return Labelled.of(islice(drawn, count), self._limits)

    def _judged(self, bundle: Bundle, test: Labelled) -> Confusion:
        opinions = Assessor(bundle, self._limits).risks(_GRID_ID, test.portraits)
        return confusion(test.labels, opinions).tolist()

    def _seed(self) -> int:
        return int(self._rng.integers(2**32, 2**62))
