"""The scikit-learn face that every model shares: it validates, and a scorer computes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from gridwarden.events.errors import InputError
from gridwarden.models.features import (
    Feature,
    column_names,
    define_features,
    encode,
    is_number_matrix,
)
from gridwarden.models.scorer import Reason, Scorer


class ScoredClassifier(ClassifierMixin, BaseEstimator, ABC):
    """A classifier of arrays, data frames and Arrow tables. Subclasses implement `_fit`.

    Attributes
    ----------
    features_
        The columns' definitions. Text and categorical columns are nominal.
    classes_
        The labels, in the order of `predict_proba`'s columns.
    scorer_
        The fitted model as plain arrays, which is what a bundle stores.
    """

    features_: tuple[Feature, ...]
    classes_: np.ndarray
    scorer_: Scorer
    # The width of a plain array that needs no encoding; none does if a feature is nominal.
    _plain_width = -1

    @abstractmethod
    def _fit(self, X: np.ndarray, y: np.ndarray) -> Scorer:
        """Learn from the encoded matrix, and each row's position in `classes_`."""

    def fit(self, X: Any, y: Any) -> Self:
        self.scorer_ = self._fit(*self._start(X, y))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        if is_number_matrix(X, self._plain_width) and hasattr(self, "scorer_"):
            try:
                return self.scorer_.plain_probabilities(X)
            except OverflowError:
                pass  # The encoder says where.
        matrix = self._encode(X)
        return self.scorer_.probabilities(matrix)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def explain(self, X: Any) -> list[list[Reason]]:
        """For each row, the reasons for its predicted class."""
        matrix = self._encode(X)
        best = self.scorer_.probabilities(matrix).argmax(axis=1)
        return [
            self.scorer_.explain(row, target, self.features_)
            for row, target in zip(matrix, best, strict=True)
        ]

    def _start(self, X: Any, y: Any, classes: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Define features and classes from the first training data, and encode it."""
        _refuse_unsupported(X)
        features = define_features(X)
        if not features:
            raise InputError(
                f"the data has 0 feature(s) (shape=({len(X)}, 0)) while a minimum of 1 is required."
            )
        matrix = encode(X, features)
        labels = _labels(y, len(matrix))
        known = np.unique(labels if classes is None else classes)
        if len(known) < 2:
            raise InputError(
                f"the labels hold only one class, {known.tolist()[0]!r}; at least two are needed"
            )
        self.features_, self.classes_, self.n_features_in_ = features, known, len(features)
        # A fit that fails from here on must not leave old weights under new definitions.
        self.__dict__.pop("scorer_", None)
        self._plain_width = -1 if any(f.nominal for f in features) else len(features)
        if names := column_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        else:
            self.__dict__.pop("feature_names_in_", None)
        return matrix, self._positions(labels, len(matrix))

    def _require_variation(self, X: np.ndarray, columns: Iterable[int], remedy: str) -> None:
        """A first batch fixes how numbers are read: a constant one would be ignored for good."""
        for column in columns:
            feature, values = self.features_[column], X[:, column]
            if not feature.nominal and len(np.unique(values[~np.isnan(values)])) < 2:
                raise InputError(
                    f"column {feature.name!r} does not vary in the first batch, so later batches "
                    f"could teach nothing about it. Start with more rows, or {remedy}."
                )

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "scorer_")
        _refuse_unsupported(X)
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2 and shape[1] != self.n_features_in_ and not column_names(X):
            raise InputError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return encode(X, self.features_)

    def _positions(self, y: Any, n_rows: int) -> np.ndarray:
        """Each label's position in `classes_`."""
        distinct, inverse = np.unique(_labels(y, n_rows), return_inverse=True)
        position = {label: index for index, label in enumerate(self.classes_.tolist())}
        if undeclared := [label for label in distinct.tolist() if label not in position]:
            raise InputError(f"label {undeclared[0]!r} is not among the classes {list(position)}")
        return np.array([position[label] for label in distinct.tolist()])[inverse]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


def last_of_each_class(y: np.ndarray, share: float) -> np.ndarray:
    """Mark validation rows: the latest where rows are in time order, and never a whole class."""
    held = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        rows = np.flatnonzero(y == label)
        held[rows[len(rows) - int(share * len(rows)) :]] = True
    return held


def _refuse_unsupported(X: Any) -> None:
    if issparse(X):
        raise InputError("sparse input is not supported; pass X.toarray()")
    if isinstance(X, np.ndarray) and X.dtype.kind == "c":
        raise InputError("Complex data not supported")


def _labels(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise InputError("fitting requires y to be passed, but the target y is None")
    if n_rows == 0:
        raise InputError("the data has no rows")
    labels = column_or_1d(y, warn=True)
    if len(labels) != n_rows:
        raise InputError(f"there are {n_rows} rows but {len(labels)} labels")
    if labels.dtype.kind in "fO":
        # pandas' NA has no truth value, so it is recognised by its text.
        for row, label in enumerate(labels.tolist()):
            if label is None or (not isinstance(label, str) and str(label) in _NOT_LABELS):
                raise InputError(f"the label of row {row + 1} is {label}; every row needs a class")
    check_classification_targets(labels)
    return labels


_NOT_LABELS = frozenset({"nan", "inf", "-inf", "<NA>"})
