"""The voltage and phases that a meter should show: as registered, or from its own history."""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.meters.registry import FOUR_WIRE, SINGLE_PHASE, SPLIT_PHASE, THREE_WIRE
from gridwarden.agents.meters.scales import FAULT_AMPERES, LOADED_AMPERES, highest_of, rescale_volts
from gridwarden.agents.meters.standards import (
    BAND,
    BETWEEN_LINES,
    MAINS_120,
    MAINS_277,
    VOLTS,
    fit,
    in_band,
    shown,
)
from gridwarden.agents.meters.values import (
    FROZEN,
    IA,
    LEVEL_UNKNOWN,
    PF,
    PHASE_NEVER_LIVE,
    UA,
    VOLTS_SCALED,
)
from gridwarden.agents.timeline import LATE, SECOND

SETTLING_READINGS = 8
# The usual voltage is sampled by the clock, so that it spans days however often a meter reports.
_SAMPLE_EVERY = 900 * SECOND
_LEAST_SAMPLES, _MOST_SAMPLES, _SAMPLES_PER_REVIEW = 192, 2048, 32
_SWING_PER_DEVIATION = 4
_LIVE_VOLTS = 20
_TRUSTED_READINGS = 3
_CONNECTED_PER_UNIT = 0.75
_STEADY_RATIO = 1.15
_FAULTED_BAND = 0.4
_IMPOSSIBLE_PER_UNIT = 2.5
_VANISHED_PER_UNIT = 0.11
_LIVELY_READINGS, FROZEN_READINGS = 4, 12
A, B, C = 1, 2, 4

LEVEL = np.dtype(
    [
        ("lowest", "f4"),
        ("highest", "f4"),
        ("amperes", "f4"),  # of the latest reading that had supply
        ("digest", "u4"),  # of the latest reading
        ("usual", "f4"),  # the mean of healthy voltages,
        ("deviation", "f4"),  # and how far from it the furthest phase is on average
        ("samples", "u2"),
        ("changed", "u1"),  # readings in a row that differed from the one before,
        ("unchanged", "u1"),  # and then those that did not
        ("scale", "i1"),
        ("scale_is_sure", "?"),
        ("moves", "u1"),
        ("blind", "u1"),  # phases that carry current and have never shown voltage
        ("family", "u1"),
        ("support", "u1"),
        ("doubt", "u1"),
        ("live", "u1"),
        ("sampled", "u1"),  # the period of the latest sample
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
        ("scale", "i1"),
        ("frozen", "?"),
        ("moved", "?"),  # the reading is from another place or rating than the meter's baseline
    ],
    align=True,
)


@kernel
def _settle(level: np.void, volts: float) -> None:
    """Learn from one steady reading. The range only widens, and only from readings inside it."""
    family, lowest, highest = fit(volts, BAND)
    if family < 0:
        return
    if level["support"] and in_band(volts, level["lowest"], level["highest"]):
        level["support"], level["doubt"] = level["support"] + 1, 0
        if family == level["family"]:
            level["lowest"] = min(level["lowest"], lowest)
            level["highest"] = max(level["highest"], highest)
        return
    # A meter first seen during a fault may seem to have a rarer level than it has. That is far
    # likeliest of 277 V, which is what an over-voltage at 230 V looks like.
    trusted = SETTLING_READINGS if level["family"] == MAINS_277 else _TRUSTED_READINGS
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
        return VOLTS[0], VOLTS[2]  # dead at any level
    return fit(total - low - high if count == 3 else total / count, _FAULTED_BAND)[1:]


@kernel
def _narrow(level: np.void, low: np.float32, high: np.float32) -> None:
    """Follow a meter's healthy voltage, and hold it to the level that this shows."""
    if not (1 - BAND) * level["lowest"] <= low <= high <= (1 + BAND) * level["highest"]:
        return
    samples = level["samples"] + 1
    weight = np.float32(1) / np.float32(samples)
    usual = level["usual"] + ((low + high) * np.float32(0.5) - level["usual"]) * weight
    level["deviation"] += (max(high - usual, usual - low) - level["deviation"]) * weight
    level["usual"] = usual
    level["samples"] = samples - _SAMPLES_PER_REVIEW * (samples == _MOST_SAMPLES)
    if samples >= _LEAST_SAMPLES and samples % _SAMPLES_PER_REVIEW == 0:
        swing = _SWING_PER_DEVIATION * level["deviation"]
        level["lowest"], level["highest"] = shown(
            level["family"], level["lowest"], level["highest"], usual, swing
        )


@kernel
def _guess_wiring(live: int, family: int) -> int:
    if live in (A, B, C):
        return SINGLE_PHASE
    if live == A | B and family == MAINS_120:
        return SPLIT_PHASE
    if live == A | C and family in BETWEEN_LINES:
        return THREE_WIRE
    return FOUR_WIRE


