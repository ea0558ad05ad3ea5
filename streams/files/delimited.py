"""CSV and its relatives, as text cells that remember their lines."""

import io
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gridwarden.events.columns import TIMESTAMP, Rejection
from gridwarden.events.errors import InputError
from gridwarden.streams.files.conventions import Conventions
from gridwarden.streams.files.header import Header, find_header
from gridwarden.streams.files.lines import LONGEST_ROW, whole_rows
from gridwarden.streams.files.names import Vocabulary
from gridwarden.streams.files.numbers import PLAIN_MARK, plain_mark
from gridwarden.streams.files.sheet import Sheet, as_text, counted, is_text

WORTH_COMPILED_CODE = 2 << 20
"""Bytes in a piece. Smaller files are read before numba would have started."""
_HEAD_LINES = 200
_TOTAL = r"(?i)((grand )?totals?|sum|summe|gesamt|average|合计|总计):?"
_ISO_TIME = rb'"?\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(?P<zone>Z|[-+]\d\d(:?\d\d)?)?"?'
_NO_NUMBER = ["", "-", "--", "NA", "N/A", "n/a", "#N/A", "NULL", "null"]
_BREAK = r"\r\n|\r|\n"


def read_delimited(
    blocks: Iterator[bytes],
    size: int,
    vocabulary: Vocabulary | None,
    separators: str = ",;\t|",
    plain: tuple[Conventions, str | None] | None = None,
) -> Iterator[Sheet]:
    """Given the conventions and `--decimal` as `plain`, Arrow parses plain numbers and times."""
    header, body = _take_header(blocks, separators, vocabulary)
    notes = [f"The table starts on line {header.first_line}."] if header.first_line > 1 else []
    if header.last_line > header.first_line:
        notes.append(
            f"Lines {header.first_line} to {header.last_line} were read as names and units."
        )
    usual, line = header.separator == ",", header.last_line + 1
    kinds = vocabulary.plain_types(header.names) if vocabulary and plain else {}
    pieces = chain(whole_rows(chain([body], blocks), size, quotes=True), [None])
    for data, following in pairwise(pieces):
        assert data is not None
        mark = plain and plain_mark(*plain, usual)
        sheet, line = _read_piece(data, header, line, _declared(kinds, data, header, mark), mark)
        if plain:
            plain[0].choose(
                PLAIN_MARK, mark, any(map(pa.types.is_floating, sheet.table.schema.types))
            )
        sheet.notes, sheet.point_is_usual = list(notes), usual
        _drop_furniture(sheet)
        if vocabulary and all(map(is_text, sheet.table.columns)):
            _refuse_another_header(sheet)
        if following is None:
            _reject_totals(sheet, header)
        yield sheet


def _take_header(
    blocks: Iterator[bytes], separators: str, vocabulary: Vocabulary | None
) -> tuple[Header, bytes]:
    data = b""
    for block in blocks:
        data += block
        if max(map(data.count, b"\r\n")) > _HEAD_LINES or len(data) > 4 * LONGEST_ROW:
            break
    head = list(islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), _HEAD_LINES))
    if head and "\0" in head[0]:
        raise InputError("is not text. If it is UTF-16, pass --encoding utf-16le or utf-16be.")
    header = find_header(head, separators, vocabulary)
    return header, data[len("".join(head[: header.last_line]).encode()) :]


def _declared(
    kinds: dict[int, pa.DataType], data: bytes, header: Header, mark: str | None
) -> dict[int, pa.DataType]:
    """The types worth a try: of numbers once their mark is known, and of ISO 8601 times."""
    cells = re.split(rb"[\r\n]", data[:1000], maxsplit=1)[0].split(header.separator.encode())
    types: dict[int, pa.DataType] = {}
    for index, kind in kinds.items():
        if kind != TIMESTAMP:
            types |= {index: kind} if mark else {}
        elif iso := re.fullmatch(_ISO_TIME, b"".join(cells[index : index + 1])):
            types[index] = kind if iso["zone"] else pa.timestamp("us")
    return types


