"""pandapower's networks and MATPOWER's cases. pandapower itself works out the impedances."""

import copy
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.converter.matpower import from_mpc
from pandapower.converter.pypower import to_ppc
from pandapower.pd2ppc import _pd2ppc
from pandapower.pypower import idx_brch as column

from gridwarden.events.errors import InputError
from gridwarden.grid.description import Branch, Bus, Description, Pi, Role, Switch, Unit
from gridwarden.grid.importing.draft import Draft

_ENDS = {
    "line": ("from", "to"),
    "trafo": ("hv", "lv"),
    "trafo3w": ("hv", "mv", "lv"),
    "impedance": ("from", "to"),
}
_SWITCHED = {"l": "line", "t": "trafo", "t3": "trafo3w"}
_ROLES: dict[str, Role] = {
    "ext_grid": "source",
    "gen": "generator",
    "sgen": "generator",
    "storage": "generator",
    "load": "load",
    "ward": "load",
    "shunt": "shunt",
}
_UNDERSTOOD = {"bus", "switch", *_ENDS, *_ROLES}
_DISCONNECTORS = {"ds", "disconnector", "isolator"}
_MOST_TAPS = 100
_ROOT_3 = math.sqrt(3)
_SUBTRANSIENT_REACTANCE = 0.2
_INVERTER_FAULT_CURRENT = 1.2


def read_json(document: dict[str, Any]) -> Draft:
    """Only tables of plain values are read.

    pandapower's own reader imports the modules that a file names, and opens paths in it.
    """
    net, contents = pp.create_empty_network(), document.get("_object", document)
    for name, value in (json.loads(contents) if isinstance(contents, str) else contents).items():
        if isinstance(value, dict) and value.get("_class") == "DataFrame":
            if not name.startswith(("res_", "_")) and value.get("orient") == "split":
                table = _table(json.loads(value["_object"]), value.get("dtype"))
                if len(table):
                    net[name] = table
        elif name in ("sn_mva", "f_hz", "version", "format_version"):
            net[name] = value["_object"] if isinstance(value, dict) else value
    net.sn_mva, net.f_hz = float(net.sn_mva), float(net.f_hz)
    controllers, net["controller"] = len(net.controller), net.controller.iloc[:0]
    if "format_version" not in contents:
        net.format_version = net.version
    pp.convert_format(net)
    draft = convert(net)
    if controllers:
        draft.notes.append(
            f"{controllers} controllers were not read: taps and set-points stay put."
        )
    if isinstance(contents, dict) and contents.get("user_pf_options"):
        draft.notes.append("The file's power-flow options were not read.")
    return draft


def _table(split: dict[str, Any], types: Any) -> pd.DataFrame:
    table = pd.DataFrame(split["data"], index=split["index"], columns=split["columns"])
    for name, kind in types.items() if isinstance(types, dict) else ():
        if name in table and kind in ("float64", "bool", "int64", "int32", "uint32"):
            table[name] = table[name].astype(float if table[name].isna().any() else kind)
    return table


def read_matpower(path: Path) -> Draft:
    if path.suffix.lower() == ".m":
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            if line.partition("%")[0].strip().startswith(("mpc.bus(", "mpc.branch(", "mpc.gen(")):
                raise InputError(
                    f"line {number} computes on the case's tables, and no code is run here. "
                    "Write the case out with MATPOWER's savecase."
                )
    return convert(from_mpc(str(path)))


def _number(row: dict[str, Any], name: str, default: Any = None) -> Any:
    value: Any = row.get(name)
    return default if pd.isna(value) or not math.isfinite(float(value)) else float(value)


