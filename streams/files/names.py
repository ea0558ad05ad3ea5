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
from gridwarden.streams.files.spellings import (
    DATE,
    EXPORT,
    LONG_NAMES,
    NAMES,
    PHASE_NAMES,
    ROW_NAMES,
    VAGUE_NAMES,
)
from gridwarden.streams.files.units import UNITS, scale

IGNORE = "ignore"
NESTED = "attributes."
VAGUE = 2

_FILLER = r"phase|ph|rms|avg|average|mean|inst|instantaneous|derived|measured|value"
_OBIS = r"(?<![\d.])(?:1[-.]\d[:.])?(\d{1,2})\.(?:7|24|25|27)\.0(?![\d])"
_OBIS_IN_HEX = r"(?i)^010\d([\da-f]{2})0700ff$"
_DERIVED = r"(?i)(?<![a-z])(min|max|peak|thd|harm|angle|unbal|nom|limit|demand|reactive|apparent)"
_DATA = r"^[-+\d.,]*$|\d[-/.]\d+[-/.]\d"
_ZONE_NAME = r"\b(?:[CEW]ES?T|MES?Z|[ECMP][SD]?T|[BI]ST)\b"
_ZONE_COLUMN = "timezone|zeitzone|fuseau(horaire)?|tz|(utc|gmt)offset|时区"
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


def zone_hints(names: Sequence[str], time: str) -> list[int]:
    """The columns that say, in their name or their cells, that `time` may not be in UTC."""
    return [
        at
        for at, name in enumerate(names)
        if re.fullmatch(_ZONE_COLUMN, _bare(name)) or (name == time and re.search(_ZONE_NAME, name))
    ]


def phase_named(cell: str) -> int:
    """A position in PHASES, or -1."""
    key = _key(_words(cell))
    return next((at for at, names in enumerate(PHASE_NAMES) if re.fullmatch(names, key)), -1)


def _unaccented(name: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)).replace("ß", "ss")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", _unaccented(name).lower())


def _words(name: str) -> list[str]:
    name = re.sub(rf"[(\[]{_ZONE_NAME}[)\]]|相", "", _unaccented(name))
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
        for rank, patterns in ((1, NAMES), (VAGUE, VAGUE_NAMES)):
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

    def tag(self, name: str) -> tuple[str, str]:
        """The device and the register in a historian's tag, such as `Mill.TX1.Voltage A`."""
        cuts, whole = list(re.finditer(r"[./:\\|_]", name[:200])), self.match(name)
        if whole:
            mapped = whole.rank == 0 and cuts and not re.search(_DATA, name)
            return name[: cuts[-1].start()] if mapped else "", name
        for cut in cuts:
            device, match = name[: cut.start()], self.match(name[cut.end() :])
            # A vague ending may be that of the voltage between two lines.
            sure = match and (match.rank < VAGUE or match.field == "p_kw")
            if sure and not re.search(_DERIVED, device):
                return device, name[cut.end() :]
        return "", name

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
            fields += LONG_NAMES | ROW_NAMES
            wide = any(match.field in measured for match in found.values())
            found = _others(names, found, ROW_NAMES | ({} if wide else LONG_NAMES)) | found
            found |= _red_yellow_blue(names, found)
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


def _others(
    names: Sequence[str], taken: Mapping[int, Match], known: Mapping[str, Sequence[str]]
) -> dict[int, Match]:
    return {
        at: Match(field, rank=rank)
        for field, patterns in known.items()
        for rank, pattern in enumerate(patterns, 1)
        for at, name in enumerate(names)
        if at not in taken and re.fullmatch(pattern, _bare(name))
    }


def _red_yellow_blue(names: Sequence[str], found: Mapping[int, Match]) -> dict[int, Match]:
    """Beside a phase Y, the phase B is the third."""
    seconds = {at: set(re.findall("[by]", _key(_words(names[at])))) for at in found}
    seconds = {at: each for at, each in seconds.items() if found[at][::2] in (("ub", 1), ("ib", 1))}
    if {"y"} not in seconds.values():
        return {}
    blue = (at for at, letters in seconds.items() if letters == {"b"})
    return {at: found[at]._replace(field=found[at].field[0] + "c") for at in blue}
