"""Compiled loops of the factorization machine. See `Inputs` and `FactorizationScorer`."""

import numpy as np
from numba import njit

from gridwarden.models.features import narrowed

# What a feature becomes: the first column of `layout`. The second is its first input.
DROPPED, NUMERIC, NOMINAL, REGION = range(4)


@njit(cache=True, nogil=True, inline="always")
def _expand(
    X: np.ndarray,
    row: int,
    layout: np.ndarray,
    scaling: np.ndarray,
    spatial: np.ndarray,
    inputs: np.ndarray,
    values: np.ndarray,
) -> int:
    """List one row's nonzero inputs and their values, and return how many there are."""
    count = 0
    for feature in range(X.shape[1]):
        role, first, value = layout[feature, 0], layout[feature, 1], np.float64(X[row, feature])
        if role == DROPPED or np.isnan(value):
            continue
        if role == NUMERIC:
            value = min(max(value, scaling[feature, 0]), scaling[feature, 1])
            value = (value - scaling[feature, 2]) * scaling[feature, 3]
            if value != 0:
                inputs[count], values[count] = first, value
                count += 1
        elif 0 <= value < layout[feature, 2]:
            inputs[count], values[count] = first + int(value), 1.0
            count += 1
            if role == REGION:
                for column in range(len(spatial)):
                    if spatial[int(value), column] != 0:
                        inputs[count] = first + len(spatial) + column
                        values[count] = spatial[int(value), column]
                        count += 1
    return count


@njit(cache=True, nogil=True, inline="always")
def _log_odds(
    weights: np.ndarray, inputs: np.ndarray, values: np.ndarray, count: int, sums: np.ndarray
) -> float:
    """The model's output. Leaves Σ v·x for each factor in `sums[1:]`."""
    output = weights[-1, 0]
    for at in range(count):
        output += weights[inputs[at], 0] * values[at]
    for factor in range(1, weights.shape[1]):
        total = squares = 0.0
        for at in range(count):
            term = weights[inputs[at], factor] * values[at]
            total += term
            squares += term * term
        sums[factor] = total
        output += 0.5 * (total * total - squares)
    return output


@njit(cache=True, nogil=True, inline="always")
def _scratch(X: np.ndarray, layout: np.ndarray, spatial: np.ndarray) -> tuple[np.ndarray, ...]:
    if X.shape[1] != len(layout):
        raise ValueError("the matrix does not have one column per feature")
    most = len(layout) + len(spatial)
    return np.empty(most, np.uint32), np.empty(most)


@njit(cache=True, nogil=True)
def expand_row(
    X: np.ndarray, layout: np.ndarray, scaling: np.ndarray, spatial: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    inputs, values = _scratch(X, layout, spatial)
    count = _expand(X, 0, layout, scaling, spatial, inputs, values)
    return inputs[:count], values[:count]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def log_scores(
    X: np.ndarray,
    layout: np.ndarray,
    scaling: np.ndarray,
    spatial: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    inputs, values = _scratch(X, layout, spatial)
    sums = np.empty(weights.shape[1])
    scores = np.empty((len(X), 2))
    for row in range(len(X)):
        count = _expand(X, row, layout, scaling, spatial, inputs, values)
        scores[row, 0], scores[row, 1] = 0, _log_odds(weights, inputs, values, count, sums)
    return scores


@njit(cache=True)
def probabilities(
    values: np.ndarray,
    layout: np.ndarray,
    scaling: np.ndarray,
    spatial: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Handing a new array back to Python would be a third of the cost of a single event."""
    scores = log_scores(narrowed(values), layout, scaling, spatial, weights)
    for row in range(len(scores)):
        out[row, 1] = 1 / (1 + np.exp(-scores[row, 1]))
        out[row, 0] = 1 - out[row, 1]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def descend(
    X: np.ndarray,
    y: np.ndarray,
    layout: np.ndarray,
    scaling: np.ndarray,
    spatial: np.ndarray,
    weights: np.ndarray,
    rate: float,
    l2: float,
) -> None:
    """One step of gradient descent on the logistic loss for each row."""
    inputs, values = _scratch(X, layout, spatial)
    sums = np.empty(weights.shape[1])
    for row in range(len(X)):
        count = _expand(X, row, layout, scaling, spatial, inputs, values)
        error = 1 / (1 + np.exp(-_log_odds(weights, inputs, values, count, sums))) - y[row]
        weights[-1, 0] -= rate * error
        for at in range(count):
            index, value = inputs[at], values[at]
            weights[index, 0] -= rate * (error * value + l2 * weights[index, 0])
            for factor in range(1, weights.shape[1]):
                latent = weights[index, factor]
                gradient = error * value * (sums[factor] - latent * value) + l2 * latent
                weights[index, factor] = latent - rate * gradient
