"""What never changes about a grid, as arrays.

A terminal is where a branch or a unit meets a bus: two for each branch, then one for each unit.
It conducts when all its switches are closed. One that the file gives no switch gets a breaker,
so that the positions of switches alone say what is connected.
"""

import unicodedata
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from gridwarden.events.errors import InputError
from gridwarden.events.outputs import stable_id
from gridwarden.grid.description import Branch, Description, Pi, Row
from gridwarden.grid.layout import Layout, lay_out

_COUPLER_OHMS = 1e-3
_MOST_LAYOUTS = 32


@dataclass
class Device:
    index: int
    id: str
    name: str | None
    buses: list[int] = field(default_factory=list)
    branches: list[int] = field(default_factory=list)
    unit: int | None = None
    terminals: list[int] = field(default_factory=list)
    switches: list[int] = field(default_factory=list)
    """Those that connect it, or itself if it is one."""
    is_switch: bool = False

    def __str__(self) -> str:
        return f"{self.id} ({self.name[:60]})" if self.name else self.id


def admittances(pi: Pi) -> tuple[complex, complex, complex, complex]:
    """The two-port matrix, row by row."""
    series = 1 / complex(pi.r, pi.x)
    ratio = pi.ratio * np.exp(1j * np.radians(pi.shift_degrees))
    near, far = series + complex(pi.g_from, pi.b_from), series + complex(pi.g_to, pi.b_to)
    return near / pi.ratio**2, -series / ratio.conjugate(), -series / ratio, far


