"""Whether a candidate is better than the serving model, on labels that neither has learned.

The test is a bet. Each label multiplies a stake by more than one if the candidate did better,
and by less if it did worse. Unless the candidate is better, the chance that the stake ever grows
k-fold is at most 1/k (Ville's inequality), however often it is looked at.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

Merit = Literal["recall", "probability"]
"""Right verdicts with the rare classes weighted up, or the Brier score."""

_BETS = np.array([0.03, 0.1, 0.25, 0.5, 0.9])
_MOST_LOG_STAKE = 100
_LEAST_CLASS_WEIGHT = 0.1
# Probabilities seldom differ by much, and a bet on differences near zero would never pay.
# The more classes share the probability, the smaller the differences are.
_BRIER_SCALE_PER_CLASS = 2.5
# The share of accuracy that a candidate must be 95% sure not to lose.
_ACCURACY_MARGIN, _ONE_SIDED_95 = 0.005, 1.645


class Answers(NamedTuple):
    """A model's verdicts as class positions, -1 for a foreign class, and its probabilities."""

    verdicts: np.ndarray
    probabilities: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Answers":
        return Answers(self.verdicts[rows], self.probabilities[rows])


@dataclass(frozen=True)
class Trial:
    """Rows of one `group` had their class from one label, and together count as one."""

    y: np.ndarray
    groups: np.ndarray
    candidate: Answers
    serving: Answers

    def take(self, rows: np.ndarray | slice) -> "Trial":
        return Trial(
            self.y[rows], self.groups[rows], self.candidate.take(rows), self.serving.take(rows)
        )

    def gains(self, merit: Merit, class_weights: np.ndarray) -> np.ndarray:
        """By how much the candidate did better on each label, from -1 to 1."""
        if merit == "recall":
            return self._by_group(self._hits() * class_weights[self.y])
        truth = np.eye(len(class_weights))[self.y]
        errors = [((each.probabilities - truth) ** 2).sum(axis=1) / 2 for each in self._both]
        scale = _BRIER_SCALE_PER_CLASS * len(class_weights)
        gains = scale * (errors[1] - errors[0]) * class_weights[self.y]
        return self._by_group(np.clip(gains, -1, 1))

    def accuracy_gains(self) -> np.ndarray:
        return self._by_group(self._hits())

    def keeps_accuracy(self) -> bool:
        """Labels that are wrong at random shrink a gap in accuracy, but cannot turn it round."""
        gains = self.accuracy_gains()
        doubt = _ONE_SIDED_95 * gains.std() / np.sqrt(len(gains))
        return bool(gains.mean() - doubt >= -_ACCURACY_MARGIN)

    def keeps_recall(self, position: int) -> bool:
        return bool(self._hits()[self.y == position].sum() >= 0)

    def agreement(self, answers: Answers) -> float:
        """Cohen's kappa of the labels and one model: 0 is chance, and 1 is perfect."""
        verdicts = answers.verdicts
        chance = sum((self.y == c).mean() * (verdicts == c).mean() for c in np.unique(self.y))
        return float(((verdicts == self.y).mean() - chance) / (1 - chance or 1))

    def against_renamed(self) -> "Trial":
        """With each of the serving model's classes taken for the label that it most often has."""
        verdicts, size = self.serving.verdicts, self.serving.probabilities.shape[1]
        together = np.zeros((size + 1, size))
        np.add.at(together, (verdicts, self.y), 1)
        renamed = self.serving._replace(verdicts=together.argmax(axis=1)[verdicts])
        return replace(self, serving=renamed)

    @property
    def _both(self) -> tuple[Answers, Answers]:
        return self.candidate, self.serving

    def _hits(self) -> np.ndarray:
        return (self.candidate.verdicts == self.y).astype(float) - (self.serving.verdicts == self.y)

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        _, which, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        return np.bincount(which, values) / sizes


def e_value(gains: np.ndarray) -> float:
    """What a stake of 1 has become, spread over bold and careful bets on these gains."""
    growth = np.log1p(np.outer(_BETS, gains[gains != 0])).sum(axis=1)
    return float(np.exp(np.minimum(growth, _MOST_LOG_STAKE)).mean())


def class_weights(y: np.ndarray, n_classes: int, power: float) -> np.ndarray:
    """From labels before a trial, as a bet must be placed. A `power` of 1 evens the classes out."""
    sizes = np.bincount(y, minlength=n_classes) + 1.0
    weights = (sizes.max() / sizes) ** power
    weights = np.minimum(weights, 1 / _LEAST_CLASS_WEIGHT)
    return weights / weights.max()
