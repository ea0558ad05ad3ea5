"""The immediate checks of a step, which no model overrules."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gridwarden.events.dispatch import Limits, Step
from gridwarden.grid.fault_duty import fault_currents_ka
from gridwarden.grid.findings import Finding, breaches, named
from gridwarden.grid.network import Device
from gridwarden.grid.operations import operate
from gridwarden.grid.state import Mark, State

# Half of the last digit that a reason shows, so that its figure can be declared as it stands.
_ROUNDING_MW = 5e-4
_MARGIN_MVAR = 1
_MARGIN_MW = 0.01
_MARGIN_PU = 1e-4
_KEPT_DEAD = {
    Mark.EARTHED: "earthed",
    Mark.TAGGED: "tagged",
    Mark.FAULTED: "faulted",
    Mark.MAINTENANCE: "under maintenance",
}


@dataclass(frozen=True)
class Move:
    """A step, with the states on either side of it."""

    step: Step
    device: Device
    before: State
    after: State

    @classmethod
    def of(cls, before: State, step: Step) -> "Move":
        """Raises InputError for a step that cannot be carried out."""
        device, after = operate(before, step)
        return cls(step, device, before, after)

    @cached_property
    def closing(self) -> np.ndarray:
        return np.flatnonzero(self.after.closed > self.before.closed)

    @cached_property
    def opening(self) -> np.ndarray:
        return np.flatnonzero(self.after.closed < self.before.closed)

    @cached_property
    def cut_off(self) -> np.ndarray:
        """By unit, whether it loses its supply."""
        return self.before.served > self.after.served

    @cached_property
    def lost_loads(self) -> np.ndarray:
        """By unit. Whatever else draws power counts too, unless it is the device itself."""
        network = self.before.network
        drawing = (self.before.delivered_mw < 0) & (network.unit_device != self.device.index)
        return self.cut_off & (network.is_load | drawing)

    @cached_property
    def lost_load_mw(self) -> float:
        return float(np.maximum(-self.before.delivered_mw[self.lost_loads], 0).sum())

    @cached_property
    def kv(self) -> float:
        """The lowest voltage of the device, or of the branch that it switches."""
        network, device = self.before.network, self.device
        buses = [*device.buses, *network.terminal_bus[device.terminals]]
        levels = [*network.kv[buses], *network.branch_kv[network.branches_of(device.switches)]]
        return float(min(levels, default=0))


def immediate_findings(move: Move, limits: Limits) -> list[Finding]:
    before, after = move.before, move.after
    findings = [*_marked_plant(move), *_cut_off(move), *_paralleling(move, limits)]
    if not (before.flow.converged and after.flow.converged):
        when = "after" if before.flow.converged else "even before"
        text = f"The power flow does not converge {when} the command."
        return [*findings, Finding("cannot_assess", "no_convergence", text)]
    loadings = before.flow.loading, after.flow.loading
    for found in breaches(
        before.network, loadings, (before.bus_voltage, after.bus_voltage), limits
    ):
        findings.append(found._replace(text=f"Afterwards {found.text}."))
    findings += [*_disconnectors(move, limits), *_phases(move, limits)]
    return [*findings, *_fault_duty(move), *_reactive_limits(move), *_holders(move)]


def _danger(check: str, text: str) -> Finding:
    return Finding("dangerous", check, text)


def _marked_plant(move: Move) -> Iterator[Finding]:
    before, after, network = move.before, move.after, move.before.network
    if not (before.marks.any() or after.marks.any()):
        return
    # A generator can feed back into a section that has no source.
    were_live, live = (
        state.touching(state.supplied | state.reached_by(state.generating))
        for state in (before, after)
    )
    energised = (live > were_live) | (
        after.touching(after.supplied) > before.touching(before.supplied)
    )

    def operated(switches: np.ndarray) -> np.ndarray:
        marked = np.zeros(len(live), bool)
        marked[network.switch_device[switches]] = True
        marked[network.terminal_device[network.switch_terminal[switches]]] = True
        return marked

    closed = operated(move.closing)
    touched = closed | operated(move.opening)
    touched[move.device.index] = True
    # A bus is taken out by opening the switches around it, not by saying so.
    newly = after.marks & ~before.marks
    found = np.flatnonzero(live & (newly & (Mark.COLD | Mark.MAINTENANCE) > 0))
    if found.size and not move.device.is_switch:
        yield _danger("not_isolated", f"{named(network, found)} is still live.")
    for mark, words in _KEPT_DEAD.items():
        marked = before.marks & mark > 0
        if (found := np.flatnonzero(marked & (energised | (closed & live)))).size:
            check = f"energises_{mark.name}".lower()
            yield _danger(check, f"It energises plant that is {words}: {named(network, found)}.")
        elif mark == Mark.TAGGED and (found := np.flatnonzero(marked & touched)).size:
            yield _danger("operates_tagged", f"It operates tagged plant: {named(network, found)}.")
    if (found := np.flatnonzero(live & (newly & Mark.EARTHED > 0))).size:
        yield _danger("earths_live", f"It earths live plant: {named(network, found)}.")
    earthed = before.marks & after.marks & Mark.EARTHED > 0
    if (found := np.flatnonzero(earthed & were_live & live)).size:
        text = f"The record cannot be right: {named(network, found)} is both earthed and live."
        yield Finding("cannot_assess", "contradictory_state", text)


def _cut_off(move: Move) -> Iterator[Finding]:
    if not move.cut_off.any():
        return
    before, network, step = move.before, move.before.network, move.step
    others = network.unit_device != move.device.index
    for what, units, sign, declared in (
        ("load", move.lost_loads, -1, step.cuts_load_mw),
        ("generation", move.cut_off & before.generating & others, 1, step.cuts_generation_mw),
    ):
        if not units.any():
            continue
        mw = np.maximum(sign * before.delivered_mw[units], 0).sum()
        text = f"It cuts off {mw:.3f} MW of {what}: {named(network, network.unit_device[units])}."
        if declared is None:
            yield _danger(f"undeclared_{what}", f"{text} It declares no cuts_{what}_mw.")
        elif mw > declared + _ROUNDING_MW:
            yield _danger(f"undeclared_{what}", f"{text} It declares only {declared:g} MW.")
        else:
            yield Finding("safe", f"declared_{what}", f"{text} That is as declared.")


def _joining(move: Move) -> np.ndarray:
    """The branches and couplers that the step closes between two buses already supplied."""
    before, after, network = move.before, move.after, move.before.network
    couplers = after.closed[network.couplers] > before.closed[network.couplers]
    joined = after.conducting > before.conducting
    joined[network.n_real_branches :] = couplers
    return np.flatnonzero(joined & before.supplied[network.ends].all(axis=1))


def _paralleling(move: Move, limits: Limits) -> Iterator[Finding]:
    """Joining what different sources or transformers feed. A loop within one zone is not that."""
    if not move.closing.size:
        return
    before, after, network = move.before, move.after, move.before.network
    zone = before.groups(before.conducting & ~network.transformer)
    pairs = []
    for branch in _joining(move):
        a, b = network.ends[branch]
        meshed = network.transformer[branch] and network.branch_kv[branch] > limits.radial_kv
        if before.island[a] != before.island[b] or (zone[a] != zone[b] and not meshed):
            pairs.append(named(network, network.bus_device[[a, b]]))
    sources = network.is_source & (after.unit_on > before.unit_on)
    buses = network.unit_bus[sources & before.supplied[network.unit_bus]]
    pairs += [named(network, network.bus_device[[bus]]) for bus in buses]
    if not pairs and len(move.device.branches) > 1:
        ends = network.terminal_bus[move.device.terminals]
        ends = ends[before.supplied[ends] & after.on[move.device.terminals]]
        pairs = [named(network, network.bus_device[ends])] if len(ends) > 1 else []
    if pairs:
        text = f"It parallels two supplies at {pairs[0]}"
        if move.step.parallel_approved:
            yield Finding("safe", "approved_paralleling", f"{text}, as approved.")
        else:
            yield _danger("paralleling", f"{text}, without parallel_approved.")


def _phases(move: Move, limits: Limits) -> Iterator[Finding]:
    if not move.closing.size:
        return
    before, network = move.before, move.before.network
    if len(move.device.branches) > 1:
        # One winding is energised first, and the others then meet its voltage.
        terminals = network.switch_terminal[move.closing]
        first = terminals[before.supplied[network.terminal_bus[terminals]]][:1]
        if not before.supplied[network.ends[move.device.branches[0]]].all():
            closed = before.closed.copy()
            closed[move.closing[np.isin(terminals, first)]] = True
            before = replace(before, closed=closed)
    sources = network.is_source & (move.after.unit_on > before.unit_on)
    met = before.flow.voltage[before.circuit.unit_node[sources]]
    angles = np.append(
        before.degrees_across(_joining(replace(move, before=before))),
        np.abs(np.angle(met / network.unit_phase[sources], deg=True))[met != 0],
    )
    if (angle := angles.max(initial=0)) > limits.closing_angle:
        yield _danger("out_of_phase", f"The two sides are {angle:.0f}° out of phase.")


def _disconnectors(move: Move, limits: Limits) -> Iterator[Finding]:
    """Breakers open before disconnectors, and close after them."""
    network = move.before.network
    for switches, without, verb in (
        (move.opening, move.after, "break"),
        (move.closing, move.before, "make"),
    ):
        switches = switches[network.disconnector[switches]]
        if not switches.size:
            continue
        closed = without.closed.copy()
        closed[switches] = True
        carrying = replace(without, closed=closed)
        for switch in switches.tolist():
            amps = _amps_through(carrying, without, switch)
            if not amps <= limits.disconnector_amps:
                device = network.devices[network.switch_device[switch]]
                text = f"{device} is a disconnector, and would {verb} {amps:.1f} A."
                yield _danger("disconnector", text)


def _amps_through(state: State, opened: State, switch: int) -> float:
    network, flow = state.network, state.flow
    terminal = network.switch_terminal[switch]
    amps_per_unit = 1e3 / math.sqrt(3) / network.kv[network.terminal_bus[terminal]]
    if not flow.converged:
        return math.inf
    if network.is_terminal[terminal]:
        return abs(flow.current[terminal]) * amps_per_unit
    sides = opened.layout.node[network.ends[terminal // 2]]
    if sides[0] == sides[1]:
        # Closed switches still bridge it, as when a feeder changes busbars.
        return 0
    # It carries all that leaves one side, unless a unit there holds the voltage.
    for side in sides:
        inside = state.on & (opened.layout.node[network.terminal_bus] == side)
        units = inside[network.first_unit_terminal :]
        voltage = flow.voltage[state.layout.node[network.terminal_bus[terminal]]]
        if not voltage:
            return 0
        if not state.voltage_pu[units].any():
            power = (state.circuit.injection[units] @ abs(voltage) ** np.arange(3)).sum()
            leaving = flow.current[inside[: network.first_unit_terminal]].sum()
            return abs(leaving - np.conj(power / voltage)) * amps_per_unit
    return math.inf


def _fault_duty(move: Move) -> Iterator[Finding]:
    network = move.before.network
    if not (move.closing.size and np.isfinite(network.fault_rating_ka).any()):
        return
    now = fault_currents_ka(move.after)
    if not np.isfinite(now).all():
        yield Finding("cannot_assess", "fault_duty", "The fault currents cannot be worked out.")
    elif (now > network.fault_rating_ka).any():
        was = fault_currents_ka(move.before)
        share = now / network.fault_rating_ka * (now > was * (1 + 1e-6))
        if share[bus := share.argmax()] > 1:
            yield _danger(
                "fault_duty",
                f"A fault at {network.devices[network.bus_device[bus]]} would draw "
                f"{now[bus]:.1f} kA (before: {was[bus]:.1f} kA), and it is rated "
                f"{network.fault_rating_ka[bus]:g} kA.",
            )


def _reactive_limits(move: Move) -> Iterator[Finding]:
    """The power flow lets a generator hold any voltage, so its result is then too hopeful."""
    network = move.before.network
    if not move.after.voltage_pu[network.is_generator].any():
        return
    growth = move.after.excess_mvar - move.before.excess_mvar
    if growth[unit := growth.argmax()] > _MARGIN_MVAR:
        yield Finding(
            "risky",
            "reactive_limit",
            f"To hold its voltage, {network.devices[network.unit_device[unit]]} would be "
            f"{move.after.excess_mvar[unit]:.1f} Mvar beyond its range.",
        )


def _holders(move: Move) -> Iterator[Finding]:
    """The power flow gives a node one voltage, and takes any power from a source."""
    before, after, network = move.before, move.after, move.before.network
    if move.closing.size or move.device.unit is not None:
        growth = after.overruled_pu - before.overruled_pu
        if growth[unit := growth.argmax()] > _MARGIN_PU:
            device = network.devices[network.unit_device[unit]]
            text = f"{device} and another unit would hold the same busbar at different voltages."
            yield Finding("cannot_assess", "rival_set_points", text)
    if np.isfinite(network.most_mw[network.is_source]).any():
        growth = after.excess_mw - before.excess_mw
        if growth[unit := growth.argmax()] > _MARGIN_MW:
            yield Finding(
                "risky",
                "source_limit",
                f"{network.devices[network.unit_device[unit]]} would have to deliver "
                f"{after.excess_mw[unit]:.2f} MW more than it can.",
            )
