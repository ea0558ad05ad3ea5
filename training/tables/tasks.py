"""What differs between the tasks: the model, and the features derived from a user's columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden import models
from gridwarden.events.errors import InputError
from gridwarden.models.bundle import Task
from gridwarden.models.gas import GAS_FEATURES, GASES, gas_features

_CALENDAR = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}


def _as_given(table: pa.Table, time: str | None) -> pa.Table:
    return table


def _with_calendar(
    parts: tuple[str, ...], kind: pa.DataType, table: pa.Table, time: str | None
) -> pa.Table:
    """Add the parts of the local time that the table lacks, as numbers or as categories."""
    present = {name.lower() for name in table.column_names}
    for part in parts:
        if time and part not in present:
            table = table.append_column(part, _CALENDAR[part](table[time]).cast(kind))
    return table


def _with_gas_ratios(table: pa.Table, time: str | None) -> pa.Table:
    """Add the dissolved-gas features to a table that has all five gases."""
    numeric = {field.name.lower(): field.name for field in table.schema if field.type == "double"}
    if not set(GASES) <= set(numeric):
        return table
    ppm = np.column_stack([table[numeric[gas]].to_numpy() for gas in GASES])
    for name, values in zip(GAS_FEATURES, gas_features(ppm).T, strict=True):
        if name not in table.column_names:
            table = table.append_column(name, pa.array(values, from_pandas=True))
    return table


@dataclass(frozen=True)
class Recipe:
    """`derive` gets the user's table without its labels, and the name of its time column.

    It returns the same rows in the same order, for training and for evaluation alike. It runs
    before the split, so it may use a row and that row's past, and must fit nothing.
    """

    model: str
    cost_sensitive: bool = False
    derive: Callable[[pa.Table, str | None], pa.Table] = _as_given

    def estimator(self, settings: Mapping[str, Any]) -> Any:
        estimator = getattr(models, self.model)()
        known = estimator.get_params()
        if unknown := [name for name in settings if name not in known]:
            raise InputError(
                f"{self.model} has no setting {unknown[0]!r}. Its settings are: {', '.join(known)}."
            )
        return estimator.set_params(**settings)


RECIPES: dict[Task, Recipe] = {
    "meter": Recipe("WeightedNaiveBayes"),
    "cause": Recipe(
        "BICNaiveBayes", derive=partial(_with_calendar, ("month", "hour"), pa.float64())
    ),
    "equipment": Recipe("DHSDExtraTrees", cost_sensitive=True, derive=_with_gas_ratios),
    "dispatch": Recipe("CostSensitiveForest", cost_sensitive=True),
    "outage": Recipe(
        "FactorizationMachine", derive=partial(_with_calendar, ("month", "weekday"), pa.string())
    ),
}
