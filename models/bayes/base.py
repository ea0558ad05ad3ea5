"""What the naive Bayes estimators share: learning more rows by adding to their counts."""

from typing import Any, Self

from gridwarden.models.base import ScoredClassifier
from gridwarden.models.bayes.scorers import SelectiveBayesScorer, WeightedBayesScorer
from gridwarden.models.features import encode, extend_features


class CountingClassifier(ScoredClassifier):
    scorer_: WeightedBayesScorer | SelectiveBayesScorer

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Count more rows. Bins stay as the first call set them; new categories are added.

        The first call needs `classes` unless its rows show every class.
        """
        if not hasattr(self, "scorer_"):
            return self._fit_first(X, y, classes)
        positions = self._positions(y, len(self._encode(X)))
        features = extend_features(self.features_, X)
        self.scorer_ = self.scorer_.widened(features).learned(encode(X, features), positions)
        self.features_ = features
        return self
