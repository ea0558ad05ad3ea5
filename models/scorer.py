"""What a fitted model is at run time: plain arrays, and compiled code that reads them.

Scorers import neither scikit-learn, SciPy nor pandas, so that a worker starts fast and stays small.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numba import njit
from numpy.typing import DTypeLike

from gridwarden.events.errors import InputError
from gridwarden.models.features import Feature, narrowed


@dataclass(frozen=True)
class Reason:
    """One feature's part in a verdict.

    A positive `contribution` speaks for the class: in log odds for naive Bayes and the
    factorization machine, in probability for trees. `condition` is the bin or the test that the
    value met, such as "≥ 1.1".
    """

    feature: str
    value: float | str | None
    contribution: float
    condition: str = ""


class Scorer(ABC):
    """Score an encoded matrix: C-contiguous float32, (rows, n_features), NaN for unknown."""

    kind: ClassVar[str]
    n_features: int
    n_classes: int

    @abstractmethod
    def log_scores(self, X: np.ndarray) -> np.ndarray:
        """Log probabilities up to a constant per row, as a new (rows, n_classes) array."""

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        scores = self.log_scores(X)
        softmax_in_place(scores)
        return scores

    def plain_probabilities(self, values: np.ndarray) -> np.ndarray:
        """`probabilities` of any matrix of numbers; OverflowError if one does not fit float32.

        Each compiled call costs as much as scoring a row, so the fastest scorers do this in one.
        """
        return self.probabilities(narrowed(values))

    @abstractmethod
    def explain(self, row: np.ndarray, target: int, features: Sequence[Feature]) -> list[Reason]:
        """Why one encoded row does or does not belong to the class at position `target`."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """Everything that `from_arrays` needs."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild from untrusted arrays. Raises InputError for any that a kernel cannot trust."""


def checked_array(
    arrays: Mapping[str, np.ndarray], name: str, dtype: DTypeLike, shape: Sequence[int | None]
) -> np.ndarray:
    """An untrusted array, once it has this type and shape (None: any length) and is finite."""
    require(name in arrays, f"array {name!r} is missing")
    array = arrays[name]
    require(array.dtype == dtype, f"array {name!r} is {array.dtype}, not {np.dtype(dtype)}")
    require(
        array.ndim == len(shape)
        and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)),
        f"array {name!r} has shape {array.shape}, not {tuple(shape)}",
    )
    require(np.isfinite(array).all(), f"array {name!r} holds values that are not finite")
    return np.require(array, requirements=["C", "A", "W"])


def checked_labels(X: np.ndarray, y: np.ndarray, n_classes: int) -> np.ndarray:
    """Class positions that a kernel may index with."""
    require(
        y.shape == (len(X),) and ((y >= 0) & (y < n_classes)).all(),
        f"each row needs a class position below {n_classes}",
    )
    return y.astype(np.int64)


def require(condition: bool | np.bool_, problem: str) -> None:
    if not condition:
        raise InputError(problem)


def strongest_first(reasons: list[Reason]) -> list[Reason]:
    return sorted(reasons, key=lambda reason: -abs(reason.contribution))


@njit(cache=True, nogil=True)
def softmax_in_place(scores: np.ndarray) -> None:
    for row in range(scores.shape[0]):
        highest = -np.inf
        for column in range(scores.shape[1]):
            highest = max(highest, scores[row, column])
        total = 0.0
        for column in range(scores.shape[1]):
            scores[row, column] = np.exp(scores[row, column] - highest)
            total += scores[row, column]
        for column in range(scores.shape[1]):
            scores[row, column] /= total
