"""What a meter reports of the phasors at its terminals."""

import numpy as np

from gridwarden.events.columns import measurements
from gridwarden.events.readings import Reading
from gridwarden.training.meters.feeders import Site

FIELDS = tuple(measurements(Reading))
VOLTAGES, CURRENTS = slice(0, 3), slice(3, 6)
POWER, POWER_FACTOR, RESIDUAL, NEUTRAL_CURRENT = range(6, 10)
# In the order of FIELDS: an accuracy class of 0.5 for voltage and 1 for most of the rest.
_ERROR = np.array([0.005] * 3 + [0.01] * 3 + [0.01, 0.0, 0.05, 0.01])
_STEPS_PER_UNIT = np.array([10] * 3 + [100] * 3 + [1000, 100, 1000, 100], np.float32)


def true_values(site: Site, volts: np.ndarray, amperes: np.ndarray) -> np.ndarray:
    """A perfect meter's readings by step and field; NaN where the wiring has no such quantity."""
    reference = 1 if site.wiring == "three_wire" else 3
    elements = [0, 2] if site.wiring == "three_wire" else [phase - 1 for phase in site.phases]
    columns = np.array([0] if site.wiring == "single_phase" else elements)
    across = (volts[:, elements] - volts[:, [reference]]) / site.voltage_ratio
    amperes = amperes / site.current_ratio
    power = (across * amperes[:, elements].conj()).sum(axis=1)

    values = np.full((len(volts), len(FIELDS)), np.nan)
    values[:, VOLTAGES.start + columns] = abs(across)
    values[:, CURRENTS.start + columns] = abs(amperes[:, elements])
    values[:, POWER] = power.real / 1000
    loaded = abs(power) > 5
    values[loaded, POWER_FACTOR] = power.real[loaded] / abs(power[loaded])
    values[:, RESIDUAL] = abs(amperes.sum(axis=1))
    if site.wiring != "three_wire":
        values[:, NEUTRAL_CURRENT] = abs(amperes[:, 3])
    return values


def rounded(values: np.ndarray) -> np.ndarray:
    """Round to a register's resolution; the last axis is the field."""
    return np.rint(values * _STEPS_PER_UNIT) / _STEPS_PER_UNIT


def measure(site: Site, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a fixed gain error and noise, and leave out what this meter does not report."""
    gain = 1 + _ERROR * rng.uniform(-0.6, 0.6, len(FIELDS))
    values = truth * (gain + _ERROR * rng.normal(0, 0.15, truth.shape))
    values[:, RESIDUAL] = abs(values[:, RESIDUAL] + rng.normal(0, 0.001, len(values)))
    if site.wiring == "three_wire" and rng.random() < 0.5:
        values[:, [VOLTAGES.start + 1, CURRENTS.start + 1]] = 0
    values[:, [FIELDS.index(name) for name in site.unreported]] = np.nan
    return rounded(values)
