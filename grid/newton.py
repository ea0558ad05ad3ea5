"""Balanced AC power flow by Newton's method, for one state or for a list of outages.

power-grid-model 1.12 has no voltage-controlled generators, and orders its matrix anew for each
outage. Here the order is kept, and each outage starts from the intact grid's voltages.

References
----------
Tinney and Hart, "Power flow solution by Newton's method", 1967.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from gridwarden.grid.graph import spanning_tree
from gridwarden.grid.layout import Layout

FIXED_POWER, FIXED_VOLTAGE, SLACK = 0, 1, 2
_MOST_ITERATIONS = 15
# The error left after a step is about the step's square.
_LAST_STEP = 1e-4
_kernel = njit(cache=True, nogil=True, error_model="numpy")


class Circuit(NamedTuple):
    admittance: np.ndarray
    """By branch, the two-port matrix."""
    percent_per_current: np.ndarray
    unit_node: np.ndarray
    unit_kind: np.ndarray
    unit_voltage: np.ndarray
    injection: np.ndarray
    """By unit, the power that is constant, that follows the voltage, and its square."""


@_kernel
def _two_port(
    y: np.ndarray, branch: int, near: bool, far: bool
) -> tuple[complex, complex, complex, complex]:
    """A branch that is open at one end still draws its charging current at the other."""
    a, b, c, d = y[branch, 0], y[branch, 1], y[branch, 2], y[branch, 3]
    if near and far:
        return a, b, c, d
    return (a - b * c / d if near else 0j), 0j, 0j, (d - b * c / a if far else 0j)


@_kernel
def _size(value: complex) -> float:
    return np.sqrt(value.real * value.real + value.imag * value.imag)


@_kernel
def _eliminate(layout: Layout, m: np.ndarray, x: np.ndarray) -> None:
    """Solve a matrix of 2 × 2 blocks for `x`, in place."""
    first, later, targets, n = layout.first_later, layout.later, layout.targets, len(x)
    step = 0
    for k in range(n):
        scale = 1 / (m[k, 0] * m[k, 3] - m[k, 1] * m[k, 2])
        a, b, c, d = m[k, 3] * scale, -m[k, 1] * scale, -m[k, 2] * scale, m[k, 0] * scale
        x[k, 0], x[k, 1] = a * x[k, 0] + b * x[k, 1], c * x[k, 0] + d * x[k, 1]
        for entry in range(first[k], first[k + 1]):
            u = n + 2 * entry
            m[u, 0], m[u, 2] = a * m[u, 0] + b * m[u, 2], c * m[u, 0] + d * m[u, 2]
            m[u, 1], m[u, 3] = a * m[u, 1] + b * m[u, 3], c * m[u, 1] + d * m[u, 3]
        for entry in range(first[k], first[k + 1]):
            low = n + 2 * entry + 1
            a, b, c, d = m[low, 0], m[low, 1], m[low, 2], m[low, 3]
            x[later[entry], 0] -= a * x[k, 0] + b * x[k, 1]
            x[later[entry], 1] -= c * x[k, 0] + d * x[k, 1]
            for other in range(first[k], first[k + 1]):
                u, t = n + 2 * other, targets[step]
                m[t, 0] -= a * m[u, 0] + b * m[u, 2]
                m[t, 1] -= a * m[u, 1] + b * m[u, 3]
                m[t, 2] -= c * m[u, 0] + d * m[u, 2]
                m[t, 3] -= c * m[u, 1] + d * m[u, 3]
                step += 1
    for k in range(n - 1, -1, -1):
        for entry in range(first[k], first[k + 1]):
            u, j = n + 2 * entry, later[entry]
            x[k, 0] -= m[u, 0] * x[j, 0] + m[u, 1] * x[j, 1]
            x[k, 1] -= m[u, 2] * x[j, 0] + m[u, 3] * x[j, 1]


@_kernel
def _iterate(layout: Layout, y: np.ndarray, kind: np.ndarray, s: np.ndarray, v: np.ndarray) -> bool:
    """The unknowns are each node's angle and the relative change of its voltage."""
    first, later, n = layout.first_later, layout.later, len(v)
    m, x, power = np.empty((len(y), 4)), np.empty((n, 2)), np.empty(n, np.complex128)
    for _ in range(_MOST_ITERATIONS):
        power[:] = 0
        for k in range(n):
            for entry in range(first[k], first[k + 1]):
                for side in range(2):
                    i, j = (later[entry], k) if side else (k, later[entry])
                    slot = n + 2 * entry + side
                    term = v[i] * (y[slot] * v[j]).conjugate()
                    power[i] += term
                    p, q = 1.0 * (kind[i] != SLACK), 1.0 * (kind[i] == FIXED_POWER)
                    m[slot, 0], m[slot, 1] = p * term.imag, p * term.real
                    m[slot, 2], m[slot, 3] = -q * term.real, q * term.imag
            size = _size(v[k])
            own = y[k].conjugate() * (size * size)
            miss = s[k, 0] + (s[k, 1] + s[k, 2] * size) * size - power[k] - own
            by_size = power[k] + 2 * own - (s[k, 1] + 2 * s[k, 2] * size) * size
            m[k, 0], m[k, 1], x[k, 0] = -power[k].imag, by_size.real, miss.real
            m[k, 2], m[k, 3], x[k, 1] = power[k].real, by_size.imag, miss.imag
            if kind[k] != FIXED_POWER:
                m[k, 2], m[k, 3], x[k, 1] = 0.0, 1.0, 0.0
            if kind[k] == SLACK:
                m[k, 0], m[k, 1], x[k, 0] = 1.0, 0.0, 0.0
        _eliminate(layout, m, x)
        settled = True
        for k in range(n):
            half, growth = x[k, 0] / 2, x[k, 1]
            if not (abs(half) < 1e3 and abs(growth) < 1e3):
                return False
            settled &= abs(2 * half) < _LAST_STEP and abs(growth) < _LAST_STEP
            # Cayley's rotation needs no sine, and tames a wild step.
            scale = (1 + min(max(growth, -0.5), 0.5)) / (1 + half * half)
            v[k] *= complex((1 - half * half) * scale, 2 * half * scale)
        if settled:
            return True
    return False


