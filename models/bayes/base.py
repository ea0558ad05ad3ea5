"""What the naive Bayes estimators share: learning more rows by adding to their counts."""

from typing import Any, Self, cast

from gridwarden.models.base import ScoredClassifier
from gridwarden.models.bayes.edges import SuppliedEdges, edges_by_position
from gridwarden.models.bayes.scorers import SelectiveBayesScorer, WeightedBayesScorer
from gridwarden.models.features import encode, extend_features

CountingScorer = WeightedBayesScorer | SelectiveBayesScorer


class CountingClassifier(ScoredClassifier):
    scorer_: CountingScorer
    edges: SuppliedEdges | None

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Count more rows. Bins stay as the first call set them; new categories are added.

        The first call needs `classes` unless its rows show every class.
        """
        if not hasattr(self, "scorer_"):
            matrix, positions = self._start(X, y, classes)
            given = edges_by_position(self.edges, self.features_)
            to_cut = [column for column in range(matrix.shape[1]) if column not in given]
            self._require_variation(matrix, to_cut, "give its edges")
            self.scorer_ = cast(CountingScorer, self._fit(matrix, positions))
            return self
        positions = self._positions(y, len(self._encode(X)))
        features = extend_features(self.features_, X)
        self.scorer_ = self.scorer_.widened(features).learned(encode(X, features), positions)
        self.features_ = features
        return self