def folded(text: str) -> str:
    """Text as it is compared: accents and widths are typed in several ways."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _integers(values: list) -> np.ndarray:
    return np.array(values, np.int64)


class Network:
    def __init__(self, description: Description) -> None:
        self.description = description
        self.devices: list[Device] = []
        self._by_id: dict[str, Device] = {}
        self._by_name: dict[str, list[Device]] = {}
        self._layouts: dict[bytes, Layout] = {}
        self._add_buses()
        self._add_branches()
        self._add_units()
        self._add_switches()
        touches = [(device.index, bus) for device in self.devices for bus in device.buses]
        self.touching_device, self.touched_bus = _integers(touches).reshape(-1, 2).T.copy()

    @cached_property
    def packed(self) -> str:
        return self.description.pack()

    @cached_property
    def digest(self) -> str:
        return stable_id(self.packed)

    def device(self, reference: str) -> Device:
        """By id, or by a name that only one device has."""
        key = folded(reference)
        found = [self._by_id[key]] if key in self._by_id else self._by_name.get(key, [])
        if not found:
            raise InputError(f"the grid has no device {reference[:80]!r}")
        if len(found) > 1:
            ids = ", ".join(device.id for device in found[:5])
            raise InputError(f"{reference[:80]!r} is the name of several devices: {ids}")
        return found[0]

    def branches_of(self, switches: list[int] | np.ndarray) -> np.ndarray:
        """The branches and couplers that these switches connect."""
        branches = self.switch_terminal[switches] >> 1
        return branches[branches < len(self.ends)]

    def layout(self, closed: np.ndarray) -> Layout:
        """The nodes that these switch positions make of the buses."""
        joined = closed[self.couplers]
        key = joined.tobytes()
        if key not in self._layouts:
            if len(self._layouts) >= _MOST_LAYOUTS:
                del self._layouts[next(iter(self._layouts))]
            self._layouts[key] = lay_out(len(self.kv), self.ends, self.coupled[joined])
        return self._layouts[key]

    def _device_of(self, row: Row) -> Device:
        key = folded(row.id)
        if key not in self._by_id:
            device = self._by_id[key] = Device(len(self.devices), row.id, row.name)
            self.devices.append(device)
            if row.name:
                self._by_name.setdefault(folded(row.name), []).append(device)
        return self._by_id[key]

    def _add_buses(self) -> None:
        buses = self.description.buses
        self.kv = np.array([bus.kv for bus in buses])
        self.internal = np.array([bus.internal for bus in buses])
        self.fault_rating_ka = np.array([bus.fault_rating_ka or np.inf for bus in buses])
        size, angle = np.array([bus.start for bus in buses], float).T
        self.start = size * np.exp(1j * np.radians(angle))
        self.bus_device = _integers([self._device_of(bus).index for bus in buses])
        for index in np.flatnonzero(~self.internal).tolist():
            self.devices[self.bus_device[index]].buses.append(index)

    def _add_branches(self) -> None:
        """Each bus coupler follows as a branch, which conducts only as a tie in the sweep."""
        self.n_real_branches = len(self.description.branches)
        branches = self.description.branches + [
            Branch(
                id=switch.id,
                name=switch.name,
                buses=(switch.bus, switch.other_bus),
                sections=[Pi(0, _COUPLER_OHMS / self.kv[switch.bus] ** 2)],
            )
            for switch in self.description.switches
            if switch.other_bus is not None
        ]
        self.ends = _integers([branch.buses for branch in branches]).reshape(-1, 2)
        self.coupled = self.ends[self.n_real_branches :]
        self.branch_kv = self.kv[self.ends].min(axis=1)
        self.transformer = np.array([branch.transformer for branch in branches], bool)
        self.taps = _integers([branch.tap - branch.lowest_tap for branch in branches])
        self.first_section = np.cumsum([0, *(len(branch.sections) for branch in branches)])[:-1]
        sections = [admittances(pi) for branch in branches for pi in branch.sections]
        self.sections = np.array(sections, complex).reshape(-1, 4)
        ratings = [[rating or np.inf for rating in branch.ratings] for branch in branches]
        self.percent_per_current = 100 / np.array(ratings, float).reshape(-1, 2)
        self.branch_device = _integers([self._device_of(branch).index for branch in branches])
        for index in range(self.n_real_branches):
            self.devices[self.branch_device[index]].branches.append(index)

    def _add_units(self) -> None:
        units = self.description.units
        self.unit_bus = _integers([unit.bus for unit in units])
        self.is_load, self.is_generator, self.is_source = (
            np.array([unit.role == role for unit in units])
            for role in ("load", "generator", "source")
        )
        shares = np.array([(0, u.constant_current, u.constant_impedance) for u in units], float)
        shares[:, 0] = 1 - shares.sum(axis=1)
        self.injection_shares = np.where(self.is_generator, 1, -1)[:, None] * shares
        ranges = np.array([unit.q_range for unit in units], float)
        self.q_range = np.where(np.isnan(ranges), (-np.inf, np.inf), ranges)
        most = np.array([unit.p_range[1] for unit in units], float)
        self.most_mw = np.where(np.isnan(most), np.inf, most)
        self.unit_phase = np.exp(1j * np.radians([unit.angle_degrees for unit in units]))
        self.unit_device = _integers([self._device_of(unit).index for unit in units])
        for index, device in enumerate(self.unit_device.tolist()):
            self.devices[device].unit = index
        self.first_unit_terminal = self.ends.size
        self.terminal_bus = np.concatenate([self.ends.ravel(), self.unit_bus])
        self.terminal_device = np.concatenate([self.branch_device.repeat(2), self.unit_device])

    def _add_switches(self) -> None:
        description, switches = self.description, self.description.switches
        wanted = [end for branch in description.branches for end in branch.closed]
        wanted += [False] * self.coupled.size + [unit.closed for unit in description.units]
        spare = iter(range(2 * self.n_real_branches, self.first_unit_terminal, 2))
        terminals, owners, closed = [], [], []
        for index, switch in enumerate(switches):
            device = self._device_of(switch)
            device.is_switch = True
            device.switches.append(index)
            owners.append(device.index)
            if switch.branch is None:
                terminal = next(spare)
                device.buses += self.ends[terminal // 2].tolist()
            else:
                side = description.branches[switch.branch].buses.index(switch.bus)
                terminal = 2 * switch.branch + side
                device.buses.append(switch.bus)
            terminals.append(terminal)
            closed.append(switch.closed and (switch.branch is None or wanted[terminal]))
        self.couplers = np.flatnonzero([switch.branch is None for switch in switches])

        self.is_terminal = np.ones(len(wanted), bool)
        self.is_terminal[2 * self.n_real_branches : self.first_unit_terminal] = False
        outer = np.flatnonzero(self.is_terminal & ~self.internal[self.terminal_bus]).tolist()
        for terminal in sorted(set(outer) - set(terminals)):
            terminals.append(terminal)
            owners.append(self.terminal_device[terminal])
            closed.append(wanted[terminal])
        for terminal in outer:
            self.devices[self.terminal_device[terminal]].terminals.append(terminal)
        for index, terminal in enumerate(terminals):
            device = self.devices[self.terminal_device[terminal]]
            if index not in device.switches:
                device.switches.append(index)

        self.switch_terminal, self.switch_device = _integers(terminals), _integers(owners)
        self.closed = np.array(closed, bool)
        self.disconnector = np.zeros(len(closed), bool)
        self.disconnector[: len(switches)] = [switch.disconnector for switch in switches]


@lru_cache(maxsize=8)
def unpacked(packed: str) -> Network:
    network = Network(Description.unpack(packed))
    network.packed = packed
    return network
