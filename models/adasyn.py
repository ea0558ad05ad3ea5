"""ADASYN oversampling under DHSD, a distance for rows of numbers and categories together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numba import njit
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state

from gridwarden.models.features import Feature, column_names
from gridwarden.models.scorer import require
from gridwarden.models.trees.cost_sensitive import CostSensitiveTree
from gridwarden.models.trees.distance import Distance


def apportion(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Share each total among its row of weights by largest remainder; equally if all are zero."""
    weights = np.where(weights.any(axis=1, keepdims=True), weights, 1.0)
    exact = totals[:, None] * weights / weights.sum(axis=1, keepdims=True)
    whole = exact.astype(np.int64)
    rank = np.argsort(np.argsort(whole - exact, axis=1, kind="stable"), axis=1)
    return whole + (rank < (totals - whole.sum(axis=1))[:, None])


@dataclass(frozen=True)
class SamplingPlan:
    """The two rows that each resampled row lies between. Real rows come first, as their own pair.

    `nominal` marks the columns that are copied from the nearer of the two.
    """

    origin: np.ndarray
    neighbour: np.ndarray
    nominal: np.ndarray

    def draw(self, random: np.random.RandomState) -> np.ndarray:
        """How far each row lies from its origin towards its neighbour."""
        return random.random_sample(len(self.origin))

    def nearer(self, steps: np.ndarray) -> np.ndarray:
        return np.where(steps < 0.5, self.origin, self.neighbour)

    def resample(self, X: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The real and synthetic rows of a matrix of floats."""
        return _interpolate(
            np.ascontiguousarray(X), self.nominal, self.origin, self.neighbour, steps
        )


@njit(cache=True, nogil=True)
def _interpolate(
    X: np.ndarray, nominal: np.ndarray, origin: np.ndarray, neighbour: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    rows = np.empty((len(steps), X.shape[1]), X.dtype)
    for row, step in enumerate(steps):
        nearer = origin[row] if step < 0.5 else neighbour[row]
        for column in range(X.shape[1]):
            start = np.float64(X[origin[row], column])
            between = start + step * (X[neighbour[row], column] - start)
            copied = nominal[column] or np.isnan(between)
            rows[row, column] = X[nearer, column] if copied else between
    return rows


def plan_samples(
    X: np.ndarray,
    y: np.ndarray,
    features: Sequence[Feature],
    beta: float,
    n_neighbors: int,
    threshold: float,
) -> SamplingPlan:
    """Decide where the synthetic rows of an encoded matrix go. Nothing here is random."""
    require(0 < beta <= 1, f"beta must be above 0 and at most 1, not {beta!r}")
    require(0 < threshold <= 1, f"threshold must be above 0 and at most 1, not {threshold!r}")
    require(
        isinstance(n_neighbors, Integral) and n_neighbors >= 1,
        f"n_neighbors must be a whole number from 1, not {n_neighbors!r}",
    )
    # A flag is a category too: no breaker is half open.
    flags = ((X == 0) | (X == 1) | np.isnan(X)).all(axis=0)
    nominal = flags | [feature.nominal for feature in features]
    distance, sizes = Distance(X, y, nominal), np.bincount(y)
    origins, neighbours = [np.arange(len(y))], [np.arange(len(y))]
    for label in np.flatnonzero(sizes / sizes.max() < threshold):
        rows = np.flatnonzero(y == label)
        (anyone, kin), (_, gaps) = distance.nearest(rows, min(n_neighbors, len(y)))
        hardness = (y[anyone] != label).sum(axis=1)
        wanted = round((sizes.max() - len(rows)) * beta)
        per_row = apportion(np.array([wanted]), hardness[None])[0]
        per_pair = apportion(per_row, 1 / (gaps + 1e-12))
        origins.append(np.repeat(rows, per_row))
        neighbours.append(np.repeat(kin.ravel(), per_pair.ravel()))
    return SamplingPlan(np.concatenate(origins), np.concatenate(neighbours), nominal)


class AdasynDHSD(BaseEstimator):
    """Add synthetic rows to the rare classes, most of them where other classes crowd in.

    A new row lies between a real one and a near neighbour of its class. Categories, flags and
    unknown values are copied from the nearer of the two. A class of one row is duplicated.
    Resample training rows only: an imbalanced-learn pipeline sees to that.

    Parameters
    ----------
    beta
        The share of each class's gap to the largest class to fill, in (0, 1].
    n_neighbors
        How many neighbours judge a row's difficulty, and how many it is paired with.
    threshold
        Only classes below this share of the largest one's size are sampled.

    References
    ----------
    Yuan Shuai, Yu Wei, Yu Fang and Li Shijun, on imbalanced fault diagnosis, after the ADASYN of
    He et al. (2008). Each nominal column's differences are scaled to at most 1 here, since a
    large majority class would otherwise make them vanish.

    Examples
    --------
    >>> X, y = AdasynDHSD().fit_resample([[1], [2], [3], [8], [9]], ["ok"] * 3 + ["worn"] * 2)
    >>> y.tolist()
    ['ok', 'ok', 'ok', 'worn', 'worn', 'worn']
    """

    def __init__(
        self,
        *,
        beta: float = 1.0,
        n_neighbors: int = 5,
        threshold: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.beta = beta
        self.n_neighbors = n_neighbors
        self.threshold = threshold
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Plan the synthetic rows. `n_synthetic_` then says how many each class gets."""
        # Reading as the classifiers do gives the same columns and the same messages.
        reader = CostSensitiveTree()
        matrix, labels = reader._start(X, y)
        self.features_, self.n_features_in_ = reader.features_, reader.n_features_in_
        self.plan_ = plan_samples(
            matrix, labels, self.features_, self.beta, self.n_neighbors, self.threshold
        )
        added = np.bincount(labels[self.plan_.origin]) - np.bincount(labels)
        self.n_synthetic_ = dict(zip(reader.classes_.tolist(), added.tolist(), strict=True))
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The rows given and then the synthetic ones, as an array, data frame or Arrow table."""
        plan = self.fit(X, y).plan_
        steps = plan.draw(check_random_state(self.random_state))
        if hasattr(y, "iloc"):
            return _resampled(X, plan, steps), y.iloc[plan.origin].reset_index(drop=True)
        return _resampled(X, plan, steps), np.ravel(y)[plan.origin]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.required = True
        return tags


def _resampled(X: Any, plan: SamplingPlan, steps: np.ndarray) -> Any:
    """Work from the caller's own values, which keeps their precision and their categories."""
    numeric, nearer = np.flatnonzero(~plan.nominal).tolist(), plan.nearer(steps)
    only_numbers = replace(plan, nominal=np.zeros(1, bool))

    def between(column: Any) -> np.ndarray:
        values = pa.array(column, from_pandas=True).cast(pa.float64(), safe=False)
        return only_numbers.resample(values.to_numpy(zero_copy_only=False)[:, None], steps)[:, 0]

    if hasattr(X, "iloc"):
        frame = X.iloc[nearer].reset_index(drop=True)
        for index in numeric:
            frame.isetitem(index, between(X.iloc[:, index]))
        return frame
    if column_names(X):
        source = pa.table(X)
        table = source.take(nearer)
        for index in numeric:
            table = table.set_column(index, table.column_names[index], [between(source[index])])
        return table
    array = np.asarray(X)
    if array.dtype.kind in "biuf":
        return plan.resample(array.astype(np.result_type(array, np.float32), copy=False), steps)
    array = np.asarray(X, dtype=object)
    rows = array[nearer]
    for index in numeric:
        rows[:, index] = between(array[:, index])
    return rows
