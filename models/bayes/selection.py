"""Backward selection of naive Bayes features by an information criterion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gridwarden.models.bayes.kernels import log_likelihood_without
from gridwarden.models.bayes.scorers import SelectiveBayesScorer
from gridwarden.models.features import Feature
from gridwarden.models.scorer import checked_labels, require

Criterion = Literal["paper", "bic", "aic"]
# Scores closer than this share of their size differ by rounding alone.
_TIE = 1e-12


@dataclass(frozen=True)
class Step:
    """A subset on the way down. The first step holds every feature, and has removed none."""

    removed: str | None
    n_features: int
    criterion: float
    log_likelihood: float


def select_backwards(
    scorer: SelectiveBayesScorer,
    X: np.ndarray,
    y: np.ndarray,
    features: Sequence[Feature],
    criterion: Criterion,
) -> tuple[SelectiveBayesScorer, list[Step]]:
    """Drop the feature whose loss lowers the criterion most, until none lowers it.

    The probabilities come from the scorer's counts, and are judged on the rows given.
    """
    y = checked_labels(X, y, scorer.n_classes)
    base, costs = _penalties(scorer, len(y), criterion)
    kept = np.ones(scorer.n_features, dtype=bool)
    complete = SelectiveBayesScorer(scorer.bins, scorer.counts, kept.copy())
    terms, slots, scores = complete.terms, scorer.bins.slots(X), complete.log_scores(X)

    fit = log_likelihood_without(scores, np.zeros_like(terms), slots[0], y)
    path = [Step(None, len(kept), float(base + costs.sum() - 2 * fit), fit)]
    while kept.any():
        candidates = np.flatnonzero(kept)
        fits = np.array([log_likelihood_without(scores, terms, slots[j], y) for j in candidates])
        values = base + costs[kept].sum() - costs[candidates] - 2 * fits
        rounding = _TIE * path[-1].criterion
        best = np.argmax(values <= values.min() + rounding)
        # A constant column costs textbook BIC nothing, but is of no use either.
        free = costs[candidates[best]] == 0
        if values[best] >= path[-1].criterion + (rounding if free else -rounding):
            break
        dropped = int(candidates[best])
        kept[dropped] = False
        scores -= terms[slots[dropped]]
        name = features[dropped].name
        path.append(Step(name, int(kept.sum()), float(values[best]), float(fits[best])))
    return SelectiveBayesScorer(scorer.bins, scorer.counts, kept), path


def _penalties(
    scorer: SelectiveBayesScorer, n_rows: int, criterion: Criterion
) -> tuple[float, np.ndarray]:
    """What the empty model is charged, and what each feature adds."""
    require(
        criterion in ("paper", "bic", "aic"),
        f"criterion must be 'paper', 'bic' or 'aic', not {criterion!r}",
    )
    if criterion == "bic":
        per_value = (scorer.n_classes - 1) * np.log(n_rows)
        return per_value, per_value * (scorer.n_values - 1)
    return 0, np.full(scorer.n_features, 2 * np.log(n_rows) if criterion == "paper" else 2)
