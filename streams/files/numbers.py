"""Numbers as people write them: 231,4 V, 1 234.5, (2.8)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.errors import InputError
from gridwarden.streams.files.sheet import (
    EITHER_MARK,
    NO_VALUE,
    Sheet,
    cell_at,
    distinct,
    is_text,
    matches,
)
from gridwarden.streams.files.units import UNITS, scale

_CELL = (
    r"^(?P<sign>[-+−–(]?) ?(?P<digits>[.,]?\d(?:[\d.,' ’]*\d)?[.,]?)(?P<power>[eE][-+]?\d+)?"
    r" ?(?P<unit>[\pL%°]*)(?P<end>[-)]?)$"
)


def _grammar(mark: str, thousands: str) -> str:
    return rf"^(\d*|[1-9]\d{{0,2}}([{thousands}' ’]\d{{3}})+)([{mark}]\d*)?$"


class Numbers(NamedTuple):
    values: pa.ChunkedArray
    unreadable: np.ndarray
    """The rows whose cell holds something other than a number or a sign for none."""
    units: tuple[str, ...] = ()
    """The units that cells wrote."""


class Wanted(NamedTuple):
    """How to read a column."""

    unit: str | None = None
    written_unit: str = ""
    type: pa.DataType = pa.float64()


class _Spellings:
    """A text column's distinct cells, taken apart."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.text, self.rows = distinct(column)
        parts = pc.extract_regex(self.text, _CELL)
        self.sign, self.digits, self.power, self.unit, self.end = (
            part.fill_null("") for part in parts.flatten()
        )
        sound = np.asarray(parts.is_valid())
        sound = sound & (matches(self.sign, r"\(") == matches(self.end, r"\)"))
        self.point = sound & matches(self.digits, _grammar(".", ","))
        self.comma = sound & matches(self.digits, _grammar(",", "."))
        powered = matches(self.power, ".")
        self.point &= ~(powered & matches(self.digits, ","))
        self.comma &= ~(powered & matches(self.digits, r"\."))
        self.open = self.point & self.comma & matches(self.digits, f"^{EITHER_MARK}$")
        shown = {".": self.point & ~self.comma, ",": self.comma & ~self.point}
        self.marks = {mark for mark, cells in shown.items() if cells.any()}

    def values(self, mark: str) -> np.ndarray:
        comma = self.comma & ~self.point | self.open & (mark == ",")
        with_comma = pc.replace_substring_regex(self.digits, r"[^\d,]", "")
        plain = pc.if_else(
            comma,
            pc.replace_substring(with_comma, ",", "."),
            pc.replace_substring_regex(self.digits, r"[^\d.]", ""),
        )
        plain = pc.binary_join_element_wise(plain, self.power, "")
        values = np.asarray(pc.if_else(self.point | self.comma, plain, "nan").cast(pa.float64()))
        return np.where(matches(self.sign, "[-−–(]") | matches(self.end, "-"), -values, values)

    def first(self, spellings: np.ndarray) -> int:
        """The first row with one of these spellings."""
        return int(np.argmax(spellings[np.asarray(self.rows)]))


def read_numbers(
    sheet: Sheet, wanted: Mapping[int, Wanted], decimal: str | None
) -> dict[int, Numbers]:
    """Read columns together, because one column's 0,95 settles another's 1,234."""
    plain, spelt = {}, {}
    for index, want in wanted.items():
        column = sheet.table.column(index)
        trusted = decimal == "." or (decimal is None and sheet.point_is_usual)
        values = _cast(column, want) if trusted or not is_text(column) else None
        if values is None:
            spelt[index] = _Spellings(column)
        else:
            plain[index] = Numbers(values, np.empty(0, np.int64))
    if any("," in cells.marks or cells.open.any() for cells in spelt.values()):
        for index in list(plain):
            if is_text(sheet.table.column(index)):
                spelt[index] = _Spellings(sheet.table.column(index))
                del plain[index]
    marks = set().union(*(cells.marks for cells in spelt.values()))
    for index, cells in spelt.items():
        mark = decimal or _settle_mark(sheet, index, cells, marks)
        plain[index] = _in_unit(sheet, index, cells, mark, wanted[index])
    return plain


def _cast(column: pa.ChunkedArray, want: Wanted) -> pa.ChunkedArray | None:
    if pa.types.is_boolean(column.type):
        return None
    factor = scale(want.written_unit, want.unit) or 1
    try:
        values = column.cast(want.type if factor == 1 else pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if factor != 1:
        values = pc.multiply(values, factor).cast(want.type)
    return _finite(values)


def _finite(values: pa.ChunkedArray) -> pa.ChunkedArray:
    finite = pc.is_finite(values)
    return values if pc.all(finite, min_count=0).as_py() else pc.if_else(finite, values, None)


def _settle_mark(sheet: Sheet, index: int, cells: _Spellings, file_marks: set[str]) -> str:
    if not cells.open.any():
        return "."
    only_points = not (cells.open & matches(cells.digits, ",")).any()
    says_nothing = {"."} if sheet.typed and not only_points else set()
    marks = cells.marks - says_nothing or file_marks - says_nothing
    if len(marks) == 1:
        return next(iter(marks))
    if not marks and only_points and sheet.point_is_usual:
        return "."
    raise InputError(
        f"{cell_at(sheet, index, cells.first(cells.open))}, whose mark could be decimal or "
        "thousands. Name the decimal mark: --decimal . or --decimal ,"
    )


def _in_unit(sheet: Sheet, index: int, cells: _Spellings, mark: str, want: Wanted) -> Numbers:
    values = cells.values(mark)
    units = cells.unit.filter(~np.isnan(values)).unique().to_pylist()
    converted = []
    for unit in units:
        these = np.asarray(pc.equal(cells.unit, unit)) & ~np.isnan(values)
        factor = scale(unit or want.written_unit, want.unit)
        if factor:
            values[these] *= factor
            converted += [unit] if unit and factor != 1 else []
        elif unit and want.unit is not None and len(units) == 1 and unit.lower() in UNITS:
            raise InputError(
                f"{cell_at(sheet, index, cells.first(these))}, which is the wrong unit. "
                "Say what the column holds with --map COLUMN=FIELD."
            )
        elif unit and not (want.unit is None and _in_one_unit(cells, units)):
            values[these] = np.nan
    unreadable = np.isnan(values) & ~matches(cells.text, NO_VALUE)
    column = pa.chunked_array([pa.array(values).cast(want.type).take(cells.rows)])
    return Numbers(
        _finite(column), np.flatnonzero(unreadable[np.asarray(cells.rows)]), tuple(converted)
    )


def _in_one_unit(cells: _Spellings, units: list[str]) -> bool:
    """Whether a column of no known field is like 12 kg or 1.5V, and unlike the labels 2 and 2A."""
    return len(set(units) - {""}) == 1 and bool(matches(cells.text, r"[.,]\d|\d \pL|[%°]").any())
