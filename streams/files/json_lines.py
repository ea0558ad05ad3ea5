"""JSON Lines: at once where every line is sound, and otherwise line by line."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from gridwarden.events.columns import Rejection
from gridwarden.streams.files.lines import whole_rows
from gridwarden.streams.files.sheet import Sheet, cell_text


def read_json_lines(blocks: Iterable[bytes], size: int, names: dict[str, None]) -> Iterator[Sheet]:
    """A piece has a column for each of `names`, which gains every key that is met."""
    line = 1
    for data in whole_rows(blocks, size):
        table = _read_at_once(data.strip())
        if table is None:
            lines = data.splitlines()
            sheet = _read_by_line(lines, line)
            line += len(lines)
        else:
            line += data.count(b"\n", 0, data.index(b"{"))
            sheet = Sheet(table, line + np.arange(len(table)))
            line += len(table) - 1 + data.count(b"\n", data.rindex(b"}"))
        names |= dict.fromkeys(sheet.table.column_names)
        absent = pa.nulls(len(sheet.lines), pa.string())
        present = dict(zip(sheet.table.column_names, sheet.table.columns, strict=True))
        sheet.table = pa.table({name: present.get(name, absent) for name in names})
        sheet.may_gain_columns = True
        yield sheet


def _read_at_once(data: bytes) -> pa.Table | None:
    # An object cannot span a break between `}` and `{`, so equal counts mean one on each line.
    letters = np.frombuffer(data, np.uint8)
    breaks = np.flatnonzero(letters == ord("\n"))
    ends = breaks - 1 - (letters[breaks - 1] == ord("\r"))
    if (letters[ends] != ord("}")).any() or (letters[breaks + 1] != ord("{")).any():
        return None
    try:
        first = json.loads(io.BytesIO(data).readline())
        # Declared as text, because Arrow's own guess at a time forgets whether it had a zone.
        text = pa.schema((key, pa.string()) for key in first if isinstance(first[key], str))
        table = pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 1 << 30)),
            pyarrow.json.ParseOptions(explicit_schema=text),
        ).flatten()
    except (ValueError, TypeError, RecursionError):
        return None
    guessed = any(pa.types.is_timestamp(kind) or kind.num_fields for kind in table.schema.types)
    return None if guessed or table.num_rows != len(breaks) + 1 else table


def _cells(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", cell_text(cell)) for inner, cell in value.items())
        elif value is not None:
            yield key, cell_text(value)


def _read_by_line(texts: list[bytes], first_line: int) -> Sheet:
    rows, lines, rejections = [], [], []
    for line, text in enumerate(texts, first_line):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
            if not isinstance(record, dict):
                raise ValueError("it is not an object")
            if re.search(rb"\\u[dD]", text):
                json.dumps(record, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            rejections.append(Rejection(line, "malformed", f"not a JSON object: {problem}"))
        else:
            rows.append(dict(_cells(record)))
            lines.append(line)
    keys = dict.fromkeys(key for row in rows for key in row)
    table = pa.table({key: pa.array([row.get(key) for row in rows], pa.string()) for key in keys})
    return Sheet(table, np.array(lines, np.int64), rejections)
