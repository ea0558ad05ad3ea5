"""What a user hands to the client, checked and cut into records."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from gridwarden.events.base import Event, describe
from gridwarden.events.columns import arrow_schema, check_rows, to_dicts, to_table
from gridwarden.events.errors import InputError
from gridwarden.streams.codecs import arrow_records
from gridwarden.streams.topics import TOPOLOGY, Stream, stream_of_change

Events: TypeAlias = Event | Mapping[str, Any] | Iterable[Event | Mapping[str, Any]] | pa.Table


def checked_tables(stream: Stream, events: Events) -> list[tuple[Stream, pa.Table]]:
    """More than one only for topology, whose changes are of several streams."""
    if hasattr(events, "__arrow_c_stream__"):
        try:
            table = pa.table(events)
        except pa.ArrowException as error:
            raise InputError(f"the table of {stream.name}: {error.args[-1]}") from None
        if stream.takes_arrow or table.schema.equals(arrow_schema(stream.model)):
            table = arrow_records.conform(stream.model, table)
            for position, _, detail in check_rows(stream.model, table):
                raise InputError(f"row {position} of {stream.name}: {detail}")
            return [(stream, table)]
        events = [_with_attributes(stream, row) for row in to_dicts(table)]
    checked = []
    for position, event in enumerate([events] if isinstance(events, Event | Mapping) else events):
        target = stream_of_change(event) if stream is TOPOLOGY else stream
        try:
            checked.append((target, target.model.model_validate(event)))
        except ValidationError as error:
            raise InputError(f"event {position} of {stream.name}: {describe(error)}") from None
    return [
        (target, to_table(target.model, [event for _, event in run]))
        for target, run in groupby(checked, itemgetter(0))
    ]


def _with_attributes(stream: Stream, row: dict[str, Any]) -> dict[str, Any]:
    """As in a file, a table's other columns are attributes."""
    fields = stream.model.model_fields
    if "attributes" not in fields or not isinstance(given := row.get("attributes", {}), dict):
        return row
    return row | {"attributes": {k: v for k, v in row.items() if k not in fields} | given}


def as_json(stream: Stream, table: pa.Table) -> Iterator[tuple[str, bytes]]:
    """Keys and values."""
    for event in to_dicts(table):
        value = to_json(event, inf_nan_mode="constants")
        if len(value) > stream.max_bytes:
            raise InputError(
                f"an event of {stream.name} has {len(value):,} bytes as JSON, and may have "
                f"{stream.max_bytes:,}"
            )
        yield event.get(stream.key or "", stream.name), value


def key_of(stream: Stream, record: bytes) -> str:
    """The key that `as_json` gives, or the stream's name for a record that has none."""
    stream = stream_of_change(record) if stream.change_types else stream
    try:
        return str(from_json(record)[stream.key])
    except (ValueError, LookupError, TypeError):
        return stream.name


def as_arrow(stream: Stream, table: pa.Table, partitions: int) -> Iterator[tuple[str, bytes]]:
    """Each record holds one partition's rows, and the first one's key takes it there."""
    from gridwarden.streams.partitioning import partitions_of  # subscribers need no numba

    homes = partitions_of(table[stream.key], partitions)
    table, counts = table.take(homes.argsort(kind="stable")), np.bincount(homes).tolist()
    for count, end in zip(counts, accumulate(counts), strict=True):
        for rows, value in arrow_records.write(table.slice(end - count, count)) if count else ():
            yield rows[stream.key][0].as_py(), value
