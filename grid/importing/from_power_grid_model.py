"""power-grid-model's input datasets, which that library reads, validates and solves.

A row may also have a `name`, a node a `fault_rating_ka`, and a link `"disconnector": true`.
"""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from power_grid_model import LoadGenType, PowerGridModel
from power_grid_model.errors import PowerGridError
from power_grid_model.utils import json_deserialize
from power_grid_model.validation import errors_to_string, validate_input_data

from gridwarden.events.errors import InputError
from gridwarden.grid.description import Branch, Bus, Description, Pi, Role, Switch, Unit
from gridwarden.grid.importing.draft import Draft

Fields = dict[str, Any]
_MVA = 1e6
_HERTZ = 50
_ROLES: dict[str, Role] = {
    "sym_load": "load",
    "asym_load": "load",
    "sym_gen": "generator",
    "asym_gen": "generator",
}
_UNDERSTOOD = {"node", "line", "link", "generic_branch", "transformer", "source", "shunt", *_ROLES}
_UNDERSTOOD |= {"three_winding_transformer"}
_PAIRS = ("12", "13", "23")


def convert(document: dict[str, Any]) -> Draft:
    data: Any = json_deserialize(json.dumps(document))
    if errors := validate_input_data(data):
        raise InputError(" ".join(errors_to_string(errors).split())[:1000])
    grid, gaps = _Conversion(data, document["data"]), []
    notes = [f"The format has no frequency, so {_HERTZ} Hz was taken."]
    for table in (table for table in document["data"] if len(data[table])):
        if table.endswith(("_sensor", "_regulator", "fault")):
            notes.append(f"The table {table} was not read.")
        elif table not in _UNDERSTOOD:
            gaps.append(f"the table {table} is not modelled")
        elif table.startswith("asym_"):
            notes.append(f"The phases of each {table} were summed: the power flow is balanced.")
        elif table == "transformer":
            notes.append("Transformers are loaded by current here, not by power.")
    description = Description(
        buses=grid.buses,
        branches=grid.branches,
        switches=grid.switches,
        units=grid.units,
        gaps=gaps,
    )
    voltages = None
    with suppress(PowerGridError):
        nodes: Any = PowerGridModel(data, _HERTZ).calculate_power_flow()
        voltages = nodes["node"]["u_pu"] * np.exp(1j * nodes["node"]["u_angle"])
    return Draft(description, notes, "power-grid-model", voltages)


def _given(value: Any, default: Any) -> Any:
    """The library marks what a file leaves out with NaN, or with -128 in small integers."""
    return default if value == -128 or math.isnan(value) else value


