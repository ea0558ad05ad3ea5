"""Naive Bayes scorers. Each is derived from count tables, which it keeps in order to learn on."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gridwarden.models.bayes import kernels
from gridwarden.models.bayes.bins import Bins
from gridwarden.models.features import Feature
from gridwarden.models.scorer import (
    Reason,
    Scorer,
    checked_array,
    checked_labels,
    require,
    strongest_first,
)

INSTANCE_WEIGHTS = (None, "eager", "lazy")
SMOOTHINGS = ("laplace", "m-estimate")
# 400 MB of counts.
MOST_CELLS = 50_000_000
# Beyond this a float no longer counts by ones.
MOST_ROWS = 2.0**53


class _Kernels(NamedTuple):
    scores: Callable[..., np.ndarray]
    probabilities: Callable[..., np.ndarray]
    tables: tuple[object, ...]


class BayesScorer(Scorer):
    """Sums a log prior and one weighted log likelihood per known feature."""

    def __init__(self, bins: Bins, counts: np.ndarray, smoothing: str) -> None:
        """`counts` holds the training rows by slot and class."""
        self.bins, self.counts, self.smoothing = bins, counts, smoothing
        self.n_features, self.n_classes = bins.n_features, counts.shape[1]
        self.class_counts = counts[: bins.starts[1]].sum(axis=0)
        # The slot for unknown values counts as a value only where training rows fell in it.
        self.n_values = np.maximum(np.diff(bins.starts) - 1 + counts[bins.unknown].any(axis=1), 1)
        sizes = np.append(self.n_values, self.n_classes).astype(float)
        self._added = np.ones_like(sizes) if smoothing == "laplace" else 1 / sizes
        self._added_total = self._added * sizes

    @property
    @abstractmethod
    def terms(self) -> np.ndarray:
        """What each slot adds to each class's score, with the log prior as a last row."""

    def log_scores(self, X: np.ndarray) -> np.ndarray:
        scores, _, tables = self._kernels
        return scores(X, *tables)

    def plain_probabilities(self, values: np.ndarray) -> np.ndarray:
        _, probabilities, tables = self._kernels
        return probabilities(values, *tables)

    @cached_property
    def _kernels(self) -> _Kernels:
        return self._prepare_kernels()

    def __getstate__(self) -> dict[str, object]:
        # A kernel that joblib copies to another process would be compiled again there.
        return {name: value for name, value in vars(self).items() if name != "_kernels"}

    def _prepare_kernels(self) -> _Kernels:
        padded = np.pad(self.terms, [(0, 0), (0, -self.n_classes % kernels.LANES)])
        table = padded.reshape(len(padded), -1, kernels.LANES).swapaxes(0, 1).copy()
        tables = (*self.bins.to_arrays().values(), table, self.n_classes)
        return _Kernels(kernels.lookup_scores, kernels.lookup_probabilities, tables)

    def explain(self, row: np.ndarray, target: int, features: Sequence[Feature]) -> list[Reason]:
        """Each known feature's log odds for `target` against its strongest rival."""
        slots = self.bins.slots(row[None])[:, 0]
        odds = self.odds(row[None], np.array([target]))[0]
        return strongest_first(
            [
                Reason(feature.name, feature.decode(value), float(part), self.bins.condition(slot))
                for feature, value, part, slot in zip(features, row, odds, slots, strict=True)
                if part != 0
            ]
        )

    def odds(self, X: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The contributions of `explain` for many rows, as (rows, features)."""
        rows, terms = np.arange(len(X)), self._terms_by_row(self.bins.slots(X).T)
        scores = terms.sum(axis=1)
        scores[rows, targets] = -np.inf
        return terms[rows, :-1, targets] - terms[rows, :-1, scores.argmax(axis=1)]

    def _terms_by_row(self, slots: np.ndarray) -> np.ndarray:
        return self.terms[np.column_stack([slots, np.full(len(slots), self.bins.n_slots)])]

    def _log_terms(self, weights: np.ndarray, attribute_weights: np.ndarray) -> np.ndarray:
        """`terms` from the training rows' total weights by slot and class."""
        feature = self.bins.feature_of[:, None]
        totals = weights[: self.bins.starts[1]].sum(axis=0)
        likelihoods = (weights + self._added[feature]) / (totals + self._added_total[feature])
        terms = attribute_weights[feature] * np.log(likelihoods)
        terms[self.bins.unknown] = 0
        prior = (totals + self._added[-1]) / (totals.sum() + self._added_total[-1])
        return np.vstack([terms, np.log(prior)])


class WeightedBayesScorer(BayesScorer):
    """Attribute- and instance-weighted naive Bayes, exact from counts of pairs of values.

    `pairs[s, t, c]` counts the training rows of class c that fill both slot s and slot t.
    """

    kind = "weighted-naive-bayes"

    def __init__(
        self,
        bins: Bins,
        pairs: np.ndarray,
        weigh_attributes: bool,
        instance_weights: str | None,
        smoothing: str,
    ) -> None:
        super().__init__(bins, np.einsum("ssc->sc", pairs).copy(), smoothing)
        self.pairs = pairs
        self.weigh_attributes, self.instance_weights = weigh_attributes, instance_weights

    def learned(self, X: np.ndarray, y: np.ndarray, weight: float | np.ndarray = 1.0) -> Self:
        """A new scorer that has also counted these rows; a weight of -1 takes them back."""
        pairs, y = self.pairs.copy(), checked_labels(X, y, self.n_classes)
        kernels.count_pairs(self.bins.slots(X), y, np.full(len(y), weight, float), pairs)
        return self.with_counts(self.bins, np.maximum(pairs, 0, out=pairs))

    def scaled(self, factor: float | np.ndarray) -> Self:
        """With all counts multiplied, by one factor or by each class's."""
        return self.with_counts(self.bins, self.pairs * factor)

    def widened(self, features: Sequence[Feature]) -> Self:
        """A scorer with room for the categories appended to `features`."""
        bins, moved = self.bins.widened(features)
        if bins.n_slots == self.bins.n_slots:
            return self
        pairs = empty_pairs(bins, features, self.n_classes)
        pairs[np.ix_(moved, moved)] = self.pairs
        return self.with_counts(bins, pairs)

    def with_counts(self, bins: Bins, pairs: np.ndarray) -> Self:
        return type(self)(bins, pairs, self.weigh_attributes, self.instance_weights, self.smoothing)

    @cached_property
    def attribute_weights(self) -> np.ndarray:
        """High for a feature that says much of the class and little of the other features."""
        n_features, starts = self.n_features, self.bins.starts
        n_rows = self.class_counts.sum()
        if not self.weigh_attributes:
            return np.ones(n_features)
        relevance = _information(self.counts, n_rows, starts, np.array([0, self.n_classes]))[:, 0]
        between = _information(self.pairs.sum(axis=2), n_rows, starts, starts)
        np.fill_diagonal(between, 0)
        return 1 / (1 + np.exp(_over_mean(between.sum(axis=1)) - _over_mean(relevance)))

    @cached_property
    def terms(self) -> np.ndarray:
        if self.instance_weights != "eager":
            return self._log_terms(self.counts, self.attribute_weights)
        shares = self.counts.sum(axis=1) / (self.class_counts.sum() or 1)
        typicality = self.n_values[self.bins.feature_of] * shares
        weights = np.einsum("t,stc->sc", typicality, self.pairs)
        return self._log_terms(weights, self.attribute_weights)

    def _prepare_kernels(self) -> _Kernels:
        if self.instance_weights != "lazy":
            return super()._prepare_kernels()
        constants = np.zeros((self.n_features + self.n_classes, 3))
        of_features, of_classes = np.split(constants, [self.n_features])
        of_features.T[:] = self.attribute_weights, self._added[:-1], self._added_total[:-1]
        of_classes[:, 0], of_classes[:, 1] = self.class_counts, self._added[-1]
        tables = (*self.bins.to_arrays().values(), self.pairs, constants)
        return _Kernels(kernels.lazy_scores, kernels.lazy_probabilities, tables)

    def _terms_by_row(self, slots: np.ndarray) -> np.ndarray:
        if self.instance_weights != "lazy":
            return super()._terms_by_row(slots)
        return np.stack(list(map(self._lazy_terms, slots)))

    def _lazy_terms(self, slots: np.ndarray) -> np.ndarray:
        weights = self.counts + self.pairs[slots[slots != self.bins.unknown]].sum(axis=0)
        return self._log_terms(weights, self.attribute_weights)[np.append(slots, len(weights))]

    def to_arrays(self) -> dict[str, np.ndarray]:
        settings = [
            self.weigh_attributes,
            INSTANCE_WEIGHTS.index(self.instance_weights),
            SMOOTHINGS.index(self.smoothing),
        ]
        return self.bins.to_arrays() | {
            "pairs": self.pairs,
            "settings": np.array(settings, dtype=np.uint8),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        bins = Bins.from_arrays(arrays)
        pairs = _checked_counts(arrays, "pairs", [bins.n_slots, bins.n_slots, None])
        settings = checked_array(arrays, "settings", np.uint8, [3])
        require((settings < [2, 3, 2]).all(), "array 'settings' names an unknown variant")
        attributes, instances, smoothing = settings.tolist()
        return cls(
            bins, pairs, bool(attributes), INSTANCE_WEIGHTS[instances], SMOOTHINGS[smoothing]
        )


class SelectiveBayesScorer(BayesScorer):
    """Plain naive Bayes on the `selected` features. It counts the others too, for reselection."""

    kind = "selective-naive-bayes"

    def __init__(self, bins: Bins, counts: np.ndarray, selected: np.ndarray) -> None:
        super().__init__(bins, counts, "laplace")
        self.selected = selected

    def learned(self, X: np.ndarray, y: np.ndarray, weight: float | np.ndarray = 1.0) -> Self:
        """A new scorer that has also counted these rows; a weight of -1 takes them back."""
        counts = self.counts.copy()
        np.add.at(counts, (self.bins.slots(X), checked_labels(X, y, self.n_classes)), weight)
        return type(self)(self.bins, np.maximum(counts, 0), self.selected)

    def scaled(self, factor: float | np.ndarray) -> Self:
        """With all counts multiplied, by one factor or by each class's."""
        return type(self)(self.bins, self.counts * factor, self.selected)

    def widened(self, features: Sequence[Feature]) -> Self:
        """A scorer with room for the categories appended to `features`."""
        bins, moved = self.bins.widened(features)
        counts = np.zeros((bins.n_slots, self.n_classes))
        counts[moved] = self.counts
        return type(self)(bins, counts, self.selected)

    @cached_property
    def terms(self) -> np.ndarray:
        return self._log_terms(self.counts, self.selected)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.bins.to_arrays() | {"counts": self.counts, "selected": self.selected}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        bins = Bins.from_arrays(arrays)
        counts = _checked_counts(arrays, "counts", [bins.n_slots, None])
        return cls(bins, counts, checked_array(arrays, "selected", np.bool_, [bins.n_features]))


def empty_pairs(bins: Bins, features: Sequence[Feature], n_classes: int) -> np.ndarray:
    sizes = np.diff(bins.starts) - 1
    require(
        bins.n_slots**2 * n_classes <= MOST_CELLS,
        f"the count table would pass {MOST_CELLS:,} cells: there are {sizes.sum():,} values in "
        f"all, {sizes.max():,} of them in column {features[int(sizes.argmax())].name!r}. "
        "Drop that column, or merge its rare values.",
    )
    return np.zeros((bins.n_slots, bins.n_slots, n_classes))


def _checked_counts(
    arrays: Mapping[str, np.ndarray], name: str, shape: Sequence[int | None]
) -> np.ndarray:
    counts = checked_array(arrays, name, np.float64, shape)
    require(((counts >= 0) & (counts <= MOST_ROWS)).all(), f"array {name!r} does not hold counts")
    require(counts.shape[-1] > 1, f"array {name!r} has fewer than two classes")
    return counts


def _information(
    joint: np.ndarray, n_rows: float, row_starts: np.ndarray, column_starts: np.ndarray
) -> np.ndarray:
    """The mutual information of each block of a table of joint counts."""
    by_row = joint[:, : column_starts[1]].sum(axis=1)
    by_column = joint[: row_starts[1]].sum(axis=0)
    expected = np.outer(by_row, by_column) / (n_rows or 1)
    filled = (joint > 0) & (expected > 0)
    cells = np.zeros_like(joint)
    cells[filled] = joint[filled] * (np.log(joint[filled]) - np.log(expected[filled]))
    blocks = np.add.reduceat(np.add.reduceat(cells, row_starts[:-1]), column_starts[:-1], axis=1)
    information = blocks / (n_rows or 1)
    # Rounding noise between independent features must not be normalised into a weight.
    return np.where(information > 1e-12, information, 0)


def _over_mean(values: np.ndarray) -> np.ndarray:
    return values / (values.mean() or 1)
