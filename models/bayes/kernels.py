"""Compiled loops of naive Bayes. They share a file because numba's cache watches only one."""

import numpy as np
from numba import njit

# Rows binned together: few enough to stay in the first-level cache.
BLOCK = 256
# Classes summed together, each in a register. Lookup tables are padded to a multiple of this.
LANES = 4


@njit(cache=True, nogil=True, inline="always")
def _fill_slots(
    X: np.ndarray,
    starts: np.ndarray,
    nominal: np.ndarray,
    edges: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
) -> None:
    """Bin a block of rows a feature at a time, so that each comparison covers a vector of rows."""
    n_rows = X.shape[0]
    for feature in range(len(nominal)):
        first, unknown = starts[feature], starts[feature + 1] - 1
        if nominal[feature]:
            for row in range(n_rows):
                code = X[row, feature]
                known = code >= 0 and code < unknown - first
                slots[feature, row] = first + int(code) if known else unknown
            continue
        for row in range(n_rows):
            values[row] = X[row, feature]
        for row in range(n_rows):
            slots[feature, row] = unknown if np.isnan(values[row]) else first
        for slot in range(first + 1, unknown):
            edge = edges[slot]
            for row in range(n_rows):
                slots[feature, row] += np.uint32(values[row] >= edge)


@njit(cache=True, nogil=True)
def find_slots(
    X: np.ndarray, starts: np.ndarray, nominal: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    if X.shape[1] != len(nominal):
        raise ValueError("the matrix does not have one column per feature")
    slots = np.empty((X.shape[1], X.shape[0]), np.uint32)
    _fill_slots(X, starts, nominal, edges, np.empty(X.shape[0], np.float32), slots)
    return slots


@njit(cache=True, nogil=True)
def lookup_scores(
    X: np.ndarray,
    starts: np.ndarray,
    nominal: np.ndarray,
    edges: np.ndarray,
    table: np.ndarray,
    n_classes: int,
) -> np.ndarray:
    """Sum each row's terms from `table`: (class groups, slots + 1, LANES), the prior last."""
    n_rows, n_features = X.shape
    if n_features != len(nominal):
        raise ValueError("the matrix does not have one column per feature")
    scores = np.empty((n_rows, n_classes))
    values = np.empty(min(n_rows, BLOCK), np.float32)
    slots = np.empty((n_features, len(values)), np.uint32)
    for begin in range(0, n_rows, BLOCK):
        block = scores[begin : begin + BLOCK]
        _fill_slots(X[begin : begin + BLOCK], starts, nominal, edges, values, slots)
        for group in range(table.shape[0]):
            terms = table[group].ravel()
            column = group * LANES
            for row in range(len(block)):
                a, b, c, d = terms[-4], terms[-3], terms[-2], terms[-1]
                for feature in range(n_features):
                    at = np.int64(slots[feature, row]) * LANES
                    a += terms[at]
                    b += terms[at + 1]
                    c += terms[at + 2]
                    d += terms[at + 3]
                block[row, column] = a
                if column + 1 < n_classes:
                    block[row, column + 1] = b
                if column + 2 < n_classes:
                    block[row, column + 2] = c
                if column + 3 < n_classes:
                    block[row, column + 3] = d
    return scores


@njit(cache=True, nogil=True)
def count_pairs(slots: np.ndarray, y: np.ndarray, weight: float, pairs: np.ndarray) -> None:
    for first in range(slots.shape[0]):
        for second in range(slots.shape[0]):
            for row in range(len(y)):
                pairs[slots[first, row], slots[second, row], y[row]] += weight


@njit(cache=True, nogil=True)
def lazy_scores(
    slots: np.ndarray,
    unknown: np.ndarray,
    pairs: np.ndarray,
    class_counts: np.ndarray,
    attribute_weights: np.ndarray,
    added: np.ndarray,
    added_total: np.ndarray,
) -> np.ndarray:
    """Score with each training row weighted by one plus the values it shares with the query.

    `added` and `added_total` smooth each feature's numerator and denominator, the prior's last.
    """
    n_features, n_rows = slots.shape
    n_classes = len(class_counts)
    scores = np.empty((n_rows, n_classes))
    known = np.empty(n_features, np.uint32)
    own = np.empty(n_features, np.uint32)
    for row in range(n_rows):
        n_known = 0
        for feature in range(n_features):
            if slots[feature, row] != unknown[feature]:
                known[n_known], own[n_known] = feature, slots[feature, row]
                n_known += 1
        for label in range(n_classes):
            total = class_counts[label]
            for j in range(n_known):
                total += pairs[own[j], own[j], label]
            score = np.log(total + added[-1])
            for j in range(n_known):
                weight = pairs[own[j], own[j], label]
                for k in range(n_known):
                    weight += pairs[own[j], own[k], label]
                feature = known[j]
                likelihood = (weight + added[feature]) / (total + added_total[feature])
                score += attribute_weights[feature] * np.log(likelihood)
            scores[row, label] = score
    return scores
