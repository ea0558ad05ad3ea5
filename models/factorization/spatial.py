"""Features that neighbouring regions share, from the LU factors of their adjacency matrix."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike


def adjacency_matrix(regions: Sequence[str], edges: Iterable[tuple[str, str]]) -> np.ndarray:
    """One where two regions touch, and on the diagonal."""
    position = {region: index for index, region in enumerate(regions)}
    matrix = np.eye(len(regions), dtype=int)
    for a, b in edges:
        matrix[position[a], position[b]] = matrix[position[b], position[a]] = 1
    return matrix


def lu_features(adjacency: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """F and an upper triangular U with F·U = `adjacency`. Row r of F belongs to region r.

    Hardly any map has the plain LU factors that the paper asks for. A zero pivot is therefore
    swapped with the first row below that can serve, a column with none is skipped, and F is L with
    those swaps undone. Fractions keep a zero pivot exactly zero.
    """
    rows = [
        {column: Fraction(value) for column, value in enumerate(row) if value}
        for row in np.asarray(adjacency).tolist()
    ]
    size = len(rows)
    order = list(range(size))
    features, upper = np.zeros((size, size)), np.zeros((size, size))
    for step in range(size):
        filled = [place for place in range(step, size) if rows[order[place]].get(step)]
        below = [order[place] for place in filled[1:]]
        if filled:
            order[step], order[filled[0]] = order[filled[0]], order[step]
        pivot_row = {column: value for column, value in rows[order[step]].items() if value}
        features[order[step], step] = 1
        upper[step, list(pivot_row)] = list(pivot_row.values())
        for region in below:
            row = rows[region]
            features[region, step] = multiple = row[step] / pivot_row[step]
            for column, value in pivot_row.items():
                row[column] = row.get(column, 0) - multiple * value
    return features, upper
