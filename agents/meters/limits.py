"""Hard limits say whether there is a fault and which kinds are possible; the model picks one."""

import numpy as np

from gridwarden.agents.kernels import kernel
from gridwarden.agents.meters import features as f
from gridwarden.agents.meters.kinds import (
    CLASSES,
    LEAKAGE,
    LOST_NEUTRAL,
    NORMAL,
    OVERVOLTAGE,
    PHASE_LOSS,
    SHORT_CIRCUIT,
    SUPPLY_LOSS,
    UNDERVOLTAGE,
    UNKNOWN,
)
from gridwarden.agents.meters.registry import THREE_WIRE
from gridwarden.agents.meters.standards import BAND
from gridwarden.agents.meters.values import LEAKAGE_AMPERES

INTERRUPTION_PU = 0.1
GROSS_LOW_PU = 0.75
GROSS_HIGH_PU = 1.2
_COLLAPSE_PU = 0.5
_SHORT_SAG_PU = 0.85
_HYSTERESIS_PU = 0.015
# From one reading to the next: more than load usually moves a voltage, and more than it ever does.
_ABRUPT_STEP_PU = 0.04
_SHORT_STEP_PU = 0.08
_UNMOVED = 0.015
_UNCHANGED_RESIDUAL = 1.25
_DOUBLED = 2
_SURGE_RATIO = 4
_LEAST_SURGE_AMPERES = 15
_HEAVY_AMPERES = 200
GROSS_LEAKAGE_AMPERES = np.float32(0.3)

JUDGEMENT = np.dtype(
    [
        ("label", "u1"),
        ("admitted", "u1"),  # one bit for each class that the limits left to the model
        ("gross", "?"),  # a voltage fault that need not persist
        ("calm", "?"),  # inside the band by more than the hysteresis
        ("leaking", "?"),  # can hold beside an over- or under-voltage
        ("gross_leak", "?"),
    ]
)


@kernel
def _surges(reading: np.ndarray) -> bool:
    if np.isnan(reading[f.SURGE]):
        return reading[f.CURRENT] >= _HEAVY_AMPERES
    return reading[f.SURGE] >= _SURGE_RATIO and reading[f.CURRENT] >= _LEAST_SURGE_AMPERES


@kernel
def _must_be_short(reading: np.ndarray, phases: np.void) -> bool:
    if reading[f.CURRENT] >= _HEAVY_AMPERES:
        # Without a baseline, a heavy current may be a large site's usual load.
        sag = GROSS_LOW_PU if np.isnan(reading[f.SURGE]) else _SHORT_SAG_PU
        return _surges(reading) and reading[f.LOWEST] < sag
    # A lost neutral, too, lowers the phase that takes on load, but it raises another.
    return _surges(reading) and reading[f.LOWEST] < _COLLAPSE_PU and not phases["high"]


@kernel
def _may_be_short(reading: np.ndarray, unbalanced: bool, three_wire: bool) -> bool:
    low = reading[f.LOWEST]
    if _surges(reading) and (low < _SHORT_SAG_PU or reading[f.CURRENT] >= _HEAVY_AMPERES):
        return True
    # Upstream, fault current returns by the neutral or another phase, and so moves the others.
    # One of a three-wire meter's voltages can escape that.
    spreads = reading[f.OTHERS_MOVED] >= _UNMOVED or (three_wire and low < GROSS_LOW_PU)
    own_load = reading[f.SURGE] >= _DOUBLED
    deep = low < _SHORT_SAG_PU or (reading[f.STEP] >= _SHORT_STEP_PU and not own_load)
    return unbalanced and spreads and deep


