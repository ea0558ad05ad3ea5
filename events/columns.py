"""The columnar form of an event, derived from its pydantic model."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AwareDatetime, ValidationError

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
_ARROW_TYPES = {str: pa.string(), float: pa.float64(), AwareDatetime: TIMESTAMP}


class Rejection(NamedTuple):
    """An input that was not used, by its position in the batch, file or list that held it."""

    position: int
    reason: str
    """One word for programs, such as `malformed` or `too_late`."""
    detail: str
    """A sentence for people."""


def _plain_type(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Annotated):
        return _plain_type(next(argument for argument in arguments if argument is not NoneType))
    return type(arguments[0]) if origin is Literal else annotation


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
    """Measurements are 32-bit: seven digits exceed any meter's accuracy at half the bytes."""
    return pa.schema(
        (name, pa.float32())
        if name in measurements(model)
        else (name, _ARROW_TYPES[_plain_type(field.annotation)])
        for name, field in model.model_fields.items()
    )


@cache
def checked_by_column(model: type[Event]) -> bool:
    """Whether the model is only required ids and times, and measurements.

    `suspect_rows` can then vouch for rows without building each event.
    """
    return all(
        name in measurements(model) or field.is_required()
        for name, field in model.model_fields.items()
    )


def to_table(model: type[Event], events: Sequence[Event]) -> pa.Table:
    schema = arrow_schema(model)
    return pa.table(
        [
            pa.array([getattr(event, field.name) for event in events], field.type)
            for field in schema
        ],
        schema=schema,
    )


def to_dicts(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Rows without their unknown fields, and with 231.4 rather than 231.39999389648438."""
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
        for column in table.columns
    ]
    for row in pa.table(columns, names=table.column_names).to_pylist():
        yield {name: value for name, value in row.items() if value is not None}


def suspect_rows(model: type[Event], table: pa.Table) -> np.ndarray:
    """Mark every row that the model might refuse."""
    suspect = np.full(table.num_rows, not checked_by_column(model))
    if not checked_by_column(model):
        return suspect
    for name in model.model_fields.keys() - measurements(model).keys():
        column = table[name]
        if column.type == TIMESTAMP:
            size = column.cast(pa.int64())
            low, high = to_microseconds(EARLIEST_TIME), to_microseconds(LATEST_TIME) - 1
        else:
            size, low, high = pc.binary_length(column), 1, MAX_ID_LENGTH
        sizes = size.to_numpy()
        suspect |= ~((sizes >= low) & (sizes <= high))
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


def text_buffers(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Read-only offsets and bytes of a text column, for compiled loops."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    _, offset_buffer, text_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, 4 * array.offset)
    text = np.frombuffer(text_buffer or b"", np.uint8)
    offsets.flags.writeable = text.flags.writeable = False
    return offsets, text


def microseconds(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of times without nulls, as a new array of integers."""
    return np.array(column.cast(pa.int64()))
