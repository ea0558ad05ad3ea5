"""Randomly designed feeders: a transformer, a main with a few poles, and metered sites."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from gridwarden.events.topology import Wiring

POLES = 4
CUSTOMERS = 5
LOW_VOLTAGES = (120.0, 127.0, 220.0, 230.0, 230.0, 240.0, 277.0)
LINE_VOLTAGES = {120: 208.0, 127: 220.0, 220: 380.0, 230: 400.0, 240: 415.0, 277: 480.0}
PLANT_VOLTAGE = 11_000 / sqrt(3)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass(frozen=True)
class Site:
    """A metered connection. The one at pole 0 is the transformer's own meter."""

    pole: int
    wiring: Wiring
    phases: tuple[int, ...]
    rated_amperes: float
    service_ohms: complex
    motor_share: float
    """The part of the load that is connected between phases."""
    standing_leakage: float
    nominal_voltage: float
    voltage_ratio: float
    current_ratio: float
    unreported: frozenset[str]


@dataclass(frozen=True)
class Feeder:
    name: str
    phases: tuple[int, ...]
    """Three phases, or the two legs of a centre-tapped transformer."""
    volts: float
    """From phase to neutral."""
    rated_amperes: float
    transformer_percent: complex
    source_strength: float
    """The supply's fault level over the transformer's rating."""
    span_ohms: complex
    neutral_ratio: float
    electrode_ohms: float
    supply_pu: float
    sites: tuple[Site, ...]

    @property
    def is_plant(self) -> bool:
        """A medium-voltage network, metered through voltage transformers."""
        return self.volts == PLANT_VOLTAGE


def design_feeder(name: str, rng: np.random.Generator) -> Feeder:
    kind = rng.choice(["three_phase", "split_phase", "plant"], p=[0.72, 0.16, 0.12])
    volts = {"split_phase": 120.0, "plant": PLANT_VOLTAGE}.get(kind, rng.choice(LOW_VOLTAGES))
    phases = (1, 2) if kind == "split_phase" else (1, 2, 3)
    amperes = log_uniform(rng, 100, 600 if kind == "split_phase" else 1500)
    poles = [0, *rng.integers(1, POLES + 1, CUSTOMERS).tolist()]
    return Feeder(
        name=name,
        phases=phases,
        volts=float(volts),
        rated_amperes=amperes,
        transformer_percent=complex(rng.uniform(0.8, 1.6), rng.uniform(2.5, 6)),
        source_strength=log_uniform(rng, 80, 600),
        span_ohms=_cable(rng, rng.uniform(0.04, 0.12) * volts / amperes / POLES, amperes),
        neutral_ratio=rng.uniform(1, 1.8),
        electrode_ohms=log_uniform(rng, 10, 300),
        supply_pu=rng.uniform(0.98, 1.06),
        sites=tuple(_design_site(rng, pole, phases, float(volts), amperes) for pole in poles),
    )


def _cable(rng: np.random.Generator, ohms: float, amperes: float) -> complex:
    """The thicker the conductor, the more of its impedance is reactance."""
    angle = np.arctan(min(0.05 + amperes / 1200, 0.9) * rng.uniform(0.7, 1.3))
    return complex(ohms * np.exp(1j * angle))


def _design_site(
    rng: np.random.Generator, pole: int, phases: tuple[int, ...], volts: float, capacity: float
) -> Site:
    plant = volts == PLANT_VOLTAGE
    wiring: Wiring = "split_phase" if len(phases) == 2 else "four_wire"
    draw = rng.random() if pole else 1.0
    if len(phases) == 3 and draw < (0.5 if plant else 0.1):
        wiring = "three_wire"
    elif not plant and draw < 0.35:
        wiring, phases = "single_phase", (int(rng.choice(phases)),)

    largest = min(capacity / 3, 100 if wiring == "single_phase" else 500)
    amperes = log_uniform(rng, 16, largest) if pole else capacity
    between_phases = wiring == "three_wire"
    terminal_volts = volts * sqrt(3) if between_phases else volts
    if plant:
        nominal = 100.0 if between_phases else 57.7
    else:
        nominal = LINE_VOLTAGES[round(volts)] if between_phases else volts
    on_secondary = plant or (amperes > 100 and rng.random() < 0.3)
    has_motors = len(phases) > 1 and rng.random() < 0.4
    drop = rng.uniform(0.008, 0.03) if pole else 1e-4
    return Site(
        pole=pole,
        wiring=wiring,
        phases=phases,
        rated_amperes=amperes,
        service_ohms=_cable(rng, drop * volts / amperes, amperes),
        motor_share=1.0 if between_phases else has_motors * rng.uniform(0.1, 0.6),
        # Filters and long cables leak in proportion to the size of the installation.
        standing_leakage=amperes * log_uniform(rng, 2e-5, 6e-4 if amperes > 100 else 1.5e-4),
        nominal_voltage=nominal,
        voltage_ratio=terminal_volts / nominal if plant else 1.0,
        current_ratio=amperes / 5 if on_secondary else 1.0,
        unreported=_unreported(rng, may_sense_residual=pole > 0 and not on_secondary),
    )


def _unreported(rng: np.random.Generator, may_sense_residual: bool) -> frozenset[str]:
    chances = {
        ("i_residual",): 0.35 if may_sense_residual else 1.0,
        ("i_neutral",): 0.6,
        ("p_kw",): 0.15,
        ("pf",): 0.25,
        ("ia", "ib", "ic", "i_neutral", "p_kw", "pf"): 0.1,
    }
    return frozenset(
        field for fields, chance in chances.items() if rng.random() < chance for field in fields
    )
