"""The labelling rule. It sees what was injected and the true voltages, never a reading."""

import numpy as np

from gridwarden.training.meters.feeders import Site
from gridwarden.training.meters.scenarios import Injection

# IEEE 1159 and EN 50160, in per unit.
INTERRUPTION, BAND_LOW, BAND_HIGH = 0.1, 0.9, 1.1


def label(injection: Injection, index: int, site: Site, voltages_pu: np.ndarray) -> tuple[str, str]:
    """Give one reading its class, and name the clause of the rule that decided it."""
    lowest, highest = np.nanmin(voltages_pu), np.nanmax(voltages_pu)
    fault = injection.fault if index in injection.reached else None
    if lowest >= BAND_LOW and highest <= BAND_HIGH:
        if fault == "leakage":
            return fault, "no_residual_sensor" if "i_residual" in site.unreported else "injected"
        return "normal", "fault_within_band" if fault else "healthy"

    by_band = "overvoltage" if highest > BAND_HIGH else "undervoltage"
    if highest < INTERRUPTION:
        by_band = "supply_loss"
    if fault is None or fault == "leakage":
        return by_band, "band"
    if index in injection.carrying and "ia" not in site.unreported:
        return fault, "injected"
    if (
        by_band == "supply_loss"
        or injection.symmetric
        or site.wiring == "single_phase"
        or (fault == "lost_neutral" and site.wiring == "three_wire")
    ):
        return by_band, "fault_seen_as_band"
    return fault, "injected"