@kernel
def _voltage_faults(reading: np.ndarray, phases: np.void, expected: np.void) -> int:
    """The kinds of fault that could give a reading with a phase outside the band."""
    low, high = reading[f.LOWEST], reading[f.HIGHEST]
    if _must_be_short(reading, phases):
        return 1 << SHORT_CIRCUIT
    if high < INTERRUPTION_PU:
        return 1 << (SUPPLY_LOSS if phases["known"] == expected["phases"] else PHASE_LOSS)

    # A voltage that drifted a little over the edge has no cause but load or the supply.
    both_sides = phases["low"] != 0 and phases["high"] != 0
    abrupt = reading[f.STEP] >= _ABRUPT_STEP_PU or low < GROSS_LOW_PU or both_sides
    unbalanced = abrupt and high - low > f.UNBALANCED_PU
    three_wire = expected["wiring"] == THREE_WIRE
    kinds = (unbalanced and not three_wire and reading[f.OTHERS_MOVED] >= _UNMOVED) << LOST_NEUTRAL
    if not phases["low"]:
        return kinds | 1 << OVERVOLTAGE

    kinds |= _may_be_short(reading, unbalanced, three_wire) << SHORT_CIRCUIT
    if both_sides:
        kinds |= (low < INTERRUPTION_PU and high < GROSS_HIGH_PU) << PHASE_LOSS
        return kinds or 1 << OVERVOLTAGE
    # Losing the common phase of a three-wire meter halves both of its voltages.
    kinds |= (low < GROSS_LOW_PU and (unbalanced or three_wire)) << PHASE_LOSS
    return kinds | (low >= _COLLAPSE_PU or high < GROSS_LOW_PU) << UNDERVOLTAGE


@kernel
def in_doubt(features: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """The readings whose scores `judge` reads. The limits alone say that the others are normal."""
    positions, count = np.empty(len(features), np.int64), 0
    for i in range(len(features)):
        positions[count] = i
        count += (
            phases[i]["low"] | phases[i]["high"] != 0 or features[i, f.RESIDUAL] >= LEAKAGE_AMPERES
        )
    return positions[:count]


@kernel
def judge(
    features: np.ndarray, phases: np.ndarray, expectations: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Give each reading the class with the best log score among those that the limits admit."""
    judgements = np.zeros(len(features), JUDGEMENT)
    for i in range(len(features)):
        judged, low, high = judgements[i], features[i, f.LOWEST], features[i, f.HIGHEST]
        residual, admitted = features[i, f.RESIDUAL], 1 << NORMAL
        outside_band = phases[i]["low"] | phases[i]["high"] != 0
        if residual >= LEAKAGE_AMPERES:
            # A site leaks no less by design when its load falls at night.
            standing = (
                features[i, f.RESIDUAL_SHARE] < f.STANDING_SHARE
                or features[i, f.RESIDUAL_RISE] < _DOUBLED
            )
            certain = residual >= f.CERTAIN_LEAKAGE_AMPERES and not standing
            unchanged = features[i, f.RESIDUAL_RISE] < _UNCHANGED_RESIDUAL
            likely = scores[i, LEAKAGE] > scores[i, NORMAL] and not unchanged
            if outside_band:  # where the model has seen neither class
                likely = not standing
            judged["gross_leak"] = certain and residual >= GROSS_LEAKAGE_AMPERES
            judged["leaking"] = certain or likely
            admitted = (not unchanged) << LEAKAGE | (not certain) << NORMAL

        if outside_band:
            admitted = _voltage_faults(features[i], phases[i], expectations[i])
            label = -1
            for kind in range(len(CLASSES)):
                if admitted >> kind & 1 and (label < 0 or scores[i, kind] > scores[i, label]):
                    label = kind
            # Whatever the model calls a slight excursion, it must persist.
            both_sides = phases[i]["low"] != 0 and phases[i]["high"] != 0
            plain = both_sides or (label == SHORT_CIRCUIT and _surges(features[i]))
            judged["gross"] = plain or low < GROSS_LOW_PU or high >= GROSS_HIGH_PU
        elif judged["leaking"]:
            label = LEAKAGE
        else:
            label = NORMAL if phases[i]["known"] or residual == residual else UNKNOWN
        judged["label"], judged["admitted"] = label, admitted
        judged["calm"] = low >= 1 - BAND + _HYSTERESIS_PU and high <= 1 + BAND - _HYSTERESIS_PU
    return judgements
