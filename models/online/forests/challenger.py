"""River's adaptive random forest, taught from labelled rows and flattened for the scorer.

It is taught anew from the learner's examples each time, so nothing of River's is ever stored.
"""

from typing import Any

import numpy as np

from gridwarden.models.online.forests.lessons import Learned, Lesson
from gridwarden.models.trees.flatten import TreeColumns, rounded_down
from gridwarden.models.trees.scorer import LEAF, UNKNOWN, ForestScorer

RIVER = "River's adaptive forest"
_TREES = 10


class Challenger:
    """River reads indicators for categories, and the median in place of an unknown number."""

    def __init__(self, lesson: Lesson) -> None:
        from river.forest import ARFClassifier

        self._n_classes = lesson.n_classes
        self._columns = TreeColumns.of(lesson.X, lesson.features)
        known = np.ma.masked_invalid(self._columns.expand(lesson.X))
        self._medians = np.ma.median(known, axis=0).filled(0).astype(np.float32)
        # Majority leaves and an equal vote are what a flat forest reproduces exactly.
        self.river: Any = ARFClassifier(
            _TREES, max_features=0.5, disable_weighted_vote=True, leaf_prediction="mc",
            grace_period=30, delta=0.05, tau=0.2, seed=0,
        )  # fmt: skip

    def inputs(self, X: np.ndarray) -> list[dict[int, float]]:
        expanded = self._columns.expand(X)
        filled = np.where(np.isnan(expanded), self._medians, expanded)
        return [dict(enumerate(row)) for row in filled.tolist()]

    def learn(self, lesson: Lesson) -> np.ndarray:
        """Gives each row's shares from before it was learned."""
        # The forest ignores weights, so a row is repeated or skipped in their stead.
        weights, rng = lesson.balanced, np.random.default_rng(0)
        repeats = np.floor(weights / weights.mean() + rng.random(len(weights))).astype(int)
        shares = np.zeros((len(weights), self._n_classes))
        for at, (row, label) in enumerate(
            zip(self.inputs(lesson.X), lesson.y.tolist(), strict=True)
        ):
            for position, share in self.river.predict_proba_one(row).items():
                shares[at, position] = share
            for _ in range(repeats[at]):
                self.river.learn_one(row, label)
        return shares

    def flattened(self) -> ForestScorer:
        # The compiled trees show their nodes in no public way but a data frame, which needs pandas.
        roots = [tree._root_for_inspection() for tree in self.river]
        nodes, left = [root for root in roots if root is not None], []
        n_trees = len(nodes)
        for node in nodes:
            children = getattr(node, "children", ())
            left.append(len(nodes) if children else LEAF)
            nodes += children
        column = np.array([getattr(node, "feature", 0) for node in nodes])
        threshold = rounded_down(np.array([getattr(node, "threshold", 0.0) for node in nodes]))
        counts = np.array([[n.stats.get(c, 0) for c in range(self._n_classes)] for n in nodes])
        counts = counts.clip(min=0) + 1e-12
        feature, category = self._columns.feature[column], self._columns.category[column]
        nominal = self._columns.nominal[feature]
        return ForestScorer(
            {
                "nominal": self._columns.nominal,
                "roots": np.arange(n_trees, dtype=np.int32),
                "left": np.array(left, np.int32),
                "feature": feature.astype(np.int32),
                "threshold": np.where(nominal, category, threshold),
                "unknown_left": np.where(
                    nominal, category != UNKNOWN, self._medians[column] <= threshold
                ),
                "shares": counts / counts.sum(axis=1, keepdims=True),
                "weights": np.ones(self._n_classes),
            }
        )


def challenge(lesson: Lesson) -> Learned:
    challenger = Challenger(lesson)
    held_out = challenger.learn(lesson)
    return Learned(challenger.flattened(), held_out)
