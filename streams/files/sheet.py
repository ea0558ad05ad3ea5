"""A file's cells, whatever its format, before they have a meaning."""

import json
import re
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import Rejection, text_buffers
from gridwarden.events.errors import InputError
from gridwarden.streams.files.conventions import Conventions

EITHER_MARK = r"[1-9]\d{0,2}[.,]\d{3}"
"""A number whose one mark could be decimal or thousands."""
_PADDING = " \t\r\n\0\x1a\xa0\u200b\u3000\ufeff"
NO_VALUE = r"(?i)^(|-+|\?|n/?a|nan|nat|null|[-+]?inf(inity)?|#[a-z/0]+[!?]?)$"


@dataclass
class Sheet:
    """One piece of a file."""

    table: pa.Table
    lines: np.ndarray
    rejections: list[Rejection] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    point_is_usual: bool = True
    """Whether 1.234 has a decimal point unless other cells show a decimal comma."""
    typed: bool = True
    """Whether the format has numbers of its own, whose points say nothing of its text cells."""
    conventions: Conventions = field(default_factory=Conventions)
    may_gain_columns: bool = False
    code_page_is_unknown: bool = False
    """Nothing in a table tells one single-byte code page from the next."""

    def with_cells(self, table: pa.Table, lines: np.ndarray) -> "Sheet":
        return replace(self, table=table, lines=lines)


def cell_text(value: Any) -> str:
    """Spell a typed cell so that it reads back in one way only."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" if re.fullmatch(f"-?{EITHER_MARK}", text) else text
    if isinstance(value, timedelta):  # A spreadsheet's 24:00.
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def is_text(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_dated(column: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trimmed text, null where blank."""
    # Arrow would spell a long numeric id as 1.2e+11.
    if pa.types.is_nested(column.type) or column.type == pa.float64():
        column = pa.chunked_array([list(map(cell_text, column.to_pylist()))], pa.string())
    text = column.cast(pa.string())
    letters = bytes_of(text)
    if len(letters) and not ord(" ") < letters.min() <= letters.max() < 128:
        text = pc.utf8_trim(text, _PADDING)
    filled = pc.binary_length(text).cast(pa.bool_())
    return text if pc.all(filled, min_count=0).as_py() else pc.if_else(filled, text, None)


def bytes_of(text: pa.ChunkedArray) -> np.ndarray:
    """All of a column's text, end to end."""
    offsets, letters = text_buffers(text) if len(text) else (np.zeros(1, int), np.empty(0, "u1"))
    return letters[offsets[0] : offsets[-1]]


def distinct(column: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """Each spelling once, trimmed and with full-width signs made plain, and each row's index."""
    encoded = pc.dictionary_encode(column.cast(pa.large_string()).combine_chunks(), "encode")
    spellings = pc.utf8_normalize(encoded.dictionary.fill_null(""), "NFKC")
    return pc.utf8_trim(spellings, _PADDING).cast(pa.string()), encoded.indices


def matches(text: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def repeat(text: str, count: int) -> pa.Array:
    """Like `pa.repeat`, which imports pandas wherever it is installed."""
    data = text.encode(errors="replace")
    offsets = pa.py_buffer(np.array([0, len(data)], np.int32))
    return pa.repeat(pa.StringArray.from_buffers(1, offsets, pa.py_buffer(data))[0], count)


def cell_at(sheet: Sheet, index: int, row: int) -> str:
    """Where a cell is and what it holds, for a message."""
    cell = str(sheet.table.column(index)[row].as_py())[:60]
    return f"line {sheet.lines[row]} has {cell!r} under {sheet.table.column_names[index]!r}"


def check_letters(sheet: Sheet, index: int) -> None:
    """Refuse a column whose text is kept, if it depends on a code page that is not known."""
    column = sheet.table.column(index)
    if sheet.code_page_is_unknown and is_text(column):
        for row in np.flatnonzero(matches(as_text(column), r"[^\x00-\x7f°]"))[:1].tolist():
            raise InputError(
                f"{cell_at(sheet, index, row)} if it is in windows-1252. Confirm that with "
                "--encoding windows-1252, or name another, such as windows-1250."
            )


def quoted(column: pa.ChunkedArray, row: int) -> str:
    return repr(str(column[row].as_py())[:60])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
