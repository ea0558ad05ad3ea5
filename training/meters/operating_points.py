"""Solved readings of a few sites, so that traffic can be made without a power-flow engine."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from gridwarden.training.meters.instruments import FIELDS, RESIDUAL, VOLTAGES
from gridwarden.training.meters.simulator import SETTLING_STEPS, Simulation

SHIPPED_POINTS = Path(__file__).with_name("operating_points.npz")
# Far enough from the band's edges that the noise of traffic changes no reading's class.
HEALTHY_DEVIATION, FAULTY_DEVIATION = 0.07, 0.15
HEALTHY_RESIDUAL, FAULTY_RESIDUAL = 0.025, 0.3
MOST_FEEDERS = 48


class OperatingPoints(NamedTuple):
    """Arrays by feeder and site."""

    nominal_voltage: np.ndarray
    wiring: np.ndarray
    healthy: np.ndarray
    """Then by step and field."""
    faulty: np.ndarray
    """Then by kind and field; all NaN where the site never showed that kind."""
    kinds: np.ndarray

    @classmethod
    def load(cls) -> "OperatingPoints":
        with np.load(SHIPPED_POINTS) as arrays:
            return cls(**arrays)

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **self._asdict())


def pick_points(simulation: Simulation) -> OperatingPoints:
    """Take each site's first healthy readings, and its first clear reading of each fault."""
    registry = simulation.registry
    kinds = sorted(set(pc.unique(simulation.readings["label"]).to_pylist()) - {"normal"})
    nominal = registry["nominal_voltage"].to_numpy()
    wiring = np.array(registry["wiring"].to_pylist())
    meters = pc.index_in(simulation.readings["meter_id"], registry["meter_id"]).to_numpy()
    labels = simulation.readings["label"].to_numpy()
    values = np.column_stack([simulation.readings[field].to_numpy() for field in FIELDS])

    deviations = abs(values[:, VOLTAGES] / nominal[meters, None] - 1)
    deviations[wiring[meters] == "three_wire", 1] = 0
    deviation = np.nanmax(deviations, axis=1)
    clear = np.where(
        labels == "leakage",
        (values[:, RESIDUAL] > FAULTY_RESIDUAL) & (deviation < HEALTHY_DEVIATION),
        deviation > FAULTY_DEVIATION,
    )
    faulty = np.full((len(nominal), len(kinds), len(FIELDS)), np.nan, np.float32)
    for column, kind in enumerate(kinds):
        rows = np.flatnonzero(clear & (labels == kind))
        sites, first = np.unique(meters[rows], return_index=True)
        faulty[sites, column] = values[rows[first]]

    starts = np.searchsorted(np.sort(meters), np.arange(len(nominal)))
    settling = np.argsort(meters, kind="stable")[starts[:, None] + np.arange(SETTLING_STEPS)]
    by_feeder = np.arange(len(nominal)).reshape(len(pc.unique(registry["feeder"])), -1)
    calm = deviation[settling[by_feeder]].max(axis=(1, 2)) < HEALTHY_DEVIATION
    calm &= ~(values[settling[by_feeder], RESIDUAL] > HEALTHY_RESIDUAL).any(axis=(1, 2))
    kept = by_feeder[calm][:MOST_FEEDERS]
    return OperatingPoints(
        nominal[kept], wiring[kept], values[settling[kept]], faulty[kept], np.array(kinds)
    )
