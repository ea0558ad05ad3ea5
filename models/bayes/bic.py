"""Naive Bayes with backward feature selection."""

import numpy as np

from gridwarden.models.bayes.base import CountingClassifier
from gridwarden.models.bayes.edges import Binning, SuppliedEdges, fit_bins
from gridwarden.models.bayes.scorers import SelectiveBayesScorer
from gridwarden.models.bayes.selection import Criterion, select_backwards


class BICNaiveBayes(CountingClassifier):
    """Naive Bayes on the features that backward selection finds worth their penalty.

    Subsets are judged by the likelihood of the labels given the features. The paper leaves the
    likelihood open, and a joint one would always favour dropping a column. `partial_fit` adds
    to the counts of every feature, and keeps the selection.

    Parameters
    ----------
    criterion
        "paper" charges 2 ln N per feature and "aic" charges 2. "bic" is the textbook's ln N per
        free parameter, which is stricter: noise with many values can fit the training rows
        well enough to pay the paper's charge.
    bins, edges
        As for `WeightedNaiveBayes`.

    Attributes
    ----------
    support_
        Whether each feature was kept.
    selected_features_
        The names of those kept.
    path_
        The removals in order, each with the criterion after it.

    Examples
    --------
    >>> faults = {"wind": [5, 60] * 20, "weekday": [1, 1, 2, 2] * 10}
    >>> BICNaiveBayes().fit(faults, ["bird", "tree"] * 20).selected_features_
    ['wind']
    """

    scorer_: SelectiveBayesScorer

    def __init__(
        self,
        criterion: Criterion = "paper",
        *,
        bins: Binning = 10,
        edges: SuppliedEdges | None = None,
    ) -> None:
        self.criterion = criterion
        self.bins = bins
        self.edges = edges

    @property
    def support_(self) -> np.ndarray:
        return self.scorer_.selected

    @property
    def selected_features_(self) -> list[str]:
        return [f.name for f, kept in zip(self.features_, self.support_, strict=True) if kept]

    def _fit(self, X: np.ndarray, y: np.ndarray) -> SelectiveBayesScorer:
        bins = fit_bins(X, y, self.features_, self.bins, self.edges)
        counts = np.zeros((bins.n_slots, len(self.classes_)))
        counted = SelectiveBayesScorer(bins, counts, np.ones(X.shape[1], bool)).learned(X, y)
        scorer, self.path_ = select_backwards(counted, X, y, self.features_, self.criterion)
        return scorer
