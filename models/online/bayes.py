"""Naive Bayes that learns by counting."""

from dataclasses import replace

import numpy as np

from gridwarden.models.bayes.edges import fit_bins
from gridwarden.models.bayes.scorers import SelectiveBayesScorer, WeightedBayesScorer
from gridwarden.models.bayes.selection import select_backwards
from gridwarden.models.bundle import Bundle
from gridwarden.models.features import Feature
from gridwarden.models.online.student import Examples, Student

Counts = SelectiveBayesScorer | WeightedBayesScorer

BINS = 10
BALANCE = 0.5
ROWS_TO_RESELECT = 200
_CORRECTION_ROUNDS = 10
# The share of a class's counts that one round may add, if every example of the class is wrong.
_CORRECTION_STEP = 0.02
_LATEST = 32
_AMPLE_ROWS = 10_000


class BayesStudent(Student):
    """`half_life` is in microseconds of event time.

    `sampled` says that events are labelled at different rates by class, as alarms and normal
    readings are. The examples then teach what each class looks like, but not how common it is.
    """

    def __init__(self, half_life: float | None = None, *, sampled: bool = False) -> None:
        self._half_life, self._sampled = half_life, sampled

    def propose(self, base: Bundle, examples: Examples) -> dict[str, Bundle]:
        proposals, ample = {}, _outweigh(examples, base)
        if _continues(base, examples):
            counted = self.absorb(base, examples)
            proposals["counts added"] = _reselected(counted, examples) if ample else counted
            # Plain counts would only wear down tables that were fitted to tell the classes apart.
            if self._sampled or _counts_per_row(base) > 1:
                proposals["errors counted again"] = self._corrected(base, examples)
        if ample and not self._sampled and (refit := self._refitted(base, examples)):
            proposals["refitted on its labels"] = refit
        return proposals or {"counted afresh": self._afresh(base, examples)}

    def absorb(self, base: Bundle, examples: Examples) -> Bundle:
        """Exactly what fitting on the base's rows and these together would give."""
        if not _continues(base, examples):
            return self._afresh(base, examples)
        scorer, features = _widened(base, examples)
        weights, card, kept = self._weights(examples), base.card, 1.0
        if self._half_life:
            since = card.get("faded_to", int(np.median(examples.times[:_LATEST])))
            now = max(since, _now(examples))
            card, kept = card | {"faded_to": now}, 0.5 ** ((now - since) / self._half_life)
        X = examples.matrix(features)
        counted = scorer.scaled(kept).learned(X, examples.y, weights * _counts_per_row(base))
        return replace(base, features=features, scorer=self._prior(counted, scorer), card=card)

    def _weights(self, examples: Examples) -> np.ndarray:
        ages = np.maximum(_now(examples) - examples.times, 0)
        return examples.weights * 0.5 ** (ages / (self._half_life or np.inf))

    def _refitted(self, base: Bundle, examples: Examples) -> Bundle | None:
        """By conditional likelihood, which does not hear one storm once for each of its windows."""
        from gridwarden.models.bayes.discriminative import COUNTS_PER_ROW, refitted

        counted = self._afresh(base, examples)
        plain, X = counted.scorer, examples.matrix(counted.features)
        assert isinstance(plain, SelectiveBayesScorer)
        filled = plain.counts.sum(axis=1) > 0
        filled[plain.bins.unknown] = False
        varying = np.bincount(plain.bins.feature_of, filled) > 1
        if not varying.any() or len(np.unique(examples.y)) < 2:
            return None
        plain = SelectiveBayesScorer(plain.bins, plain.counts, varying)
        weights, ages = self._weights(examples), np.linspace(1, 0, len(examples))
        scorer = refitted(plain, counted.features, X, examples.y, BALANCE, weights, ages)
        return _using(
            replace(counted, card=counted.card | {"counts_per_row": COUNTS_PER_ROW}), scorer
        )

    def _corrected(self, base: Bundle, examples: Examples) -> Bundle:
        """Discriminative frequency estimation (Su et al., 2008): count each row by its error."""
        first, features = _widened(base, examples)
        scorer, X, y = first, examples.matrix(features), examples.y
        step = np.full(len(y), _CORRECTION_STEP * first.class_counts.sum() / len(y))
        if self._sampled:
            step = _CORRECTION_STEP * first.class_counts[y] / np.bincount(y)[y]
        for _ in range(_CORRECTION_ROUNDS):
            errors = 1 - scorer.probabilities(X)[np.arange(len(y)), y]
            scorer = self._prior(scorer.learned(X, y, errors * np.maximum(step, 1)), first)
        return replace(base, features=features, scorer=scorer)

    def _afresh(self, base: Bundle, examples: Examples) -> Bundle:
        """From the examples alone, with bins that fit them, and any declared attributes."""
        features = tuple(
            _present(each, column)
            for each, column in zip(examples.features, examples.X.T, strict=True)
        )
        bins = fit_bins(examples.matrix(features), examples.y, features, BINS, None)
        counts = np.zeros((bins.n_slots, len(examples.classes)))
        card = {k: v for k, v in base.card.items() if k not in ("counts_per_row", "faded_to")}
        if base.classes != examples.classes:
            rows = np.bincount(examples.y, minlength=len(examples.classes)).tolist()
            card["training_rows"] = dict(zip(examples.classes, rows, strict=True))
        empty = replace(
            base,
            classes=examples.classes,
            features=features,
            scorer=SelectiveBayesScorer(bins, counts, np.ones(len(features), bool)),
            calibration=None,
            card=card,
        )
        return self.absorb(empty, replace(examples, features=features, X=examples.matrix(features)))

    def _prior(self, scorer: Counts, like: Counts) -> Counts:
        if not self._sampled or not (scorer.class_counts.all() and like.class_counts.all()):
            return scorer
        ratios = like.class_counts / scorer.class_counts
        return scorer.scaled(ratios * scorer.class_counts.sum() / like.class_counts.sum())


