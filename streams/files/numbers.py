"""Numbers as people write them: 231,4 V, 1 234.5, (2.8)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.streams.files.conventions import Conventions
from gridwarden.streams.files.sheet import (
    EITHER_MARK,
    NO_VALUE,
    Sheet,
    bytes_of,
    cell_at,
    distinct,
    is_text,
    matches,
)
from gridwarden.streams.files.units import UNITS, scale

PLAIN_MARK = "plain mark"
_MARKS, _UNITS, _OPEN_COMMA = "marks", "units", "1,234"
_MEASURED = r"[.,]\d|\d \pL|[%°]"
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


def plain_mark(conventions: Conventions, decimal: str | None, point_is_usual: bool) -> str | None:
    """The decimal mark of every column, for as long as the file shows only one."""
    marks = conventions.seen(_MARKS)
    if decimal or (point_is_usual and marks <= {"."}):
        return decimal or "."
    shown = marks - {_OPEN_COMMA}
    return shown.pop() if len(shown) == 1 else None


def read_numbers(
    sheet: Sheet, wanted: Mapping[int, Wanted], decimal: str | None
) -> dict[int, Numbers]:
    """Read columns together, because one column's 0,95 settles another's 1,234."""
    conventions, names = sheet.conventions, sheet.table.column_names
    mark = plain_mark(conventions, decimal, sheet.point_is_usual)
    read, spelt = {}, {}
    for index, want in wanted.items():
        column = sheet.table.column(index)
        values = _cast(column, want, mark)
        if values is None:
            spelt[index] = _Spellings(column)
            _gather_marks(sheet, index, spelt[index])
        else:
            read[index] = Numbers(values, np.empty(0, np.int64))
            conventions.choose(PLAIN_MARK, mark, mark and is_text(column))
            _note_units(conventions, names[index], [""] * (values.null_count < len(values)))
            if want.unit is None and is_text(column):
                fractions = (bytes_of(column.cast(pa.string())) == ord(mark or ".")).any()
                _in_one_unit(conventions, names[index], fractions, [])
    conventions.choose(PLAIN_MARK, plain_mark(conventions, decimal, sheet.point_is_usual), False)
    if not decimal:
        for name in sorted(conventions.seen("open columns")):
            _settle_mark(sheet, name)
    for index, cells in spelt.items():
        mark = decimal or (_settle_mark(sheet, names[index]) if cells.open.any() else ".")
        read[index] = _in_unit(sheet, index, cells, mark, wanted[index])
    return read


def _cast(column: pa.ChunkedArray, want: Wanted, mark: str | None) -> pa.ChunkedArray | None:
    if pa.types.is_boolean(column.type):
        return None
    if is_text(column) and mark != ".":
        column = column.cast(pa.string())
        if (bytes_of(column) == ord(".")).any():
            return None
        column = pc.replace_substring(column, ",", ".") if mark else column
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


def _gather_marks(sheet: Sheet, index: int, cells: _Spellings) -> None:
    conventions, name = sheet.conventions, sheet.table.column_names[index]
    marks = set(cells.marks)
    if cells.open.any():
        conventions.seen("open columns", [name])
        conventions.example((_MARKS, name), cell_at(sheet, index, cells.first(cells.open)))
        marks |= {_OPEN_COMMA} if (cells.open & matches(cells.digits, ",")).any() else set()
    conventions.seen(_MARKS, marks)
    conventions.seen((_MARKS, name), marks)


def _settle_mark(sheet: Sheet, name: str) -> str:
    """For a column that has a cell such as 1,234."""
    conventions, topic = sheet.conventions, (_MARKS, name)
    own = conventions.seen(topic)
    only_points = _OPEN_COMMA not in own
    says_nothing = {_OPEN_COMMA, "."} if sheet.typed and not only_points else {_OPEN_COMMA}
    marks = own - says_nothing or conventions.seen(_MARKS) - says_nothing
    if not marks and only_points and sheet.point_is_usual:
        marks = {"."}
    doubt = (
        f"{conventions.example(topic)}, whose mark could be decimal or thousands. "
        "Name the decimal mark: --decimal . or --decimal ,"
    )
    conventions.doubt(topic, None if len(marks) == 1 else doubt)
    return conventions.choose(topic, min(marks, default="." if only_points else ","))


def _in_unit(sheet: Sheet, index: int, cells: _Spellings, mark: str, want: Wanted) -> Numbers:
    values = cells.values(mark)
    units = cells.unit.filter(~np.isnan(values)).unique().to_pylist()
    conventions, name = sheet.conventions, sheet.table.column_names[index]
    free_quantity = want.unit is None and _in_one_unit(
        conventions, name, matches(cells.text, _MEASURED).any(), units
    )
    converted = []
    for unit in units:
        these = np.asarray(pc.equal(cells.unit, unit)) & ~np.isnan(values)
        factor = scale(unit or want.written_unit, want.unit)
        if factor:
            values[these] *= factor
            converted += [unit] if unit and factor != 1 else []
        elif unit and not free_quantity:
            values[these] = np.nan
            if want.unit is not None and unit.lower() in UNITS:
                conventions.example((_UNITS, name), cell_at(sheet, index, cells.first(these)))
    _note_units(conventions, name, units)
    unreadable = np.isnan(values) & ~matches(cells.text, NO_VALUE)
    column = pa.chunked_array([pa.array(values).cast(want.type).take(cells.rows)])
    return Numbers(
        _finite(column), np.flatnonzero(unreadable[np.asarray(cells.rows)]), tuple(converted)
    )


def _note_units(conventions: Conventions, name: str, units: list[str]) -> None:
    """A column is refused if all of its cells are in one unit, and that is the wrong one."""
    alone = len(conventions.seen((_UNITS, name), units)) == 1
    wrong = conventions.example((_UNITS, name))
    doubt = f"{wrong}, which is the wrong unit. Say what the column holds with --map COLUMN=FIELD."
    conventions.doubt((_UNITS, name), doubt if wrong and alone else None)


def _in_one_unit(conventions: Conventions, name: str, measured: object, units: list[str]) -> bool:
    """Whether a column of no known field is like 12 kg or 1.5V, and unlike the labels 2 and 2A."""
    written = conventions.seen((_UNITS, name), units) - {""}
    measured = conventions.ever(("measured", name), measured)
    return conventions.choose((_UNITS, name), len(written) == 1 and measured, any(units))
