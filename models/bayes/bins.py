"""Turn feature values into slots, the positions that naive Bayes tables are indexed by."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from gridwarden.models.bayes.kernels import find_slots
from gridwarden.models.features import Feature
from gridwarden.models.scorer import checked_array, require


class Bins:
    """Each feature's run of slots: one per bin or category, and a last one for unknown values.

    `starts[j]` is feature j's first slot. `edges[slot]` is the lowest value of a numeric bin, so
    a value equal to an edge falls in the bin above it.
    """

    def __init__(self, starts: np.ndarray, nominal: np.ndarray, edges: np.ndarray) -> None:
        self.starts, self.nominal, self.edges = starts, nominal, edges
        self.n_features = len(nominal)
        self.n_slots = len(edges)
        self.unknown = starts[1:] - 1
        self.feature_of = np.repeat(np.arange(self.n_features), np.diff(starts))

    @classmethod
    def of(cls, features: Sequence[Feature], edges: Sequence[np.ndarray]) -> Self:
        """Lay out slots from rising edges per feature; those of nominal features are ignored."""
        runs = [
            np.r_[0, cuts, 0] if f.categories is None else np.zeros(len(f.categories) + 1)
            for f, cuts in zip(features, edges, strict=True)
        ]
        starts = np.cumsum([0, *map(len, runs)], dtype=np.int64)
        nominal = np.array([feature.nominal for feature in features])
        return cls(starts, nominal, np.concatenate(runs).astype(np.float32))

    def cuts(self, feature: int) -> np.ndarray:
        return self.edges[self.starts[feature] + 1 : self.unknown[feature]]

    def widened(self, features: Sequence[Feature]) -> tuple[Self, np.ndarray]:
        """Bins with room for appended categories, and where each present slot moves to."""
        wider = self.of(features, [self.cuts(index) for index in range(self.n_features)])
        moved = np.arange(self.n_slots) + (wider.starts - self.starts)[self.feature_of]
        moved[self.unknown] = wider.unknown
        return wider, moved

    def slots(self, X: np.ndarray) -> np.ndarray:
        """Every value's slot, as (n_features, rows)."""
        return find_slots(X, self.starts, self.nominal, self.edges)

    def condition(self, slot: int) -> str:
        """A numeric bin's range in words."""
        feature = self.feature_of[slot]
        if self.nominal[feature]:
            return ""
        limits = []
        if slot > self.starts[feature]:
            limits.append(f"≥ {self.edges[slot]:.6g}")
        if slot + 1 < self.unknown[feature]:
            limits.append(f"< {self.edges[slot + 1]:.6g}")
        return " and ".join(limits)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"starts": self.starts, "nominal": self.nominal, "edges": self.edges}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        nominal = checked_array(arrays, "nominal", np.bool_, [None])
        starts = checked_array(arrays, "starts", np.int64, [len(nominal) + 1])
        edges = checked_array(arrays, "edges", np.float32, [None])
        require(
            len(nominal) > 0
            and starts[0] == 0
            and starts[-1] == len(edges)
            and (starts[1:] > starts[:-1]).all()
            and (np.diff(starts)[~nominal] > 1).all(),
            "array 'starts' does not divide the bins among the features",
        )
        bins = cls(starts, nominal, edges)
        for feature in np.flatnonzero(~nominal).tolist():
            cuts = bins.cuts(feature)
            require((cuts[1:] > cuts[:-1]).all(), "array 'edges' does not rise")
        return bins
