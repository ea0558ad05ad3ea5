"""Fit weighted naive Bayes to the training feeders."""

from typing import Literal, NamedTuple

import numpy as np

from gridwarden.agents.meters.kinds import NORMAL
from gridwarden.models.bayes.edges import mdl_edges
from gridwarden.models.bayes.scorers import WeightedBayesScorer
from gridwarden.models.bayes.weighted import WeightedNaiveBayes
from gridwarden.training.meters.dataset import describe, without_history
from gridwarden.training.meters.simulator import Simulation

FIRST_READING_SHARE = 0.15
# The cost of scoring grows with the number of edges, and that with the rows that choose them.
EDGE_ROWS = 200_000
CORRECTION_WEIGHT = 3


class Recipe(NamedTuple):
    attribute_weights: bool = True
    instance_weights: Literal["eager", "lazy"] | None = "eager"
    noise: float = 0.0
    """The deviation of the noise on the copies of fault rows, in units of each feature's range."""
    corrections: int = 30
    """Rounds of counting again the rows that the model gets wrong."""


class Trainer:
    """Holds the training rows and their bins, which every recipe shares."""

    def __init__(self, training: Simulation, seed: int) -> None:
        self._seed = seed
        rng = np.random.default_rng(seed)
        sample = training.readings.filter(rng.random(len(training.readings)) < FIRST_READING_SHARE)
        parts = describe(training), describe(without_history(training._replace(readings=sample)))
        # Leakage that no sensor saw would only teach the model to guess.
        self._features = np.vstack([part.seen.features[part.observable] for part in parts])
        self._labels = np.concatenate([part.labels[part.observable] for part in parts])
        rows = rng.permutation(len(self._labels))[:EDGE_ROWS]
        self._edges = {
            index: mdl_edges(column[known], self._labels[rows][known])
            for index, column in enumerate(self._features[rows].T)
            for known in [~np.isnan(column)]
        }

    def fit(self, recipe: Recipe) -> WeightedBayesScorer:
        rng = np.random.default_rng(self._seed)
        features, labels = self._features, self._labels
        model = WeightedNaiveBayes(
            recipe.attribute_weights, recipe.instance_weights, edges=self._edges
        )
        scorer = model.fit(*with_noisy_faults(features, labels, recipe.noise, rng)).scorer_
        # Discriminative frequency estimation (Su et al., 2008). Voltages are far from independent,
        # and counting errors again undoes the double counting that this causes.
        for _ in range(recipe.corrections):
            belief = scorer.probabilities(features)[np.arange(len(labels)), labels]
            wrong = rng.random(len(labels)) > belief
            scorer = scorer.learned(features[wrong], labels[wrong], CORRECTION_WEIGHT)
        return scorer


def with_noisy_faults(
    features: np.ndarray, labels: np.ndarray, noise: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Append a copy of every fault row, with Gaussian noise in scaled units (Shu et al.).

    The scale is from the 5th to the 95th percentile: one short circuit's current would stretch
    the paper's minimum-to-maximum range a thousandfold.
    """
    faulty = labels != NORMAL
    faults = features[faulty]
    known = [column[~np.isnan(column)] for column in faults.T]
    scale = [np.ptp(np.percentile(column, [5, 95])) if len(column) else 0 for column in known]
    copies = faults + rng.normal(0, noise, faults.shape) * scale
    return np.vstack([features, copies], dtype=np.float32), np.append(labels, labels[faulty])
