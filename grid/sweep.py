"""The N-1 sweep: what a step worsens, should one more device fail at a higher load."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridwarden.events.dispatch import JUDGEMENTS, Limits
from gridwarden.grid.feeding import Feeding
from gridwarden.grid.findings import Finding, breaches, deviation, deviation_towards
from gridwarden.grid.interlocks import Move
from gridwarden.grid.newton import Intact, solve_outages
from gridwarden.grid.state import State

NO_OUTAGE = -1
_MOST_CELLS = 2**20
_MOST_REASONS = 5
# The screen's bounds are linear, and this covers what the AC equations add.
_SAFETY_FACTOR = 2


class Outage(NamedTuple):
    converged: bool
    interrupted_mw: float
    lost_mw: float
    """What no tie restores."""
    loading: np.ndarray
    voltage: np.ndarray
    """By node."""


class Stressed:
    """A state at the sweep's higher load and generation."""

    def __init__(self, state: State, limits: Limits, worth_restoring_mw: float = 0) -> None:
        network, self._limits = state.network, limits
        scale = np.where(network.is_load | network.is_generator, limits.stress, 1)
        self.state = state = replace(state, p_mw=state.p_mw * scale, q_mvar=state.q_mvar * scale)
        self.feeding = Feeding(state, limits)
        self.off_nominal = deviation(np.abs(state.flow.voltage))
        self._intact = Intact(
            state.on,
            state.flow.voltage,
            state.node_load_mw,
            network.terminal_device,
            self.feeding.ties,
            np.maximum(limits.emergency_loading, state.flow.loading + limits.loading_margin),
            np.maximum(
                limits.emergency_voltage_deviation, self.off_nominal + limits.voltage_margin
            ),
            float(worth_restoring_mw),
        )

    def solve(self, devices: np.ndarray) -> tuple[np.ndarray, ...]:
        """The fields of `Outage`, with a row for each device."""
        return solve_outages(self.state.layout, self.state.circuit, self._intact, devices)

    def harmless(self) -> np.ndarray:
        """By branch, whether its outage can be seen to breach nothing without solving it.

        Losing a spur takes its current off the paths that feed it. No flow changes by more than
        that current, and no voltage by more than its drop along one such path.
        """
        feeding, limits, flow = self.feeding, self._limits, self.state.flow
        branches, network = feeding.branches, self.state.network
        percent = np.maximum(network.percent_per_current.max(axis=1), 1e-12)
        spare = (limits.loading - flow.loading) / percent
        current = np.abs(flow.current).reshape(-1, 2).max(axis=1)[branches] * _SAFETY_FACTOR
        ohms, _ = feeding.along(1 / np.abs(self.state.circuit.admittance[branches, 1]))
        _, room = feeding.along(spare[branches], spare[feeding.meshed].min(initial=np.inf))
        feeder = feeding.parent[feeding.nodes]
        shift = current * ohms[feeder]
        harmless = np.zeros(len(spare), bool)
        harmless[branches] = (
            (current + shift * limits.loading / percent[branches] < room[feeder])
            & (self.off_nominal.max() + shift < limits.voltage_deviation)
            & (flow.loading.max(initial=0) * (1 + shift) < limits.loading)
        )
        # A generator that holds its voltage answers with a current that nothing here bounds.
        if (self.state.holding & network.is_generator).any():
            harmless[:] = False
        return harmless & ~feeding.meshed & (feeding.load_behind < limits.risky_lost_mw)


def outages(move: Move, after: Stressed, screen: bool = True) -> np.ndarray:
    """The devices to fail: branches, voltage-controlled generators, and at first none.

    A source stands for a whole grid, so sources fail only when the step switches one.
    """
    state, network, unit = after.state, after.state.network, move.device.unit
    branches = after.feeding.live & state.conducting
    if screen:
        branches &= ~after.harmless()
    devices = network.branch_device[branches]
    devices = np.union1d(devices, network.unit_device[state.holding])
    if unit is None or not network.is_source[unit]:
        devices = np.setdiff1d(devices, network.unit_device[network.is_source])
    return np.append(NO_OUTAGE, devices)