def _now(examples: Examples) -> int:
    """The median, so that one event with a wrong clock cannot fade all the others."""
    return int(np.median(examples.times[-_LATEST:]))


def _continues(base: Bundle, examples: Examples) -> bool:
    return isinstance(base.scorer, Counts) and base.classes == examples.classes


def _outweigh(examples: Examples, base: Bundle) -> bool:
    """Whether they may replace what the base knows of this utility.

    A model of one winter's faults, or a choice of features that suits them, wins a trial in that
    winter, and is lost in the spring.
    """
    scorer = base.scorer
    if (
        base.card.get("starter")
        or base.classes != examples.classes
        or not isinstance(scorer, Counts)
    ):
        return True
    return len(examples) >= min(scorer.class_counts.sum() / _counts_per_row(base), _AMPLE_ROWS)


def _counts_per_row(base: Bundle) -> float:
    """Tables that were refitted are scaled up, and an example must weigh as a training row did."""
    return float(base.card.get("counts_per_row", 1))


def _widened(base: Bundle, examples: Examples) -> tuple[Counts, tuple[Feature, ...]]:
    assert isinstance(base.scorer, Counts)
    features = examples.features[: len(base.features)]
    return base.scorer.widened(features), features


def _present(feature: Feature, codes: np.ndarray) -> Feature:
    if feature.categories is None:
        return feature
    seen = np.unique(codes[~np.isnan(codes)]).astype(int)
    return Feature(feature.name, tuple(feature.categories[code] for code in seen))


def _reselected(bundle: Bundle, examples: Examples) -> Bundle:
    scorer = bundle.scorer
    if not isinstance(scorer, SelectiveBayesScorer):
        return bundle
    if len(examples) >= ROWS_TO_RESELECT:
        X = examples.matrix(bundle.features)
        scorer, _ = select_backwards(scorer, X, examples.y, bundle.features, "paper")
    return _using(bundle, scorer)


def _using(bundle: Bundle, scorer: SelectiveBayesScorer) -> Bundle:
    used = [each.name for each, kept in zip(bundle.features, scorer.selected, strict=True) if kept]
    return replace(bundle, scorer=scorer, card=bundle.card | {"features_used": used})
