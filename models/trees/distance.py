"""DHSD, a distance between rows of numbers and categories, and the neighbours under it."""

import numpy as np
from numba import njit


class Distance:
    """DHSD: each feature adds a squared difference from 0 to 1.

    Numbers differ by their gap over the column's range, and by 1 if either is unknown. Categories
    differ by how unlike their class shares are, over the column's largest such difference. An
    unknown category is one of its own.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, nominal: np.ndarray) -> None:
        numbers = X[:, ~nominal].T.astype(np.float64, order="C")
        ranges = np.fmax.reduce(numbers, axis=1) - np.fmin.reduce(numbers, axis=1)
        self._numbers, self._scales = numbers, 1 / np.where(ranges > 0, ranges, np.inf)
        self._y = y.astype(np.int64)
        # Categories with equal class shares are at no distance, so they share a profile.
        self._profile_of = np.empty((nominal.sum(), len(X)), np.uint32)
        profiles = [np.empty((0, y.max() + 1))]
        for index, column in enumerate(X[:, nominal].T):
            shares, category = class_shares(column, y)
            distinct, profile = np.unique(shares, axis=0, return_inverse=True)
            self._profile_of[index] = sum(map(len, profiles)) + profile[category]
            profiles.append(distinct / (_widest_difference(distinct) or 1))
        self._profiles = np.concatenate(profiles)
        self._starts = np.cumsum([len(part) for part in profiles])

    def nearest(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of `rows`, its k nearest of any class [0] and of its own [1], and how far.

        A place that no row fills holds the row itself, at an infinite distance.
        """
        categories = self._profile_of, self._profiles, self._starts
        found, squared = _nearest(rows, k, self._y, self._numbers, self._scales, *categories)
        return found, np.sqrt(squared)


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
def _nearest(
    rows: np.ndarray,
    k: int,
    y: np.ndarray,
    numbers: np.ndarray,
    scales: np.ndarray,
    profile_of: np.ndarray,
    profiles: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    found = np.empty((2, len(rows), k), np.int64)
    best = np.full((2, len(rows), k), np.inf)
    squared, to_profile = np.empty(len(y)), np.empty(len(profiles))
    for query, row in enumerate(rows):
        squared[:] = 0
        for feature in range(len(numbers)):
            column, value, scale = numbers[feature], numbers[feature, row], scales[feature]
            unknown = 1.0 if scale else 0.0
            for other in range(len(y)):
                gap = (column[other] - value) * scale
                squared[other] += gap * gap if gap == gap else unknown
        for feature in range(len(profile_of)):
            for profile in range(starts[feature], starts[feature + 1]):
                to_profile[profile] = _difference(profiles, profile_of[feature, row], profile) ** 2
            for other in range(len(y)):
                squared[other] += to_profile[profile_of[feature, other]]
        squared[row] = np.inf
        found[:, query] = row
        # No row is among the nearest of all unless it would be among those of the query's class.
        bound = np.inf
        for other in range(len(y)):
            if squared[other] < bound:
                for among in range(2 if y[other] == y[row] else 1):
                    place = k
                    while place and squared[other] < best[among, query, place - 1]:
                        if place < k:
                            best[among, query, place] = best[among, query, place - 1]
                            found[among, query, place] = found[among, query, place - 1]
                        place -= 1
                    if place < k:
                        best[among, query, place] = squared[other]
                        found[among, query, place] = other
                bound = best[1, query, k - 1]
    return found, best
