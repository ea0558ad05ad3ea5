"""Any tree or forest at run time: flat arrays, checked once and then walked by one kernel."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gridwarden.events.errors import InputError
from gridwarden.models.features import LARGEST_VALUE, Feature
from gridwarden.models.scorer import (
    Reason,
    Scorer,
    checked_array,
    checked_labels,
    require,
    strongest_first,
)
from gridwarden.models.trees.kernel import NODE, climb_forest, lone_walk, walk_forest

LEAF = -1
# The category that a nominal test names when it asks whether the value is unknown.
UNKNOWN = -1
# Keeps the kernel's 32-bit offsets from wrapping.
MOST_FEATURES = 2**20

_NO_LEAVES = np.empty((0, 0), np.int32)
_STORED = ("nominal", "roots", "left", "feature", "threshold", "unknown_left", "shares", "weights")


def floored_log(shares: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(shares, np.finfo(np.float64).tiny))


class ForestScorer(Scorer):
    """Average the class shares of the leaves that a row reaches, as scikit-learn's forests do.

    Node i tests `feature[i]`. A row goes right, to `left[i] + 1`, if its value is above
    `threshold[i]`, or equals it where the feature is `nominal`; otherwise to `left[i]`. An
    unknown value follows `unknown_left[i]`. Leaves have `left[i] == LEAF`. The average is
    multiplied by the classes' `weights`, which are 1 unless set, and scaled to sum to 1.
    """

    kind = "forest"

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.shares = checked_array(arrays, "shares", np.float64, (None, None))
        n_nodes, self.n_classes = self.shares.shape
        self.weights = checked_array(arrays, "weights", np.float64, (self.n_classes,))
        self.nominal = checked_array(arrays, "nominal", np.bool_, (None,))
        self.roots = checked_array(arrays, "roots", np.int32, (None,))
        self.left = checked_array(arrays, "left", np.int32, (n_nodes,))
        self.feature = checked_array(arrays, "feature", np.int32, (n_nodes,))
        self.threshold = checked_array(arrays, "threshold", np.float32, (n_nodes,))
        self.unknown_left = checked_array(arrays, "unknown_left", np.bool_, (n_nodes,))
        self.n_features, self.n_trees = len(self.nominal), len(self.roots)
        self._check_contents()
        self.parents = self._checked_parents()
        self._nodes, self._roots = self._packed_nodes(), self.roots.astype(np.uint32)
        self._answers = self._distinct_answers()
        self._lone_shape = (1, self.n_features) if self.n_trees == 1 else None
        if self._lone_shape:
            weighted = self.shares[:, None] * self.weights
            self._lone_answers = weighted / weighted.sum(axis=2, keepdims=True)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _STORED}

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        return self._walk(X, _NO_LEAVES)

    def plain_probabilities(self, values: np.ndarray) -> np.ndarray:
        if values.shape == self._lone_shape:
            return self._lone_answers[lone_walk(self._nodes, values)].copy()
        return super().plain_probabilities(values)

    def log_scores(self, X: np.ndarray) -> np.ndarray:
        return floored_log(self.probabilities(X))

    def leaves(self, X: np.ndarray) -> np.ndarray:
        """The node where each row ends in each tree, as (rows, n_trees)."""
        leaves = np.empty((len(X), self.n_trees), np.int32)
        self._walk(X, leaves)
        return leaves

    def explain(self, row: np.ndarray, target: int, features: Sequence[Feature]) -> list[Reason]:
        """Each feature's contribution, beside the test of it that counted most.

        The contributions add up to the leaves' mean share of `target`, less that of the roots.
        """
        self._check_target(target)
        leaves = self.leaves(row[None])[0]
        parts, nodes = climb_forest(
            self.parents, self.feature, self.shares, leaves, int(target), self.n_features
        )
        used = np.flatnonzero(parts).tolist()
        return strongest_first([self._reason(row, nodes[i], parts[i], features) for i in used])

    def decision_path(
        self, row: np.ndarray, target: int, features: Sequence[Feature], tree: int = 0
    ) -> list[Reason]:
        """One tree's tests from the root down, each with its change to the share of `target`."""
        self._check_target(target)
        self.check_tree(tree)
        share = self.shares[:, target]
        return [
            self._reason(row, node, share[node] - share[self.parents[node]], features)
            for node in self.path_to(self.leaves(row[None])[0, tree])
        ]

    def path_to(self, node: int) -> list[int]:
        """The nodes below the root on the way to `node`, itself included."""
        path = []
        while self.parents[node] >= 0:
            path.append(int(node))
            node = self.parents[node]
        return path[::-1]

    def condition(self, node: int, feature: Feature) -> str:
        """What a known value of its parent's feature must be to reach `node`."""
        parent = self.parents[node]
        right, threshold = node != self.left[parent], float(self.threshold[parent])
        if threshold == (UNKNOWN if feature.nominal else LARGEST_VALUE):
            return "is unknown" if right else "is known"
        if feature.nominal:
            return f"{'=' if right else '≠'} {feature.decode(threshold)}"
        return f"{'>' if right else '≤'} {threshold:.6g}"

    def count(self, X: np.ndarray, y: np.ndarray, weights: ArrayLike = 1.0) -> np.ndarray:
        """How many of these rows pass through each node, by class position."""
        y = checked_labels(X, y, self.n_classes)
        counts = np.zeros(self.shares.shape)
        np.add.at(counts, (self.leaves(X), y[:, None]), np.reshape(weights, (-1, 1)))
        levels = [self.roots]
        while len(splits := levels[-1][self.left[levels[-1]] != LEAF]):
            levels[-1:] = splits, np.concatenate([self.left[splits], self.left[splits] + 1])
        for splits in reversed(levels[:-1]):
            counts[splits] = counts[self.left[splits]] + counts[self.left[splits] + 1]
        return counts

    def with_counts(self, counts: np.ndarray) -> Self:
        """The same splits with shares from `counts`, which may be summed, faded or weighted.

        A node that has no count keeps its shares.
        """
        counts = checked_array({"counts": counts}, "counts", np.float64, self.shares.shape)
        totals = counts.sum(axis=1, keepdims=True)
        shares = np.divide(counts, totals, out=self.shares.copy(), where=totals != 0)
        return type(self)(self.to_arrays() | {"shares": shares})

    def with_weights(self, weights: ArrayLike) -> Self:
        """The same trees, leaning towards the classes of higher weight."""
        return type(self)(self.to_arrays() | {"weights": np.array(weights, dtype=np.float64)})

    def _walk(self, X: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise InputError(f"the trees need rows of {self.n_features} values, not {X.shape}")
        rows = np.ascontiguousarray(X, np.float32)
        return walk_forest(self._nodes, self._roots, *self._answers, self.weights, rows, leaves)

    def _reason(
        self, row: np.ndarray, node: int, contribution: float, features: Sequence[Feature]
    ) -> Reason:
        index = self.feature[self.parents[node]]
        feature = features[index]
        value = feature.decode(row[index])
        condition = "is unknown" if value is None else self.condition(node, feature)
        return Reason(feature.name, value, float(contribution), condition)

    def check_tree(self, tree: int) -> None:
        require(0 <= tree < self.n_trees, f"tree must be from 0 to {self.n_trees - 1}, not {tree}")

    def _check_target(self, target: int) -> None:
        require(0 <= target < self.n_classes, f"there is no class at position {target}")

    def _check_contents(self) -> None:
        require(
            ((self.weights >= 1e-9) & (self.weights <= 1e9)).all(),
            "class weights must lie between 1e-9 and 1e9",
        )
        require(self.n_trees > 0, "the forest has no trees")
        require(
            0 < self.n_features <= MOST_FEATURES, f"a forest takes 1 to {MOST_FEATURES} features"
        )
        require(
            ((self.feature >= 0) & (self.feature < self.n_features)).all(),
            "a node tests a feature that does not exist",
        )
        require(
            ((self.shares >= 0) & (self.shares <= 1)).all()
            and np.allclose(self.shares @ np.ones(self.n_classes), 1),
            "a node's class shares are not probabilities",
        )

    def _checked_parents(self) -> np.ndarray:
        """Each node's parent, once it is certain that every walk ends inside the arrays."""
        n_nodes = len(self.left)
        splits = np.flatnonzero(self.left != LEAF)
        left = self.left[splits].astype(np.int64)
        entered = np.concatenate([self.roots, left, left + 1])
        require(((entered >= 0) & (entered < n_nodes)).all(), "a tree points outside the forest")
        require((left > splits).all(), "a node points back up its tree, which makes a cycle")
        require(
            (np.bincount(entered, minlength=n_nodes) == 1).all(),
            "a node is shared between branches, or belongs to none",
        )
        parents = np.full(n_nodes, -1, np.int32)
        parents[left] = parents[left + 1] = splits
        return parents

    def _packed_nodes(self) -> np.ndarray:
        leaf, nominal = self.left == LEAF, self.nominal[self.feature]
        nodes = np.empty(len(leaf), NODE)
        nodes["low"] = np.where(nominal, self.threshold - 0.5, self.threshold)
        nodes["high"] = np.where(nominal, self.threshold + 0.5, np.inf)
        side = np.where(self.unknown_left, 1, 0)
        nodes["column"] = np.where(leaf, 2 * self.n_features, 2 * self.feature + side)
        nodes["child"] = np.where(leaf, np.arange(len(leaf)), self.left)
        return nodes.view(np.uint8)

    def _distinct_answers(self) -> tuple[np.ndarray, np.ndarray]:
        """Pure leaves of a class share one row of shares, which keeps a deep forest in cache."""
        leaves = np.flatnonzero(self.left == LEAF)
        shares = self.shares[leaves]
        pure = np.count_nonzero(shares, axis=1) == 1
        keys = np.where(pure, shares.argmax(axis=1), self.n_classes + leaves)
        _, first, position = np.unique(keys, return_index=True, return_inverse=True)
        answer_of = np.zeros(len(self.left), np.uint32)
        answer_of[leaves] = position
        return answer_of, shares[first]
