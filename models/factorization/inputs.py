"""How features become the machine's inputs: scaled numbers, one-hot categories and LU rows."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from gridwarden.models.factorization.kernels import DROPPED, NOMINAL, NUMERIC, REGION, expand_row
from gridwarden.models.features import LARGEST_VALUE, Feature
from gridwarden.models.scorer import checked_array, require

UNSCALED = (-LARGEST_VALUE, LARGEST_VALUE, 0.0, 1.0)
# Products of two inputs enter the gradient, so one storm's outlier could undo a year's learning.
MOST_DEVIATIONS = 4.0


class Inputs:
    """`roles` and `sizes` give each feature's kind and its number of categories.

    A row of `scaling` holds a number's lower and upper limit, its centre and its multiplier.
    `spatial` has a row per region; its columns are inputs that follow the regions' own.
    """

    def __init__(
        self, roles: np.ndarray, sizes: np.ndarray, scaling: np.ndarray, spatial: np.ndarray
    ) -> None:
        self.roles, self.sizes, self.scaling, self.spatial = roles, sizes, scaling, spatial
        self.widths = np.choose(roles, [0, 1, sizes, 2 * sizes])
        self.layout = np.column_stack([roles, np.cumsum(self.widths) - self.widths, sizes])
        self.count = int(self.widths.sum())

    @classmethod
    def of(
        cls,
        features: Sequence[Feature],
        scaling: np.ndarray,
        region: int | None,
        spatial: np.ndarray,
    ) -> Self:
        roles = np.array([NOMINAL if f.nominal else NUMERIC for f in features], dtype=np.int64)
        if region is not None:
            roles[region] = REGION
        sizes = np.array([len(f.categories or ()) for f in features], dtype=np.int64)
        return cls(roles, sizes, scaling, spatial)

    def without(self, dropped: np.ndarray) -> Self:
        roles = np.where(dropped, DROPPED, self.roles)
        return type(self)(roles, self.sizes, self.scaling, self.spatial)

    @property
    def feature_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.roles)), self.widths)

    def expand(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One encoded row's nonzero inputs, and their values."""
        return expand_row(row[None], self.layout, self.scaling, self.spatial)

    def names(self, features: Sequence[Feature]) -> list[str]:
        """A number's name, "column=category", or "column~region" for a column of `spatial`."""
        names = []
        for feature, role in zip(features, self.roles, strict=True):
            if role == NUMERIC:
                names.append(feature.name)
            for sign in {NOMINAL: "=", REGION: "=~"}.get(role, ""):
                names += [f"{feature.name}{sign}{value}" for value in feature.categories or ()]
        return names

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ("roles", "sizes", "scaling", "spatial")}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        roles = checked_array(arrays, "roles", np.int64, [None])
        sizes = checked_array(arrays, "sizes", np.int64, [len(roles)])
        scaling = checked_array(arrays, "scaling", np.float64, [len(roles), 4])
        require(
            len(roles) > 0 and ((roles >= DROPPED) & (roles <= REGION)).all(),
            "array 'roles' names an unknown kind of feature",
        )
        require(((sizes >= 0) & (sizes < 2**24)).all(), "array 'sizes' is out of range")
        require((roles == REGION).sum() <= 1, "array 'roles' names more than one region column")
        n_regions = int(sizes[roles == REGION].sum())
        spatial = checked_array(arrays, "spatial", np.float64, [n_regions, n_regions])
        require(
            (np.abs(scaling) <= LARGEST_VALUE).all() and (np.abs(spatial) <= LARGEST_VALUE).all(),
            "the scaling of the inputs is out of range",
        )
        return cls(roles, sizes, scaling, spatial)


def robust_scaling(column: np.ndarray) -> tuple[float, float, float, float]:
    """A row of `Inputs.scaling` that standardises a column whatever lies in its tails."""
    values = column[~np.isnan(column)].astype(float)
    if len(values) == 0 or values.min() == values.max():
        return 0, 0, 0, 1
    low, high = np.quantile(values, [0.005, 0.995])
    body = np.clip(values, low, high) if low < high else values
    centre, deviation = body.mean(), max(body.std(), 1 / LARGEST_VALUE)
    # Nothing is known of values beyond those of training, so they count as the extremes did.
    low = max(centre - MOST_DEVIATIONS * deviation, values.min())
    high = min(centre + MOST_DEVIATIONS * deviation, values.max())
    return low, high, centre, 1 / deviation
