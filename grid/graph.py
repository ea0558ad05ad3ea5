"""Compiled walks over a grid's graph."""

import numpy as np
from numba import njit


@njit(cache=True)
def components(count: int, edges: np.ndarray) -> np.ndarray:
    """Label each vertex with the lowest one that it is connected to."""
    label = np.arange(count)
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        while label[a] != label[b]:
            if label[a] < label[b]:
                a, b = b, a
            above = label[a]
            label[a] = label[b]
            a = above
    for vertex in range(count):
        label[vertex] = label[label[vertex]]
    return label


@njit(cache=True)
def spanning_tree(
    first_end: np.ndarray, end_at: np.ndarray, ends: np.ndarray, on: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that `roots` reach, parents first, and the terminal by which each is fed.

    That terminal is -1 for a root and -2 for a node that is not reached.
    """
    order = np.empty(len(first_end) - 1, np.int64)
    fed_by = np.empty_like(order)
    fed_by[:] = -2
    size = done = 0
    for root in roots:
        if fed_by[root] == -2:
            fed_by[root], order[size] = -1, root
            size += 1
    while done < size:
        for entry in range(first_end[order[done]], first_end[order[done] + 1]):
            far = end_at[entry] ^ 1
            node = ends[far >> 1, far & 1]
            if fed_by[node] == -2 and on[far] and on[far ^ 1]:
                fed_by[node], order[size] = far, node
                size += 1
        done += 1
    return order[:size], fed_by


@njit(cache=True)
def sum_below(order: np.ndarray, parent: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each node's value with those of all its descendants."""
    total = values.copy()
    for node in order[::-1]:
        if parent[node] >= 0:
            total[parent[node]] += total[node]
    return total


@njit(cache=True)
def along_paths(
    order: np.ndarray, parent: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum and the least of the values from each node up to its root."""
    total, least = values.copy(), values.copy()
    for node in order:
        if parent[node] >= 0:
            total[node] += total[parent[node]]
            least[node] = min(least[node], least[parent[node]])
    return total, least


@njit(cache=True)
def on_loops(parent: np.ndarray, depth: np.ndarray, chords: np.ndarray) -> np.ndarray:
    """Mark each node whose link to its parent lies on the loop that some chord closes.

    All roots hang from one point, so a path between two sources is a loop.
    """
    marked = np.zeros(len(parent), np.bool_)
    for chord in range(len(chords)):
        a, b = chords[chord, 0], chords[chord, 1]
        while a != b:
            if a < 0 or (b >= 0 and depth[b] > depth[a]):
                a, b = b, a
            marked[a] = True
            a = parent[a]
    return marked


@njit(cache=True)
def paths_to_root(
    order: np.ndarray, parent: np.ndarray, column: np.ndarray, width: int
) -> np.ndarray:
    """For each node, a one in the `column` of itself and of each ancestor that has one."""
    paths = np.zeros((len(parent), width))
    for node in order:
        if parent[node] >= 0:
            for index in range(width):
                paths[node, index] = paths[parent[node], index]
        if column[node] >= 0:
            paths[node, column[node]] = 1
    return paths
