"""What differs between the tasks: the model, and the features derived from a user's columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gridwarden import models
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Task
from gridwarden.training.tables import derived


@dataclass(frozen=True)
class Recipe:
    """`derive` gets the user's table without its labels, and what makes its rows events.

    It returns the same rows in the same order, for training and for evaluation alike. It runs
    before the split, so it may use a row and that row's past, and must fit nothing.
    """

    model: str
    cost_sensitive: bool = False
    derive: Callable[[pa.Table, derived.Context], pa.Table] = derived.as_given

    def estimator(self, settings: Mapping[str, Any]) -> Any:
        estimator = getattr(models, self.model)()
        known = estimator.get_params()
        if unknown := [name for name in settings if name not in known]:
            raise InputError(
                f"{self.model} has no setting {unknown[0]!r}. Its settings are: {', '.join(known)}."
            )
        return estimator.set_params(**settings)


RECIPES: dict[Task, Recipe] = {
    "meter": Recipe("WeightedNaiveBayes", derive=derived.for_meters),
    "cause": Recipe("BICNaiveBayes", derive=derived.for_causes),
    "equipment": Recipe("DHSDExtraTrees", cost_sensitive=True, derive=derived.for_equipment),
    "dispatch": Recipe("CostSensitiveForest", cost_sensitive=True),
    "outage": Recipe("FactorizationMachine", derive=derived.for_outages),
}
