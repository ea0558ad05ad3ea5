"""The command portrait: what the forest knows of a step, from the flows on either side of it.

The paper's features say what is operated and how the grid then stands. The rest estimate the
next outage linearly, at the present load, from the grid's loops. None comes from the sweep.
"""

import numpy as np

from gridwarden.events.dispatch import Limits
from gridwarden.grid.feeding import Feeding
from gridwarden.grid.findings import deviation
from gridwarden.grid.graph import paths_to_root
from gridwarden.grid.interlocks import Move

PAPER_FEATURES = (
    "opens",
    "closes",
    "is_switch",
    "is_transformer",
    "is_unit",
    "voltage_kv",
    "device_loading",
    "highest_loading",
    "highest_loading_before",
    "loading_rise",
    "loading_of_most_risen",
    "overloads",
    "voltage_deviation",
    "voltage_change",
)
FEATURES = (
    *PAPER_FEATURES,
    "loops_added",
    "exposed_load_rise",
    "unbacked_load_rise",
    "outage_loading",
    "outage_loading_risen",
    "outage_loading_much_risen",
    "outage_loading_barely_risen",
    "outage_rise_near_limit",
    "outage_rise_near_emergency",
    "outage_voltage_fallen",
    "outage_voltage_risen",
    "outage_voltage_change",
    "outage_angle",
)
_OUTAGE_FEATURES = sum(name.startswith("outage_") for name in FEATURES)
_MOST_CELLS = 2**21


def portrait(move: Move, limits: Limits) -> np.ndarray:
    """The values of FEATURES, NaN where unknown. Both power flows must have converged."""
    before, after, device = move.before, move.after, move.device
    was, now = Feeding(before, limits), Feeding(after, limits)
    loading, earlier = after.flow.loading, before.flow.loading
    rise = loading - earlier
    change = np.abs(after.bus_voltage - before.bus_voltage) * (before.supplied & after.supplied)
    branches = before.network.branches_of(device.switches)
    values = [
        move.opening.size > 0,
        move.closing.size > 0,
        device.is_switch,
        before.network.transformer[branches].any(),
        device.unit is not None,
        move.kv,
        np.maximum(loading, earlier)[branches].max(initial=0),
        loading.max(initial=0),
        earlier.max(initial=0),
        rise.max(initial=0),
        loading[rise.argmax()] if len(rise) else 0,
        (loading > limits.loading).sum(),
        deviation(after.bus_voltage).max(),
        change.max(),
        len(now.chords) - len(was.chords),
        (now.load_behind - was.load_behind).max(initial=0),
        (now.load_behind * ~now.backed - was.load_behind * ~was.backed).max(initial=0),
        *_outage_features(was, now, limits),
    ]
    return np.array(values, np.float32)


def _outage_features(was: Feeding, now: Feeding, limits: Limits) -> list[float]:
    meshed = np.flatnonzero(was.meshed | now.meshed)
    if not len(meshed):
        return [0] * _OUTAGE_FEATURES
    if len(now.parent) * len(now.live) > _MOST_CELLS:
        return [np.nan] * _OUTAGE_FEATURES
    rows = np.flatnonzero(now.live & now.state.conducting)
    loading, voltage, angle = (each[rows] for each in estimate_outages(now, meshed))
    loading_before, voltage_before, angle_before = (
        each[rows] for each in estimate_outages(was, meshed)
    )
    rise = loading - loading_before
    # One bus stands for each node that has a supply on both sides of the step.
    buses = np.flatnonzero(was.state.supplied & now.state.supplied)
    nodes, first = np.unique(now.state.layout.node[buses], return_index=True)
    voltage = voltage[:, nodes]
    change = voltage - voltage_before[:, was.state.layout.node[buses[first]]]
    margin = limits.voltage_margin / 2
    return [
        loading.max(initial=0),
        *(loading[rise > limits.loading_margin * times].max(initial=0) for times in (1, 4, 0.4)),
        *(
            rise[loading > limit * 0.85].max(initial=0)
            for limit in (limits.loading, limits.emergency_loading)
        ),
        (1 - voltage[change < -margin]).max(initial=-1),
        (voltage[change > margin] - 1).max(initial=-1),
        np.abs(change).max(initial=0),
        angle[angle > angle_before * 1.05].max(initial=0),
    ]


def estimate_outages(feeding: Feeding, watched: np.ndarray) -> tuple[np.ndarray, ...]:
    """By outage: the `watched` branches' loadings, the nodes' voltages, and the largest swing.

    Every loop must be watched. An outage leaves the currents free to change only around loops,
    where they divide by impedance: these are line outage distribution factors, in loop space.
    """
    state, count = feeding.state, len(feeding.live)
    ends, flow = state.layout.ends, state.flow
    column = np.full(count, -1)
    column[watched] = np.arange(len(watched))
    by_node = np.full(len(feeding.parent), -1)
    by_node[feeding.nodes] = column[feeding.branches]
    direction = np.ones(count)
    direction[feeding.branches] = 2 * (feeding.terminals & 1) - 1
    paths = paths_to_root(feeding.order, feeding.parent, by_node, len(watched)) * direction[watched]

    # Each current is taken against its own voltage, which removes the transformers' shifts.
    frame = np.exp(-1j * np.angle(flow.voltage[ends])) * (1, -1)
    currents = flow.current.reshape(-1, 2) * frame
    current = currents.mean(axis=1) * state.conducting
    spurs = feeding.branches[~feeding.meshed[feeding.branches]]
    change = np.zeros((count, len(watched)), complex)
    fed = ends[spurs, (direction[spurs] > 0).astype(int)]
    change[spurs] = -(current * direction)[spurs, None] * paths[fed]
    series, gaps = 1 / state.circuit.admittance[watched, 3], np.zeros_like(change)
    if len(chords := feeding.chords):
        loops = paths[ends[chords, 0]] - paths[ends[chords, 1]]
        loops[np.arange(len(chords)), column[chords]] = 1
        ohms = np.abs(series)
        shares = loops.T @ np.linalg.solve((loops * ohms) @ loops.T, loops)
        change[spurs] -= (change[spurs] * ohms) @ shares
        looped = np.flatnonzero(feeding.meshed)
        at = column[looped]
        # The voltage across a failed branch is the one that would stop its current.
        stopping = current[looped] / shares[at, at]
        change[looped], gaps[looped, at] = -stopping[:, None] * shares[at], stopping / ohms[at]
    drops = (change + gaps) * series
    voltage = np.abs(flow.voltage) - np.ascontiguousarray(drops.real) @ paths.T
    percent = state.network.percent_per_current[watched]
    near, far = (np.abs(currents[watched, side] + change) * percent[:, side] for side in (0, 1))
    return np.maximum(near, far), voltage, np.abs(drops.imag).max(axis=1)
