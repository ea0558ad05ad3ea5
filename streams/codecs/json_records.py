"""JSON records to columns.

The pydantic model decides what is valid. msgspec is several times faster, so it gets the records
that it is known to read as the model would, and the model gets the rest.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple
from pydantic import ValidationError

from gridwarden.events.base import Event, describe
from gridwarden.events.columns import (
    TIMESTAMP,
    Rejection,
    arrow_schema,
    checked_by_column,
    measurements,
    suspect_rows,
    to_table,
)
from gridwarden.streams.codecs import Unopened

# The model refuses 200 levels of nesting and 4,300 digits even in a field that it does not know.
_MOST_BRACKETS, _MOST_BYTES = 190, 4_000
_TOO_SHORT_TO_NEST = 2 * _MOST_BRACKETS
# Leap days are left to the model.
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_ZONED_TIME = re.compile(
    rf"^(199|2[01]\d)\d-({_DAY})[T ]{_CLOCK}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{_CLOCK})$", re.ASCII
)
# Arrow matches faster than Python, but compiles the pattern anew for each call.
_FEW_TIMES = 200
# Turned into columns at a time, so that their objects stay in the cache and start no collection.
_ROWS_IN_CACHE = 1000


@cache
def _decoder(model: type[Event]) -> tuple[Callable[[bytes], Any], pa.StructType]:
    """Times stay text, since a batch has few distinct ones."""
    numbers, fields = measurements(model), list(arrow_schema(model))
    kinds = [(f.name, float | None, None) if f.name in numbers else (f.name, str) for f in fields]
    row = msgspec.defstruct(model.__name__, kinds, kw_only=True, gc=False)
    columns = [f.with_type(pa.string()) if f.type == TIMESTAMP else f for f in fields]
    return msgspec.json.Decoder(row).decode, pa.struct(columns)


def _is_tame(value: bytes) -> bool:
    """msgspec skips an unknown field without looking at its encoding, depth or length."""
    return (
        len(value) <= _MOST_BYTES
        and value.count(b"{") + value.count(b"[") <= _MOST_BRACKETS
        and (value.isascii() or value.decode(errors="ignore").encode() == value)
    )


def _without_nan(decode: Callable[[bytes], Any], value: bytes) -> tuple[Any, ...] | None:
    """Python and pandas write NaN for what is unknown, though JSON has no such word."""
    try:
        row = astuple(decode(value.replace(b":NaN", b":null").replace(b": NaN", b":null")))
    except msgspec.MsgspecError:
        return None
    return None if ":null" in str([part for part in row if type(part) is str]) else row


def _rows(model: type[Event], values: Sequence[bytes]) -> list[tuple[Any, ...] | None]:
    decode, rows = _decoder(model)[0], list[tuple[Any, ...] | None]()
    tame = [
        value if (len(value) <= _TOO_SHORT_TO_NEST and value.isascii()) or _is_tame(value) else b""
        for value in values
    ]
    coming = map(astuple, map(decode, tame))
    while len(rows) < len(tame):
        try:
            rows.extend(coming)
        except msgspec.MsgspecError:
            rows.append(_without_nan(decode, tame[len(rows)]))
    return rows


def _times(texts: pa.Array) -> pa.Array:
    """Null where the text is not plainly a time with a zone."""
    encoded = texts.dictionary_encode()
    if len(distinct := encoded.dictionary) <= _FEW_TIMES:
        matches = map(_ZONED_TIME.fullmatch, distinct.to_pylist())
        plain = pa.array([match and match.string for match in matches], pa.string())
    else:
        plain = pc.if_else(pc.match_substring_regex(distinct, _ZONED_TIME.pattern), distinct, None)
    times = plain.cast(pa.timestamp("ns", "UTC")).cast(TIMESTAMP, safe=False)
    return times.take(encoded.indices)


def _read_together(model: type[Event], values: Sequence[bytes]) -> tuple[pa.Table, np.ndarray]:
    """The records that need no model, and their positions."""
    schema, kind = arrow_schema(model), _decoder(model)[1]
    starts = range(0, len(values) or 1, _ROWS_IN_CACHE)
    pieces = [pa.array(_rows(model, values[at : at + _ROWS_IN_CACHE]), kind) for at in starts]
    read = pa.concat_arrays(pieces) if len(pieces) > 1 else pieces[0]
    columns = [
        _times(column) if field.type == TIMESTAMP else column
        for field, column in zip(schema, read.flatten(), strict=True)
    ]
    table = pa.Table.from_arrays(columns, schema=schema)
    suspect = suspect_rows(model, table)
    return table.filter(~suspect) if suspect.any() else table, np.flatnonzero(~suspect)


def read_singly(
    model: type[Event], values: Sequence[bytes], positions: Sequence[int], max_bytes: int
) -> tuple[pa.Table, np.ndarray, list[Rejection]]:
    tables, accepted, rejections = [], [], []
    events: list[Event] = []
    for position in positions:
        if len(events) == _ROWS_IN_CACHE:
            tables.append(to_table(model, events))
            events = []
        value = values[position]
        if isinstance(value, Unopened):
            rejections.append(Rejection(position, "too_large", value.why))
            continue
        if len(value) > max_bytes:
            detail = f"{len(value):,} bytes; a JSON record may have {max_bytes:,}"
            rejections.append(Rejection(position, "too_large", detail))
            continue
        try:
            events.append(model.model_validate_json(value, strict=True))
            accepted.append(position)
        except ValidationError as error:
            rejections.append(Rejection(position, "malformed", describe(error)))
    table = pa.concat_tables([*tables, to_table(model, events)]).combine_chunks()
    return table, np.array(accepted, np.intp), rejections


def read(
    model: type[Event], values: Sequence[bytes], max_bytes: int
) -> tuple[pa.Table, np.ndarray, list[Rejection]]:
    """The valid records as a table, each row's position in `values`, and the others' faults."""
    if not checked_by_column(model):
        return read_singly(model, values, range(len(values)), max_bytes)
    table, positions = _read_together(model, values)
    if len(positions) == len(values):
        return table, positions, []
    rest = np.delete(np.arange(len(values)), positions).tolist()
    more, more_positions, rejections = read_singly(model, values, rest, max_bytes)
    return *in_order([table, more], [positions, more_positions]), rejections


def in_order(tables: list[pa.Table], positions: list[np.ndarray]) -> tuple[pa.Table, np.ndarray]:
    """Merge tables by the rising positions of their rows."""
    table, merged = pa.concat_tables(tables), np.concatenate(positions)
    if (merged[1:] >= merged[:-1]).all():
        return table, merged
    order = merged.argsort(kind="stable")
    return table.take(order), merged[order]
