"""JSON records to columns.

The pydantic model decides what is valid. Arrow's JSON reader is far faster, but laxer, and one
bad record fails its whole block. So it only gets records that it is known to read as the model
would, and the model gets the rest.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numba import njit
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

# Longer records are left to the model, which holds them to their stream's limit.
_BLOCK_RECORD_BYTES = 16 * 1024

_SPACE = r"[ \t\r\n]*"
_UTF8 = (
    r"[\xc2-\xdf][\x80-\xbf]|(\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])"
    r"[\x80-\xbf]"
)
_ESCAPE = r'\\["\\/bfnrt]|\\u([0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}'
_ASCII = r"[ !#-\[\]-\x7f]"
_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?"
_VALUE = rf'("({_ASCII}|{_UTF8}|{_ESCAPE})*"|{_NUMBER}|true|false|null|NaN)'
_MEMBER = rf'{_SPACE}"({_ASCII}|{_UTF8})*"{_SPACE}:{_SPACE}{_VALUE}{_SPACE}'
_FLAT_OBJECT = rf"^{_SPACE}\{{{_MEMBER}(,{_MEMBER})*\}}{_SPACE}$"
# Leap days are left to the model.
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_ZONED_TIME = rf"^(199|2[01]\d)\d-({_DAY})[T ]{_CLOCK}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{_CLOCK})$"
_MOST_BRACKETS = 16


@njit(cache=True)
def _plain(block: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Mark the records, joined by newlines, that are ASCII between braces with nothing odd.

    After `}` and a newline, a `{` can only start a new object. So no such record runs into the
    next, each gives a row at least, and as many rows as records means one each.
    """
    plain = np.zeros(len(sizes), np.bool_)
    start = 0
    for i in range(len(sizes)):
        record = block[start : start + sizes[i]]
        start += sizes[i] + 1
        if len(record) and record[-1] == ord("\n"):
            record = record[:-1]
        if (
            not 2 <= len(record) < _BLOCK_RECORD_BYTES
            or record[0] != ord("{")
            or record[-1] != ord("}")
        ):
            continue
        before, after = record[:-1], record[1:]
        odd, brackets = np.uint8(0), np.uint16(0)
        for at in range(len(after)):
            byte, previous = after[at], before[at]
            # Arrow reads `Inf` and `-NaN`, which the model does not.
            spelled = (byte == ord("I")) & ((previous == ord(":")) | (previous <= ord(" ")))
            spelled |= (previous == ord("-")) & ((byte == ord("I")) | (byte == ord("N")))
            odd = np.uint8(odd | (byte >= 128) | (byte == ord("\\")) | spelled)
            brackets = np.uint16(brackets + ((byte == ord("{")) | (byte == ord("["))))
        plain[i] = odd == 0 and brackets <= _MOST_BRACKETS
    return plain


@cache
def _parse_options(model: type[Event]) -> pyarrow.json.ParseOptions:
    # Times are read as text, because the reader would take one without a zone for UTC.
    fields = [f.with_type(pa.string()) if f.type == TIMESTAMP else f for f in arrow_schema(model)]
    return pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="ignore")


@cache
def _wrong_type(model: type[Event]) -> str:
    numbers = "|".join(measurements(model))
    texts = "|".join(model.model_fields.keys() - measurements(model).keys())
    return rf'"({numbers})"{_SPACE}:{_SPACE}["tf]|"({texts})"{_SPACE}:{_SPACE}[-0-9tfN]'


def _screened(model: type[Event], values: Sequence[bytes]) -> np.ndarray:
    """Mark the records that are flat objects whose fields have the right types."""
    array = pa.array(values, pa.binary())
    flat = pc.match_substring_regex(array, _FLAT_OBJECT)
    fit = pc.and_not(flat, pc.match_substring_regex(array, _wrong_type(model)))
    return pc.and_(fit, pc.less(pc.binary_length(array), _BLOCK_RECORD_BYTES)).to_numpy(
        zero_copy_only=False
    )


def _times(texts: pa.ChunkedArray) -> pa.Array:
    """Null where the text is not plainly a time with a zone."""
    encoded = texts.combine_chunks().dictionary_encode()
    distinct = encoded.dictionary
    plain = pc.if_else(pc.match_substring_regex(distinct, _ZONED_TIME), distinct, None)
    times = plain.cast(pa.timestamp("ns", "UTC")).cast(TIMESTAMP, safe=False)
    return times.take(encoded.indices)


def _read_block(model: type[Event], block: bytes, count: int) -> pa.Table | None:
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(block), options, _parse_options(model))
    except pa.ArrowInvalid:
        return None
    if table.num_rows != count:
        return None
    schema = arrow_schema(model)
    columns = [
        _times(column) if field.type == TIMESTAMP else column
        for field, column in zip(schema, table.columns, strict=True)
    ]
    return pa.table(columns, schema=schema)


def _read_together(model: type[Event], values: Sequence[bytes]) -> tuple[pa.Table, np.ndarray]:
    """The records that can be read as a block, and their positions."""

    def read(chosen: np.ndarray) -> pa.Table | None:
        positions = np.flatnonzero(chosen).tolist()
        return _read_block(model, b"\n".join([values[i] for i in positions]), len(positions))

    table, chosen = None, np.zeros(len(values), bool)
    if checked_by_column(model):
        block = b"\n".join(values)
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        chosen = _plain(np.frombuffer(block, np.uint8), sizes)
        if chosen.all():
            table = _read_block(model, block, len(values))
        else:
            chosen[~chosen] = _screened(
                model, [values[i] for i in np.flatnonzero(~chosen).tolist()]
            )
            table = read(chosen)
        if table is None:
            chosen = _screened(model, values)
            table = read(chosen)
    if table is None:
        return arrow_schema(model).empty_table(), np.empty(0, np.intp)
    suspect = suspect_rows(model, table)
    return table.filter(~suspect) if suspect.any() else table, np.flatnonzero(chosen)[~suspect]


def read_singly(
    model: type[Event], values: Sequence[bytes], positions: Sequence[int], max_bytes: int
) -> tuple[pa.Table, np.ndarray, list[Rejection]]:
    events, accepted, rejections = [], [], []
    for position in positions:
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
    return to_table(model, events), np.array(accepted, np.intp), rejections


def read(
    model: type[Event], values: Sequence[bytes], max_bytes: int
) -> tuple[pa.Table, np.ndarray, list[Rejection]]:
    """The valid records as a table, each row's position in `values`, and the others' faults."""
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
