"""How a solved grid is fed: a tree from its sources, its loops, and the ties that could close."""

from functools import cached_property

import numpy as np

from gridwarden.events.dispatch import Limits
from gridwarden.grid.graph import along_paths, on_loops, spanning_tree, sum_below
from gridwarden.grid.state import State


class Feeding:
    """`nodes` are those that a branch feeds, and `branches` the branch that feeds each."""

    def __init__(self, state: State, limits: Limits) -> None:
        self.state, self._limits, layout = state, limits, state.layout
        roots = state.circuit.unit_node[state.network.is_source & state.unit_on]
        self.order, fed_by = spanning_tree(
            layout.first_end, layout.end_at, layout.ends, state.on, roots
        )
        self.nodes = np.flatnonzero(fed_by >= 0)
        self.terminals = fed_by[self.nodes]
        self.branches = self.terminals >> 1
        self.parent = np.full(len(fed_by), -1)
        self.parent[self.nodes] = layout.ends.ravel()[self.terminals ^ 1]
        self._depth, _ = self.along(np.ones(len(self.nodes)))
        self.live = (fed_by > -2)[layout.ends].all(axis=1)
        """By branch, whether the buses at both its ends are supplied."""
        spare = self.live & state.conducting
        spare[self.branches] = False
        self.chords = np.flatnonzero(spare)

    def along(self, values: np.ndarray, at_roots: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """By node, the sum and the least of the feeding branches' values up to a source."""
        by_node = np.full(len(self.parent), float(at_roots))
        by_node[self.nodes] = values
        return along_paths(self.order, self.parent, by_node)

    def _looped_by(self, chords: np.ndarray) -> np.ndarray:
        looped = np.zeros(len(self.live), bool)
        looped[chords] = True
        marked = on_loops(self.parent, self._depth, self.state.layout.ends[chords])
        looped[self.branches] = marked[self.nodes]
        return looped

    @cached_property
    def meshed(self) -> np.ndarray:
        """By branch, whether it lies on a loop."""
        return self._looped_by(self.chords)

    @cached_property
    def ties(self) -> np.ndarray:
        """Open branches and couplers that could be closed at once, between supplied buses."""
        state, network, limits = self.state, self.state.network, self._limits
        ends = state.layout.ends
        ties = self.live & ~state.conducting & (ends[:, 0] != ends[:, 1])
        ties &= (network.branch_kv <= limits.radial_kv) & (state.marks[network.branch_device] == 0)
        barred = ~state.closed & (network.disconnector | (state.marks[network.switch_device] > 0))
        ties[network.branches_of(barred)] = False
        found = np.flatnonzero(ties)
        return found[state.degrees_across(found) <= limits.closing_angle]

    @cached_property
    def backed(self) -> np.ndarray:
        """By branch, whether a loop or a tie offers another way round it."""
        return self.meshed | self._looped_by(self.ties)

    @cached_property
    def load_behind(self) -> np.ndarray:
        """By branch, the MW that its outage interrupts."""
        below = sum_below(self.order, self.parent, self.state.node_load_mw)
        behind = np.zeros(len(self.live))
        behind[self.branches] = below[self.nodes]
        return behind * ~self.meshed
