"""Class weights with which a forest's vote rarely calls a dangerous command safe."""

from itertools import product

import numpy as np

from gridwarden.events.dispatch import RISKS

SAFE, DANGEROUS = RISKS.index("safe"), RISKS.index("dangerous")
# Well under the 1% that is tolerable: misses come in clusters, scenario by scenario.
_MOST_MISSED = 0.002
_COARSE = np.array(list(product(np.geomspace(1, 1 / 64, 13), (1, 0.7, 1.4, 0.5, 2), [1])))
_FINE = np.array(list(product((1, 0.85, 1.2), (1, 0.92, 1.09, 0.85, 1.18, 0.75, 0.6), [1])))


def confusion(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Counts by true and predicted position in RISKS."""
    return np.bincount(truth * len(RISKS) + predicted, minlength=9).reshape(3, 3)


def macro_f1(counts: np.ndarray) -> float:
    """Over the classes that occur or are predicted."""
    sizes = counts.sum(axis=0) + counts.sum(axis=1)
    return float((2 * counts.diagonal()[sizes > 0] / sizes[sizes > 0]).mean())


def cautious_weights(shares: np.ndarray, truth: np.ndarray, least_recall: float = 0) -> np.ndarray:
    """The best macro-F1 on held-out `shares` that misses few dangerous commands, in RISKS' order.

    `least_recall` is the share of them that must be called dangerous, and not merely risky.
    """
    dangerous = (truth == DANGEROUS).sum()

    def merit(weights: np.ndarray) -> tuple[float, float]:
        counts = confusion(truth, (shares * weights).argmax(axis=1))
        excess = max(counts[DANGEROUS, SAFE] - int(_MOST_MISSED * dangerous), 0)
        excess += max(least_recall * dangerous - counts[DANGEROUS, DANGEROUS], 0)
        return -excess, macro_f1(counts)

    best = max(_COARSE, key=merit).copy()
    # A floor is met as narrowly as can be, since the next version must meet this one's recall.
    return max(best * _FINE, key=merit) if least_recall else best
