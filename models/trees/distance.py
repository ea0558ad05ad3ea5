"""DHSD, a distance between rows of numbers and categories, and the neighbours under it."""

import numpy as np
from numba import njit

# Building a level of the tree costs as much as some tens of queries do without it.
_QUERIES_A_LEAF = 64


class Distance:
    """DHSD: each feature adds a squared difference from 0 to 1.

    Numbers differ by their gap over the column's range, and by 1 if either is unknown. Categories
    differ by how unlike their class shares are, over the column's largest such difference. An
    unknown category is one of its own.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, nominal: np.ndarray) -> None:
        numbers = X[:, ~nominal].T.astype(np.float64, order="C")
        ranges = np.fmax.reduce(numbers, axis=1) - np.fmin.reduce(numbers, axis=1)
        self._scales = 1 / np.where(ranges > 0, ranges, np.inf)
        self._tree = _tree_of(numbers, self._scales, queries=len(y) - np.bincount(y).max())
        order = self._tree[0]
        self._places, self._numbers = order.argsort(), numbers.take(order, axis=1)
        self._y = y[order].astype(np.int64)
        # Categories with equal class shares are at no distance, so they share a profile.
        self._profile_of = np.empty((nominal.sum(), len(X)), np.uint32)
        profiles = [np.empty((0, y.max() + 1))]
        for index, column in enumerate(X[:, nominal].T):
            shares, category = class_shares(column, y)
            distinct, profile = np.unique(shares, axis=0, return_inverse=True)
            self._profile_of[index] = sum(map(len, profiles)) + profile[category[order]]
            profiles.append(distinct / (_widest_difference(distinct) or 1))
        self._profiles = np.concatenate(profiles)
        self._starts = np.cumsum([len(part) for part in profiles])

    def nearest(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of `rows`, its k nearest of any class [0] and of its own [1], and how far.

        A place that no row fills holds the row itself, at an infinite distance.
        """
        categories = self._profile_of, self._profiles, self._starts
        numbers = self._y, self._numbers, self._scales
        found, squared = _nearest(self._places[rows], k, *self._tree, *numbers, *categories)
        return found, np.sqrt(squared)


def _tree_of(
    numbers: np.ndarray, scales: np.ndarray, queries: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A k-d tree: the rows in its order, where its leaves begin, and each node's lows and highs.

    Node n has the children 2n and 2n + 1. The libraries' trees take no unknowns or categories.
    """
    width, count = numbers.shape
    leaves = 1 << int(queries // _QUERIES_A_LEAF).bit_length() if width else 1
    order, edges = np.arange(count), np.arange(leaves + 1) * count // leaves
    boxes = np.zeros((2 * leaves, 2, width))
    for node in range(1, 2 * leaves):
        span = leaves >> node.bit_length() - 1
        start, middle, end = edges[node * span - leaves + np.array([0, span // 2, span])]
        values = numbers.take(order[start:end], axis=1)
        boxes[node] = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        if span > 1:
            widest = np.nan_to_num((boxes[node, 1] - boxes[node, 0]) * scales).argmax()
            order[start:end] = order[start:end][values[widest].argpartition(middle - start)]
    return order, edges, boxes


def class_shares(column: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each category's shares of the classes, and each row's category."""
    distinct, category = np.unique(column, return_inverse=True)
    counts = np.zeros((len(distinct), y.max() + 1))
    np.add.at(counts, (category, y), 1.0)
    return counts / counts.sum(axis=1, keepdims=True), category


@njit(cache=True, nogil=True)
def _difference(profiles: np.ndarray, first: int, second: int) -> float:
    total = 0.0
    for label in range(profiles.shape[1]):
        total += abs(profiles[first, label] - profiles[second, label])
    return total


@njit(cache=True, nogil=True)
def _widest_difference(profiles: np.ndarray) -> float:
    widest = 0.0
    for first in range(len(profiles)):
        for second in range(first):
            widest = max(widest, _difference(profiles, first, second))
    return widest


@njit(cache=True, nogil=True)
def _to_box(point: np.ndarray, scales: np.ndarray, boxes: np.ndarray, node: int) -> float:
    """No row of the node is nearer. Unknown values and categories only add to that."""
    squared = 0.0
    for feature, value in enumerate(point):
        gap = max(boxes[node, 0, feature] - value, value - boxes[node, 1, feature])
        gap *= scales[feature]
        squared += gap * gap if gap > 0 else 0.0
    return squared


@njit(cache=True, nogil=True)
def _admit(found: np.ndarray, best: np.ndarray, row: int, squared: float) -> None:
    """Of rows that are equally near, the earlier comes first."""
    place = len(best)
    while place and (squared, row) < (best[place - 1], found[place - 1]):
        if place < len(best):
            best[place], found[place] = best[place - 1], found[place - 1]
        place -= 1
    if place < len(best):
        best[place], found[place] = squared, row


@njit(cache=True, nogil=True)
def _nearest(
    places: np.ndarray,
    k: int,
    order: np.ndarray,
    edges: np.ndarray,
    boxes: np.ndarray,
    y: np.ndarray,
    numbers: np.ndarray,
    scales: np.ndarray,
    profile_of: np.ndarray,
    profiles: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """All that is by row is in the tree's `order`, and `places` are the queries' places in it."""
    found = np.empty((2, len(places), k), np.int64)
    best = np.full((2, len(places), k), np.inf)
    leaves, space = len(edges) - 1, np.empty(np.diff(edges).max())
    to_profile = np.empty(len(profiles))
    for query in places.argsort():
        own = places[query]
        point, found[:, query] = numbers[:, own].copy(), order[own]
        for feature in range(len(profile_of)):
            for profile in range(starts[feature], starts[feature + 1]):
                to_profile[profile] = _difference(profiles, profile_of[feature, own], profile) ** 2
        # No row is among the nearest of all unless it would be among those of the query's class.
        bound, waiting = np.inf, [(0.0, 1)]
        while waiting:
            least, node = waiting.pop()
            if least > bound:
                continue
            if node < leaves:
                left = _to_box(point, scales, boxes, 2 * node), 2 * node
                right = _to_box(point, scales, boxes, 2 * node + 1), 2 * node + 1
                waiting.append(right if left < right else left)
                waiting.append(left if left < right else right)
                continue
            start, end = edges[node - leaves], edges[node - leaves + 1]
            squared = space[: end - start]
            squared[:] = 0
            for feature, value in enumerate(point):
                column, scale = numbers[feature, start:end], scales[feature]
                unknown = 1.0 if scale else 0.0
                for other in range(len(squared)):
                    gap = (column[other] - value) * scale
                    squared[other] += gap * gap if gap == gap else unknown
            for feature in range(len(profile_of)):
                kinds = profile_of[feature, start:end]
                for other in range(len(squared)):
                    squared[other] += to_profile[kinds[other]]
            for other in range(len(squared)):
                at = start + other
                if squared[other] <= bound and at != own:
                    for among in range(2 if y[at] == y[own] else 1):
                        _admit(found[among, query], best[among, query], order[at], squared[other])
                    bound = best[1, query, k - 1]
    return found, best
