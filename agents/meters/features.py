"""Each meter's sliding window, and the features that the model and the limits read.

Naive Bayes reads one feature at a time, so it cannot learn that a ratio means one thing on a
four-wire meter and another on a three-wire one. Each such case is therefore a feature of its own,
unknown in the other cases. A `change` is a voltage over that phase's latest healthy one.
"""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.meters import trace
from gridwarden.agents.meters.currents import TRUSTED, rescale_amperes
from gridwarden.agents.meters.registry import SPLIT_PHASE, THREE_WIRE
from gridwarden.agents.meters.scales import LEAST_KW
from gridwarden.agents.meters.standards import BAND
from gridwarden.agents.meters.values import (
    I_NEUTRAL,
    I_RESIDUAL,
    IA,
    LEAKAGE_AMPERES,
    P_KW,
    PF,
    UA,
)
from gridwarden.agents.timeline import LATE, SLOTS

FEATURES = (
    "lowest_voltage_pu",
    "highest_voltage_pu",
    "residual_current_a",
    "residual_current_to_load",
    "residual_current_to_standing",
    # The rest are known only while a voltage is outside the band.
    "largest_voltage_step_pu",
    "lowest_phase_current_a",
    "lowest_phase_current_to_baseline",
    "power_factor",
    "other_phases_movement",
    "four_wire_rise_to_fall",
    "split_phase_rise_to_fall",
    "three_wire_rise_to_fall",
    "three_wire_lowest_to_highest",
    "three_wire_common_change",
    "line_voltage_change",
    "line_voltage_change_with_two_low",
    "line_voltage_change_to_spread_in_dip",
    "voltage_triangle_slack_in_collapse",
)
(
    LOWEST,
    HIGHEST,
    RESIDUAL,
    RESIDUAL_SHARE,
    RESIDUAL_RISE,
    STEP,
    CURRENT,
    SURGE,
    POWER_FACTOR,
    OTHERS_MOVED,
    FOUR_WIRE_RISE,
    SPLIT_PHASE_RISE,
    THREE_WIRE_RISE,
    THREE_WIRE_RATIO,
    THREE_WIRE_CHANGE,
    LINE_CHANGE,
    TWO_LOW_LINE_CHANGE,
    DIP_LINE_CHANGE,
    COLLAPSE_SLACK,
) = range(len(FEATURES))

UNBALANCED_PU = 0.06
# The trip current of residual-current devices that guard against fire.
CERTAIN_LEAKAGE_AMPERES = np.float32(0.1)
# Filters and long cables leak by design, up to about this share of a site's load.
STANDING_SHARE = 0.002
_DIP = 0.65
# Below these, a ratio of currents or of voltage changes is noise.
_LEAST_AMPERES = np.float32(1)
_LEAST_RESIDUAL = np.float32(0.01)
_LEAST_CHANGE = 0.02
_STANDING_READINGS = np.float32(32)
_SPIKE_RATIO, _SPIKE_AMPERES, _UNMOVED_PU = 10, np.float32(100), 0.02
_STRAY_AMPERES = 10
# Volts times amperes are 1,000 for each kilowatt at a power factor of one.
_DOUBTFUL_VOLT_AMPERES = np.float32(5000)
_UNKNOWN = np.float32(np.nan)

WINDOW = np.dtype(
    [
        ("traces", trace.TRACE, SLOTS),
        ("baseline_amperes", "f4"),
        ("healthy_volts", "f4", 3),
        ("standing_leakage", "f4"),  # plus _LEAST_RESIDUAL; zero while unknown
        ("last_low", "f4"),
        ("last_high", "f4"),
        ("step", "f4"),  # in volts, the largest since the latest healthy reading
        (
            "healthy",
            "u1",
        ),  # one bit for each slot whose voltages were inside the band, and current usual
        ("has_baseline", "?"),
        ("last", "u1"),  # the slot of the newest reading
        ("volts_scale", "i1"),
        ("amperes_scale", "i1"),
        ("trust", "u1"),  # in that scale, from power that agreed with it
        ("residual_scale", "i1"),  # negative while unknown
    ],
    align=True,
)
PHASES = np.dtype([("known", "u1"), ("low", "u1"), ("high", "u1")])
"""One bit for each expected phase that has a voltage, and that is under or over the band."""


@kernel
def line_voltage(a: float, b: float, c: float) -> float:
    """The balanced phase voltage that a displaced star point would turn into these three.

    A lost neutral only moves the star point, and so leaves this as it was. Other faults do not.
    """
    squares = a * a + b * b + c * c
    heron = max(squares * squares - 2 * (a**4 + b**4 + c**4), 0)
    return np.sqrt((squares + np.sqrt(3 * heron)) / 6)


