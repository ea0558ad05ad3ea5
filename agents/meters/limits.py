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
from gridwarden.agents.meters.levels import BAND
from gridwarden.agents.meters.registry import SINGLE_PHASE, THREE_WIRE

INTERRUPTION_PU = 0.1
GROSS_LOW_PU = 0.75
GROSS_HIGH_PU = 1.2
_COLLAPSE_PU = 0.5
_SHORT_SAG_PU = 0.85
_HYSTERESIS_PU = 0.015
_SURGE_RATIO = 4
_SURGE_AMPERES = 200
# The trip currents of residual-current devices that guard against shock, and against fire.
LEAKAGE_AMPERES = np.float32(0.03)
GROSS_LEAKAGE_AMPERES = np.float32(0.3)
_STANDING_LEAKAGE_SHARE = 0.002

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
def _voltage_faults(reading: np.ndarray, phases: np.void, expected: np.void) -> int:
    """The kinds of fault that could give a reading with a phase outside the band."""
    low, high = reading[f.LOWEST], reading[f.HIGHEST]
    surge = reading[f.SURGE] >= _SURGE_RATIO or (
        np.isnan(reading[f.SURGE]) and reading[f.CURRENT] >= _SURGE_AMPERES
    )
    if surge and low < _COLLAPSE_PU:
        return 1 << SHORT_CIRCUIT
    if high < INTERRUPTION_PU:
        return 1 << (SUPPLY_LOSS if phases["known"] == expected["phases"] else PHASE_LOSS)
    if not phases["low"]:
        return 1 << OVERVOLTAGE

    kinds = (surge and low < _SHORT_SAG_PU) << SHORT_CIRCUIT
    if phases["high"]:
        if low < INTERRUPTION_PU:
            return 1 << SHORT_CIRCUIT | (high < GROSS_HIGH_PU) << PHASE_LOSS
        return kinds | 1 << LOST_NEUTRAL | (low < _COLLAPSE_PU) << SHORT_CIRCUIT
    if expected["wiring"] != SINGLE_PHASE and low < GROSS_LOW_PU:
        # Losing the common phase of a three-wire meter halves both of its voltages.
        if high >= GROSS_LOW_PU or expected["wiring"] == THREE_WIRE:
            kinds |= 1 << PHASE_LOSS
        if high >= GROSS_LOW_PU and low < _COLLAPSE_PU:
            return kinds
    return kinds | 1 << UNDERVOLTAGE


@kernel
def judge(
    features: np.ndarray, phases: np.ndarray, expectations: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Give each reading the class with the best log score among those that the limits admit."""
    judgements = np.zeros(len(features), JUDGEMENT)
    for i in range(len(features)):
        judged, low, high = judgements[i], features[i, f.LOWEST], features[i, f.HIGHEST]
        residual, admitted = features[i, f.RESIDUAL], 1 << NORMAL
        if residual >= LEAKAGE_AMPERES:
            standing = features[i, f.RESIDUAL_SHARE] < _STANDING_LEAKAGE_SHARE
            judged["gross_leak"] = residual >= GROSS_LEAKAGE_AMPERES and not standing
            judged["leaking"] = judged["gross_leak"] or scores[i, LEAKAGE] > scores[i, NORMAL]
            admitted = 1 << LEAKAGE | (not judged["gross_leak"]) << NORMAL

        if phases[i]["low"] | phases[i]["high"]:
            admitted = _voltage_faults(features[i], phases[i], expectations[i])
            label = -1
            for kind in range(len(CLASSES)):
                if admitted >> kind & 1 and (label < 0 or scores[i, kind] > scores[i, label]):
                    label = kind
            judged["gross"] = label > OVERVOLTAGE or low < GROSS_LOW_PU or high >= GROSS_HIGH_PU
        elif judged["leaking"]:
            label = LEAKAGE
        else:
            label = NORMAL if phases[i]["known"] or residual == residual else UNKNOWN
        judged["label"], judged["admitted"] = label, admitted
        judged["calm"] = low >= 1 - BAND + _HYSTERESIS_PU and high <= 1 + BAND - _HYSTERESIS_PU
    return judgements
