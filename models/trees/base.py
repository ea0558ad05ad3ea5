"""What the tree estimators share: scikit-learn grows the trees, and `ForestScorer` scores them."""

from abc import abstractmethod
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gridwarden.models.base import ScoredClassifier
from gridwarden.models.scorer import Reason, require
from gridwarden.models.trees.flatten import TreeColumns
from gridwarden.models.trees.rules import write_rules
from gridwarden.models.trees.scorer import ForestScorer


class TreeClassifier(ScoredClassifier):
    """One tree or many. Subclasses implement `_grow`.

    Attributes
    ----------
    estimators_
        The scikit-learn trees. They read `columns_.expand` of the encoded matrix.
    """

    scorer_: ForestScorer
    random_state: Any

    @abstractmethod
    def _grow(self, X: np.ndarray, y: np.ndarray, random: np.random.RandomState) -> list[Any]:
        """Fit the trees, given the encoded matrix."""

    def _fit(self, X: np.ndarray, y: np.ndarray) -> ForestScorer:
        self.columns_ = TreeColumns.of(X, self.features_)
        self._had_unknown = np.isnan(X).any(axis=0).tolist()
        self.estimators_ = self._grow(X, y, check_random_state(self.random_state))
        return self.columns_.flatten(self.estimators_)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity."""
        check_is_fitted(self, "scorer_")
        by_column = np.sum([tree.feature_importances_ for tree in self.estimators_], axis=0)
        by_feature = np.bincount(self.columns_.feature, by_column)
        return by_feature / (by_feature.sum() or 1)

    def rules(self, tree: int = 0) -> str:
        """One tree as text, a line per leaf."""
        check_is_fitted(self, "scorer_")
        classes = [str(label) for label in self.classes_]
        return write_rules(self.scorer_, self.features_, classes, tree, self._had_unknown)

    def explain_path(self, X: Any, tree: int = 0) -> list[list[Reason]]:
        """For each row, the tests that it met in one tree, from the root down."""
        matrix = self._encode(X)
        verdicts = self.scorer_.probabilities(matrix).argmax(axis=1)
        return [
            self.scorer_.decision_path(matrix[index], verdict, self.features_, tree)
            for index, verdict in enumerate(verdicts)
        ]


def tree_seeds(n_estimators: int, random: np.random.RandomState) -> list[int]:
    require(
        isinstance(n_estimators, Integral) and n_estimators >= 1,
        f"n_estimators must be a whole number from 1, not {n_estimators!r}",
    )
    return random.randint(2**31 - 1, size=n_estimators).tolist()