@kernel
def _is_frozen(level: np.void, values: np.ndarray, i: int) -> bool:
    """A meter whose fine digits always moved has repeated them. A coarse or steady one may."""
    fractions = 0
    for field in range(len(values)):
        fractions += field != PF and values[field, i] % 1 > 0
    level["unchanged"] = min(level["unchanged"] + 1, FROZEN_READINGS)
    return level["changed"] == _LIVELY_READINGS and fractions >= 2


@kernel
def _note_blind(level: np.void, values: np.ndarray, i: int, lowest: float, highest: float) -> None:
    """A phase cannot carry load at 0 V beside healthy ones, so its voltage is not measured."""
    blind = 0
    for phase in range(3):
        volts, amperes = values[UA + phase, i], abs(values[IA + phase, i])
        if volts == 0 and LOADED_AMPERES <= amperes < FAULT_AMPERES:
            blind |= 1 << phase
        elif not in_band(volts, lowest, highest):
            return
    level["blind"] |= blind if level["live"] else 0


@kernel
def expect(
    levels: np.ndarray,
    rows: np.ndarray,
    times: np.ndarray,
    admissions: np.ndarray,
    registrations: np.ndarray,
    values: np.ndarray,
    problems: np.ndarray,
    digests: np.ndarray,
) -> np.ndarray:
    """Work out each reading's expectation, rescale its voltages and drop impossible ones."""
    nothing_known = np.zeros(1, LEVEL)
    expectations = np.zeros(len(rows), EXPECTATION)
    for i in range(len(rows)):
        prefetch(levels, rows[min(i + LOOKAHEAD, len(rows) - 1)])
        if admissions[i]["status"] > LATE:
            continue
        level, registered, expected = levels[rows[i]], registrations[i], expectations[i]
        in_order = admissions[i]["status"] != LATE
        if registered["moves"] != level["moves"]:
            expected["moved"] = True
            if in_order:
                levels[rows[i]] = nothing_known[0]
                level["moves"] = registered["moves"]
        is_first = not (level["digest"] or level["unchanged"] or registered["version"])
        if in_order and digests[i] != level["digest"]:
            changed = 0 if level["unchanged"] else min(level["changed"] + 1, _LIVELY_READINGS)
            level["digest"], level["changed"], level["unchanged"] = digests[i], changed, 0
        elif in_order and _is_frozen(level, values, i):
            expected["frozen"] = True
            problems[i] |= FROZEN * (level["unchanged"] == FROZEN_READINGS)

        lowest = highest = registered["nominal"]
        if not lowest and (level["scale_is_sure"] or not level["scale"]):
            lowest, highest = level["lowest"], level["highest"]
        high = highest_of(values, UA, i)
        if (
            level["scale"]
            or not _VANISHED_PER_UNIT * highest < high < _IMPOSSIBLE_PER_UNIT * highest
        ):
            doubted = level["scale"] and not level["scale_is_sure"]
            expected["scale"] = rescale_volts(level, values, i, lowest, highest, in_order)
            problems[i] |= VOLTS_SCALED * (expected["scale"] != 0)
            if doubted and not level["scale"] and level["support"] == 1:
                level["support"] = 0  # it rested on one wild value
            high /= np.float32(10.0 ** expected["scale"])
        if high >= _CONNECTED_PER_UNIT * lowest:
            level["amperes"] = highest_of(values, IA, i)

        if not registered["nominal"]:
            lowest, highest = level["lowest"], level["highest"]
            if level["support"] < SETTLING_READINGS:
                lowest, highest = _assume(
                    level, values[UA, i], values[UA + 1, i], values[UA + 2, i]
                )
            elif in_order and not expected["frozen"]:
                period = times[i] // _SAMPLE_EVERY & 0xFF
                if period != level["sampled"]:
                    level["sampled"], low = period, high
                    for phase in range(3):
                        volts = values[UA + phase, i]
                        low = volts if (volts < low) & (level["live"] >> phase & 1) else low
                    _narrow(level, low, high)
            if not lowest:
                problems[i] |= LEVEL_UNKNOWN

        reported, live = 0, int(np.int64(level["live"]))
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
            wiring = _guess_wiring(phases, fit(highest, BAND)[0])
            if wiring == FOUR_WIRE and reported & ~phases:
                problems[i] |= PHASE_NEVER_LIVE
        if phases & ~live & reported and live:
            _note_blind(level, values, i, lowest, highest)
            if level["blind"] & ~live:
                phases &= live | ~level["blind"]
                problems[i] |= PHASE_NEVER_LIVE
        if is_first and high == 0:
            phases = 0  # a new meter's registers are zero until it has measured
        expected["lowest"], expected["highest"] = lowest, highest
        expected["phases"], expected["wiring"] = phases, wiring
    return expectations
