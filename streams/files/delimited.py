"""CSV and its relatives, as text cells that remember their lines."""

import io
import re
from collections.abc import Callable
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gridwarden.events.columns import Rejection
from gridwarden.events.errors import InputError
from gridwarden.streams.files.header import Header, find_header
from gridwarden.streams.files.names import Vocabulary
from gridwarden.streams.files.sheet import Sheet, as_text, counted, is_text

_HEAD_LINES = 200
_TOTAL = r"(?i)((grand )?totals?|sum|summe|gesamt|average|合计|总计):?"
_BREAK = r"\r\n|\r|\n"


def read_delimited(
    data: bytes,
    vocabulary: Vocabulary | None,
    separators: str = ",;\t|",
    plain_numbers: bool = False,
) -> Sheet:
    head = list(islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), _HEAD_LINES))
    if head and "\0" in head[0]:
        raise InputError("is not text. If it is UTF-16, pass --encoding utf-16le or utf-16be.")
    header = find_header(head, separators, vocabulary)
    start = len("".join(head[: header.last_line]).encode())
    quoted = data.find(b'"', start) >= 0
    if quoted and header.separator != "\t":
        data = data[:start] + _tighten_quotes(data[start:], header.separator)
    # With no quotes, no cell of a comma-separated file can hold a decimal comma.
    plain_numbers &= header.separator == "," and not quoted
    numeric = [
        bool(plain_numbers and vocabulary and vocabulary.in_own_unit(name)) for name in header.names
    ]
    table, ragged = _parse(pa.py_buffer(data).slice(start), header, quoted, numeric)

    lines = header.last_line + 1 + np.arange(table.num_rows + len(ragged))
    positions = np.array([row.number - 1 for row in ragged], np.int64)
    if quoted:
        lines += _lines_inside_quotes(data, table, ragged, lines, positions)
    rejections = [
        Rejection(
            int(lines[row.number - 1]),
            "malformed",
            f"{counted(row.actual_columns, 'cell')} where the header has {header.width}",
        )
        for row in ragged
        if row.text.replace(header.separator, "").strip(' \t"\x1a')
    ]
    lines = np.delete(lines, positions) if ragged else lines
    sheet = Sheet(table, lines, rejections, point_is_usual=header.separator == ",", typed=False)
    _drop_furniture(sheet)
    if header.first_line > 1:
        sheet.notes.append(f"The table starts on line {header.first_line}.")
    if header.last_line > header.first_line:
        sheet.notes.append(
            f"Lines {header.first_line} to {header.last_line} were read as names and units."
        )
    return sheet


def _tighten_quotes(body: bytes, separator: str) -> bytes:
    """Arrow takes the quotes of `a, "b"` for text."""
    mark = separator.encode()
    if mark + b' "' not in body:
        return body
    pattern = rb'("[^"]*")|(?<=' + re.escape(mark) + rb') +(?=")'
    return re.sub(pattern, rb"\1", body)


def _parse(
    body: pa.Buffer, header: Header, quoted: bool, numeric: list[bool]
) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
    ragged = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    keys = [str(index) for index in range(header.width)]
    try:
        table = pyarrow.csv.read_csv(
            body if body.size else pa.py_buffer(b"\n"),
            # Only a single thread knows the number of a ragged row.
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types={
                    key: pa.float32() if number else pa.string()
                    for key, number in zip(keys, numeric, strict=True)
                },
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if any(numeric):
            return _parse(body, header, quoted, [False] * header.width)
        raise InputError("has a row of over 1 MB. Is a quotation mark left open?") from error
    return table.rename_columns(header.names), ragged


def _lines_inside_quotes(
    data: bytes,
    table: pa.Table,
    ragged: list[pyarrow.csv.InvalidRow],
    lines: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray | int:
    """How far line breaks within cells have pushed each row down."""
    if not len(lines) or data.count(b"\n") + (not data.endswith(b"\n")) == lines[-1]:
        return 0
    breaks = np.zeros(len(lines), np.int64)
    breaks[np.delete(np.arange(len(lines)), positions)] = sum(
        np.asarray(pc.count_substring_regex(column, _BREAK).fill_null(0))
        for column in table.columns
    )
    breaks[positions] = [len(re.findall(_BREAK, row.text)) for row in ragged]
    shifts = np.cumsum(breaks) - breaks
    # An open quote swallows the rows after it, which would then go uncounted.
    swallowing = positions[breaks[positions] > 0].tolist()
    if data.count(b'"') % 2:
        swallowing += np.flatnonzero(breaks)[-1:].tolist()
    if swallowing:
        line = (lines + shifts)[min(swallowing)]
        raise InputError(f"line {line} opens a quotation mark that runs into the next rows.")
    return shifts


def _drop_furniture(sheet: Sheet) -> None:
    """Leave out blank rows and the repeated headers of joined files, and reject a totals row."""
    _drop_where_all(sheet, lambda _, cells: (as_text(cells) if is_text(cells) else cells).is_null())
    if all(map(is_text, sheet.table.columns)):
        _drop_where_all(sheet, _repeats_name)
    if len(sheet.lines) > 1:
        first, *others = (column[-1].as_py() for column in sheet.table.columns)
        if None in others and re.fullmatch(_TOTAL, str(first).strip()):
            sheet.rejections.append(
                Rejection(int(sheet.lines[-1]), "malformed", "a totals row, which is not data")
            )
            sheet.table, sheet.lines = sheet.table[:-1], sheet.lines[:-1]


def _repeats_name(name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if not name:
        return cells.is_null()
    same = pc.match_substring_regex(cells, f"^[\ufeff ]*{re.escape(name)} *$")
    return pc.and_kleene(same, cells.is_valid())


def _drop_where_all(sheet: Sheet, test: Callable[[str, pa.ChunkedArray], pa.ChunkedArray]) -> None:
    rows = None
    columns = zip(sheet.table.column_names, sheet.table.columns, strict=True)
    # Nearly always the first column clears every row, and numbers do so fastest.
    for name, cells in sorted(columns, key=lambda column: is_text(column[1])):
        rows = test(name, cells) if rows is None else pc.and_(rows, test(name, cells))
        if not pc.any(rows).as_py():
            return
    sheet.table, sheet.lines = sheet.table.filter(pc.invert(rows)), sheet.lines[~np.asarray(rows)]
