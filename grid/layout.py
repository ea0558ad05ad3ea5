"""Buses merged into nodes, and numbered so that eliminating them fills in little."""

import heapq
from typing import NamedTuple

import numpy as np

from gridwarden.grid.graph import components


class Layout(NamedTuple):
    """A sparse matrix holds the diagonal, then each entry of `later` and its mirror image."""

    node: np.ndarray
    """By bus."""
    ends: np.ndarray
    slots: np.ndarray
    """By branch, where its two off-diagonal admittances go."""
    first_later: np.ndarray
    later: np.ndarray
    """By node, its neighbours of a higher number, fill included."""
    targets: np.ndarray
    """The slot that each step of the elimination updates."""
    first_end: np.ndarray
    end_at: np.ndarray
    """By node, the branch terminals on it."""


def lay_out(n_buses: int, ends: np.ndarray, joined: np.ndarray) -> Layout:
    _, group = np.unique(components(n_buses, joined), return_inverse=True)
    count = int(group.max()) + 1
    eliminated = _by_least_degree(count, group[ends].tolist())
    number = np.argsort(list(eliminated))
    rank = number.tolist()
    later = [sorted(rank[other] for other in others) for others in eliminated.values()]
    slot = {(node, node): node for node in range(count)}
    for node, others in enumerate(later):
        for other in others:
            slot[node, other] = len(slot)
            slot[other, node] = len(slot)
    node_of = number[group]
    nodes = node_of[ends]
    end_at = np.argsort(nodes.ravel(), kind="stable")
    return Layout(
        node_of,
        nodes,
        np.array([(slot[a, b], slot[b, a]) for a, b in nodes.tolist()], np.int64).reshape(-1, 2),
        np.cumsum([0, *map(len, later)]),
        np.array([other for others in later for other in others], np.int64),
        np.array([slot[a, b] for others in later for a in others for b in others], np.int64),
        np.searchsorted(nodes.ravel()[end_at], np.arange(count + 1)),
        end_at,
    )


def _by_least_degree(count: int, edges: list[list[int]]) -> dict[int, set[int]]:
    """Tinney's second ordering: each node in turn, with the neighbours that it then has."""
    neighbours: list[set[int]] = [set() for _ in range(count)]
    for a, b in edges:
        if a != b:
            neighbours[a].add(b)
            neighbours[b].add(a)
    queue = sorted((len(others), node) for node, others in enumerate(neighbours))
    eliminated: dict[int, set[int]] = {}
    while queue:
        degree, node = heapq.heappop(queue)
        if node not in eliminated and degree == len(neighbours[node]):
            eliminated[node] = neighbours[node]
            for other in neighbours[node]:
                neighbours[other] |= neighbours[node]
                neighbours[other] -= {node, other}
                heapq.heappush(queue, (len(neighbours[other]), other))
    return eliminated
