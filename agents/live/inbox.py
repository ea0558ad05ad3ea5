"""The records in which shards send each other events."""

from functools import cache

import numpy as np
import pyarrow as pa

from gridwarden.agents.live.layout import Layout
from gridwarden.events.base import Event
from gridwarden.events.columns import arrow_schema, check_rows
from gridwarden.events.errors import InputError
from gridwarden.streams.codecs import arrow_records
from gridwarden.streams.codecs.origins import PARTITION, POSITION, SENT, TOPIC, origins
from gridwarden.streams.source import Log

KEYED = "_keyed"
_NEVER_NULL = TOPIC, PARTITION, POSITION, SENT, KEYED, "time"


def pack(traced: pa.Table, keyed: np.ndarray) -> list[bytes]:
    marked = traced.append_column(KEYED, pa.array(keyed, pa.bool_()))
    return [value for _, value in arrow_records.write(marked, "lz4")]


@cache
def _schema(model: type[Event]) -> pa.Schema:
    traced = origins(arrow_schema(model).empty_table(), ("", 0), [], np.empty(0, np.int64))
    return traced.schema.append(pa.field(KEYED, pa.bool_()))


def unpack(layout: Layout, value: bytes) -> tuple[str, Log, pa.Table]:
    """The events' stream, the log that they came from, and the events with their origins.

    Raises InputError or OverflowError for what no shard of this job would have sent.
    """
    traced = arrow_records.read_within_limits(value)
    for stream in layout.job.streams:
        if traced.num_rows and traced.schema.equals(_schema(stream.model)):
            arrow_records.validate(traced)
            source = Log(traced[TOPIC][0].as_py(), traced[PARTITION][0].as_py())
            whole = not any(traced[name].null_count for name in (*_NEVER_NULL, stream.key) if name)
            events, ours = traced.select(arrow_schema(stream.model).names), layout.topics.of(stream)
            if whole and source.topic == ours and not check_rows(stream.model, events):
                return stream.name, source, traced
    raise InputError("it is not a record of this job's inbox")
