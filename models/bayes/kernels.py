"""Compiled loops of naive Bayes. `Bins` describes `starts`, `nominal` and `edges`."""

import numpy as np
from numba import njit

from gridwarden.models.features import narrowed
from gridwarden.models.scorer import softmax_in_place

# Rows binned together: few enough to stay in the first-level cache.
BLOCK = 256
# Below this, starting a vector loop for each edge costs more than it saves.
FEW_ROWS = 4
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
        if n_rows < FEW_ROWS:
            for row in range(n_rows):
                for slot in range(first + 1, unknown):
                    if not values[row] >= edges[slot]:
                        break
                    slots[feature, row] = slot
            continue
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


@njit(cache=True)
def lookup_probabilities(
    values: np.ndarray,
    starts: np.ndarray,
    nominal: np.ndarray,
    edges: np.ndarray,
    table: np.ndarray,
    n_classes: int,
) -> np.ndarray:
    scores = lookup_scores(narrowed(values), starts, nominal, edges, table, n_classes)
    softmax_in_place(scores)
    return scores


@njit(cache=True, nogil=True)
def count_pairs(slots: np.ndarray, y: np.ndarray, weights: np.ndarray, pairs: np.ndarray) -> None:
    for first in range(slots.shape[0]):
        for second in range(slots.shape[0]):
            for row in range(len(y)):
                pairs[slots[first, row], slots[second, row], y[row]] += weights[row]


@njit(cache=True, nogil=True, error_model="numpy")
def lazy_scores(
    X: np.ndarray,
    starts: np.ndarray,
    nominal: np.ndarray,
    edges: np.ndarray,
    pairs: np.ndarray,
    constants: np.ndarray,
) -> np.ndarray:
    """Score with each training row weighted by one plus the values it shares with the query.

    `constants` has a row for each feature: its weight, and what smooths its numerator and its
    denominator. Then it has one for each class: its count, and what smooths that.
    """
    slots = find_slots(X, starts, nominal, edges)
    n_features, n_rows = slots.shape
    n_classes = pairs.shape[2]
    scores = np.empty((n_rows, n_classes))
    known = np.empty((n_features, 2), np.uint32)
    totals = np.empty(n_classes)
    for row in range(n_rows):
        n_known = 0
        for feature in range(n_features):
            if slots[feature, row] != starts[feature + 1] - 1:
                known[n_known, 0], known[n_known, 1] = feature, slots[feature, row]
                n_known += 1
        for label in range(n_classes):
            total = constants[n_features + label, 0]
            for j in range(n_known):
                total += pairs[known[j, 1], known[j, 1], label]
            scores[row, label] = np.log(total + constants[n_features + label, 1])
            totals[label] = total
        for j in range(n_known):
            own, slot = known[j, 0], known[j, 1]
            for label in range(0, n_classes, 2):
                # Two classes at a time share the index arithmetic and the cache line.
                other = np.uint32(min(label + 1, n_classes - 1))
                one = np.uint32(label)
                first = pairs[slot, slot, one] + constants[own, 1]
                second = pairs[slot, slot, other] + constants[own, 1]
                for k in range(n_known):
                    first += pairs[slot, known[k, 1], one]
                    second += pairs[slot, known[k, 1], other]
                weight, added = constants[own, 0], constants[own, 2]
                scores[row, one] += weight * np.log(first / (totals[one] + added))
                if other != one:
                    scores[row, other] += weight * np.log(second / (totals[other] + added))
    return scores


@njit(cache=True)
def lazy_probabilities(
    values: np.ndarray,
    starts: np.ndarray,
    nominal: np.ndarray,
    edges: np.ndarray,
    pairs: np.ndarray,
    constants: np.ndarray,
) -> np.ndarray:
    scores = lazy_scores(narrowed(values), starts, nominal, edges, pairs, constants)
    softmax_in_place(scores)
    return scores


@njit(cache=True, nogil=True)
def log_likelihood_without(
    scores: np.ndarray, terms: np.ndarray, slots: np.ndarray, y: np.ndarray
) -> float:
    """Σ ln P(y | x) once the terms in one feature's `slots` are taken out of `scores`."""
    total = 0.0
    for row in range(len(y)):
        slot = slots[row]
        highest = -np.inf
        for label in range(scores.shape[1]):
            highest = max(highest, scores[row, label] - terms[slot, label])
        normaliser = 0.0
        for label in range(scores.shape[1]):
            normaliser += np.exp(scores[row, label] - terms[slot, label] - highest)
        total += scores[row, y[row]] - terms[slot, y[row]] - highest - np.log(normaliser)
    return total
