"""Labelled rows, ready for a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from gridwarden.events.errors import InputError


@dataclass(frozen=True)
class Examples:
    """A table of features, and for each row its class as text.

    Give `times` (datetime64, UTC) to test on the latest rows, or else `groups` to keep the rows
    of one meter or asset together.
    """

    features: pa.Table
    labels: np.ndarray
    times: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name in ("labels", "times", "groups"):
            values = getattr(self, name)
            if values is not None and len(values) != len(self.features):
                raise InputError(f"there are {len(self.features)} rows but {len(values)} {name}")
        object.__setattr__(self, "labels", np.asarray(self.labels).astype(str))

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, chosen: np.ndarray) -> Self:
        def pick(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[chosen]

        features = self.features.filter(chosen)
        return type(self)(features, self.labels[chosen], pick(self.times), pick(self.groups))

    def positions(self, classes: Sequence[str]) -> np.ndarray:
        """Each row's label as a position in `classes`, which must hold them all."""
        distinct, inverse = np.unique(self.labels, return_inverse=True)
        position = {label: index for index, label in reversed(list(enumerate(classes)))}
        return np.array([position[label] for label in distinct])[inverse]