@_kernel
def _roots(circuit: Circuit, on: np.ndarray) -> np.ndarray:
    nodes, kinds, count = circuit.unit_node, circuit.unit_kind, 0
    roots = np.empty_like(nodes)
    for unit in range(len(nodes)):
        if kinds[unit] == SLACK and on[len(on) - len(nodes) + unit]:
            roots[count] = nodes[unit]
            count += 1
    return roots[:count]


@_kernel
def solve(
    layout: Layout, circuit: Circuit, on: np.ndarray, start: np.ndarray
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray]:
    """Whether it converged, the nodes' voltages, and the branches' currents and loadings.

    A node with no path to a source gets no voltage. If `start` leads nowhere, a flat one follows.
    """
    ends, slots, ports, n = layout.ends, layout.slots, circuit.admittance, len(start)
    order, fed_by = spanning_tree(layout.first_end, layout.end_at, ends, on, _roots(circuit, on))
    kind, held = np.zeros(n, np.int64), np.zeros(n, np.complex128)
    s = np.zeros((n, 3), np.complex128)
    nodes, kinds, injection = circuit.unit_node, circuit.unit_kind, circuit.injection
    for unit in range(len(nodes)):
        if on[ends.size + unit]:
            for part in range(3):
                s[nodes[unit], part] += injection[unit, part]
            if kinds[unit] > kind[nodes[unit]]:
                kind[nodes[unit]], held[nodes[unit]] = kinds[unit], circuit.unit_voltage[unit]
    for node in range(n):
        if fed_by[node] == -2:
            kind[node] = SLACK
    y = np.zeros(n + 2 * len(layout.later), np.complex128)
    for branch in range(len(ends)):
        a, b, c, d = _two_port(ports, branch, on[2 * branch], on[2 * branch + 1])
        y[ends[branch, 0]] += a
        y[slots[branch, 0]] += b
        y[slots[branch, 1]] += c
        y[ends[branch, 1]] += d

    v, converged = np.zeros(n, np.complex128), False
    for flat in range(2):
        for node in order:
            branch, side = fed_by[node] >> 1, fed_by[node] & 1
            if fed_by[node] == -1:
                v[node] = held[node]
            elif flat or start[node] == 0:
                guess = (
                    -v[ends[branch, 1 - side]] * ports[branch, 1 + side] / ports[branch, 3 * side]
                )
                v[node] = guess / np.abs(guess)
            else:
                v[node] = start[node]
            if kind[node] == FIXED_VOLTAGE:
                v[node] *= np.abs(held[node]) / np.abs(v[node])
        converged = _iterate(layout, y, kind, s, v)
        if converged:
            break

    current, loading = np.empty(ends.size, np.complex128), np.empty(len(ends))
    percent = circuit.percent_per_current
    for branch in range(len(ends)):
        a, b, c, d = _two_port(ports, branch, on[2 * branch], on[2 * branch + 1])
        near, far = v[ends[branch, 0]], v[ends[branch, 1]]
        into, back = a * near + b * far, c * near + d * far
        current[2 * branch], current[2 * branch + 1] = into, back
        loading[branch] = max(_size(into) * percent[branch, 0], _size(back) * percent[branch, 1])
    return converged, v, current, loading