@kernel
def _describe_shape(
    out: np.ndarray, volts: np.ndarray, window: np.void, expected: np.void, phases: np.void
) -> None:
    """How the phases of a reading outside the band moved against each other."""
    nominal = (expected["lowest"] + expected["highest"]) / 2
    count, total, least, most = 0, 0.0, np.inf, 0.0
    for phase in range(3):
        if phases["known"] >> phase & 1:
            before = window["healthy_volts"][phase]
            # Unknown, or from before a change of registration.
            if not (1 - BAND) * expected["lowest"] <= before <= (1 + BAND) * expected["highest"]:
                before = nominal
            change = volts[phase] / before
            count, total = count + 1, total + change
            least, most = min(least, change), max(most, change)
    if count == 1:
        return

    middle = total - least - most if count == 3 else most
    unbalanced = most - least > UNBALANCED_PU
    rise = (most - 1) / max(1 - least, _LEAST_CHANGE)
    out[OTHERS_MOVED] = max(abs(most - 1), abs(middle - 1))
    if expected["wiring"] == THREE_WIRE:
        out[THREE_WIRE_RISE], out[THREE_WIRE_RATIO] = rise, least / max(most, _LEAST_CHANGE)
        out[THREE_WIRE_CHANGE] = _UNKNOWN if unbalanced else least
    elif expected["wiring"] == SPLIT_PHASE:
        out[SPLIT_PHASE_RISE] = rise if unbalanced else _UNKNOWN
    elif count == 3:
        out[FOUR_WIRE_RISE] = rise
        if unbalanced:
            line = line_voltage(least, middle, most)
            two_low = phases["low"] & (phases["low"] - 1)
            out[TWO_LOW_LINE_CHANGE if two_low else LINE_CHANGE] = line
            if least >= _DIP:
                out[DIP_LINE_CHANGE] = (line - 1) / (most - least)
            else:
                # Zero when the transformer has lost a primary phase, and the phasors line up.
                out[COLLAPSE_SLACK] = (least + middle - most) / most


@kernel
def _refresh_baseline(window: np.void, earlier: int) -> None:
    """Faulty readings stay out of the baseline, which a long fault therefore leaves as it was."""
    usable = earlier & window["healthy"]
    if usable:
        slots = total = np.float32(0)
        for slot in range(SLOTS):
            weight = np.float32(usable >> slot & 1)
            slots, total = (
                slots + weight,
                total + weight * trace.highest_amperes(window["traces"][slot]),
            )
        window["baseline_amperes"], window["has_baseline"] = total / slots, True


@kernel
def _follow_standing_leakage(window: np.void, residual: float, share: float) -> None:
    """Only a harmless level is followed, so a leak never comes to count as the site's own."""
    harmless = residual < LEAKAGE_AMPERES or share < STANDING_SHARE
    level, standing = residual + _LEAST_RESIDUAL, window["standing_leakage"]
    if standing and harmless:
        window["standing_leakage"] += (level - standing) / _STANDING_READINGS
    elif not standing and (harmless or (np.isnan(share) and residual < CERTAIN_LEAKAGE_AMPERES)):
        window["standing_leakage"] = level


@kernel
def _is_spike(window: np.void, most: np.float32, low: np.float32, nominal: float) -> bool:
    """A current that leaps while the voltage stays is no fault, and is no load until it lasts."""
    before = max(trace.highest_amperes(window["traces"][window["last"]]), 1.0)
    unmoved = abs(low - window["last_low"]) < _UNMOVED_PU * nominal
    return bool(unmoved and most >= _SPIKE_RATIO * before)


@kernel
def _load(values: np.ndarray, i: int) -> tuple[np.float32, np.float32]:
    """The greatest of the known currents, and their sum."""
    most = total = np.float32(0)
    for phase in range(3):
        amperes = abs(values[IA + phase, i])
        if amperes == amperes:
            most, total = max(most, amperes), total + amperes
    return most, total


@kernel
def _forget_site(window: np.void) -> None:
    window["healthy"] = window["standing_leakage"] = window["last_low"] = 0
    window["volts_scale"] = window["amperes_scale"] = window["residual_scale"] = 0
    window["trust"] = 0