def sweep(move: Move, limits: Limits, screen: bool = True) -> list[Finding]:
    """The worst findings. The earlier state is solved only where the later one has a breach."""
    before = Stressed(move.before, limits)
    after = Stressed(move.after, limits, limits.risky_lost_mw if screen else 0)
    network, stress = move.before.network, f"With load and generation at {limits.stress:.0%}"
    if not before.state.flow.converged:
        text = f"{stress}, the power flow does not converge even before the command."
        return [Finding("cannot_assess", "no_convergence", text)]
    if not after.state.flow.converged:
        return [Finding("dangerous", "n1_collapse", f"{stress}, the power flow has no solution.")]
    # Load that the step brings back was worse off without any outage.
    restored = (move.after.served > move.before.served) & network.is_load
    comparison = _Comparison(move, limits, np.maximum(after.state.p_mw[restored], 0).sum())
    devices, findings = outages(move, after, screen), []
    size = max(1, _MOST_CELLS // (len(network.ends) + len(network.kv)))
    for first in range(0, len(devices), size):
        part = devices[first : first + size]
        converged, _, lost, loading, voltage = now = after.solve(part)
        rows = np.flatnonzero(
            ~converged
            | (lost >= limits.risky_lost_mw)
            | (loading.max(axis=1, initial=0) > limits.loading)
            | (deviation(voltage).max(axis=1) > limits.voltage_deviation)
        )
        was, now = before.solve(part[rows]), tuple(field[rows] for field in now)
        for row in comparison.suspects(was, now):
            device = part[rows[row]]
            cause = "" if device == NO_OUTAGE else f" and {network.devices[device]} out"
            pair = (Outage(*(field[row] for field in fields)) for fields in (was, now))
            findings += [
                (extent, Finding(level, f"n1_{check}", f"{stress}{cause}, {text}."))
                for extent, (level, check, text) in comparison.worsened(*pair)
            ]
    findings.sort(key=lambda found: (-JUDGEMENTS.index(found[1].level), -found[0]))
    reasons = [finding for _, finding in findings[:_MOST_REASONS]]
    if more := len(findings) - len(reasons):
        reasons.append(Finding("safe", "n1_more", f"The sweep has {more} more such findings."))
    return reasons or [Finding("safe", "n1_clear", "No further outage is made worse.")]


class _Comparison:
    def __init__(self, move: Move, limits: Limits, restored_mw: float) -> None:
        self.move, self.limits, self.restored_mw = move, limits, restored_mw

    def suspects(self, was: tuple[np.ndarray, ...], now: tuple[np.ndarray, ...]) -> list[int]:
        """The rows in which `worsened` may find something."""
        limits, move = self.limits, self.move
        voltage = now[4][:, move.after.layout.node]
        off_before = deviation_towards(was[4][:, move.before.layout.node], voltage)
        off = deviation(voltage)
        return np.flatnonzero(
            ~now[0]
            | (now[2] - was[2] >= limits.risky_lost_mw)
            | (now[3] > np.maximum(limits.loading, was[3] + limits.loading_margin)).any(axis=1)
            | (off > np.maximum(limits.voltage_deviation, off_before + limits.voltage_margin)).any(
                1
            )
        ).tolist()

    def worsened(self, was: Outage, now: Outage) -> Iterator[tuple[float, Finding]]:
        """Each finding, after a figure to rank it by."""
        limits, move = self.limits, self.move
        # In a radial grid, a closed tie trades an interruption for an overload, and opening
        # trades it back. Protection turns the one into the other, so neither is a new danger.
        radial = move.kv <= limits.radial_kv
        spared = radial and now.interrupted_mw < was.interrupted_mw - 1e-9 and move.closing.size
        untenable = radial and (
            not was.converged
            or was.loading.max(initial=0) > limits.emergency_loading
            or deviation(was.voltage).max() > limits.emergency_voltage_deviation
        )
        more = now.lost_mw - was.lost_mw - self.restored_mw
        if more >= limits.risky_lost_mw:
            traded = untenable and now.interrupted_mw > was.interrupted_mw
            grave = more >= limits.dangerous_lost_mw and not traded
            text = f"{now.lost_mw:.1f} MW of load is lost (before: {was.lost_mw:.1f} MW)"
            yield more, Finding("dangerous" if grave else "risky", "lost_load", text)
        if not was.converged:
            if not now.converged:
                yield 0, Finding("safe", "collapse", "the power flow has no solution, as before")
            return
        found = [Finding("dangerous", "collapse", "the power flow has no solution")]
        if now.converged:
            voltages = was.voltage[move.before.layout.node], now.voltage[move.after.layout.node]
            margins = limits.loading_margin, limits.voltage_margin
            loadings = was.loading, now.loading
            found = list(breaches(move.before.network, loadings, voltages, limits, margins))
        for finding in found:
            extent = now.loading.max(initial=0) - limits.loading if now.converged else np.inf
            yield extent, finding._replace(level="risky") if spared else finding
