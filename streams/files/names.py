"""Which column holds which field."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from gridwarden.events.base import Event
from gridwarden.events.columns import TIMESTAMP, measurements
from gridwarden.events.errors import InputError
from gridwarden.streams.files.units import UNITS, scale

IGNORE = "ignore"
DATE = "date"
NESTED = "attributes."
EXPORT = "p_export_kw"
"""Exported power, where a meter keeps it apart from imported."""
VAGUE = 2

_VOLTAGE = "(u|v|[uv]rms|volts?|voltage|spannung|tension|电压)"
_CURRENT = "(i|irms|amps?|current|curr|strom|courant|电流)"
_ID = "(id|no|nr|number|name|serial|serialno|serialnumber|code)"


def _of_phase(quantity: str, phase: str, obis: int) -> str:
    return f"{quantity}({phase})n?|({phase})n?{quantity}|obis{obis}"


_A, _B, _C = "[ar]|l?1", "[bsy]|l?2", "[ct]|l?3"
_NAMES = {
    "ua": _of_phase(_VOLTAGE, _A, 32),
    "ub": _of_phase(_VOLTAGE, _B, 52),
    "uc": _of_phase(_VOLTAGE, _C, 72),
    "ia": _of_phase(_CURRENT, _A, 31),
    "ib": _of_phase(_CURRENT, _B, 51),
    "ic": _of_phase(_CURRENT, _C, 71),
    "i_neutral": _of_phase(_CURRENT, "n|nut|neut|neutral|中性线|零线", 91),
    "i_residual": _of_phase(_CURRENT, "res|residual|leakage|leak|剩余|漏", 0) + "|residual",
    "p_kw": "(total|总)?(p|(active|real)?power|(wirk)?leistung|(有功)?功率)(total|tot|sum)?|obis16",
    "pf": "(total|总)?(pf|powerfactor|cos(phi|φ)|leistungsfaktor|功率因[数素])(total|tot)?|obis13",
    EXPORT: "(active)?(power)?export(ed)?(active)?(power)?|pexport|反向有功功率|obis2",
    "start": "(start|begin|from|onset)(time|timestamp|date|datetime)?|开始时间",
    "end": "(end|to|until)(time|timestamp|date|datetime)?|结束时间",
    "label": "class|truth|finding|diagnosis|cause|标签",
    "alert_id": "alert|episode(id)?",
    "code": "(enddevice)?event(code|type|typeid|typecode)|事件(代码|类型)",
    "time": "(created|device|reading|read|event|meter|sample|measurement|local|start)?"
    "(time|timestamp|datetime|dateandtime)(local)?|ts|zeit|uhrzeit|zeitstempel|heure|hora"
    "|(数据|采集|记录)?时间|日期时间|时刻|时间戳",
    DATE: "(reading|read|event|local|start)?date|datum|fecha|(数据|采集)?日期",
    "meter_id": f"meter{_ID}?|mpan|nmi|zähler(nummer)?|电能?表(编?号|地址)?|表号",
    "asset_id": f"(asset|equipment){_ID}?",
    "fault_id": f"(fault|outage|incident){_ID}",
    "nominal_voltage": f"(nominal|rated){_VOLTAGE}|{_VOLTAGE}(nominal|nom)|额定电压",
    "transformer": f"transformer{_ID}",
    "feeder": f"feeder{_ID}",
}
# These count only where no column has a better claim: beside Ua, "Voltage" is an average.
_VAGUE_NAMES = {
    "ua": f"{_VOLTAGE}|l1n?|obis12|",
    "ub": "l2n?",
    "uc": "l3n?",
    "ia": f"{_CURRENT}|l1|obis11",
    "ib": "l2",
    "ic": "l3",
    "p_kw": "(total)?|(active)?(power)?import(ed)?(active)?(power)?|pimport|正向有功功率|obis1",
    "time": "start(local)?|(measured|recorded|read)at|epoch|unixtime",
    "meter_id": f"(device|asset|sensor){_ID}?|serial(no|number)?|设备编号",
    "fault_id": "id|eventid",
    "event_id": "id|(fault|command|sample)id",
    "code": "event|type",
}
# The columns of the long form, each with its names from the surest down.
_LONG_NAMES = {
    "register": (
        "obis(code|kennzahl)?",
        "(register|channel|parameter|measurand|measurement|metric|quantity|variable|tag|signal)"
        "(name|id|code|type)?|readingtype|kanal|messgröße|数据项(名称)?|测点(名称)?",
        "name|type|code|key|field|point|item",
    ),
    "value": ("(reading|register|measured|measurement)?value|val|(mess)?wert|数?值", "reading"),
    "unit": ("units?|uom|unitofmeasure|einheit|单位",),
    "phase": ("phase|相别",),
}
_FILLER = r"phase|ph|rms|avg|average|mean|inst|instantaneous|derived|measured|value"
_OBIS = r"(?<![\d.])(?:1[-.]\d[:.])?(\d{1,2})\.(?:7|24|25|27)\.0(?![\d])"
_OBIS_IN_HEX = r"(?i)^010\d([\da-f]{2})0700ff$"
_DATA = r"^[-+\d.,]*$|\d[-/.]\d+[-/.]\d"
_ZONE = r"(?i)(?<![a-z])(?:utc|gmt)(?![a-z])\s*([-+]\d\d?(?::?\d\d)?)?"


class Match(NamedTuple):
    field: str
    unit: str = ""
    """As the header writes it."""
    rank: int = 1
    """0 for the user's own word, 1 for a usual name and 2 for a vague one."""


