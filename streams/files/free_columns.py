"""Columns of no known field, whose type only their cells can tell."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.errors import InputError
from gridwarden.streams.files.names import IGNORE, NESTED, named
from gridwarden.streams.files.numbers import Numbers, Wanted, read_numbers
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.sheet import (
    NO_VALUE,
    Sheet,
    as_text,
    cell_at,
    check_letters,
    distinct,
    is_text,
    matches,
    repeat,
)

_NUMBER = r"^[-+−–(]? ?[.,]?\d[\d.,' ’]*([eE][-+]?\d+)? ?[\pL%°]{0,3}[-)]?$"
# Leading zeros, or more digits than a float keeps.
_CODE = r"^(0\d+|\d{16,})$"


def number_columns(
    sheet: Sheet, indices: list[int], decimal: str | None
) -> dict[int, pa.ChunkedArray]:
    """Read the columns of numbers. One stray word must not turn a quantity into categories."""
    columns = {}
    for index, numbers in _mostly_numbers(sheet, indices, decimal).items():
        if not len(numbers.unreadable):
            columns[index] = numbers.values
        elif _is_quantity(sheet.table.column(index), numbers):
            raise InputError(
                f"{cell_at(sheet, index, numbers.unreadable[0])}, a column of numbers. "
                "Write a number there or leave it blank."
            )
    return columns


def _is_quantity(column: pa.ChunkedArray, numbers: Numbers) -> bool:
    """Fractions or a detection limit tell quantities from labels such as 1, 2 and 2b."""
    values = np.asarray(numbers.values.drop_null())
    limited = matches(as_text(column.take(numbers.unreadable)), "^[<>≤≥]").any()
    return len(values) > len(numbers.unreadable) and bool(limited or (values % 1).any())


def _mostly_numbers(sheet: Sheet, indices: list[int], decimal: str | None) -> dict[int, Numbers]:
    wanted = {index: Wanted() for index in indices if _may_be_numbers(sheet, index)}
    return read_numbers(sheet, wanted, decimal)


def _may_be_numbers(sheet: Sheet, index: int) -> bool:
    column, topic = sheet.table.column(index), ("numbers", index)
    if not is_text(column) and not pa.types.is_integer(column.type):
        return pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    text, rows = distinct(column)
    counts = np.bincount(np.asarray(rows), minlength=len(text))
    kinds = matches(text, _CODE), matches(text, _NUMBER), ~matches(text, NO_VALUE)
    here = [counts[kind].sum() for kind in kinds]
    codes, numbers, filled = sheet.conventions.tally(topic, *here)
    numeric = bool(not codes and 2 * numbers >= filled)
    # Codes say nothing of the decimal mark.
    sheet.conventions.forget_unless(topic, numeric)
    return sheet.conventions.choose(topic, numeric, column.null_count < len(column))


def as_labels(sheet: Sheet, index: int) -> pa.ChunkedArray:
    """Text, in which a spreadsheet's TRUE is JSON's true."""
    check_letters(sheet, index)
    text, topic = as_text(sheet.table.column(index)), ("flags", sheet.table.column_names[index])
    flags = matches(text, "(?i)^(true|false)$").sum()
    only_flags = not sheet.conventions.ever(topic, flags < len(text) - text.null_count)
    return pc.utf8_lower(text) if sheet.conventions.choose(topic, only_flags, flags) else text


def as_attributes(sheet: Sheet, names: dict[int, str], decimal: str | None) -> pa.ChunkedArray:
    """Gather columns into one map of text for each row, without the blanks."""
    numbers = _mostly_numbers(sheet, list(names), decimal)
    rows, keys, values = [np.empty(0, np.int64)], [], []
    for index, name in names.items():
        column = sheet.table.column(index)
        if pa.types.is_map(column.type):
            entries = column.combine_chunks().cast(pa.list_(column.type.field(0)))
            owners = np.asarray(pc.list_parent_indices(entries))
            key, cells = entries.flatten().flatten()
            text = as_text(pa.chunked_array([cells]))
        else:
            owners, key = np.arange(len(column)), repeat(name.removeprefix(NESTED), len(column))
            text = (
                _canonical(numbers[index], column) if index in numbers else as_labels(sheet, index)
            )
        filled = np.asarray(text.is_valid())
        rows.append(owners[filled])
        keys.append(key.filter(filled).cast(pa.string()))
        values += text.filter(filled).chunks
    owners = np.concatenate(rows)
    order = np.argsort(owners, kind="stable")
    offsets = np.searchsorted(owners[order], np.arange(len(sheet.lines) + 1)).astype(np.int32)
    entries = (
        pa.chunked_array(part, pa.string()).combine_chunks().take(order) for part in (keys, values)
    )
    return pa.chunked_array([pa.MapArray.from_arrays(offsets, *entries)])


def _canonical(numbers: Numbers, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """18 for 18.0, and 1234.5 for 1.234,50. Words among the numbers stay as they are."""
    values = numbers.values
    if column.type == pa.float32():
        values = pc.if_else(values.is_valid(), column.cast(pa.string()).cast(pa.float64()), None)
    encoded = pc.dictionary_encode(values.combine_chunks())
    spellings = [repr(number + 0.0).removesuffix(".0") for number in encoded.dictionary.to_pylist()]
    text = pa.chunked_array([pa.array(spellings, pa.string()).take(encoded.indices)])
    if not len(numbers.unreadable):
        return text
    return pc.if_else(np.isin(np.arange(len(column)), numbers.unreadable), as_text(column), text)


def free_names(sheet: Sheet, options: FileOptions, taken: set[int]) -> dict[int, str]:
    """The other columns by index, under their `--map` names."""
    names: dict[int, str] = {}
    for index, name in enumerate(sheet.table.column_names):
        mapped = (field for column, field in options.columns.items() if named(column, name))
        name = next(mapped, name.strip())
        if index in taken or name == IGNORE:
            continue
        if name or as_text(sheet.table.column(index)).null_count < len(sheet.lines):
            unique = name and name not in names.values()
            names[index] = name if unique else f"{name or 'column'}_{index + 1}"
    return names
