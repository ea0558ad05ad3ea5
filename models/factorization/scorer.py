"""The factorization machine as plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from gridwarden.models.factorization.inputs import Inputs
from gridwarden.models.factorization.kernels import descend, log_scores, probabilities
from gridwarden.models.features import Feature
from gridwarden.models.scorer import (
    Reason,
    Scorer,
    checked_array,
    checked_labels,
    require,
    strongest_first,
)

# Small enough that no product of weights and inputs overflows.
MOST_WEIGHT = 1e30


class FactorizationScorer(Scorer):
    """`weights` has a row per input: its linear weight, then its latent vector.

    One more row starts with the intercept. The output is the log odds of the second class.
    """

    kind = "factorization-machine"
    n_classes = 2

    def __init__(self, inputs: Inputs, weights: np.ndarray) -> None:
        self.inputs, self.weights = inputs, weights
        self.n_features = len(inputs.roles)

    @classmethod
    def of(cls, inputs: Inputs, intercept: float, linear: np.ndarray, latents: np.ndarray) -> Self:
        weights = np.zeros((inputs.count + 1, latents.shape[1] + 1))
        weights[-1, 0], weights[:-1, 0], weights[:-1, 1:] = intercept, linear, latents
        return cls(inputs, weights)

    @property
    def intercept(self) -> float:
        return float(self.weights[-1, 0])

    @property
    def linear(self) -> np.ndarray:
        return self.weights[:-1, 0]

    @property
    def latents(self) -> np.ndarray:
        return self.weights[:-1, 1:]

    def log_scores(self, X: np.ndarray) -> np.ndarray:
        inputs = self.inputs
        return log_scores(X, inputs.layout, inputs.scaling, inputs.spatial, self.weights)

    def plain_probabilities(self, values: np.ndarray) -> np.ndarray:
        inputs, out = self.inputs, np.empty((len(values), 2))
        probabilities(values, inputs.layout, inputs.scaling, inputs.spatial, self.weights, out)
        return out

    def learned(self, X: np.ndarray, y: np.ndarray, rate: float, l2: float) -> Self:
        """A new scorer after River's update for each row in turn."""
        inputs, weights = self.inputs, self.weights.copy()
        y = checked_labels(X, y, self.n_classes)
        descend(X, y, inputs.layout, inputs.scaling, inputs.spatial, weights, rate, l2)
        require(
            (np.abs(weights) <= MOST_WEIGHT).all(),
            f"learning diverged at a rate of {rate:g}; lower it, or standardise the features",
        )
        return type(self)(inputs, weights)

    def explain(self, row: np.ndarray, target: int, features: Sequence[Feature]) -> list[Reason]:
        """Each feature's log odds for `target`, with half of every interaction that it is in."""
        active, values = self.inputs.expand(row)
        terms = self.latents[active] * values[:, None]
        parts = self.linear[active] * values + (terms * (terms.sum(axis=0) - terms)).sum(axis=1) / 2
        odds = np.bincount(self.inputs.feature_of[active], parts, self.n_features)
        return strongest_first(
            [
                Reason(feature.name, feature.decode(value), float(part if target else -part))
                for feature, value, part in zip(features, row, odds, strict=True)
                if part != 0
            ]
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.inputs.to_arrays() | {"weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        inputs = Inputs.from_arrays(arrays)
        weights = checked_array(arrays, "weights", np.float64, [inputs.count + 1, None])
        require(
            weights.size > 0 and (np.abs(weights) <= MOST_WEIGHT).all(),
            "array 'weights' is empty or out of range",
        )
        return cls(inputs, weights)
