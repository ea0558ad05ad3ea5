"""The compiled walks between the roots of many trees and their leaves."""

from typing import Any

import numpy as np
from numba import njit, uint32, uint64
from numpy.typing import NDArray

from gridwarden.models.features import LARGEST_VALUE

# A row goes to `child + 1` if its value in `column` lies in (low, high], else to `child`.
# The interval is one category of a nominal feature, or all that is above a threshold.
# A leaf is its own child and sends no row right, so walking on from it does no harm.
NODE = np.dtype([("low", "f4"), ("high", "f4"), ("column", "u4"), ("child", "u4")])

# A walk waits on memory at every step, so this many advance in turn and the waits overlap.
_WALKS = 1024
_STEPS_BETWEEN_CHECKS = 4


@njit(inline="always")
def _next(node: Any, value: np.float32) -> int:
    return node.child + uint32(not ((value <= node.low) | (value > node.high)))


@njit(cache=True, nogil=True)
def _spread(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Hold each value twice, so that the choice of column decides where a missing one goes.

    Even columns spell it NaN, which falls inside every interval; odd ones, -inf, inside none.
    """
    spread = np.empty((rows.shape[0], 2 * rows.shape[1] + 1), np.float32)
    for row in range(rows.shape[0]):
        for feature in range(rows.shape[1]):
            value = rows[row, feature]
            known = np.isfinite(value)
            spread[row, 2 * feature] = value if known else np.nan
            spread[row, 2 * feature + 1] = value if known else -np.inf
        # Leaves read this last column.
        spread[row, -1] = -np.inf
    return spread


@njit(cache=True, nogil=True)
def _descend(
    nodes: NDArray[np.void],
    roots: NDArray[np.uint32],
    spread: NDArray[np.float32],
    work: NDArray[np.uint32],
) -> NDArray[np.uint32]:
    """Walk every row down every tree; the leaves come back tree by tree, in `work`."""
    at, offset, walk, reached = work[0], work[1], work[2], work[3]
    values = spread.ravel()
    # Unsigned indices spare each access numba's test for a negative one.
    active = uint64(0)
    for root in roots:
        for row in range(spread.shape[0]):
            at[active], offset[active], walk[active] = root, row * spread.shape[1], active
            active += uint64(1)
    while active:
        for _ in range(_STEPS_BETWEEN_CHECKS):
            for i in range(active):
                node = nodes[at[i]]
                value = values[uint64(offset[i] + node.column)]
                at[i] = _next(node, value)
        kept = uint64(0)
        for i in range(active):
            position, name = at[i], walk[i]
            reached[name] = position
            at[kept], offset[kept], walk[kept] = position, offset[i], name
            kept += uint64(nodes[position].child != position)
        active = kept
    return reached


@njit(cache=True, nogil=True)
def walk_forest(
    packed: NDArray[np.uint8],
    roots: NDArray[np.uint32],
    answer_of: NDArray[np.uint32],
    answers: NDArray[np.float64],
    weights: NDArray[np.float64],
    rows: NDArray[np.float32],
    leaves: NDArray[np.int32],
) -> NDArray[np.float64]:
    """Weigh the mean class shares of each row's leaves, and name those in `leaves` unless empty.

    A leaf's shares are `answers[answer_of[leaf]]`. Nothing is bounds-checked here:
    `ForestScorer` vouches for the arrays.
    """
    # numba takes microseconds to recognise an array of records, so it is passed as bytes.
    nodes = packed.view(NODE)
    probabilities = np.zeros((len(rows), len(weights)))
    work = np.empty((4, min(_WALKS, len(rows) * len(roots))), np.uint32)
    for first_row in range(0, len(rows), _WALKS):
        spread = _spread(rows[first_row : first_row + _WALKS])
        # Many rows share one tree while it is in cache; a few rows take many trees at once.
        trees_at_once = _WALKS // len(spread)
        for first_tree in range(0, len(roots), trees_at_once):
            group = roots[first_tree : first_tree + trees_at_once]
            reached = _descend(nodes, group, spread, work)
            for tree in range(len(group)):
                for i in range(len(spread)):
                    row, leaf = uint64(first_row + i), reached[uint64(tree * len(spread) + i)]
                    answer = answer_of[leaf]
                    for label in range(len(weights)):
                        probabilities[row, uint64(label)] += answers[answer, uint64(label)]
                    if len(leaves):
                        leaves[row, first_tree + tree] = leaf
    for scores in probabilities:
        total = 0.0
        for label in range(len(weights)):
            scores[label] *= weights[label]
            total += scores[label]
        for label in range(len(weights)):
            scores[label] /= total
    return probabilities


@njit(cache=True)
def lone_walk(packed: NDArray[np.uint8], row: np.ndarray) -> np.uint64:
    """One row's leaf in a single tree, found sooner than `walk_forest` makes its buffers."""
    for feature in range(row.shape[1]):
        if abs(row[0, feature]) > LARGEST_VALUE:
            raise OverflowError
    # Children follow their parents, so a single tree's root comes first.
    nodes, at = packed.view(NODE), uint64(0)
    while nodes[at].child != at:
        node = nodes[at]
        value = np.float32(row[0, node.column >> 1])
        at = uint64(node.child if np.isnan(value) and node.column & 1 else _next(node, value))
    return at


@njit(cache=True, nogil=True)
def climb_forest(
    parents: NDArray[np.int32],
    features: NDArray[np.int32],
    shares: NDArray[np.float64],
    leaves: NDArray[np.int32],
    target: int,
    n_features: int,
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Credit each feature with the changes that its tests made to the share of `target`.

    Also returns, per feature, the node reached by its largest step in the direction of its total.
    """
    totals = np.zeros(n_features)
    largest = np.zeros((2, n_features))
    reached = np.zeros((2, n_features), np.int32)
    for node in leaves:
        while parents[node] >= 0:
            parent = parents[node]
            feature, change = features[parent], shares[node, target] - shares[parent, target]
            totals[feature] += change
            rising = 1 if change > 0 else 0
            if abs(change) > largest[rising, feature]:
                largest[rising, feature], reached[rising, feature] = abs(change), node
            node = parent
    return totals / len(leaves), np.where(totals > 0, reached[1], reached[0])


@njit(cache=True)
def breadth_first(left: NDArray[np.intp], right: NDArray[np.intp]) -> NDArray[np.intp]:
    """Order a tree's nodes so that each right child directly follows its sibling."""
    order = np.zeros(len(left), np.intp)
    placed = 1
    for position in range(len(left)):
        node = order[position]
        if left[node] >= 0:
            order[placed], order[placed + 1] = left[node], right[node]
            placed += 2
    return order