def _read_piece(
    data: bytes, header: Header, line: int, types: dict[int, pa.DataType], mark: str | None
) -> tuple[Sheet, int]:
    """The rows from `line` on, and the line after them."""
    quoted = b'"' in data
    if quoted and header.separator != "\t":
        data = _tighten_quotes(data, header.separator)
    table, ragged = _parse(data, header, quoted, types, mark)
    lines = line + np.arange(table.num_rows + len(ragged))
    positions = np.array([row.number - 1 for row in ragged], np.int64)
    line += len(lines)
    if quoted:
        breaks = _breaks_inside_quotes(data, table, ragged, lines, positions)
        lines, line = lines + np.cumsum(breaks) - breaks, line + int(breaks.sum())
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
    return Sheet(table, lines, rejections, typed=False), line


def _tighten_quotes(body: bytes, separator: str) -> bytes:
    """Arrow takes the quotes of `a, "b"` for text."""
    mark = separator.encode()
    if mark + b' "' not in body:
        return body
    pattern = rb'("[^"]*")|(?<=' + re.escape(mark) + rb') +(?=")'
    return re.sub(pattern, rb"\1", body)


def _parse(
    body: bytes, header: Header, quoted: bool, types: dict[int, pa.DataType], mark: str | None
) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
    ragged = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    if types and mark and not quoted and len(body) >= WORTH_COMPILED_CODE:
        from gridwarden.streams.files.plain_rows import split_plain

        # A value that is to be scaled needs more digits than the split keeps.
        kinds = [types.get(index, pa.float64()) for index in range(header.width)]
        kinds = [pa.string() if kind == pa.float64() else kind for kind in kinds]
        if columns := split_plain(body, header.separator, mark, kinds):
            return pa.table(columns, names=header.names), []
    keys = [str(index) for index in range(header.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body or b"\n"),
            # Only a single thread knows the number of a ragged row.
            pyarrow.csv.ReadOptions(
                column_names=keys, use_threads=False, block_size=min(len(body) + 2, 1 << 30)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types={key: types.get(int(key), pa.string()) for key in keys},
                decimal_point=mark or ".",
                null_values=_NO_NUMBER if types else [""],
                strings_can_be_null=not types,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if types:
            return _parse(body, header, quoted, {}, mark)
        raise InputError("is not a table. Is a quotation mark left open?") from error
    # A row of nothing but n/a must not pass for a blank one.
    if types and all(_blanks(column).true_count for column in table.columns):
        return _parse(body, header, quoted, {}, mark)
    return table.rename_columns(header.names), ragged


def _blanks(cells: pa.ChunkedArray) -> pa.BooleanArray:
    return (as_text(cells) if is_text(cells) else cells).is_null().combine_chunks()


def _breaks_inside_quotes(
    data: bytes,
    table: pa.Table,
    ragged: list[pyarrow.csv.InvalidRow],
    lines: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray:
    """How many line breaks the cells of each row hold."""
    breaks = np.zeros(len(lines), np.int64)
    ends = data.count(b"\n") + (not data.endswith(b"\n"))
    if ends == len(lines):
        return breaks
    breaks[np.delete(np.arange(len(lines)), positions)] = sum(
        np.asarray(pc.count_substring_regex(column, _BREAK).fill_null(0))
        for column in filter(is_text, table.columns)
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
    return breaks


def _drop_furniture(sheet: Sheet) -> None:
    """Leave out blank rows and the repeated headers of joined files."""
    _drop_where_all(sheet, lambda _, cells: _blanks(cells))
    if all(map(is_text, sheet.table.columns)):
        _drop_where_all(sheet, _repeats_name)


def _refuse_another_header(sheet: Sheet) -> None:
    names, rows = pa.array(sheet.table.column_names), np.arange(len(sheet.lines))
    for cells in sheet.table.columns:
        rows = rows[np.asarray(pc.is_in(as_text(cells.take(rows)).fill_null(""), names))]
    if len(rows):
        raise InputError(
            f"line {sheet.lines[rows[0]]} names the columns again in another order. "
            "Give the joined files one by one."
        )


def _reject_totals(sheet: Sheet, header: Header) -> None:
    if len(sheet.lines) and sheet.lines[-1] > header.last_line + 1:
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
