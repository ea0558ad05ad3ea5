"""Simulated readings as the meter processor describes them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.agents.meters import limits
from gridwarden.agents.meters.history import Description, MeterHistory
from gridwarden.agents.meters.kinds import CLASSES
from gridwarden.training.meters.simulator import Simulation

SPLITS = {"training": (0, 1, 2), "validation": (3,), "test": (4,)}
"""A feeder's split follows from its position, modulo five."""
FOLDS = 5


class Examples(NamedTuple):
    seen: Description
    labels: np.ndarray
    """Positions in CLASSES."""
    observable: np.ndarray
    """False for leakage at a meter that does not report residual current."""

    def verdicts(self, scores: np.ndarray) -> np.ndarray:
        """What the processor says of each reading, given a model's log scores."""
        seen = self.seen
        return limits.judge(seen.features, seen.phases, seen.expectations, scores)["label"]


def split(simulation: Simulation, name: str) -> Simulation:
    """Whole feeders, so that no meter, and no neighbour of one, is on both sides."""
    feeders = pc.unique(simulation.registry["feeder"])
    chosen = feeders.filter(np.isin(np.arange(len(feeders)) % FOLDS, SPLITS[name]))
    return Simulation(*(table.filter(pc.is_in(table["feeder"], chosen)) for table in simulation))


def without_history(simulation: Simulation) -> Simulation:
    """Make each reading the first of a meter of its own."""
    readings, registry = simulation
    ids = pa.array(np.arange(len(readings))).cast(pa.string())
    registry = registry.take(pc.index_in(readings["meter_id"], registry["meter_id"]))
    return Simulation(
        *(
            table.set_column(table.column_names.index("meter_id"), "meter_id", ids)
            for table in (readings, registry)
        )
    )


def describe(simulation: Simulation) -> Examples:
    history = MeterHistory()
    if len(simulation.registry):
        history.register(simulation.registry)
    readings = simulation.readings
    return Examples(
        history.describe(readings),
        pc.index_in(readings["label"], pa.array(CLASSES)).to_numpy(),
        pc.not_equal(readings["rule"], "no_residual_sensor").to_numpy(),
    )