def _rows(net: Any, table: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each row, after its id and name."""
    for index, row in net[table].to_dict("index").items():
        name = None if pd.isna(row.get("name")) else str(row["name"])
        yield {"id": f"{table}/{index}", "name": name}, row


def convert(net: Any) -> Draft:
    grid = _Conversion(net)
    gaps = [
        f"{count} of {table} are in service, and such plant is not modelled"
        for table, rows in net.items()
        if isinstance(rows, pd.DataFrame) and "in_service" in rows
        if table not in _UNDERSTOOD | {"controller", "protection"}
        if (count := int(rows.in_service.sum()))
    ]
    description = Description(
        buses=grid.buses,
        branches=grid.branches,
        switches=grid.switches,
        units=grid.units,
        gaps=gaps,
    )
    solved, voltages = copy.deepcopy(net), None
    with suppress(pp.LoadflowNotConverged, UserWarning):
        pp.runpp(solved, numba=False, calculate_voltage_angles=True)
        result = solved.res_bus.loc[net.bus.index].fillna(0)
        voltages = (result.vm_pu * np.exp(1j * np.radians(result.va_degree))).to_numpy()
    return Draft(description, grid.notes, "pandapower", voltages)


class _Conversion:
    def __init__(self, net: Any) -> None:
        self.net = net
        self.notes: list[str] = []
        self.position = {index: position for position, index in enumerate(net.bus.index)}
        self.buses = [
            Bus(
                **names,
                kv=row["vn_kv"],
                in_service=row["in_service"],
                fault_rating_ka=_number(row, "fault_rating_ka"),
                place=_place(row.get("geo")),
            )
            for names, row in _rows(net, "bus")
        ]
        self.branches: list[Branch] = []
        self.switches: list[Switch] = []
        self.units: list[Unit] = []
        self._branch_at: dict[tuple[str, int], int] = {}
        self._sections: dict[int | None, dict[str, list[Pi]]] = {}
        for table in _ENDS:
            for number, (names, row) in enumerate(_rows(net, table)):
                self._add_branches(table, number, names, row)
        for names, row in _rows(net, "switch"):
            self._add_switch(names, row)
        for table in _ROLES:
            for names, row in _rows(net, table):
                self._add_unit(table, names, row)
        if "min_vm_pu" in net.bus or "max_loading_percent" in net.line:
            self.notes.append(
                "The settings' voltage and loading limits apply, not the file's planning limits."
            )
        if any((net[table].parallel > 1).any() for table in ("line", "trafo")):
            self.notes.append("The `parallel` circuits of one row are switched, and fail, as one.")
        self.notes = list(dict.fromkeys(self.notes))

    def _sections_at(self, tap: int | None) -> dict[str, list[Pi]]:
        """Every branch, in service, with every tap changer at one position or as it stands."""
        if tap not in self._sections:
            net = pp.create_empty_network(sn_mva=1, f_hz=self.net.f_hz)
            wanted = [table for table in _ENDS if tap is None or "trafo" in table]
            for table in ("bus", *wanted):
                net[table] = self.net[table].assign(in_service=True)
                if tap is not None and table != "bus":
                    net[table]["tap_pos"] = float(tap)
            if "trafo_characteristic_table" in self.net:
                net["trafo_characteristic_table"] = self.net.trafo_characteristic_table
            pp.create_ext_grid(net, net.bus.index[0])
            # The public converter sets the options, but drops the columns for iron losses.
            to_ppc(net, init="flat", check_connectivity=False, mode="pf")
            rows = _pd2ppc(net)[0]["branch"].real
            self._sections[tap] = {
                table: [_section(row) for row in rows[first:last]]
                for table, (first, last) in net._pd2ppc_lookups["branch"].items()
            }
        return self._sections[tap]

    def _add_branches(self, table: str, number: int, names: dict, row: dict) -> None:
        sides = _ENDS[table]
        buses = [self.position[row[f"{side}_bus"]] for side in sides]
        ratings = [self._rating(table, row, *end) for end in zip(sides, buses, strict=True)]
        parts: list[Any] = [(tuple(buses), tuple(ratings))]
        if table == "trafo3w":
            star = len(self.buses)
            self.buses.append(Bus(**names, kv=self.buses[buses[0]].kv, internal=True))
            parts = [((buses[0], star), (ratings[0], None))]
            parts += [((star, buses[side]), (None, ratings[side])) for side in (1, 2)]
        low, now, high = (_number(row, f"tap_{which}", math.nan) for which in ("min", "pos", "max"))
        movable = low <= now <= high <= low + _MOST_TAPS and low % 1 == now % 1 == 0
        # pandapower opens one end of a line at a bus that is out, but all of a transformer.
        live = row["in_service"] and (table == "line" or all(map(self._in_service, buses)))
        for part, (ends, rated) in enumerate(parts):
            place = number + part * len(self.net[table])
            branch: dict[str, Any] = {"sections": [self._sections_at(None)[table][place]]}
            if movable:
                taps = [self._sections_at(t)[table][place] for t in range(int(low), int(high) + 1)]
                if len(set(taps)) > 1:
                    branch = {"sections": taps, "lowest_tap": int(low), "tap": int(now)}
                elif table == "trafo" and high > low:
                    self.notes.append("Taps without a tap_changer_type or a step cannot be moved.")
            for bus in ends:
                self._branch_at[names["id"], bus] = len(self.branches)
            self.branches.append(
                Branch(
                    **names,
                    **branch,
                    buses=ends,
                    ratings=rated,
                    transformer=self.buses[ends[0]].kv != self.buses[ends[1]].kv
                    or "trafo" in table,
                    closed=(live and self._in_service(ends[0]), live and self._in_service(ends[1])),
                )
            )

    def _in_service(self, bus: int) -> bool:
        return self.buses[bus].in_service

    def _rating(self, table: str, row: dict, side: str, bus: int) -> float | None:
        kv, factor = self.buses[bus].kv, _number(row, "df", 1) * _number(row, "parallel", 1)
        if table == "line":
            return _number(row, "max_i_ka", 0) * factor * kv * _ROOT_3 or None
        mva = _number(row, f"sn_{side}_mva", _number(row, "sn_mva", 0))
        return mva * factor * kv / _number(row, f"vn_{side}_kv", kv) or None

    def _add_switch(self, names: dict, row: dict) -> None:
        bus, element = self.position[row["bus"]], int(row["element"])
        kv, closed = self.buses[bus].kv, bool(row["closed"])
        rating = _number(row, "in_ka", 0) * kv * _ROOT_3 or None
        place: dict[str, Any]
        if row["et"] != "b":
            branch = self._branch_at[f"{_SWITCHED[row['et']]}/{element}", bus]
            place, rated = {"branch": branch}, self.branches[branch]
            ratings = list(rated.ratings)
            side = rated.buses.index(bus)
            ratings[side] = min(filter(None, (ratings[side], rating)), default=None)
            rated.ratings = (ratings[0], ratings[1])
        else:
            other = self.position[element]
            closed = closed and self._in_service(bus) and self._in_service(other)
            place = {"other_bus": other}
            if (ohms := _number(row, "z_ohm", 0)) > 0:
                # pandapower gives a switch twice as much resistance as reactance.
                x = ohms / kv**2 / math.sqrt(5)
                place = {"branch": len(self.branches)}
                self.branches.append(
                    Branch(
                        **names, buses=(bus, other), sections=[Pi(2 * x, x)], ratings=(rating, None)
                    )
                )
            elif rating:
                self.notes.append("Bus couplers without an impedance are not checked for loading.")
        disconnector = str(row.get("type")).strip().casefold() in _DISCONNECTORS
        self.switches.append(
            Switch(**names, **place, bus=bus, closed=closed, disconnector=disconnector)
        )

    def _add_unit(self, table: str, names: dict, row: dict) -> None:
        bus, role = self.position[row["bus"]], _ROLES[table]
        scale, extra = _number(row, "scaling", 1), dict[str, Any]()
        power = complex(_number(row, "p_mw", math.nan), _number(row, "q_mvar", math.nan))
        if table in ("gen", "sgen", "storage", "ext_grid"):
            extra["p_range"] = _number(row, "min_p_mw"), _number(row, "max_p_mw")
        if table in ("gen", "sgen", "storage"):
            extra["q_range"] = _number(row, "min_q_mvar"), _number(row, "max_q_mvar")
        if table in ("gen", "sgen"):
            rated = _number(row, "sn_mva") or abs(_number(row, "max_p_mw") or power.real)
            reactance = _number(row, "xdss_pu") or _SUBTRANSIENT_REACTANCE
            factor = 1 / reactance if table == "gen" else _number(row, "k", _INVERTER_FAULT_CURRENT)
            extra["fault_mva"] = rated * factor or None
        if table == "gen":
            power, extra["voltage_pu"] = complex(power.real), row["vm_pu"]
            role = "source" if row.get("slack") else role
        elif table == "ext_grid":
            power = 0j
            extra |= {"voltage_pu": row["vm_pu"], "angle_degrees": row["va_degree"]}
            extra["fault_mva"] = _number(row, "s_sc_max_mva")
        elif table == "storage":
            scale, extra["battery"] = -scale, True
        elif table == "shunt":
            kv = self.buses[bus].kv
            scale = row["step"] * (kv / _number(row, "vn_kv", kv)) ** 2
            extra = {"constant_impedance": 1}
        elif table == "ward":
            power = complex(row["ps_mw"], row["qs_mvar"])
            shunt = {"p_mw": row["pz_mw"], "q_mvar": row["qz_mvar"], "id": f"{names['id']}z"}
            self._add_unit("shunt", {"id": shunt.pop("id")}, row | shunt | {"step": 1})
        elif table == "load":
            extra["constant_current"] = _number(row, "const_i_p_percent", 0) / 100
            extra["constant_impedance"] = _number(row, "const_z_p_percent", 0) / 100
        if not (math.isfinite(power.real) and math.isfinite(power.imag)):
            raise InputError(f"{names['id']} has no p_mw or no q_mvar")
        power *= scale
        closed = row["in_service"] and self._in_service(bus)
        self.units.append(
            Unit(
                **names, **extra, role=role, bus=bus, closed=closed, p_mw=power.real,
                q_mvar=power.imag,
            )
        )  # fmt: skip


def _section(row: np.ndarray) -> Pi:
    g, b = row[column.BR_G], row[column.BR_B]
    far = g + row[column.BR_G_ASYM], b + row[column.BR_B_ASYM]
    values = [row[column.BR_R], row[column.BR_X], g / 2, b / 2, far[0] / 2, far[1] / 2]
    values += [row[column.TAP] or 1, row[column.SHIFT]]
    # Nine digits are far more than any nameplate has, and pack into half the space.
    return Pi(*(float(f"{value:.9g}") for value in values))


def _place(geo: Any) -> tuple[float, float] | None:
    with suppress(TypeError, ValueError, KeyError):
        x, y = map(float, (json.loads(geo) if isinstance(geo, str) else geo)["coordinates"])
        if math.isfinite(x + y):
            return round(x, 6), round(y, 6)
    return None
