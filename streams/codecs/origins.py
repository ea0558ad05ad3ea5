"""Where a row came from, in columns that travel with it so that any shard can dead-letter it."""

import base64
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection, check_rows, in_calendar, suspect_rows, to_dicts
from gridwarden.events.outputs import DeadLetter, stable_id
from gridwarden.streams.codecs import Record

ROW_BITS = 17
ROW_MASK = (1 << ROW_BITS) - 1
# In Base64 this still fits the 1 MB that brokers accept by default.
_MOST_PAYLOAD_BYTES = 512 * 1024
_MOST_DETAIL = 1000
MOST_ROW_LETTERS = 100
"""For the invalid rows of one Arrow record. A few hundred bytes can declare 100,000."""

TOPIC, PARTITION, POSITION, SENT, BYTES = "_topic", "_partition", "_position", "_sent", "_bytes"
_ORIGINS = pa.schema(
    {
        TOPIC: pa.string(),
        PARTITION: pa.int32(),
        POSITION: pa.int64(),
        SENT: pa.int64(),
        BYTES: pa.binary(),
    }
)


def origins(
    rows: pa.Table | None, log: tuple[str, int], records: Sequence[Record], places: np.ndarray
) -> pa.Table:
    """Add origins to rows of one topic and partition. `POSITION` is a place with the offset."""
    distinct, which = np.unique(places >> ROW_BITS, return_inverse=True)
    sources = [records[i] for i in distinct.tolist()]
    offsets = np.array([record.offset for record in sources], np.int64)
    row, whole = places & ROW_MASK, np.zeros(len(sources), bool)
    whole[which[row == 0]] = True
    # `take` reserves the mean length for each row, even a null one, so Arrow records stay out.
    kept = (record.value or b"" if own else b"" for record, own in zip(sources, whole, strict=True))
    columns = (
        pa.repeat(pa.scalar(log[0], pa.string()), len(places)),
        np.full(len(places), log[1], np.int32),
        offsets[which] << ROW_BITS | row,
        np.array([record.timestamp or 0 for record in sources], np.int64)[which],
        pa.array(kept, pa.binary()).take(pa.array(which, mask=row > 0)),
    )
    fields, arrays = ([], []) if rows is None else (list(rows.schema), rows.columns)
    return pa.Table.from_arrays([*arrays, *columns], schema=pa.schema([*fields, *_ORIGINS]))


def dead_letters(traced: pa.Table, rejections: Sequence[Rejection]) -> list[DeadLetter]:
    """One letter for each row of `traced`, with the rejection at the same index."""
    letters = []
    for event, rejection in zip(to_dicts(in_calendar(traced)), rejections, strict=True):
        topic, partition, position = event.pop(TOPIC), event.pop(PARTITION), event.pop(POSITION)
        sent = event.pop(SENT)  # tells apart the records of a topic that was made anew
        row = position & ROW_MASK
        payload = json.dumps(event, default=str).encode() if row else event.get(BYTES, b"")
        letters.append(
            DeadLetter(
                id=stable_id(topic, partition, position, sent),
                topic=topic,
                partition=partition,
                offset=position >> ROW_BITS,
                row=row - 1 if row else None,
                reason=rejection.reason,
                detail=rejection.detail[:_MOST_DETAIL],
                size=len(payload),
                payload=base64.b64encode(payload[:_MOST_PAYLOAD_BYTES]).decode(),
            )
        )
    return letters


def invalid_rows(
    model: type[Event],
    rows: pa.Table,
    log: tuple[str, int],
    records: Sequence[Record],
    places: np.ndarray,
) -> tuple[np.ndarray, list[DeadLetter]]:
    """Those of Arrow records, and their letters. One holds a record that has too many to list."""
    invalid = np.flatnonzero(suspect_rows(model, rows))
    if not len(invalid):
        return invalid, []
    owners = places[invalid] >> ROW_BITS
    listed = np.arange(len(invalid)) - np.searchsorted(owners, owners) < MOST_ROW_LETTERS
    named = rows.take(invalid[listed])
    traced = origins(named, log, records, places[invalid[listed]])
    letters = dead_letters(traced, check_rows(model, named))
    crowded, counts = np.unique(owners[~listed], return_counts=True)
    detail = "{:,} more of its rows are invalid than have letters; only its valid rows were taken"
    rests = [Rejection(0, "malformed", detail.format(count)) for count in counts.tolist()]
    return invalid, letters + dead_letters(origins(None, log, records, crowded << ROW_BITS), rests)
