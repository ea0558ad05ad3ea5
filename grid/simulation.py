"""Labelled commands for any grid: features from the portrait, labels from the sweep."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Self

import numpy as np

from gridwarden.events.dispatch import RISKS, Limits, Step
from gridwarden.events.errors import InputError
from gridwarden.grid.findings import deviation, worst
from gridwarden.grid.graph import spanning_tree
from gridwarden.grid.interlocks import Move
from gridwarden.grid.network import Device
from gridwarden.grid.portrait import FEATURES, portrait
from gridwarden.grid.sheets import check
from gridwarden.grid.state import State
from gridwarden.grid.sweep import sweep

_MOST_FRUITLESS_STEPS = 1000
_MOST_GROWTH = 4
_ANY_MW = 1e6

Proposer = Callable[[State, Device, np.random.Generator], Step]


@dataclass(frozen=True)
class Labelled:
    portraits: np.ndarray
    labels: np.ndarray
    """Positions in RISKS."""
    scenarios: np.ndarray

    @classmethod
    def of(cls, drawn: Iterable[tuple[Move, int, int]], limits: Limits) -> Self:
        rows = [(portrait(move, limits), label, scenario) for move, label, scenario in drawn]
        return cls(*map(np.array, zip(*rows, strict=True)))

    def where(self, rows: np.ndarray) -> Self:
        return type(self)(self.portraits[rows], self.labels[rows], self.scenarios[rows])

    def columns(self, names: Sequence[str] = FEATURES) -> dict[str, np.ndarray]:
        return {name: self.portraits[:, FEATURES.index(name)] for name in names}


def any_step(state: State, device: Device, rng: np.random.Generator) -> Step:
    """What a dispatcher might ask of a device, with every intention declared."""
    grid = state.network.description
    if device.unit is not None and grid.units[device.unit].role == "generator":
        p_mw = (state.p_mw[device.unit] or 1) * rng.uniform(0, 2)
        return Step(device=device.id, operation="set_point", p_mw=p_mw)
    tapped = [index for index in device.branches if len(grid.branches[index].sections) > 1]
    if tapped and rng.random() < 0.5:
        tap = (
            grid.branches[tapped[0]].lowest_tap + state.taps[tapped[0]] + rng.choice([-2, -1, 1, 2])
        )
        return Step(device=device.id, operation="tap", tap=tap)
    return Step(
        device=device.id,
        operation="open" if state.closed[device.switches].all() else "close",
        parallel_approved=True,
        cuts_load_mw=_ANY_MW,
        cuts_generation_mw=_ANY_MW,
    )


def operable(state: State) -> list[Device]:
    """Ties are few, and matter most, so they are listed until they are a fifth of the list."""
    network = state.network
    devices = [
        device
        for device in network.devices
        if device.switches and (device.unit is None or network.is_generator[device.unit])
    ]
    ties = [d for d in devices if d.branches and not state.closed[d.switches].all()]
    return devices + ties * (len(devices) // (4 * len(ties)) if ties else 0)


def around(state: State, switches: Sequence[int]) -> list[Device]:
    """The operable devices, with the fifth that is nearest to these switches listed thrice."""
    network, layout, devices = state.network, state.layout, operable(state)
    if not len(switches):
        return devices
    ends = layout.ends[network.branches_of(list(switches))]
    own = layout.node[network.terminal_bus[network.switch_terminal[switches]]]
    everywhere = np.ones_like(state.on)
    order, _ = spanning_tree(
        layout.first_end, layout.end_at, layout.ends, everywhere, np.append(own, ends)
    )
    rank = np.full(len(layout.first_end) - 1, len(order))
    rank[order] = np.arange(len(order))
    by_switch = rank[layout.node[network.terminal_bus[network.switch_terminal]]]
    nearest = sorted(devices, key=lambda device: by_switch[device.switches].min())
    return devices + nearest[: len(devices) // 5 + 1] * 2


def simulate(
    state: State,
    limits: Limits,
    commands: int,
    seed: int = 0,
    devices: Sequence[Device] | None = None,
    propose: Proposer = any_step,
) -> Labelled:
    """Commands that pass the immediate checks, on scenarios drawn around `state`."""
    drawn = draw(state, limits, seed, devices or operable(state), propose, 3, 25)
    return Labelled.of(islice(drawn, commands), limits)


def draw(
    base: State,
    limits: Limits,
    seed: int,
    devices: Sequence[Device],
    propose: Proposer = any_step,
    earlier_steps: int = 0,
    steps_per_scenario: int = 5,
) -> Iterator[tuple[Move, int, int]]:
    """Moves without end, each with its sweep's verdict as a position in RISKS, and its scenario."""
    network, fruitless = base.network, 0
    if network.description.gaps:
        raise InputError(f"the grid was not wholly understood: {network.description.gaps[0]}")
    if not devices:
        raise InputError("the grid has nothing to operate")
    peaks = [_peak(base, units, limits) for units in (network.is_load, network.is_generator)]
    for scenario in count():
        rng = np.random.default_rng([seed, scenario])
        state = _scenario(base, peaks, devices, earlier_steps, limits, rng)
        fruitless += steps_per_scenario
        for index in rng.permutation(len(devices))[:steps_per_scenario]:
            checked = check(state, propose(state, devices[index], rng), limits)
            if checked.move and checked.verdict == "safe":
                label = worst(found.level for found in sweep(checked.move, limits))
                if label != "cannot_assess":
                    fruitless = 0
                    yield checked.move, RISKS.index(label), scenario
        if fruitless > _MOST_FRUITLESS_STEPS:
            raise InputError("no command on this grid passes the immediate checks")


def _scaled(state: State, factors: np.ndarray) -> State:
    return replace(state, p_mw=state.p_mw * factors, q_mvar=state.q_mvar * factors)


def _peak(state: State, units: np.ndarray, limits: Limits) -> float:
    """How far these units can grow before the intact grid breaches a limit."""
    for growth in np.geomspace(_MOST_GROWTH, 1, 16):
        grown = _scaled(state, np.where(units, growth, 1))
        if (
            grown.flow.converged
            and grown.flow.loading.max(initial=0) <= limits.loading
            and deviation(grown.bus_voltage).max() <= limits.voltage_deviation
        ):
            return growth
    return 1


def _scenario(
    base: State,
    peaks: list[float],
    devices: Sequence[Device],
    earlier_steps: int,
    limits: Limits,
    rng: np.random.Generator,
) -> State:
    """Load and generation up to their peaks, after some earlier steps that cut off none."""
    network = base.network
    load, generation = peaks[0] * rng.uniform(0.3, 1), peaks[1] * rng.uniform(0, 1)
    # Voltage-controlled generators are dispatched to meet the load.
    factors = np.where(network.is_load | (base.voltage_pu > 0), load, generation)
    factors *= rng.lognormal(0, 0.15, len(factors))
    state = _scaled(base, np.where(network.is_load | network.is_generator, factors, 1))
    for index in rng.integers(len(devices), size=rng.integers(earlier_steps + 1)):
        checked = check(state, any_step(state, devices[index], rng), limits)
        if (move := checked.open_question) and not move.cut_off.any():
            state = move.after
    return state