@kernel
def advance(
    windows: np.ndarray,
    rows: np.ndarray,
    admissions: np.ndarray,
    expectations: np.ndarray,
    values: np.ndarray,
    problems: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Describe each reading against the window before it, then put it in. NaN is unknown.

    Also gives the traces that the readings replaced.
    """
    replaced = np.empty(len(rows), trace.TRACE)
    features = np.full((len(rows), len(FEATURES)), _UNKNOWN)
    phases = np.zeros(len(rows), PHASES)
    for i in range(len(rows)):
        prefetch(windows, rows[min(i + LOOKAHEAD, len(rows) - 1)])
        admission, expected, window = admissions[i], expectations[i], windows[rows[i]]
        if admission["status"] > LATE:
            continue

        in_order, step = admission["status"] != LATE, np.float32(0)
        if in_order and expected["moved"]:
            _forget_site(window)

        known = under = over = lowest_phase = 0
        low, high = np.float32(np.inf), np.float32(0)
        for phase in range(3):
            volts = values[UA + phase, i]
            if volts == volts and expected["phases"] >> phase & 1:
                known |= 1 << phase
                under |= (volts < (1 - BAND) * expected["lowest"]) << phase
                over |= (volts > (1 + BAND) * expected["highest"]) << phase
                lowest_phase = phase if volts < low else lowest_phase
                low, high = min(low, volts), max(high, volts)
        phases[i]["known"], phases[i]["low"], phases[i]["high"] = known, under, over

        most, load = _load(values, i)
        leaks, kilowatts = abs(values[I_RESIDUAL, i]) >= LEAKAGE_AMPERES, abs(values[P_KW, i])
        scaled = expected["scale"] | window["volts_scale"] | window["amperes_scale"]
        doubtful = load * high > _DOUBTFUL_VOLT_AMPERES * kilowatts
        if leaks or scaled or doubtful or most >= _SPIKE_AMPERES:
            moved = max(abs(low - window["last_low"]), abs(high - window["last_high"]))
            steady = known != 0 and (not under | over or moved < _UNMOVED_PU * expected["highest"])
            problems[i] |= rescale_amperes(window, values, i, expected, steady)
            most, load = _load(values, i)
        else:
            window["trust"] = max(window["trust"], TRUSTED * (kilowatts >= LEAST_KW))

        spike = most >= _SPIKE_AMPERES and _is_spike(window, most, low, expected["highest"])
        if leaks and load and not under | over:
            # Far more than flows in cannot leak out.
            neutral = (
                abs(values[I_NEUTRAL, i]) if values[I_NEUTRAL, i] == values[I_NEUTRAL, i] else 0
            )
            if abs(values[I_RESIDUAL, i]) > 3 * most + neutral + _STRAY_AMPERES:
                values[I_RESIDUAL, i] = _UNKNOWN
                problems[i] |= 1 << I_RESIDUAL
        features[i, RESIDUAL] = abs(values[I_RESIDUAL, i])
        if most >= _LEAST_AMPERES and not spike:
            # A three-wire meter does not measure its third phase.
            load = np.float32(3) * most if expected["wiring"] == THREE_WIRE else load
            features[i, RESIDUAL_SHARE] = features[i, RESIDUAL] / load
        if window["standing_leakage"]:
            features[i, RESIDUAL_RISE] = features[i, RESIDUAL] / window["standing_leakage"]
        if known:
            features[i, LOWEST] = low / expected["lowest"]
            features[i, HIGHEST] = high / expected["highest"]

        if in_order and (expected["moved"] or not admission["earlier"]):
            window["has_baseline"] = False
            for phase in range(3):
                window["healthy_volts"][phase] = 0
        if under | over:
            _refresh_baseline(window, admission["earlier"])
            current = _UNKNOWN if spike else abs(values[IA + lowest_phase, i])
            features[i, CURRENT] = current
            if most >= _LEAST_AMPERES:
                features[i, POWER_FACTOR] = abs(values[PF, i])
            if window["has_baseline"]:
                step = max(
                    abs(low - window["last_low"]), abs(high - window["last_high"]), window["step"]
                )
                features[i, STEP] = step / expected["highest"]
                features[i, SURGE] = current / max(window["baseline_amperes"], _LEAST_AMPERES)
            _describe_shape(features[i], values[UA : UA + 3, i], window, expected, phases[i])

        slot, healthy = admission["slot"], known != 0 and under | over == 0
        if slot < SLOTS:
            replaced[i] = window["traces"][slot]
            trace.write(window["traces"][slot], values, i)
            usual = (
                healthy
                and not (spike or expected["frozen"])
                and (in_order or not expected["moved"])
            )
            window["healthy"] = window["healthy"] & ~(1 << slot) | usual << slot
            window["last"] = slot if in_order else window["last"]
        if known and in_order:
            window["last_low"], window["last_high"], window["step"] = low, high, step
            if healthy:
                _follow_standing_leakage(window, features[i, RESIDUAL], features[i, RESIDUAL_SHARE])
                for phase in range(3):
                    window["healthy_volts"][phase] = values[UA + phase, i]
    return features, phases, replaced
