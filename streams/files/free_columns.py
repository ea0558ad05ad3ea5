"""Columns of no known field, whose type only their cells can tell."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.streams.files.names import NESTED
from gridwarden.streams.files.numbers import Wanted, is_text, read_numbers
from gridwarden.streams.files.sheet import NO_VALUE, Sheet, as_text, distinct, matches

_NUMBER = r"(?i)^([-+−–(]? ?[.,]?\d[\d.,' ’]*(e[-+]?\d+)? ?[\pL%°]{0,3}[-)]?|[-+]?inf(inity)?)$"
# Leading zeros, or more digits than a float keeps.
_CODE = r"^(0\d+|\d{16,})$"


def infer_numbers(
    sheet: Sheet, indices: list[int], decimal: str | None
) -> dict[int, pa.ChunkedArray]:
    """Read those of the columns that hold nothing but numbers and signs for none."""
    wanted = {index: Wanted() for index in indices if _may_be_numbers(sheet.table.column(index))}
    return {
        index: numbers.values
        for index, numbers in read_numbers(sheet, wanted, decimal).items()
        if not len(numbers.unreadable)
    }


def _may_be_numbers(column: pa.ChunkedArray) -> bool:
    if not is_text(column) and not pa.types.is_integer(column.type):
        return pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    for cells in (column.slice(0, 100), column):
        text = distinct(cells)[0]
        if matches(text, _CODE).any() or not matches(text, f"{_NUMBER}|{NO_VALUE}").all():
            return False
    return True


def as_attributes(sheet: Sheet, names: dict[int, str], decimal: str | None) -> pa.ChunkedArray:
    """Gather columns into one map of text for each row, without the blanks."""
    numbers = infer_numbers(sheet, list(names), decimal)
    rows, keys, values = [np.empty(0, np.int64)], [], []
    for index, name in names.items():
        column = sheet.table.column(index)
        if pa.types.is_map(column.type):
            entries = column.combine_chunks().cast(pa.list_(column.type.field(0)))
            owners = np.asarray(pc.list_parent_indices(entries))
            key, cells = entries.flatten().flatten()
            text = as_text(pa.chunked_array([cells]))
        else:
            owners, key = np.arange(len(column)), pa.repeat(name.removeprefix(NESTED), len(column))
            text = _canonical(numbers[index], column) if index in numbers else as_text(column)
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


def _canonical(numbers: pa.ChunkedArray, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """18 for 18.0, and 1234.5 for 1.234,50."""
    if column.type == pa.float32():
        numbers = pc.if_else(numbers.is_valid(), column.cast(pa.string()).cast(pa.float64()), None)
    encoded = pc.dictionary_encode(numbers.combine_chunks())
    text = [repr(number + 0.0).removesuffix(".0") for number in encoded.dictionary.to_pylist()]
    return pa.chunked_array([pa.array(text, pa.string()).take(encoded.indices)])
