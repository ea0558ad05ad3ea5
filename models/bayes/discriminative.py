"""Refit naive Bayes tables so that they predict the class, rather than describe the features."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import block_diag, csr_array, hstack
from scipy.special import logsumexp, softmax
from sklearn.linear_model import LogisticRegression

from gridwarden.models.bayes.scorers import SelectiveBayesScorer
from gridwarden.models.features import Feature

INVERSE_PENALTY = 0.2
STEP_SIZE = 0.3
# Smoothing adds one to each count. Only in a table this much larger can rare values stay rare.
COUNTS_PER_ROW = 20


def refitted(
    scorer: SelectiveBayesScorer,
    features: Sequence[Feature],
    X: np.ndarray,
    y: np.ndarray,
    balance: float,
    row_weights: float | np.ndarray = 1.0,
    ages: np.ndarray | None = None,
) -> SelectiveBayesScorer:
    """The selected features' tables with the greatest conditional likelihood.

    Windows of faults overlap, and plain counts would hear one storm several times. Naive Bayes
    is a logistic regression on its bins, so that regression's weights can be written as counts.
    Each class is weighted by its size to the power of minus `balance`. Two classes must occur.
    With `ages`, the classes' shares may drift, and the prior is the one at an age of 0.
    """
    bins, classes = scorer.bins, np.bincount(y, minlength=scorer.n_classes)
    slots = bins.slots(X)[scorer.selected].T
    starts = np.arange(0, slots.size + 1, slots.shape[1])
    filled = csr_array((np.ones(slots.size), slots.ravel(), starts), (len(X), bins.n_slots))
    basis = block_diag(
        [
            _basis(size, each.nominal)
            for size, each in zip(np.diff(bins.starts), features, strict=True)
        ],
        "csr",
    )
    weights = classes[y] ** -balance * row_weights
    regression = LogisticRegression(C=INVERSE_PENALTY, max_iter=500)
    inputs = filled @ basis if ages is None else hstack([filled @ basis, ages[:, None]], "csr")
    regression.fit(inputs, y, weights / weights.mean())
    # Of two classes, only the second has weights. A class without rows stays unlikely.
    fitted = regression.classes_[-len(regression.coef_) :]
    learned, log_prior = np.zeros_like(scorer.counts), np.where(classes, 0, -2 * np.log(len(y)))
    learned[:, fitted] = basis @ regression.coef_.T[: basis.shape[1]]
    log_prior[fitted] = regression.intercept_

    shares = np.log(np.maximum(classes, 1) / len(y))
    likelihoods = np.zeros_like(scorer.counts)
    for feature in range(scorer.n_features):
        own = np.setdiff1d(np.flatnonzero(bins.feature_of == feature), bins.unknown)
        if not len(own):
            continue
        counted = np.log(scorer.counts[own] + 1)
        if scorer.selected[feature]:
            terms = learned[own]
            # What all classes share in a bin cancels, and is chosen to keep the bin's frequency.
            counted = terms + (logsumexp(counted, 1) - logsumexp(terms + shares, 1))[:, None]
            log_prior += logsumexp(counted, axis=0)
        likelihoods[own] = softmax(counted, axis=0)
    totals = softmax(log_prior) * len(y) * COUNTS_PER_ROW
    smoothed = totals + scorer.n_values[bins.feature_of][:, None]
    return SelectiveBayesScorer(bins, np.maximum(likelihoods * smoothed - 1, 0), scorer.selected)


def _basis(slots: int, nominal: bool) -> csr_array:
    """A number's weights are sums of steps, so the penalty keeps neighbouring bins alike."""
    known = np.eye(slots - 1) if nominal else STEP_SIZE * (np.tri(slots - 1) - 0.5)
    # The last slot is for unknown values, which say nothing.
    return csr_array(np.pad(known, [(0, 1), (0, 0)]))
