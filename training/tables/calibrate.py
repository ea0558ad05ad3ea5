"""Fit a calibration to probabilities that a model gave for rows it had not seen."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from gridwarden.models.calibration import Calibration

FEWEST_ROWS = 50
# Forests say zero where they mean "rarely"; the floor decides how rarely.
FLOORS = (1e-12, 1e-4, 1e-3, 1e-2)
# Priors on the log scale and the biases, which keep them finite when no row is wrong.
SCALE_DEVIATION, BIAS_DEVIATION = 0.5, 2.0


def fit_calibration(
    probabilities: np.ndarray, truth: np.ndarray, with_bias: bool = False
) -> Calibration | None:
    """None where rows are too few, or where a fit to half of them harms the other half.

    Biases undo the leaning of a cost-sensitive model. Any other is better without: they would
    learn the classes' shares in one season, and carry them into the next.
    """
    if len(truth) < FEWEST_ROWS:
        return None
    calibrated = np.empty_like(probabilities)
    even = np.arange(len(truth)) % 2 == 0
    for half in (even, ~even):
        calibrated[~half] = _fit(probabilities[half], truth[half], with_bias).apply(
            probabilities[~half]
        )
    if _log_loss(calibrated, truth) >= _log_loss(probabilities, truth):
        return None
    return _fit(probabilities, truth, with_bias)


def _log_loss(probabilities: np.ndarray, truth: np.ndarray) -> float:
    return -np.log(probabilities[np.arange(len(truth)), truth] + FLOORS[0]).mean()


def _fit(probabilities: np.ndarray, truth: np.ndarray, with_bias: bool) -> Calibration:
    n_classes = probabilities.shape[1]
    expected = np.eye(n_classes)[truth]
    precision = np.array([SCALE_DEVIATION, *[BIAS_DEVIATION] * n_classes]) ** -2

    def loss(parameters: np.ndarray, logs: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * logs
        fitted = log_softmax(scaled + parameters[1:], axis=1)
        error = np.exp(fitted) - expected
        value = precision @ parameters**2 / 2 - (expected * fitted).sum()
        gradient = np.r_[(error * scaled).sum(), error.sum(axis=0)] + precision * parameters
        return value / len(truth), gradient / len(truth)

    bounds = [(-6, 4), *[(-50, 50) if with_bias else (0, 0)] * n_classes]
    start = np.zeros(n_classes + 1)
    fits = {
        floor: minimize(loss, start, args=(np.log(probabilities + floor),), jac=True, bounds=bounds)
        for floor in FLOORS
    }
    floor = min(FLOORS, key=lambda floor: fits[floor].fun)
    log_scale, *bias = fits[floor].x.tolist()
    return Calibration(scale=np.exp(log_scale), bias=tuple(bias), floor=floor)
