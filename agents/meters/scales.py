"""Voltages sent in the wrong unit: found from healthy readings, and undone in faulty ones too.

A scale is a power of ten. It changes only on a reading that it would make a healthy one.
"""

from typing import Any

import numpy as np

from gridwarden.agents.kernels import kernel
from gridwarden.agents.meters.standards import in_band
from gridwarden.agents.meters.values import (
    IA,
    P_KW,
    PF,
    UA,
)

_POWERS = 0, 1, 2, 3, -3, -2, -1
IDLE_AMPERES, LOADED_AMPERES = 0.1, 0.5
FAULT_AMPERES = 200
# How far a load that goes on as usual moves between readings.
USUAL_RATIO = 2.5
# Below these, power and power factor are too coarse to check the currents by.
LEAST_KW, _LEAST_POWER_FACTOR = np.float32(0.02), 0.3
# How far the power may miss, and how much more if the power factor could be anything from 0.5.
_POWER_DECADES, _POWER_FACTOR_DECADES = 0.15, 0.15
UNTOLD = 99
# A tenth of these would pass for the level behind a voltage transformer.
_HEAVY_INDUSTRY = 660, 760


@kernel
def highest_of(values: np.ndarray, first: int, i: int) -> Any:
    """The greatest magnitude of three phases, or -1 if none is known."""
    most = np.float32(-1)
    for field in range(first, first + 3):
        most = abs(values[field, i]) if abs(values[field, i]) > most else most
    return most


@kernel
def excess_over_power(values: np.ndarray, i: int) -> int:
    """The power of ten by which volts times amperes exceed the power that the meter gives."""
    watts, kilowatts, factor = 0.0, abs(values[P_KW, i]), abs(values[PF, i])
    above = _POWER_DECADES
    if np.isnan(factor):
        factor, above = 1, above + _POWER_FACTOR_DECADES
    for phase in range(3):
        if values[UA + phase, i] > 0:
            watts += values[UA + phase, i] * abs(values[IA + phase, i]) * factor
    if not (watts > 0 and kilowatts >= LEAST_KW and factor >= _LEAST_POWER_FACTOR):
        return UNTOLD
    decades = np.log10(watts / 1000 / kilowatts)
    return round(decades) if -_POWER_DECADES <= decades - round(decades) <= above else UNTOLD


@kernel
def _has_finer_digits(values: np.ndarray, i: int, steps_per_volt: int) -> bool:
    for phase in range(3):
        steps = steps_per_volt * values[UA + phase, i]
        if abs(steps - np.rint(steps)) > 0.005:
            return True
    return False


@kernel
def _goes_on(usual: float, amperes: float) -> bool:
    return max(usual / USUAL_RATIO, LOADED_AMPERES) <= amperes <= usual * USUAL_RATIO


@kernel
def _must_be_kilovolts(level: np.void, values: np.ndarray, i: int) -> bool:
    """However faulty a reading under one volt may be, no load runs on that."""
    amperes, excess = highest_of(values, IA, i), excess_over_power(values, i)
    runs = _goes_on(level["amperes"], amperes) or (level["scale"] == -3 and amperes > IDLE_AMPERES)
    return excess == -3 or (runs and excess != 0 and _has_finer_digits(values, i, 100))


@kernel
def _supplied(level: np.void, values: np.ndarray, i: int, power: int) -> bool:
    """Whether a voltage that has shrunk is no dead line or short circuit, going by the load."""
    amperes, usual = highest_of(values, IA, i), level["amperes"]
    excess = excess_over_power(values, i)
    if power >= 0:
        return amperes != 0 or usual < LOADED_AMPERES
    if excess == power:
        return True
    if level["live"]:
        goes_on = _goes_on(usual, amperes)
        stopped = 0 <= amperes < IDLE_AMPERES and usual >= LOADED_AMPERES
        if goes_on or stopped or power == -1:
            return goes_on and (excess != 0 or power < -1)
        # With no load to go by, digits that a dead line's voltage would not have.
        return _has_finer_digits(values, i, 10 if power == -3 else 100)
    # Kilovolts, unless nothing flows: few meters resolve a dead line's voltage to a millivolt.
    return power == -3 and (amperes != 0 or _has_finer_digits(values, i, 100))


@kernel
def _fitting_power(
    level: np.void, values: np.ndarray, i: int, lowest: float, highest: float
) -> int:
    """The scale that makes a reading healthy; failing that the meter's, once that is sure."""
    high, scale = highest_of(values, UA, i), level["scale"] + 0
    fallback = scale if level["scale_is_sure"] else 0
    if in_band(high / 10.0**scale, lowest, highest):
        return scale
    if not lowest and _HEAVY_INDUSTRY[0] < high < _HEAVY_INDUSTRY[1]:
        return fallback
    if high < 1 and _must_be_kilovolts(level, values, i):
        return -3
    for power in _POWERS:
        if not in_band(high / 10.0**power, lowest, highest):
            continue
        for phase in range(3):
            volts = values[UA + phase, i]
            # One wild phase beside a healthy one is no change of unit, nor is a lopsided collapse.
            if power > scale and in_band(volts / 10.0**scale, lowest, highest):
                return fallback
            if power < scale and volts > 0 and not in_band(volts / 10.0**power, lowest, highest):
                return fallback
        if power > scale or _supplied(level, values, i, power):
            return power
    return fallback


@kernel
def rescale_volts(
    level: np.void, values: np.ndarray, i: int, lowest: float, highest: float, learning: bool
) -> int:
    """Bring a reading's voltages to volts, and give the scale that they had."""
    if highest_of(values, UA, i) <= 0:
        return 0 + level["scale"]
    power = _fitting_power(level, values, i, lowest, highest)
    if learning:
        level["scale_is_sure"], level["scale"] = power == level["scale"], power
    for phase in range(3):
        values[UA + phase, i] /= 10.0**power
    return power