class Intact(NamedTuple):
    """The grid that outages are taken from."""

    on: np.ndarray
    voltage: np.ndarray
    load_mw: np.ndarray
    """By node."""
    terminal_device: np.ndarray
    ties: np.ndarray
    """Open branches that may be closed to restore load."""
    bearable_loading: np.ndarray
    bearable_deviation: np.ndarray
    """What a restoration must stay within, by branch and by node."""
    worth_restoring_mw: float


@_kernel
def _dark_load(load: np.ndarray, v: np.ndarray) -> float:
    dark = 0.0
    for node in range(len(v)):
        dark += load[node] * (v[node] == 0)
    return dark


@_kernel
def _is_bearable(intact: Intact, v: np.ndarray, loading: np.ndarray) -> bool:
    most_loading, most_deviation, within = intact.bearable_loading, intact.bearable_deviation, True
    for branch in range(len(loading)):
        within &= loading[branch] <= most_loading[branch]
    for node in range(len(v)):
        within &= v[node] == 0 or abs(_size(v[node]) - 1) <= most_deviation[node]
    return within


@_kernel
def solve_outages(
    layout: Layout, circuit: Circuit, intact: Intact, devices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """By outage: convergence, load interrupted, load that no tie restores, loadings and voltages.

    The flows are those right after the outage, before any tie is closed.
    """
    ends, start, count = layout.ends, intact.voltage, len(devices)
    converged, interrupted, lost = np.zeros(count, np.bool_), np.zeros(count), np.zeros(count)
    loadings, voltages = np.zeros((count, len(ends))), np.zeros((count, len(start)))
    was_on, on, owner = intact.on, intact.on.copy(), intact.terminal_device
    for row in range(count):
        for terminal in range(len(on)):
            on[terminal] = was_on[terminal] and owner[terminal] != devices[row]
        converged[row], fallen, _, loading = solve(layout, circuit, on, start)
        interrupted[row] = lost[row] = _dark_load(intact.load_mw, fallen)
        if converged[row]:
            for branch in range(len(ends)):
                loadings[row, branch] = loading[branch]
            for node in range(len(start)):
                voltages[row, node] = _size(fallen[node])
        for tie in intact.ties:
            if lost[row] <= 0 or interrupted[row] < intact.worth_restoring_mw:
                break
            reaches = (fallen[ends[tie, 0]] == 0) != (fallen[ends[tie, 1]] == 0)
            if reaches and owner[2 * tie] != devices[row]:
                trial = on.copy()
                trial[2 * tie] = trial[2 * tie + 1] = True
                solved, v, _, loading = solve(layout, circuit, trial, start)
                if solved and _is_bearable(intact, v, loading):
                    lost[row] = min(lost[row], _dark_load(intact.load_mw, v))
    return converged, interrupted, lost, loadings, voltages
