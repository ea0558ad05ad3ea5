"""Registers sent in the wrong unit: found from healthy readings, and undone in faulty ones too.

A scale is a power of ten. It changes only on a reading that it would make a healthy one.
"""

from typing import Any

import numpy as np

from gridwarden.agents.kernels import kernel
from gridwarden.agents.meters import trace
from gridwarden.agents.meters.standards import in_band
from gridwarden.agents.meters.values import (
    AMPERES_SCALED,
    I_NEUTRAL,
    I_RESIDUAL,
    IA,
    LEAKAGE_AMPERES,
    MOST_AMPERES,
    P_KW,
    PF,
    UA,
)

_POWERS = 0, 1, 2, 3, -3, -2, -1
LOADED_AMPERES = 0.5
FAULT_AMPERES = 200
# How far a load that goes on as usual moves between readings.
_USUAL_RATIO, _SAME_RATIO = 2.5, 1.6
_TYPICAL_AMPERES = 10
# Below these, power and power factor are too coarse to check the currents by.
_LEAST_KW, _LEAST_POWER_FACTOR = 0.02, 0.3
_POWER_DECADES = 0.1
_UNTOLD = 99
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
def _excess_over_power(values: np.ndarray, i: int) -> int:
    """The power of ten by which volts times amperes exceed the power that the meter gives."""
    watts, kilowatts, factor = 0.0, abs(values[P_KW, i]), abs(values[PF, i])
    for phase in range(3):
        if values[UA + phase, i] > 0:
            watts += values[UA + phase, i] * abs(values[IA + phase, i]) * factor
    if not (watts > 0 and kilowatts >= _LEAST_KW and factor >= _LEAST_POWER_FACTOR):
        return _UNTOLD
    decades = np.log10(watts / 1000 / kilowatts)
    return round(decades) if abs(decades - round(decades)) <= _POWER_DECADES else _UNTOLD


@kernel
def _supplied(level: np.void, values: np.ndarray, i: int, power: int) -> bool:
    """Whether a voltage that has shrunk is no dead line or short circuit, going by the load."""
    amperes, usual = highest_of(values, IA, i), level["amperes"]
    excess = _excess_over_power(values, i)
    if power >= 0:
        return amperes != 0 or usual < LOADED_AMPERES
    if excess == power:
        return True
    if level["live"]:
        goes_on = max(usual / _USUAL_RATIO, LOADED_AMPERES) <= amperes <= usual * _USUAL_RATIO
        return goes_on and (excess != 0 or power < -1)
    # Kilovolts, unless nothing flows: few meters resolve a dead line's voltage to a millivolt.
    hundredths = 100 * highest_of(values, UA, i)
    return power == -3 and (amperes != 0 or abs(hundredths - round(hundredths)) > 0.05)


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


@kernel
def _jumped_alike(last: np.void, values: np.ndarray, i: int, power: int) -> bool:
    """Whether every current, the residual one too, grew by one power of ten."""
    loaded = 0
    for phase in range(3):
        if trace.amperes(last, phase) >= LOADED_AMPERES:
            ratio = abs(values[IA + phase, i]) / trace.amperes(last, phase) / 10.0**power
            if not 1 / _SAME_RATIO <= ratio <= _SAME_RATIO:
                return False
            loaded += 1
    residual = abs(values[I_RESIDUAL, i]) / 10.0**power
    return loaded + power > 2 and residual <= _USUAL_RATIO * (trace.residual(last) + 0.001)


@kernel
def _is_healthy(values: np.ndarray, i: int, expected: np.void) -> bool:
    healthy = True
    for phase in range(3):
        if expected["phases"] >> phase & 1:
            healthy &= in_band(values[UA + phase, i], expected["lowest"], expected["highest"])
    return healthy


@kernel
def _amperes_scale(window: np.void, values: np.ndarray, i: int, expected: np.void) -> int:
    last, most = window["traces"][window["last"]], highest_of(values, IA, i)
    before, residual = trace.highest_amperes(last), abs(values[I_RESIDUAL, i])
    comparable = before >= LOADED_AMPERES and most > 0 and not expected["moved"]
    jump = min(round(np.log10(most / before)), 3) if comparable else 0
    scale, excess = window["amperes_scale"] + 0, _excess_over_power(values, i)
    healthy, volts_scale = _is_healthy(values, i, expected), expected["scale"] + 0
    if healthy and 0 < excess <= 3:
        return excess
    if volts_scale != window["volts_scale"]:
        if volts_scale <= 0:
            return 0
        if comparable:
            return volts_scale if jump > 0 and jump >= volts_scale - 1 else max(jump, 0)
        modest = 0 < most <= _TYPICAL_AMPERES * 10 ** (volts_scale / 2)
        return 0 if modest and not residual >= LEAKAGE_AMPERES / 3 else volts_scale
    if not healthy:
        return scale
    if residual >= LEAKAGE_AMPERES:
        return jump if not scale and jump > 0 and _jumped_alike(last, values, i, jump) else scale
    return 0 if not volts_scale and comparable and jump <= 0 and not 0 < excess <= 3 else scale


@kernel
def rescale_amperes(window: np.void, values: np.ndarray, i: int, expected: np.void) -> int:
    """Bring a reading's currents to amperes and drop impossible ones. Gives its problems.

    They are scaled if the power says so, if they jump as the voltages do, or if they all jump by
    one power of ten, which would pass for leakage.
    """
    scale = _amperes_scale(window, values, i, expected)
    window["volts_scale"], window["amperes_scale"] = expected["scale"], scale
    problems = AMPERES_SCALED if scale else 0
    for field in (IA, IA + 1, IA + 2, I_RESIDUAL, I_NEUTRAL):
        values[field, i] /= 10.0**scale
        if abs(values[field, i]) > MOST_AMPERES:
            values[field, i], problems = np.nan, problems | 1 << field
    return problems
