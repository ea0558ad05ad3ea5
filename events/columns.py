"""The columnar form of an event, derived from its pydantic model."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from operator import attrgetter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AwareDatetime, ValidationError
from pydantic_core import from_json, to_json

from gridwarden.events.base import (
    EARLIEST_TIME,
    LATEST_TIME,
    MAX_ID_LENGTH,
    Event,
    Measured,
    describe,
    to_microseconds,
)

TIMESTAMP = pa.timestamp("us", tz="UTC")
ATTRIBUTES = pa.map_(pa.string(), pa.string())
_ARROW_TYPES = {
    str: pa.string(),
    float: pa.float64(),
    int: pa.int64(),
    bool: pa.bool_(),
    AwareDatetime: TIMESTAMP,
}
_AS_JSON = {b"encoding": b"json"}
AnyEvent = TypeVar("AnyEvent", bound=Event)


class Rejection(NamedTuple):
    """An input that was not used, by its position in the batch, file or list that held it."""

    position: int
    reason: str
    """One word for programs, such as `malformed` or `too_late`."""
    detail: str
    """A sentence for people."""


def _plain_type(annotation: Any) -> Any:
    """The one type under optionals, annotations and literals; None if there are several."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _plain_type(arguments[0])
    if origin in (Union, UnionType):
        kinds = {_plain_type(argument) for argument in arguments if argument is not NoneType}
        return kinds.pop() if len(kinds) == 1 else None
    return type(arguments[0]) if origin is Literal else origin or annotation


@cache
def measurements(model: type[Event]) -> dict[str, Measured]:
    return {
        name: mark
        for name, field in model.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Measured)
    }


@cache
def arrow_schema(model: type[Event]) -> pa.Schema:
    """Measurements are 32-bit: seven digits exceed any meter's accuracy at half the bytes.

    A field that is nested, or may have several types, is kept as JSON text.
    """
    fixed = dict.fromkeys(measurements(model), pa.float32()) | {"attributes": ATTRIBUTES}
    types = {
        name: fixed.get(name) or _ARROW_TYPES.get(_plain_type(field.annotation))
        for name, field in model.model_fields.items()
    }
    return pa.schema(
        pa.field(name, kind) if kind else pa.field(name, pa.string(), metadata=_AS_JSON)
        for name, kind in types.items()
    )


@cache
def checked_by_column(model: type[Event]) -> bool:
    """Whether the model is only required ids and times, and measurements.

    `suspect_rows` can then vouch for rows without building each event.
    """
    others = model.model_fields.keys() - measurements(model).keys()
    return bool(measurements(model)) and all(model.model_fields[n].is_required() for n in others)


def to_table(model: type[Event], events: Sequence[Event]) -> pa.Table:
    schema, columns = arrow_schema(model), []
    for field in schema:
        values = list(map(attrgetter(field.name), events))
        if field.metadata == _AS_JSON:
            values = [None if value is None else to_json(value) for value in values]
        columns.append(pa.array(values, field.type))
    return pa.table(columns, schema=schema)


def to_dicts(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Rows without their unknown fields, and with 231.4 rather than 231.39999389648438."""
    names = table.column_names
    for row in zip(*map(_to_values, table.schema, table.columns), strict=True):
        pairs = zip(names, row, strict=True)
        yield {name: value for name, value in pairs if value is not None}


def _to_values(field: pa.Field, column: pa.ChunkedArray) -> list[Any]:
    if field.type == pa.float32():
        column = column.cast(pa.string()).cast(pa.float64())
    values: list[Any] = column.to_pylist()
    if field.type == ATTRIBUTES:
        return [None if pairs is None else dict(pairs) for pairs in values]
    return list(map(_from_json, values)) if field.metadata == _AS_JSON else values


def _from_json(text: str | None) -> Any:
    try:
        return None if text is None else from_json(text)
    except ValueError:
        # A file's cell holds a plain word without quotes.
        return text


def to_events(model: type[AnyEvent], table: pa.Table) -> list[AnyEvent]:
    return [model.model_validate(row) for row in to_dicts(table)]


def suspect_rows(model: type[Event], table: pa.Table) -> np.ndarray:
    """Mark every row that the model might refuse; exactly those, if it is `checked_by_column`."""
    suspect = np.full(table.num_rows, not checked_by_column(model))
    if not (checked_by_column(model) and table.num_rows):
        return suspect
    for name in model.model_fields.keys() - measurements(model).keys():
        column = contiguous(table[name])
        if column.null_count:
            suspect |= column.is_null().to_numpy(zero_copy_only=False)
        if column.type == TIMESTAMP:
            sizes = np.frombuffer(column.buffers()[1], np.int64, len(column), 8 * column.offset)
            low, high = to_microseconds(EARLIEST_TIME), to_microseconds(LATEST_TIME) - 1
        else:
            sizes, low, high = np.diff(text_buffers(column)[0]), 1, MAX_ID_LENGTH
            if sizes.max() > high:
                sizes = pc.utf8_length(column).fill_null(0).to_numpy()
        suspect |= (sizes < low) | (sizes > high)
    return suspect


def check_rows(model: type[Event], table: pa.Table) -> list[Rejection]:
    """Find the rows of a table in the model's Arrow schema that the model refuses."""
    positions = np.flatnonzero(suspect_rows(model, table))
    if not len(positions):
        return []
    suspects = in_calendar(table.take(positions))
    rejections = []
    for position, row in zip(positions.tolist(), to_dicts(suspects), strict=True):
        try:
            model.model_validate(row)
        except ValidationError as error:
            rejections.append(Rejection(position, "malformed", describe(error)))
    return rejections


def in_calendar(table: pa.Table) -> pa.Table:
    """Clip times to Python's range, which Arrow's exceeds. The models refuse both ends anyway."""
    first, last = (to_microseconds(datetime(year, 1, 1, tzinfo=UTC)) for year in (1, 9999))
    for index, field in enumerate(table.schema):
        if field.type == TIMESTAMP:
            times = pc.max_element_wise(table[index].cast(pa.int64()), first, skip_nulls=False)
            times = pc.min_element_wise(times, last, skip_nulls=False)
            table = table.set_column(index, field, times.cast(TIMESTAMP))
    return table


def kept_rows(count: int, rejections: Iterable[Rejection]) -> np.ndarray:
    """The positions below `count` that were not rejected."""
    return np.delete(np.arange(count), [rejection.position for rejection in rejections])


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` would copy even a single chunk."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def text_buffers(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Read-only offsets and bytes of a text column, for compiled loops."""
    array = contiguous(column)
    _, offset_buffer, text_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, 4 * array.offset)
    text = np.frombuffer(text_buffer or b"", np.uint8)
    offsets.flags.writeable = text.flags.writeable = False
    return offsets, text


def microseconds(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of times without nulls, as a new array of integers."""
    # `np.array` leaves a single chunk read-only, which numba takes for another type.
    return np.asarray(column.cast(pa.int64())).copy()
