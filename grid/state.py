"""A grid at one moment, and what follows from it."""

import base64
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import IntFlag
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gridwarden.events.dispatch import EquipmentState
from gridwarden.grid.graph import components
from gridwarden.grid.layout import Layout
from gridwarden.grid.network import Device, Network, unpacked
from gridwarden.grid.newton import SLACK, Circuit, solve


class Mark(IntFlag):
    EARTHED = 1
    TAGGED = 2
    FAULTED = 4
    MAINTENANCE = 8
    COLD = 16


class Flow(NamedTuple):
    converged: bool
    voltage: np.ndarray
    """By node, complex, in per unit; 0 where there is no supply."""
    current: np.ndarray
    """By terminal, into its branch."""
    loading: np.ndarray
    """By branch, in percent of its rated current."""


@dataclass(frozen=True, eq=False)
class State:
    """Never changed: a step or a confirmed change makes another."""

    network: Network
    closed: np.ndarray
    marks: np.ndarray
    taps: np.ndarray
    p_mw: np.ndarray
    q_mvar: np.ndarray
    voltage_pu: np.ndarray
    """By unit; 0 for one that holds no voltage."""

    @classmethod
    def as_imported(cls, network: Network) -> Self:
        marks = np.zeros(len(network.devices), np.int64)
        out = [not bus.in_service for bus in network.description.buses]
        marks[network.bus_device[out]] = Mark.MAINTENANCE
        units = [(u.p_mw, u.q_mvar, u.voltage_pu or 0) for u in network.description.units]
        return cls(network, network.closed, marks, network.taps, *np.array(units, float).T.copy())

    @cached_property
    def packed(self) -> str:
        """Everything but the network, as short text."""
        lists = json.dumps([getattr(self, name).tolist() for name in _ARRAYS])
        return base64.b64encode(zlib.compress(lists.encode(), 1)).decode()

    @classmethod
    def unpack(cls, network: str, packed: str) -> Self:
        lists = json.loads(zlib.decompress(base64.b64decode(packed)))
        types = (bool, np.int64, np.int64, float, float, float)
        return cls(unpacked(network), *map(np.array, lists, types))

    def same_as(self, other: "State") -> bool:
        return self.network is other.network and all(
            mine is theirs or np.array_equal(mine, theirs)
            for mine, theirs in ((getattr(self, name), getattr(other, name)) for name in _ARRAYS)
        )

    @cached_property
    def layout(self) -> Layout:
        return self.network.layout(self.closed)

    @cached_property
    def on(self) -> np.ndarray:
        """By terminal, whether it conducts."""
        on = self.network.is_terminal.copy()
        on[self.network.switch_terminal[~self.closed]] = False
        return on

    @cached_property
    def conducting(self) -> np.ndarray:
        """By branch, whether both ends do."""
        count = self.network.first_unit_terminal
        return self.on[:count:2] & self.on[1:count:2]

    @property
    def unit_on(self) -> np.ndarray:
        return self.on[self.network.first_unit_terminal :]

    def groups(self, through: np.ndarray) -> np.ndarray:
        """By bus, a label shared by all that these branches connect."""
        layout = self.layout
        return components(len(layout.first_end) - 1, layout.ends[through])[layout.node]

    @cached_property
    def island(self) -> np.ndarray:
        return self.groups(self.conducting)

    def reached_by(self, units: np.ndarray) -> np.ndarray:
        """By bus, whether one of these units is connected to it."""
        reached = np.zeros(len(self.island), bool)
        reached[self.island[self.network.unit_bus[units & self.unit_on]]] = True
        return reached[self.island]

    @cached_property
    def supplied(self) -> np.ndarray:
        """By bus, whether a source reaches it."""
        return self.reached_by(self.network.is_source)

    @cached_property
    def served(self) -> np.ndarray:
        """By unit, whether a source reaches it."""
        return self.unit_on & self.supplied[self.network.unit_bus]

    @property
    def delivered_mw(self) -> np.ndarray:
        """By unit. A charging battery draws power, and a load that exports delivers it."""
        return self.p_mw * self.network.is_generator - self.p_mw * self.network.is_load

    @property
    def generating(self) -> np.ndarray:
        return (self.delivered_mw > 0) | (self.network.is_generator & (self.voltage_pu > 0))

    def touching(self, buses: np.ndarray) -> np.ndarray:
        """By device, whether it is connected to one of these buses."""
        network = self.network
        touching = np.zeros(len(network.devices), bool)
        touching[network.terminal_device[self.on & buses[network.terminal_bus]]] = True
        touching[network.touching_device[buses[network.touched_bus]]] = True
        # A switch has two sides, and one is the plant that it connects.
        sides = touching[network.terminal_device[network.switch_terminal]]
        touching[network.switch_device[sides]] = True
        return touching

    def equipment_state(self, device: Device) -> EquipmentState:
        if self.marks[device.index] & Mark.MAINTENANCE:
            return "maintenance"
        if self.marks[device.index] & Mark.COLD:
            return "cold_standby"
        return "running" if self.closed[device.switches].all() else "hot_standby"

    @cached_property
    def circuit(self) -> Circuit:
        network = self.network
        return Circuit(
            network.sections[network.first_section + self.taps],
            network.percent_per_current,
            self.layout.node[network.unit_bus],
            np.where(network.is_source, SLACK, self.voltage_pu > 0),
            self.voltage_pu * network.unit_phase,
            (self.p_mw + 1j * self.q_mvar)[:, None] * network.injection_shares,
        )

    @cached_property
    def flow(self) -> Flow:
        start = np.zeros(len(self.layout.first_end) - 1, complex)
        start[self.layout.node] = self.network.start
        return Flow(*solve(self.layout, self.circuit, self.on, start))

    @cached_property
    def bus_voltage(self) -> np.ndarray:
        return np.abs(self.flow.voltage)[self.layout.node]

    @property
    def holding(self) -> np.ndarray:
        """By unit, whether it holds a voltage."""
        return self.served & (self.voltage_pu > 0)

    @cached_property
    def overruled_pu(self) -> np.ndarray:
        """By unit, how far another on its node keeps the voltage from what it would hold."""
        actual = self.flow.voltage[self.circuit.unit_node]
        actual = np.where(self.network.is_source, actual, np.abs(actual))
        return np.abs(actual - self.circuit.unit_voltage) * self.holding

    def _on_its_node(self, units: np.ndarray, values: np.ndarray) -> np.ndarray:
        nodes = self.circuit.unit_node
        return np.bincount(nodes[units], values[units], len(self.flow.voltage))[nodes]

    def _left_to(self, units: np.ndarray, part: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """By unit, the real or the imaginary power that these must deliver on its node."""
        nodes, voltage, ends = self.circuit.unit_node, self.flow.voltage, self.layout.ends.ravel()
        powers = (self.circuit.injection * np.abs(voltage)[nodes, None] ** np.arange(3)).sum(axis=1)
        leaving = np.bincount(ends, part(voltage[ends] * self.flow.current.conj()), len(voltage))
        return leaving[nodes] - self._on_its_node(self.served & ~units, part(powers))

    @cached_property
    def excess_mvar(self) -> np.ndarray:
        """By unit, how far the generators that hold its node's voltage are beyond their range."""
        network, holding = self.network, self.holding
        mvar = self._left_to(holding, np.imag)
        low, high = (self._on_its_node(holding, limit) for limit in network.q_range.T)
        return np.maximum(np.maximum(low - mvar, mvar - high), 0) * (holding & network.is_generator)

    @cached_property
    def excess_mw(self) -> np.ndarray:
        """By unit, how far the sources on its node are beyond the most that they can deliver."""
        sources = self.served & self.network.is_source
        most = self._on_its_node(sources, self.network.most_mw)
        return np.maximum(self._left_to(sources, np.real) - most, 0) * sources

    def degrees_across(self, branches: Any) -> Any:
        """The angle that closing a branch would meet, once its own phase shift is allowed for."""
        near, far = self.flow.voltage[self.layout.ends[branches]].T
        _, _, transfer, own = self.circuit.admittance[branches].T
        return np.abs(np.angle(-transfer / own * near * np.conj(far), deg=True))

    @cached_property
    def node_load_mw(self) -> np.ndarray:
        load = np.maximum(self.p_mw, 0) * (self.served & self.network.is_load)
        return np.bincount(self.circuit.unit_node, load, len(self.layout.first_end) - 1)


_ARRAYS = [field.name for field in fields(State)[1:]]