class Layout(NamedTuple):
    columns: dict[str, tuple[int, Match]]
    """Each field's column."""
    ignored: set[int]

    @property
    def long(self) -> bool:
        """Whether each row holds one register."""
        return {"register", "value"} <= self.columns.keys()


def zone_in(name: str) -> str | None:
    """The offset that a header such as `Time (UTC+8)` states."""
    found = re.search(_ZONE, name)
    return found and (found[1] or "+0")


def _words(name: str) -> list[str]:
    name = unicodedata.normalize("NFKC", name).replace("相", "")
    if obis := re.search(_OBIS_IN_HEX, name):
        return [f"obis{int(obis[1], 16)}"]
    if obis := re.search(_OBIS, name):
        unit = re.findall(r"[^\W\d_]+|%", name[obis.end() :])[-1:]
        return [f"obis{obis[1]}", *(word for word in unit if word.lower() in UNITS)]
    name = re.sub(r"(?i)[(\[][ymdhs]{2,4}[-/.:].*|" + _ZONE.removeprefix("(?i)"), "", name)
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?i:phase)", " ", name)
    words = re.findall(r"[^\W_]+|%", name)
    return [word for word in words if not re.fullmatch(_FILLER, word.lower())]


def _key(words: Sequence[str]) -> str:
    return "".join(words).lower()


def named(wanted: str, name: str) -> bool:
    """Whether `--map` means this column, whose name may have gained a unit from the row below."""
    return wanted.strip().casefold() in (
        name.strip().casefold(),
        name.casefold().rsplit(" (", 1)[0],
    )


def check_mapped(names: Sequence[str], mapping: Mapping[str, str]) -> None:
    for column in mapping:
        if not any(named(column, name) for name in names):
            raise InputError(f"has no column {column!r} for --map. {listing(names)}")


def listing(names: Sequence[str]) -> str:
    return f"Its columns are: {', '.join(repr(name[:60]) for name in names[:60] if name)}."