class _Conversion:
    def __init__(self, data: Any, written: dict[str, list]) -> None:
        self.data, self.written = data, written
        self.position = {row["id"]: at for at, (_, row) in enumerate(self._rows("node"))}
        self.buses = [
            Bus(**names, kv=row["u_rated"] / 1e3, fault_rating_ka=row.get("fault_rating_ka"))
            for names, row in self._rows("node")
        ]
        self.branches: list[Branch] = []
        for table, add in (
            ("line", self._line),
            ("generic_branch", self._generic),
            ("transformer", self._transformer),
        ):
            for names, row in self._rows(table):
                ends = self._ends(row)
                closed = row["from_status"], row["to_status"]
                fields = add(row, *(self._volts(bus) for bus in ends))
                self.branches.append(Branch(**names, buses=ends, closed=closed, **fields))
        for names, row in self._rows("three_winding_transformer"):
            self._add_three_windings(names, row)
        self.switches = [
            Switch(
                **names,
                bus=self._ends(row)[0],
                other_bus=self._ends(row)[1],
                closed=row["from_status"] and row["to_status"],
                disconnector=row.get("disconnector", False),
            )
            for names, row in self._rows("link")
        ]
        self.units = [self._source(names, row) for names, row in self._rows("source")]
        for table in ("shunt", *_ROLES):
            self.units += [self._unit(table, names, row) for names, row in self._rows(table)]

    def _rows(self, table: str) -> Iterator[tuple[Fields, Fields]]:
        array = self.data.get(table, ())
        for values, written in zip(array, self.written.get(table, ()), strict=True):
            row = dict(written) if isinstance(written, dict) else {}
            row |= {name: values[name].tolist() for name in array.dtype.names}
            name = row.get("name")
            yield {"id": f"{table}/{row['id']}", "name": None if name is None else str(name)}, row

    def _ends(self, row: Fields) -> tuple[int, int]:
        return self.position[row["from_node"]], self.position[row["to_node"]]

    def _volts(self, bus: int) -> float:
        return self.buses[bus].kv * 1e3

    def _inner_bus(self, names: Fields, like: int) -> int:
        self.buses.append(Bus(**names, kv=self.buses[like].kv, internal=True))
        return len(self.buses) - 1

    def _line(self, row: Fields, near: float, far: float) -> Fields:
        ohms = near**2 / _MVA
        b = math.pi * _HERTZ * row["c1"] * ohms
        g, rating = b * row["tan1"], _given(row["i_n"], 0) * near * math.sqrt(3) / _MVA or None
        section = Pi(row["r1"] / ohms, row["x1"] / ohms, g, b, g, b)
        return {"sections": [section], "ratings": (rating, rating)}

    def _generic(self, row: Fields, near: float, far: float) -> Fields:
        ohms, rating = far**2 / _MVA, _given(row["sn"], 0) / _MVA or None
        shunt = row["g1"] * ohms / 2, row["b1"] * ohms / 2
        turn = _given(row["k"], 1), math.degrees(_given(row["theta"], 0))
        section = Pi(row["r1"] / ohms, row["x1"] / ohms, *shunt, *shunt, *turn)
        return {"sections": [section], "ratings": (rating, rating), "transformer": near != far}

    def _transformer(self, row: Fields, near: float, far: float) -> Fields:
        sections = []
        for tap in _taps(row):
            u1, u2 = _tapped_voltages(row, tap, 2)
            uk, pk = _at_tap(row, "uk", tap), _at_tap(row, "pk", tap)
            nameplate = row["sn"], uk, pk, row["i0"], row["p0"]
            sections.append(_winding(u1 / near, u2 / far, row["clock"], *nameplate))
        ratings = row["sn"] / _MVA * near / row["u1"], row["sn"] / _MVA * far / row["u2"]
        return {"sections": sections, "ratings": ratings, **_tap_fields(row)}

    def _add_three_windings(self, names: Fields, row: Fields) -> None:
        """A star of three transformers, as in power-grid-model's manual of components."""
        buses = [self.position[row[f"node_{side}"]] for side in "123"]
        star, base = self._inner_bus(names, buses[0]), row["sn_1"]
        scales = [base / min(row[f"sn_{side}"] for side in pair) for pair in _PAIRS]
        for index, (side, bus) in enumerate(zip("123", buses, strict=True)):
            sn, sections = row[f"sn_{side}"], []
            for tap in _taps(row):
                uk, pk = (
                    sum(
                        (0.5 if side in pair else -0.5)
                        * _at_tap(row, f"{name}_{pair}", tap)
                        * (scale * sn / base) ** power
                        for pair, scale in zip(_PAIRS, scales, strict=True)
                    )
                    for name, power in (("uk", 1), ("pk", 2))
                )
                volts = _tapped_voltages(row, tap, 3)
                ratios = volts[index] / self._volts(bus), volts[0] / self._volts(star)
                iron = (0, 0) if index else (row["i0"], row["p0"])
                clock = -row[f"clock_1{side}"] if index else 0
                sections.append(_winding(*ratios, clock, sn, uk, pk, *iron))
            self.branches.append(
                Branch(
                    **names,
                    **_tap_fields(row),
                    buses=(bus, star),
                    sections=sections,
                    ratings=(sn / _MVA * self._volts(bus) / row[f"u{side}"], None),
                    closed=(row[f"status_{side}"], True),
                )
            )

    def _source(self, names: Fields, row: Fields) -> Unit:
        bus, slope = self.position[row["node"]], _given(row["rx_ratio"], 0.1)
        behind, x = (
            self._inner_bus(names, bus),
            _MVA / _given(row["sk"], 1e10) / math.hypot(1, slope),
        )
        self.branches.append(
            Branch(
                **names,
                buses=(behind, bus),
                sections=[Pi(slope * x, x)],
                closed=(True, row["status"]),
            )
        )
        angle = math.degrees(_given(row["u_ref_angle"], 0))
        return Unit(
            **names, role="source", bus=behind, voltage_pu=row["u_ref"], angle_degrees=angle
        )

    def _unit(self, table: str, names: Fields, row: Fields) -> Unit:
        bus, kind = self.position[row["node"]], row.get("type", LoadGenType.const_impedance)
        if table == "shunt":
            power = complex(row["g1"], -row["b1"]) * self._volts(bus) ** 2
        else:
            power = complex(np.sum(row["p_specified"]), np.sum(row["q_specified"]))
        return Unit(
            **names,
            role=_ROLES.get(table, "shunt"),
            bus=bus,
            p_mw=power.real / _MVA,
            q_mvar=power.imag / _MVA,
            constant_current=float(kind == LoadGenType.const_current),
            constant_impedance=float(kind == LoadGenType.const_impedance),
            closed=row["status"],
        )


def _taps(row: Fields) -> range:
    low, high = sorted((row["tap_min"], row["tap_max"]))
    return range(low, high + 1)


def _tap_fields(row: Fields) -> Fields:
    tap = _given(row["tap_pos"], _given(row["tap_nom"], 0))
    return {"lowest_tap": _taps(row)[0], "tap": tap, "transformer": True}


def _steps_up(row: Fields, tap: int) -> int:
    return (tap - _given(row["tap_nom"], 0)) * (1 if row["tap_max"] > row["tap_min"] else -1)


def _tapped_voltages(row: Fields, tap: int, windings: int) -> list[float]:
    volts = [row[f"u{side + 1}"] for side in range(windings)]
    volts[row["tap_side"]] += _steps_up(row, tap) * row["tap_size"]
    return volts


def _at_tap(row: Fields, name: str, tap: int) -> float:
    """A nameplate value, which runs straight from the nominal tap to each end of the range."""
    steps = _steps_up(row, tap)
    if not steps:
        return row[name]
    end = "max" if steps > 0 else "min"
    share = steps / _steps_up(row, row[f"tap_{end}"])
    return row[name] + share * (_given(row[f"{name}_{end}"], row[name]) - row[name])


def _winding(
    u1: float, u2: float, clock: int, sn: float, uk: float, pk: float, i0: float, p0: float
) -> Pi:
    """The voltages are the windings', in per unit of their buses'."""
    base, r, g = u2**2 * _MVA / sn, pk / sn, p0 / sn
    x = math.copysign(math.sqrt(max(uk**2 - r**2, 0)), uk)
    shunt = g / base / 2, -math.sqrt(max(i0**2 - g**2, 0)) / base / 2
    return Pi(r * base, x * base, *shunt, *shunt, u1 / u2, 30 * clock)
