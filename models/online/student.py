"""What turns a model and labelled events into candidates for its place.

A student keeps nothing. The learner holds a base bundle and the latest labelled events, so a
corrected or undone label leaves no trace, and a snapshot holds only arrays and bundles.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gridwarden.models.bundle import Bundle
from gridwarden.models.features import Feature

_BY_ROW = ("X", "y", "weights", "times", "fresh")


@dataclass(frozen=True)
class Examples:
    """Labelled events, in the order in which their labels came."""

    features: tuple[Feature, ...]
    """The base bundle's, with new categories appended to each; then any declared attributes."""
    classes: tuple[str, ...]
    """The base bundle's, unless others are declared."""
    X: np.ndarray
    y: np.ndarray
    """Positions in `classes`."""
    weights: np.ndarray
    """How many events each stands for."""
    times: np.ndarray
    """Of the events, in microseconds."""
    fresh: np.ndarray
    """Whether each is from its subject's present topology."""
    serving: Bundle | None = None
    neighbours: tuple[tuple[str, str], ...] | None = None
    """The pairs of regions that touch, where there is a map."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_ROW})

    def matrix(self, features: tuple[Feature, ...]) -> np.ndarray:
        """`X` as a model with other features reads it. What it does not know is unknown."""
        own = {(each.name.lower(), each.nominal): at for at, each in enumerate(self.features)}
        matrix = np.full((len(self), len(features)), np.nan, np.float32)
        for column, wanted in enumerate(features):
            at = own.get((wanted.name.lower(), wanted.nominal))
            if at is None:
                continue
            values = self.X[:, at]
            if wanted.categories is not None and wanted != self.features[at]:
                codes = {name.lower(): code for code, name in enumerate(wanted.categories)}
                codes |= {name: code for code, name in enumerate(wanted.categories)}
                known = [
                    codes.get(name, codes.get(name.lower(), np.nan))
                    for name in self.features[at].categories or ()
                ]
                values = np.array([*known, np.nan])[np.nan_to_num(values, nan=-1).astype(int)]
            matrix[:, column] = values
        return matrix


class Student(ABC):
    """Both methods run in another process, and give the same answer whenever asked the same."""

    @abstractmethod
    def propose(self, base: Bundle, examples: Examples) -> dict[str, Bundle]:
        """Candidates, by a few words on how each was made. There may be none yet.

        Each has `examples.classes` and any of `examples.features`. The learner gives it a version.
        """

    def absorb(self, base: Bundle, examples: Examples) -> Bundle:
        """The base from now on, when the learner lets go of these, its oldest examples."""
        return base
