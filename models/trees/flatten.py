"""From the encoded matrix to what scikit-learn's trees read, and from those trees to a scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gridwarden.models.features import LARGEST_VALUE, Feature
from gridwarden.models.trees.kernel import breadth_first
from gridwarden.models.trees.scorer import LEAF, UNKNOWN, ForestScorer

# Bounds the training matrix when a column holds names or identifiers.
MOST_CATEGORIES = 100


@dataclass(frozen=True)
class TreeColumns:
    """A numeric feature is one column; a nominal one has an indicator per common category."""

    nominal: np.ndarray
    feature: np.ndarray
    category: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, features: Sequence[Feature]) -> Self:
        categories = [
            _commonest(column) if feature.nominal else np.zeros(1)
            for feature, column in zip(features, X.T, strict=True)
        ]
        return cls(
            nominal=np.array([feature.nominal for feature in features]),
            feature=np.repeat(np.arange(len(features)), [len(codes) for codes in categories]),
            category=np.concatenate(categories).astype(np.float32),
        )

    def expand(self, X: np.ndarray) -> np.ndarray:
        # Trees read a column at a time.
        expanded = np.empty((len(X), len(self.feature)), np.float32, order="F")
        for column, (feature, code) in enumerate(zip(self.feature, self.category, strict=True)):
            values = X[:, feature]
            if self.nominal[feature]:
                values = np.isnan(values) if code == UNKNOWN else values == code
            expanded[:, column] = values
        return expanded

    def flatten(self, trees: Sequence[Any]) -> ForestScorer:
        """The scorer of fitted scikit-learn trees, which takes the matrix without expanding it."""
        roots = np.cumsum([0, *(tree.tree_.node_count for tree in trees[:-1])])
        parts = [self._nodes(tree.tree_, root) for tree, root in zip(trees, roots, strict=True)]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        arrays |= {"nominal": self.nominal, "roots": roots.astype(np.int32)}
        return ForestScorer(arrays | {"weights": np.ones(arrays["shares"].shape[1])})

    def _nodes(self, tree: Any, root: int) -> dict[str, np.ndarray]:
        order = breadth_first(tree.children_left.copy(), tree.children_right.copy())
        splits = tree.children_left[order] >= 0
        column = np.where(splits, tree.feature[order], 0)
        feature, category = self.feature[column], self.category[column]
        nominal = self.nominal[feature]
        unknown_left = tree.missing_go_to_left[order].astype(bool)
        return {
            "left": np.where(splits, root + 2 * np.cumsum(splits) - 1, LEAF).astype(np.int32),
            "feature": feature.astype(np.int32),
            "threshold": np.where(nominal, category, rounded_down(tree.threshold[order])),
            "unknown_left": np.where(nominal, category != UNKNOWN, unknown_left) & splits,
            "shares": tree.value[order, 0],
        }


def _commonest(codes: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(np.nan_to_num(codes, nan=UNKNOWN), return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]])


def rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """The float32 thresholds that split every float32 value as the float64 ones do."""
    # An infinite threshold parts known values from unknown ones.
    exact = np.minimum(thresholds, LARGEST_VALUE)
    nearest = exact.astype(np.float32)
    return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)
