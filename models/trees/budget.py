"""Class weights that spend a set rate of false alarms on the classes that are missed most."""

from collections.abc import Iterator

import numpy as np

LOWEST_WEIGHT, HIGHEST_WEIGHT = 1e-3, 1e3
_STEP = 1.03
_STARTS = (1.0, 2.0, 4.0, 0.5)


def weights_for_budget(probabilities: np.ndarray, y: np.ndarray, rate: float) -> np.ndarray:
    """Weights on held-out probabilities that miscall at most `rate` of the largest class.

    The other classes start from one weight, which is lowered while over budget. Then whichever
    has the lowest recall is weighed up, a step at a time. The best mean recall on the way wins.
    """
    sizes = np.bincount(y, minlength=probabilities.shape[1])
    majority = sizes.argmax()
    rare = np.arange(len(sizes)) != majority
    # No weight changes the verdict on a row that is beyond doubt.
    certain = probabilities.max(axis=1) == 1
    settled = np.bincount(y[certain & (probabilities.argmax(axis=1) == y)], minlength=len(sizes))
    probabilities, y = probabilities[~certain], y[~certain]

    def recalls(weights: np.ndarray) -> np.ndarray:
        right = y[(probabilities * weights).argmax(axis=1) == y]
        hits = settled + np.bincount(right, minlength=len(sizes))
        return np.divide(hits, sizes, out=np.ones(len(sizes)), where=sizes > 0)

    def within_budget(start: float) -> Iterator[tuple[float, np.ndarray]]:
        weights = np.where(rare, start, 1)
        while recalls(weights)[majority] < 1 - rate and weights.min() > LOWEST_WEIGHT:
            weights[rare] /= _STEP
        while (found := recalls(weights))[majority] >= 1 - rate:
            yield found[rare].mean(), weights.copy()
            may_gain = rare & (found < 1) & (weights < HIGHEST_WEIGHT)
            if not may_gain.any():
                return
            weights[np.where(may_gain, found, np.inf).argmin()] *= _STEP

    trials = (trial for start in _STARTS for trial in within_budget(start))
    # Where the model is certain of too many false alarms, no weights can help.
    return max(trials, key=lambda trial: trial[0], default=(0, np.ones(len(sizes))))[1]
