"""Duval's first triangle, the usual second opinion on the gases in mineral oil (IEC 60599)."""

import numpy as np

ZONES = {
    "PD": "partial discharge",
    "D1": "low-energy discharge",
    "D2": "high-energy discharge",
    "DT": "discharge with a thermal fault",
    "T1": "thermal fault below 300 °C",
    "T2": "thermal fault of 300 to 700 °C",
    "T3": "thermal fault above 700 °C",
}


def duval_zones(ch4: np.ndarray, c2h4: np.ndarray, c2h2: np.ndarray) -> list[str | None]:
    """Each sample's zone, or None where a gas is unknown or all three are absent.

    The triangle has no zone for a healthy transformer: it names a fault, if there is one.

    >>> duval_zones(np.array([20.0]), np.array([75.0]), np.array([5.0]))
    ['T3']
    """
    gases = np.array([ch4, c2h4, c2h2])
    total = gases.sum(axis=0)
    known = (gases >= 0).all(axis=0) & (total > 0)
    methane, ethylene, acetylene = 100 * gases / np.where(known, total, 1)
    zones = {
        "PD": methane >= 98,
        "T1": (acetylene < 4) & (ethylene < 20),
        "T2": (acetylene < 4) & (ethylene < 50),
        "T3": (acetylene < 15) & (ethylene >= 50),
        "D1": (acetylene >= 13) & (ethylene < 23),
        "D2": (acetylene >= 29) | ((acetylene >= 13) & (ethylene < 40)),
    }
    named = np.select(list(zones.values()), list(zones), "DT").astype(object)
    named[~known] = None
    return named.tolist()