@dataclass(frozen=True)
class Vocabulary:
    """The names by which one event model's fields are known."""

    model: type[Event]
    mapping: Mapping[str, str]

    @property
    def fields(self) -> list[str]:
        own = [name for name in self.model.model_fields if name != "attributes"]
        return own + [DATE] * ("time" in own) + [EXPORT] * ("p_kw" in own)

    def unit(self, field: str) -> str | None:
        if field in measurements(self.model):
            return measurements(self.model)[field].unit
        return {"nominal_voltage": "V", EXPORT: "kW"}.get(field)

    def recognise(self, names: Sequence[str]) -> set[str]:
        return {match.field for name in names if (match := self.match(name))}

    def match(self, name: str) -> Match | None:
        if name.startswith(NESTED) or (re.search(_DATA, name) and not re.search(_OBIS, name)):
            return self._mapped(name, _words(name) if self.mapping else [])
        words = _words(name[:200])
        if mapped := self._mapped(name, words):
            return mapped
        readings = [(_key(words), "")] if words else []
        readings += [
            (_key(words[:at] + words[at + 1 :]), words[at])
            for at in reversed(range(len(words)))
            if words[at].lower() in UNITS
        ]
        for rank, patterns in ((1, _NAMES), (VAGUE, _VAGUE_NAMES)):
            for key, unit in readings:
                for field in sorted(self.fields, key=lambda field: field != "start"):
                    own = rank == 1 and key == field.replace("_", "")
                    usual = field in patterns and re.fullmatch(patterns[field], key)
                    if (own or usual) and (not unit or scale(unit, self.unit(field))):
                        return Match(field, unit, rank)
        return None

    def register(self, name: str, phase: str) -> Match | None:
        """The field of a row in the long form."""
        match = self.match(name)
        if phase and not (match and match.rank < VAGUE and match.field not in ("p_kw", "pf")):
            return self.match(f"{name} {phase}")
        return match

    def plain_types(self, names: Sequence[str]) -> dict[int, pa.DataType]:
        """The types of the columns of measurements and of the time, were they written plainly."""
        types = {}
        for field, (index, match) in self.assign(names).columns.items():
            if field in measurements(self.model) or field == "value":
                as_it_is = field != "value" and scale(match.unit, self.unit(field)) in (None, 1)
                types[index] = pa.float32() if as_it_is else pa.float64()
            elif field == "time":
                types[index] = TIMESTAMP
        return types

    def with_unit(self, name: str, unit: str) -> str:
        """Add the unit from the row below to a name whose meaning depends on it."""
        both, alone = f"{name} ({unit})", self.match(name)
        if alone and alone.unit.lower() == unit.lower():
            return name
        matters = self.match(both) or (alone and self.unit(alone.field))
        return both if name and unit and matters else name

    def _mapped(self, name: str, words: list[str]) -> Match | None:
        for column, field in self.mapping.items():
            if named(column, name):
                units = [word for word in words if scale(word, self.unit(field))]
                return Match(field, units[-1] if units else "", 0)
        return None

    def assign(self, names: Sequence[str]) -> Layout:
        """Give each field its column, and list the columns to leave out."""
        found = {at: match for at, name in enumerate(names) if (match := self.match(name))}
        fields, measured = self.fields, measurements(self.model)
        if measured and "attributes" not in self.model.model_fields:
            fields += _LONG_NAMES
            if not any(match.field in measured for match in found.values()):
                found = self._long_columns(names, found) | found
        # In the long form, --map may name a register instead.
        if not {"register", "value"} <= {match.field for match in found.values()}:
            check_mapped(names, self.mapping)
        for field in set(self.mapping.values()) - {*fields, IGNORE}:
            if "attributes" not in self.model.model_fields:
                raise InputError(
                    f"--map names the field {field!r}, but the fields are "
                    f"{', '.join(fields)} and {IGNORE}."
                )
        columns = {}
        for field in fields:
            claims = sorted((match.rank, at) for at, match in found.items() if match.field == field)
            if len(claims) > 1 and claims[0][0] == claims[1][0]:
                first, second = names[claims[0][1]], names[claims[1][1]]
                raise InputError(
                    f"the columns {first!r} and {second!r} could both be {field}. "
                    + (
                        "Rename one; --map cannot tell them apart."
                        if first == second
                        else f'Choose one, as in --map "{first}={field}".'
                    )
                )
            if claims:
                columns[field] = (claims[0][1], found[claims[0][1]])
        return Layout(columns, {at for at, match in found.items() if match.field == IGNORE})

    @staticmethod
    def _long_columns(names: Sequence[str], taken: Mapping[int, Match]) -> dict[int, Match]:
        keys = {at: re.sub(r"[\W_]", "", name.lower()) for at, name in enumerate(names)}
        return {
            at: Match(field, rank=rank)
            for field, patterns in _LONG_NAMES.items()
            for rank, pattern in enumerate(patterns, 1)
            for at, key in keys.items()
            if at not in taken and re.fullmatch(pattern, key)
        }
