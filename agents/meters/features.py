"""Each meter's sliding window, and the features that the model and the limits read."""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.meters.levels import BAND
from gridwarden.agents.meters.values import I_NEUTRAL, I_RESIDUAL, IA, PF, UA
from gridwarden.agents.timeline import LATE, SLOTS

FEATURES = (
    "lowest_voltage_pu",
    "highest_voltage_pu",
    "mean_voltage_pu",
    "voltage_spread_pu",
    "voltage_to_baseline",
    "lowest_phase_current_a",
    "lowest_phase_current_to_baseline",
    "lowest_phase_current_to_highest",
    "power_factor",
    "neutral_current_to_highest",
    "residual_current_a",
    "residual_current_to_load",
)
(
    LOWEST,
    HIGHEST,
    MEAN,
    SPREAD,
    VOLTAGE_STEP,
    CURRENT,
    SURGE,
    CURRENT_SHARE,
    POWER_FACTOR,
    NEUTRAL_SHARE,
    RESIDUAL,
    RESIDUAL_SHARE,
) = range(len(FEATURES))

# Below this, a ratio of currents is noise.
_LEAST_AMPERES = np.float32(1)
_UNKNOWN = np.float32(np.nan)

WINDOW = np.dtype(
    [
        ("volts", "f4", SLOTS),  # the lowest phase's
        ("amperes", "f4", SLOTS),  # the highest phase's
        ("baseline_volts", "f4"),
        ("baseline_amperes", "f4"),
        ("healthy", "u1"),  # one bit for each slot whose voltages were inside the band
    ],
    align=True,
)
PHASES = np.dtype([("known", "u1"), ("low", "u1"), ("high", "u1")])
"""One bit for each expected phase that has a voltage, and that is under or over the band."""


@kernel
def advance(
    windows: np.ndarray,
    rows: np.ndarray,
    admissions: np.ndarray,
    expectations: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Describe each reading against the window before it, then put it in. NaN is unknown."""
    features = np.full((len(rows), len(FEATURES)), _UNKNOWN)
    phases = np.zeros(len(rows), PHASES)
    for i in range(len(rows)):
        prefetch(windows, rows[min(i + LOOKAHEAD, len(rows) - 1)])
        admission, expected, window = admissions[i], expectations[i], windows[rows[i]]
        if admission["status"] > LATE:
            continue

        known = under = over = count = lowest_phase = 0
        low, high, total = np.float32(np.inf), np.float32(0), np.float32(0)
        most = load = np.float32(0)
        for phase in range(3):
            volts, amperes = values[UA + phase, i], abs(values[IA + phase, i])
            if amperes == amperes:
                most, load = max(most, amperes), load + amperes
            if volts == volts and expected["phases"] >> phase & 1:
                known |= 1 << phase
                under |= (volts < (1 - BAND) * expected["lowest"]) << phase
                over |= (volts > (1 + BAND) * expected["highest"]) << phase
                lowest_phase = phase if volts < low else lowest_phase
                low, high, total, count = (
                    min(low, volts),
                    max(high, volts),
                    total + volts,
                    count + 1,
                )
        phases[i]["known"], phases[i]["low"], phases[i]["high"] = known, under, over

        # Faulty readings stay out of the baseline, which a long fault therefore leaves as it was.
        usable = admission["earlier"] & window["healthy"]
        if usable or not admission["earlier"]:
            slots = sum_volts = sum_amperes = np.float32(0)
            for slot in range(SLOTS):
                weight = np.float32(usable >> slot & 1)
                slots += weight
                sum_volts += weight * window["volts"][slot]
                sum_amperes += weight * window["amperes"][slot]
            window["baseline_volts"] = sum_volts / max(slots, np.float32(1))
            window["baseline_amperes"] = sum_amperes / max(slots, np.float32(1))

        if count:
            nominal = (expected["lowest"] + expected["highest"]) / np.float32(2)
            current = abs(values[IA + lowest_phase, i])
            features[i, LOWEST] = low / expected["lowest"]
            features[i, HIGHEST] = high / expected["highest"]
            features[i, CURRENT] = current
            if count > 1:
                features[i, MEAN] = total / (np.float32(count) * nominal)
                features[i, SPREAD] = (high - low) / nominal
                if most >= _LEAST_AMPERES:
                    features[i, CURRENT_SHARE] = current / most
            if window["baseline_volts"]:
                features[i, VOLTAGE_STEP] = low / window["baseline_volts"]
                features[i, SURGE] = current / max(window["baseline_amperes"], _LEAST_AMPERES)
        features[i, RESIDUAL] = abs(values[I_RESIDUAL, i])
        if most >= _LEAST_AMPERES:
            features[i, POWER_FACTOR] = abs(values[PF, i])
            features[i, NEUTRAL_SHARE] = abs(values[I_NEUTRAL, i]) / most
            features[i, RESIDUAL_SHARE] = features[i, RESIDUAL] / load

        slot, healthy = admission["slot"], known != 0 and under | over == 0
        window["volts"][slot], window["amperes"][slot] = low if count else 0, most
        window["healthy"] = window["healthy"] & ~(1 << slot) | healthy << slot
    return features, phases
