"""Attribute- and instance-weighted naive Bayes."""

from typing import Literal

import numpy as np

from gridwarden.models.bayes.base import CountingClassifier
from gridwarden.models.bayes.edges import Binning, SuppliedEdges, fit_bins
from gridwarden.models.bayes.scorers import (
    INSTANCE_WEIGHTS,
    SMOOTHINGS,
    WeightedBayesScorer,
    empty_pairs,
)
from gridwarden.models.scorer import require


class WeightedNaiveBayes(CountingClassifier):
    """Naive Bayes that discounts redundant features and favours typical or similar rows.

    Every variant is computed exactly from counts of pairs of values, so no training row is kept
    and the lazy variant's cost does not grow with the data. Memory grows with the square of the
    total number of bins and categories. An unknown value is left out of the score.

    Parameters
    ----------
    attribute_weights
        Weigh each feature by its mutual information with the class, less that with the others.
    instance_weights
        "eager" weighs a training row by how common its values are, "lazy" by how many of them
        it shares with the query, and None weighs all rows alike.
    bins
        The number of quantile bins per numeric feature, or "mdl" for supervised cuts.
    edges
        Rising bin edges by column name or position, for the features that `bins` should not cut.
        A value equal to an edge falls in the bin above.
    smoothing
        "laplace" adds one to each count; "m-estimate" spreads a single row over all values.

    References
    ----------
    Zhang, Jiang and Yu (2021), attribute and instance weighted naive Bayes, with the attribute
    weights of Jiang et al. (2019). Shu Yifei et al. apply it to electrical faults.

    Examples
    --------
    >>> model = WeightedNaiveBayes(edges={0: [253]})
    >>> model.fit([[229], [231], [262], [270]], ["normal", "normal", "high", "high"])
    WeightedNaiveBayes(edges={0: [253]})
    >>> model.predict([[255]]).tolist()
    ['high']
    """

    scorer_: WeightedBayesScorer

    def __init__(
        self,
        attribute_weights: bool = True,
        instance_weights: Literal["eager", "lazy"] | None = "eager",
        *,
        bins: Binning = 10,
        edges: SuppliedEdges | None = None,
        smoothing: Literal["laplace", "m-estimate"] = "laplace",
    ) -> None:
        self.attribute_weights = attribute_weights
        self.instance_weights = instance_weights
        self.bins = bins
        self.edges = edges
        self.smoothing = smoothing

    @property
    def attribute_weights_(self) -> np.ndarray:
        return self.scorer_.attribute_weights

    def _fit(self, X: np.ndarray, y: np.ndarray) -> WeightedBayesScorer:
        require(
            self.instance_weights in INSTANCE_WEIGHTS,
            f"instance_weights must be one of {INSTANCE_WEIGHTS}, not {self.instance_weights!r}",
        )
        require(
            self.smoothing in SMOOTHINGS,
            f"smoothing must be one of {SMOOTHINGS}, not {self.smoothing!r}",
        )
        bins = fit_bins(X, y, self.features_, self.bins, self.edges)
        pairs = empty_pairs(bins, self.features_, len(self.classes_))
        untrained = WeightedBayesScorer(
            bins, pairs, bool(self.attribute_weights), self.instance_weights, self.smoothing
        )
        return untrained.learned(X, y)
