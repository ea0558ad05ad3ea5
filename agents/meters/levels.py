"""The voltage and phases that a meter should show: as registered, or from its own history."""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.meters.registry import FOUR_WIRE, SINGLE_PHASE, SPLIT_PHASE, THREE_WIRE
from gridwarden.agents.meters.values import LEVEL_UNKNOWN, PHASE_NEVER_LIVE, UA
from gridwarden.agents.timeline import LATE

# Standard levels in families that one voltage can fit together, the commonest family first.
_FAMILIES = (
    (220, 230, 240),
    (100, 110, 120, 127),
    (57.7, 63.5),
    (380, 400, 415),
    (277,),
    (480,),
    (347,),
)
_VOLTS = np.array([volts for family in _FAMILIES for volts in family], np.float32)
_FAMILY = np.array([number for number, family in enumerate(_FAMILIES) for _ in family])
_MAINS_120, _MAINS_277 = 1, 4
# 100 or 110 V behind voltage transformers, and the line voltages.
_BETWEEN_LINES = _MAINS_120, 3, 5

BAND = 0.1
SETTLING_READINGS = 8
_LIVE_VOLTS = 20
_TRUSTED_READINGS = 3
_CONNECTED_PER_UNIT = 0.75
_STEADY_RATIO = 1.15
_FAULTED_BAND = 0.4
_IMPOSSIBLE_PER_UNIT = 2.5
A, B, C = 1, 2, 4

LEVEL = np.dtype(
    [
        ("lowest", "f4"),
        ("highest", "f4"),
        ("family", "u1"),
        ("support", "u1"),
        ("doubt", "u1"),
        ("live", "u1"),
    ],
    align=True,
)
EXPECTATION = np.dtype(
    [
        # The nominal voltages that fit; under-voltage is judged on one, over-voltage on the other.
        ("lowest", "f4"),
        ("highest", "f4"),
        ("phases", "u1"),
        ("wiring", "u1"),
    ],
    align=True,
)


@kernel
def _fit(volts: float, band: float) -> tuple[int, float, float]:
    """The commonest family with a level within `band`, and its lowest and highest such levels."""
    family, lowest, highest = -1, 0.0, 0.0
    for level in range(len(_VOLTS)):
        if abs(volts / _VOLTS[level] - 1) <= band and family in (-1, _FAMILY[level]):
            lowest = lowest if lowest else _VOLTS[level]
            family, highest = _FAMILY[level], _VOLTS[level]
    return family, lowest, highest


@kernel
def _settle(level: np.void, volts: float) -> None:
    """Learn from one steady reading. The range only widens, and only from readings inside it."""
    family, lowest, highest = _fit(volts, BAND)
    if family < 0:
        return
    if (1 - BAND) * level["lowest"] <= volts <= (1 + BAND) * level["highest"]:
        level["support"], level["doubt"] = level["support"] + 1, 0
        if family == level["family"]:
            level["lowest"] = min(level["lowest"], lowest)
            level["highest"] = max(level["highest"], highest)
        return
    # A meter first seen during a fault may seem to have a rarer level than it has. That is far
    # likeliest of 277 V, which is what an over-voltage at 230 V looks like.
    trusted = SETTLING_READINGS if level["family"] == _MAINS_277 else _TRUSTED_READINGS
    outvoting = family < level["family"] and level["support"] < trusted
    level["doubt"] = level["doubt"] + 1 if outvoting else 0
    if not level["support"] or level["doubt"] > level["support"]:
        level["family"], level["support"], level["doubt"] = family, 1, 0
        level["lowest"], level["highest"] = lowest, highest


@kernel
def _assume(level: np.void, ua: float, ub: float, uc: float) -> tuple[float, float]:
    """The level of a meter that has not settled; zeros if its voltage fits none."""
    count, total, low, high = 0, 0.0, np.inf, 0.0
    for volts in (ua, ub, uc):
        if volts >= _LIVE_VOLTS:
            count, total, low, high = count + 1, total + volts, min(low, volts), max(high, volts)
    if count and high <= _STEADY_RATIO * low:
        _settle(level, total / count)
    if level["support"]:
        return level["lowest"], level["highest"]
    if count == 0:
        return _VOLTS[0], _VOLTS[2]  # dead at any level
    return _fit(total - low - high if count == 3 else total / count, _FAULTED_BAND)[1:]


@kernel
def _guess_wiring(live: int, family: int) -> int:
    if live in (A, B, C):
        return SINGLE_PHASE
    if live == A | B and family == _MAINS_120:
        return SPLIT_PHASE
    if live == A | C and family in _BETWEEN_LINES:
        return THREE_WIRE
    return FOUR_WIRE


@kernel
def expect(
    levels: np.ndarray,
    rows: np.ndarray,
    admissions: np.ndarray,
    registrations: np.ndarray,
    values: np.ndarray,
    problems: np.ndarray,
) -> np.ndarray:
    """Work out each reading's expectation, and make unknown the voltages that it rules out."""
    expectations = np.zeros(len(rows), EXPECTATION)
    for i in range(len(rows)):
        prefetch(levels, rows[min(i + LOOKAHEAD, len(rows) - 1)])
        if admissions[i]["status"] > LATE:
            continue
        level, registered, expected = levels[rows[i]], registrations[i], expectations[i]
        lowest = highest = registered["nominal"]
        if not lowest:
            lowest, highest = level["lowest"], level["highest"]
            if level["support"] < SETTLING_READINGS:
                lowest, highest = _assume(
                    level, values[UA, i], values[UA + 1, i], values[UA + 2, i]
                )
            if not lowest:
                problems[i] |= LEVEL_UNKNOWN

        reported, live = 0, level["live"]
        for phase in range(3):
            volts = values[UA + phase, i]
            if volts > _IMPOSSIBLE_PER_UNIT * highest:
                values[UA + phase, i] = np.nan
                problems[i] |= (highest > 0) << (UA + phase)
            elif volts == volts:
                reported |= 1 << phase
                live |= (volts >= _LIVE_VOLTS) << phase
                # A stray voltage on an unused input must not make it expected for ever.
                level["live"] |= (volts >= _CONNECTED_PER_UNIT * lowest > 0) << phase

        wiring, phases = registered["wiring"], live if live else reported
        if wiring == FOUR_WIRE:
            phases = A | B | C
        elif wiring == THREE_WIRE:
            phases = A | C | live
        elif wiring == SPLIT_PHASE:
            phases = A | B
        elif not wiring and phases == A | B | C:
            wiring = FOUR_WIRE
        elif not wiring:
            wiring = _guess_wiring(phases, _fit(highest, BAND)[0])
            if wiring == FOUR_WIRE and reported & ~phases:
                problems[i] |= PHASE_NEVER_LIVE
        expected["lowest"], expected["highest"] = lowest, highest
        expected["phases"], expected["wiring"] = phases, wiring
    return expectations
