"""Currents sent in the wrong unit, found from the power, from a jump or from their size."""

import numpy as np

from gridwarden.agents.kernels import kernel
from gridwarden.agents.meters import trace
from gridwarden.agents.meters.scales import (
    FAULT_AMPERES,
    IDLE_AMPERES,
    LOADED_AMPERES,
    UNTOLD,
    USUAL_RATIO,
    excess_over_power,
    highest_of,
)
from gridwarden.agents.meters.values import (
    AMPERES_SCALED,
    I_NEUTRAL,
    I_RESIDUAL,
    IA,
    LEAKAGE_AMPERES,
    MOST_AMPERES,
    PF,
)

_SAME_RATIO = 1.6
# The last is the largest rating of low-voltage switchgear.
_TYPICAL_AMPERES, _UNLIKELY_AMPERES, _MOST_LASTING_AMPERES = 10, 2000, 6300
# Just under the milliampere that sensors resolve.
_FINEST_RESIDUAL = 0.00095
TRUSTED = 12
"""Readings in which the power must be a tenth of what it should, to undo one in which it agreed."""


@kernel
def _jumped_alike(last: np.void, values: np.ndarray, i: int, power: int, ratio: float) -> bool:
    """Whether every current, the residual one too, grew by one power of ten, within `ratio`."""
    loaded = 0
    for phase in range(3):
        if trace.amperes(last, phase) >= LOADED_AMPERES:
            grown = abs(values[IA + phase, i]) / trace.amperes(last, phase) / 10.0**power
            if not 1 / ratio <= grown <= ratio:
                return False
            loaded += 1
    residual = abs(values[I_RESIDUAL, i]) / 10.0**power
    return loaded + power > 2 and not residual > USUAL_RATIO * (trace.residual(last) + 0.001)


@kernel
def _scale_by_power(window: np.void, values: np.ndarray, i: int, grown: float) -> int:
    """Once power and currents have agreed, the currents must leap or the mismatch last."""
    scale, excess = window["amperes_scale"] + 0, excess_over_power(values, i)
    if not 0 <= excess <= 3:
        return UNTOLD
    if excess <= scale:
        return excess if excess == scale or window["trust"] else UNTOLD
    if grown >= 10.0**excess / (2 * USUAL_RATIO) and not np.isnan(values[PF, i]):
        return excess
    if grown >= 10.0**excess / USUAL_RATIO:
        return excess
    # An idle site's power factor, or one that exports on some phases, can be a tenth.
    if excess == 1 and np.isnan(values[PF, i]):
        return UNTOLD
    window["trust"] = max(window["trust"] - excess**2, 0)
    return UNTOLD if window["trust"] else excess


@kernel
def _scale_by_jump(
    window: np.void, values: np.ndarray, i: int, expected: np.void, grown: float, steady: bool
) -> int:
    last, most = window["traces"][window["last"]], highest_of(values, IA, i)
    residual, comparable = abs(values[I_RESIDUAL, i]), grown > 0
    jump = min(round(np.log10(grown)), 3) if comparable else 0
    scale, volts_scale = window["amperes_scale"] + 0, expected["scale"] + 0
    if volts_scale != window["volts_scale"] and max(volts_scale, window["volts_scale"]) > 0:
        if volts_scale <= 0:
            return 0
        if comparable and trace.highest_amperes(last) >= LOADED_AMPERES:
            return volts_scale if jump > 0 and jump >= volts_scale - 1 else max(jump, 0)
        modest = 0 < most <= _TYPICAL_AMPERES * 10 ** (volts_scale / 2)
        return 0 if modest and not residual >= LEAKAGE_AMPERES / 3 else volts_scale
    if not (steady and comparable):
        return scale
    if scale:
        would_leak = residual >= LEAKAGE_AMPERES and window["residual_scale"] > 0
        return scale if jump > 0 or volts_scale > 0 or would_leak else 0
    lasts = jump <= 0 and window["healthy"] >> window["last"] & 1
    if most > _MOST_LASTING_AMPERES and lasts and excess_over_power(values, i) != 0:
        return 2 if residual % 1 > 0 else 3
    # A machine that starts at an idle site makes such a jump too, so there must be more to it.
    vouched = most < _UNLIKELY_AMPERES and excess_over_power(values, i) == 0
    heavy = jump > 1 and most >= FAULT_AMPERES and not vouched
    would_leak = residual >= max(LEAKAGE_AMPERES, USUAL_RATIO * trace.residual(last))
    if jump <= 0 or not (heavy or would_leak):
        return 0
    ratio = _SAME_RATIO if jump == 1 or vouched else USUAL_RATIO
    return jump * _jumped_alike(last, values, i, jump, ratio)


@kernel
def _settle_residual_scale(window: np.void, residual: float, before: float) -> None:
    """Residual current has its own sensor, whose register may be right beside scaled ones."""
    scale = window["amperes_scale"]
    too_fine = residual < min(_FINEST_RESIDUAL * 10.0**scale, LEAKAGE_AMPERES)
    window["residual_scale"] = 0 if too_fine or residual < _SAME_RATIO * before else scale


@kernel
def rescale_amperes(
    window: np.void, values: np.ndarray, i: int, expected: np.void, steady: bool
) -> int:
    """Bring a reading's currents to amperes and drop impossible ones. Gives its problems.

    They are scaled if the power says so, if they jump as the voltages do, or if they all jump by
    one power of ten. `steady` voltages are healthy or have not moved, as they would in a short.
    """
    last, was = window["traces"][window["last"]], window["amperes_scale"] + 0
    before, residual = trace.highest_amperes(last), abs(values[I_RESIDUAL, i])
    comparable = before >= IDLE_AMPERES and not expected["moved"]
    grown = highest_of(values, IA, i) / before if comparable else np.nan
    scale = _scale_by_power(window, values, i, grown) if steady else UNTOLD
    told = scale != UNTOLD
    if not told or not scale | was:  # the power may have jumped with them
        by_jump = _scale_by_jump(window, values, i, expected, grown, steady)
        told, scale = told and not by_jump, by_jump
    window["trust"] = TRUSTED if told else window["trust"] * (scale == was)
    window["volts_scale"], window["amperes_scale"] = expected["scale"], scale

    leapt = grown >= 10.0**scale / (2 * USUAL_RATIO)
    if scale != was:
        window["residual_scale"] = -1 if scale else 0
        if scale > was and not leapt:  # the baseline was in that unit too
            window["healthy"] = window["standing_leakage"] = 0
    if window["residual_scale"] < 0 and residual > 0:
        _settle_residual_scale(window, residual, trace.residual(last) if leapt else 0.0)

    problems = AMPERES_SCALED if scale else 0
    for field in (IA, IA + 1, IA + 2, I_RESIDUAL, I_NEUTRAL):
        if scale:
            values[field, i] /= 10.0 ** (window["residual_scale"] if field == I_RESIDUAL else scale)
        if abs(values[field, i]) > MOST_AMPERES:
            values[field, i], problems = np.nan, problems | 1 << field
    return problems
