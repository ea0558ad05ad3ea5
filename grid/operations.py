"""The state that a step would leave, and the state that a confirmed change does leave."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gridwarden.events.dispatch import EQUIPMENT_STATES, GridChange, Step
from gridwarden.events.errors import InputError
from gridwarden.grid.network import Device, folded, unpacked
from gridwarden.grid.state import Mark, State

OPERATIONS = ("open", "close", "set_state", "earth", "unearth", "tap", "set_point")
_STATE_MARKS = {"cold_standby": Mark.COLD, "maintenance": Mark.MAINTENANCE}
_VOLTAGE_RANGE = (0.5, 1.5)
_MOST_MW = 1e6


def word(text: str | None) -> str:
    """`Cold standby` and `set-point` as their keywords."""
    return "_".join(folded(text or "").replace("-", " ").split())


def operate(state: State, step: Step) -> tuple[Device, State]:
    """Raises InputError for a step that cannot be carried out."""
    if not step.device:
        raise InputError("the command names no device")
    device, operation = state.network.device(step.device), word(step.operation)
    for declared in (step.cuts_load_mw, step.cuts_generation_mw):
        if declared is not None and not 0 <= declared < math.inf:
            raise InputError(f"{declared} MW cannot be cut off")
    if operation == "close" or (operation == "set_state" and word(step.state) == "running"):
        _check_nothing_is_set(state, device, step)
    match operation:
        case "open" | "close":
            return device, _switched(state, device, operation == "close")
        case "set_state":
            return device, _in_state(state, device, word(step.state))
        case "earth" | "unearth":
            return device, _marked(state, device, Mark.EARTHED, operation == "earth")
        case "tap":
            return device, _tapped(state, device, step.tap)
        case "set_point":
            _check_set_point(state, device, step)
            return device, _set(state, device, step.p_mw, step.q_mvar, step.voltage_pu)
    known = ", ".join(OPERATIONS)
    raise InputError(f"{(step.operation or '')[:40]!r} is not an operation; there are {known}")


def confirm(state: State | None, change: GridChange) -> State:
    """Raises InputError for a change that does not fit the grid."""
    if change.network is not None:
        return _loaded(change.network, state)
    if state is None:
        raise InputError(f"no grid {change.grid_id!r} has been loaded by then")
    if change.device is None:
        return _with_powers(state, change.powers) if change.powers else state
    device = state.network.device(change.device)
    if change.state:
        state = _in_state(state, device, change.state)
    elif change.closed is not None:
        state = _switched(state, device, change.closed)
    for mark, applied in (
        (Mark.EARTHED, change.earthed),
        (Mark.TAGGED, change.tagged),
        (Mark.FAULTED, change.faulted),
    ):
        if applied is not None:
            state = _marked(state, device, mark, applied)
    if change.tap is not None:
        state = _tapped(state, device, change.tap)
    if (change.p_mw, change.q_mvar, change.voltage_pu) != (None, None, None):
        state = _set(state, device, change.p_mw, change.q_mvar, change.voltage_pu)
    return state


def _loaded(packed: str, earlier: State | None) -> State:
    """No grid file records earths, tags or work in progress, so they outlast a reload."""
    state = State.as_imported(unpacked(packed))
    if earlier is not None:
        kept = earlier.marks & ~State.as_imported(earlier.network).marks & ~int(Mark.COLD)
        for index in np.flatnonzero(kept).tolist():
            old = earlier.network.devices[index]
            same = [d for d in state.network.devices if (d.id, d.name) == (old.id, old.name)]
            if not same:
                raise InputError(f"the new grid lacks {old}; clear its earth, tag or state first")
            state.marks[same[0].index] |= kept[index]
    return state


def _with(state: State, name: str, where: Any, value: Any) -> State:
    array = getattr(state, name).copy()
    array[where] = value
    return replace(state, **{name: array})


def _marked(state: State, device: Device, mark: Mark, applied: bool) -> State:
    marks = state.marks[device.index]
    return _with(state, "marks", device.index, marks | mark if applied else marks & ~int(mark))


def _switched(state: State, device: Device, closed: bool) -> State:
    """Opening plant opens its breakers, and disconnectors only at an end that has none."""
    network, switches = state.network, device.switches
    if not switches:
        raise InputError(f"{device} has no switch of its own; operate those around it")
    if closed:
        owners = [device.index, *network.terminal_device[network.switch_terminal[switches]]]
        state = _with(state, "marks", owners, state.marks[owners] & ~int(Mark.COLD))
    else:
        guarded = {network.switch_terminal[s] for s in switches if not network.disconnector[s]}
        switches = [
            switch
            for switch in switches
            if not (network.disconnector[switch] and network.switch_terminal[switch] in guarded)
        ]
    return _with(state, "closed", switches, closed)


def _in_state(state: State, device: Device, wanted: str) -> State:
    if wanted not in EQUIPMENT_STATES:
        raise InputError(f"set_state needs a state: {', '.join(EQUIPMENT_STATES)}")
    state = _marked(state, device, Mark.COLD | Mark.MAINTENANCE, False)
    if wanted in _STATE_MARKS:
        isolated = _with(state, "closed", device.switches, False)
        return _marked(isolated, device, _STATE_MARKS[wanted], True)
    if not device.switches:
        return state
    ready = _switched(state, device, True)
    return ready if wanted == "running" else _switched(ready, device, False)


def _tapped(state: State, device: Device, tap: float | None) -> State:
    branches = state.network.description.branches
    windings = [index for index in device.branches if len(branches[index].sections) > 1]
    if not windings:
        raise InputError(f"{device} has no tap changer")
    low = branches[windings[0]].lowest_tap
    high = low + min(len(branches[index].sections) for index in windings) - 1
    if tap is None or not low <= tap <= high or tap != int(tap):
        raise InputError(f"{device} needs a whole tap position from {low} to {high}")
    return _with(state, "taps", windings, int(tap) - low)


def _check_nothing_is_set(state: State, device: Device, step: Step) -> None:
    """Plant is closed at its setting on record, which a step that names another does not mean."""
    if step.tap is not None and state.network.transformer[device.branches].any():
        raise InputError(f"the tap of {device} needs a tap step of its own")
    if device.unit is not None and (step.p_mw, step.q_mvar, step.voltage_pu) != (None, None, None):
        raise InputError(f"{device} is closed at its values on record, so this step can set none")


def _check_set_point(state: State, device: Device, step: Step) -> None:
    if device.unit is None or state.network.is_load[device.unit]:
        raise InputError(f"{device} takes no set-point")
    if (step.p_mw, step.q_mvar, step.voltage_pu) == (None, None, None):
        raise InputError("set_point needs p_mw, q_mvar or voltage_pu")
    unit = state.network.description.units[device.unit]
    if step.q_mvar is not None and unit.voltage_pu:
        raise InputError(f"{device} holds a voltage, so its q_mvar cannot be set")
    if step.p_mw is not None and unit.role != "generator":
        raise InputError(f"the p_mw of {device} cannot be set")
    for value, (low, high), name in (
        (step.p_mw, unit.p_range, "MW"),
        (step.q_mvar, unit.q_range, "Mvar"),
    ):
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if value is not None and not low <= value <= high:
            raise InputError(f"{device} runs from {low:g} to {high:g} {name}, not at {value:g}")


def _unit(device: Device, *powers: float | None) -> int:
    if device.unit is None:
        raise InputError(f"{device} is neither a load nor a generator")
    if not all(abs(power or 0) < _MOST_MW for power in powers):
        raise InputError(f"the power of {device} is beyond belief; is it in MW and Mvar?")
    return device.unit


def _set(
    state: State, device: Device, p_mw: float | None, q_mvar: float | None, voltage: float | None
) -> State:
    unit, (low, high) = _unit(device, p_mw, q_mvar), _VOLTAGE_RANGE
    if voltage is not None and not state.voltage_pu[unit]:
        raise InputError(f"{device} does not control its voltage")
    if voltage is not None and not low <= voltage <= high:
        raise InputError(f"voltage_pu must be from {low} to {high}, not {voltage:g}")
    for name, value in (("p_mw", p_mw), ("q_mvar", q_mvar)):
        if value is not None:
            state = _with(state, name, unit, value * _sign(state, unit))
    return state if voltage is None else _with(state, "voltage_pu", unit, voltage)


def _sign(state: State, unit: int) -> int:
    return -1 if state.network.description.units[unit].battery else 1


def _with_powers(state: State, powers: dict[str, float | tuple[float, float]]) -> State:
    p_mw, q_mvar = state.p_mw.copy(), state.q_mvar.copy()
    for reference, power in powers.items():
        p, q = power if isinstance(power, tuple) else (power, None)
        unit = _unit(state.network.device(reference), p, q)
        sign = _sign(state, unit)
        p_mw[unit], q_mvar[unit] = p * sign, q_mvar[unit] if q is None else q * sign
    return replace(state, p_mw=p_mw, q_mvar=q_mvar)
