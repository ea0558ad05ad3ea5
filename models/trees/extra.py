"""Extremely randomized trees on ADASYN-DHSD samples, for rare equipment defects."""

from typing import Any, Literal

import numpy as np
from sklearn.tree import ExtraTreeClassifier
from sklearn.utils import check_random_state

from gridwarden.models.adasyn import plan_samples
from gridwarden.models.scorer import require
from gridwarden.models.trees.base import TreeClassifier, tree_seeds
from gridwarden.models.trees.budget import weights_for_budget
from gridwarden.models.trees.scorer import ForestScorer
from gridwarden.models.trees.search import stratified_splits

SAMPLINGS = ("per_tree", "shared", None)
BUDGET_FOLDS = 4


class DHSDExtraTrees(TreeClassifier):
    """Extra trees, each grown on the training rows and synthetic ones of the rare classes.

    Its probabilities are those of the oversampled data, so they lean towards the rare classes.

    Parameters
    ----------
    sampling
        "per_tree" draws new synthetic rows for each tree, between the same pairs of rows.
        "shared" draws them once. None grows plain extra trees.
    false_alarm_rate
        The share of the largest class that may be called something else. If set, four-fold
        validation inside `fit` weighs the classes to spend it on those that are missed most.
    beta, n_neighbors, threshold
        As in `AdasynDHSD`.
    n_estimators, criterion, max_features, max_depth, min_samples_leaf
        As in scikit-learn. Larger leaves find more rare rows, for more false alarms.

    References
    ----------
    Yuan Shuai, Yu Wei, Yu Fang and Li Shijun, on imbalanced fault diagnosis. Their pseudo-code
    samples at every node and their experiment once; the default here lies between.

    Examples
    --------
    >>> readings = {"oil_c": [50, 52, 55, 57, 60, 95, 99], "fan": ["on"] * 5 + ["off"] * 2}
    >>> model = DHSDExtraTrees().fit(readings, ["normal"] * 5 + ["cooling"] * 2)
    >>> model.predict({"oil_c": [90], "fan": ["off"]}).tolist()
    ['cooling']
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        sampling: Literal["per_tree", "shared"] | None = "per_tree",
        false_alarm_rate: float | None = None,
        beta: float = 1.0,
        n_neighbors: int = 5,
        threshold: float = 1.0,
        criterion: Literal["gini", "entropy"] = "gini",
        max_features: str | float | None = "sqrt",
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.sampling = sampling
        self.false_alarm_rate = false_alarm_rate
        self.beta = beta
        self.n_neighbors = n_neighbors
        self.threshold = threshold
        self.criterion = criterion
        self.max_features = max_features
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.random_state = random_state

    def _fit(self, X: np.ndarray, y: np.ndarray) -> ForestScorer:
        scorer, rate = super()._fit(X, y), self.false_alarm_rate
        if rate is None:
            return scorer
        require(0 <= rate < 1, f"false_alarm_rate must be a share below 1, not {rate!r}")
        random, probabilities, labels = check_random_state(self.random_state), [], []
        for train, held in stratified_splits(y, BUDGET_FOLDS):
            trees = self._grow(X[train], y[train], random)
            probabilities.append(self.columns_.flatten(trees).probabilities(X[held]))
            labels.append(y[held])
        return scorer.with_weights(
            weights_for_budget(np.concatenate(probabilities), np.concatenate(labels), rate)
        )

    def _grow(self, X: np.ndarray, y: np.ndarray, random: np.random.RandomState) -> list[Any]:
        require(
            self.sampling in SAMPLINGS,
            f"sampling must be one of {SAMPLINGS}, not {self.sampling!r}",
        )
        seeds = tree_seeds(self.n_estimators, random)
        if self.sampling is None:
            rows = self.columns_.expand(X)
            return [self._new_tree(seed).fit(rows, y) for seed in seeds]
        plan = plan_samples(X, y, self.features_, self.beta, self.n_neighbors, self.threshold)
        labels, trees = y[plan.origin], list[Any]()
        for seed in seeds:
            if self.sampling == "per_tree" or not trees:
                rows = self.columns_.expand(plan.resample(X, plan.draw(random)))
            trees.append(self._new_tree(seed).fit(rows, labels))
        return trees

    def _new_tree(self, seed: int) -> ExtraTreeClassifier:
        return ExtraTreeClassifier(
            criterion=self.criterion,
            max_features=self.max_features,
            max_depth=self.max_depth,
            min_samples_leaf=self.min_samples_leaf,
            random_state=seed,
        )
