"""Class-weighted trees and forests, for rare classes that must not be missed."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from gridwarden.models.scorer import require
from gridwarden.models.trees.base import TreeClassifier, tree_seeds

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None


class CostSensitiveTree(TreeClassifier):
    """A binary tree whose impurities and leaves count each row by its class's weight.

    Its probabilities are weighted shares, so they lean towards the rare classes on purpose.

    Parameters
    ----------
    criterion
        "entropy" is what the paper calls ID3, though its splits are binary; "gini" is CART.
    class_weight
        "balanced" weighs class c by N / (classes * N_c). A mapping gives weights by label, and
        1 to those that it leaves out. None weighs all rows alike.
    max_depth, min_samples_split, min_samples_leaf, max_leaf_nodes
        The limits on size, as in scikit-learn. `grid_search` chooses them.
    min_weight_fraction_leaf, min_impurity_decrease
        The least weight that a leaf holds, and the least gain that is worth a split.

    References
    ----------
    Deng Bin, Lin Hong, Huang Yingqi, Hu Yarong, Zhang Jianguo and Meng Qi, on the risk of
    dispatch commands. They fill missing values with zero, which makes a lost measurement look
    like an unloaded line; here each split learns where missing values go.

    Examples
    --------
    >>> loading = {"loading": [40, 55, 60, 70, 130]}
    >>> print(CostSensitiveTree().fit(loading, ["safe"] * 4 + ["dangerous"]).rules())
    dangerous (100%) if loading > 100
    safe (100%) if loading ≤ 100
    """

    def __init__(
        self,
        criterion: Literal["gini", "entropy"] = "gini",
        class_weight: ClassWeight = "balanced",
        *,
        max_depth: int | None = None,
        min_samples_split: int = 2,
        min_samples_leaf: int = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        random_state: Any = 0,
    ) -> None:
        self.criterion = criterion
        self.class_weight = class_weight
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.random_state = random_state

    def _grow(self, X: np.ndarray, y: np.ndarray, random: np.random.RandomState) -> list[Any]:
        self.class_weights_ = self._class_weights(y)
        return self._grow_weighted(self.columns_.expand(X), y, self.class_weights_[y], random)

    def _grow_weighted(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, random: np.random.RandomState
    ) -> list[Any]:
        return [self._new_tree(tree_seeds(1, random)[0]).fit(X, y, weights)]

    def _new_tree(self, seed: int) -> DecisionTreeClassifier:
        settings = self.get_params() | {"class_weight": None, "random_state": seed}
        settings.pop("n_estimators", None)
        return DecisionTreeClassifier(**settings)

    def _class_weights(self, y: np.ndarray) -> np.ndarray:
        labels, given = self.classes_.tolist(), self.class_weight or {}
        if given == "balanced":
            return len(y) / (len(labels) * np.bincount(y))
        require(
            isinstance(given, Mapping),
            f"class_weight must be 'balanced', None or weights by label, not {given!r}",
        )
        by_label = dict(given)
        weights = np.array([by_label.pop(label, 1) for label in labels], dtype=float)
        require(not by_label, f"class_weight names {list(by_label)}, but the classes are {labels}")
        require(((weights > 0) & np.isfinite(weights)).all(), "class weights must be positive")
        return weights


class CostSensitiveForest(CostSensitiveTree):
    """Weighted trees on bootstrap samples, with features drawn at each node.

    Every tree uses the class weights of the whole training set. The trees' leaf shares are
    averaged, which equals the paper's vote where leaves are pure. A pure leaf is the same under
    any weights, so by default a leaf holds at least three rows.

    Parameters
    ----------
    n_estimators
        The number of trees.
    max_features
        How many columns each node chooses among, as in scikit-learn.

    The others are `CostSensitiveTree`'s.
    """

    def __init__(
        self,
        criterion: Literal["gini", "entropy"] = "gini",
        class_weight: ClassWeight = "balanced",
        *,
        n_estimators: int = 100,
        max_features: str | float | None = "sqrt",
        max_depth: int | None = None,
        min_samples_split: int = 2,
        min_samples_leaf: int = 3,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            criterion,
            class_weight,
            max_depth=max_depth,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_weight_fraction_leaf=min_weight_fraction_leaf,
            max_leaf_nodes=max_leaf_nodes,
            min_impurity_decrease=min_impurity_decrease,
            random_state=random_state,
        )
        self.n_estimators = n_estimators
        self.max_features = max_features

    def _grow_weighted(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, random: np.random.RandomState
    ) -> list[Any]:
        # RandomForestClassifier would draw rows by these weights, and not weigh impurities.
        trees = []
        for seed in tree_seeds(self.n_estimators, random):
            drawn = np.bincount(random.randint(len(y), size=len(y)), minlength=len(y))
            trees.append(self._new_tree(seed).fit(X, y, weights * drawn))
        return trees
