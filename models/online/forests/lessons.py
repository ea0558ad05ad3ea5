"""What a forest learns from, and two ways to learn it: new leaves, and new trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridwarden.models.features import Feature
from gridwarden.models.online.student import Examples
from gridwarden.models.trees.flatten import TreeColumns
from gridwarden.models.trees.scorer import ForestScorer

LEAVES, REGROWN = "refitted leaves", "regrown trees"
# How many rows a node's earlier shares count for.
PRIOR_ROWS = 3
_TREES = 60


class Lesson(NamedTuple):
    """Labelled rows, oldest first. `y` holds positions below `n_classes`."""

    features: tuple[Feature, ...]
    n_classes: int
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, examples: Examples, features: tuple[Feature, ...]) -> "Lesson":
        return cls(
            features, len(examples.classes), examples.matrix(features), examples.y, examples.weights
        )

    @property
    def balanced(self) -> np.ndarray:
        """The weights, scaled so that the classes weigh alike and their sum stays the same."""
        totals = np.bincount(self.y, self.weights)
        return self.weights * totals.sum() / (np.count_nonzero(totals) * totals[self.y])


class Learned(NamedTuple):
    forest: ForestScorer
    held_out: np.ndarray
    """Each row's shares from the forest as it would be without that row."""


def refit_leaves(base: ForestScorer, lesson: Lesson) -> Learned:
    """The same splits, with the lesson's counts added to each node's shares."""
    weights = lesson.balanced
    counts = PRIOR_ROWS * base.shares + base.count(lesson.X, lesson.y, weights)
    own = np.eye(lesson.n_classes)[lesson.y] * weights[:, None]
    held_out = np.zeros_like(own)
    for leaves in base.leaves(lesson.X).T:
        others = counts[leaves] - own
        held_out += others / others.sum(axis=1, keepdims=True)
    return Learned(base.with_counts(counts), held_out / base.n_trees)


def regrow(lesson: Lesson) -> Learned:
    """Extremely randomized trees on bootstrap samples, for when the old splits are stale."""
    from sklearn.tree import ExtraTreeClassifier

    columns, rng = TreeColumns.of(lesson.X, lesson.features), np.random.default_rng(0)
    X, weights, count = columns.expand(lesson.X), lesson.balanced, len(lesson.y)
    drawn = rng.multinomial(count, lesson.weights / lesson.weights.sum(), _TREES)
    trees = [
        ExtraTreeClassifier(
            criterion="entropy", max_features=0.6, min_samples_leaf=2, random_state=seed
        ).fit(X, lesson.y, times * weights / lesson.weights)
        for seed, times in enumerate(drawn)
    ]
    forest = reordered(columns.flatten(trees), trees[0].classes_.tolist(), range(lesson.n_classes))
    left_out = drawn.T == 0
    held_out = np.einsum("rt,rtc->rc", left_out, forest.shares[forest.leaves(lesson.X)])
    return Learned(forest, held_out / np.maximum(left_out.sum(axis=1, keepdims=True), 1))


def reordered(forest: ForestScorer, own: Sequence, wanted: Sequence) -> ForestScorer:
    """The forest for other classes. The shares of any that are not wanted are spread evenly."""
    if list(own) == list(wanted):
        return forest
    same = np.array([[mine == theirs for theirs in wanted] for mine in own])
    moved = np.where(same.any(axis=1, keepdims=True), same, 1 / len(wanted))
    weights = np.where(same.any(axis=0), forest.weights @ same, 1)
    shares = (forest.shares @ moved).clip(max=1)
    return ForestScorer(forest.to_arrays() | {"shares": shares, "weights": weights})
