"""A request's list of events, checked exactly as a worker checks a topic's records."""

import codecs

import numpy as np
import pyarrow as pa
from fastapi import HTTPException
from numba import njit
from pydantic import ValidationError

from gridwarden.console.lanes import Checked
from gridwarden.events.base import Event, describe
from gridwarden.events.columns import arrow_schema
from gridwarden.events.errors import InputError
from gridwarden.streams.codecs import arrow_records, json_records
from gridwarden.streams.codecs.arrow_sizes import FILE_MAGIC, STREAM_MAGIC
from gridwarden.streams.outgoing import checked_tables
from gridwarden.streams.topics import TOPOLOGY, Stream, stream_of_change

MOST_BODY_BYTES = arrow_records.MAX_BYTES
_MOST_EVENTS = 10_000
# A body of bad events is refused after this many, however long it is.
_READ_AT_ONCE = 2048
_QUICK_BYTES = 2**18
_SPACE = b" \t\r\n"
# The bytes that matter between items, and within one.
_MARKS = np.array([np.isin(np.arange(256), list(marks)) for marks in (b'"[]{},', b'"[]{}')])
# Unsigned indices spare numba the check for negative ones.
_ONE = np.uint64(1)


def most_events(stream: Stream) -> int:
    return arrow_records.MAX_ROWS if stream.takes_arrow else _MOST_EVENTS


@njit(cache=True, nogil=True)
def _bounds(text: np.ndarray, most: int) -> np.ndarray:
    """Where each item of a JSON list starts and ends; it stops after `most`.

    Only the commas between items are found here. Whether an item is JSON is for its reader.
    """
    bounds = np.empty((most, 2), np.int32)
    count, depth, start, at, last = 0, 0, _ONE, _ONE, np.uint64(len(text) - 1)
    while count < most:
        while at < last and not _MARKS[min(depth, 1), text[at]]:
            at += _ONE
        if at >= last or text[at] == ord(","):
            end = min(at, last)
            while start < end and _is_space(text[start]):
                start += _ONE
            while start < end and _is_space(text[end - _ONE]):
                end -= _ONE
            bounds[count] = start, end
            count += 1
            if at >= last:
                break
            start = at + _ONE
        elif text[at] == ord('"'):
            at += _ONE
            while at < last and text[at] != ord('"'):
                if text[at] == ord("\\"):
                    at += _ONE
                at += _ONE
        else:
            depth = max(depth + (1 if text[at] in (ord("{"), ord("[")) else -1), 0)
        at += _ONE
    return bounds[:count]


@njit(cache=True)
def _is_space(byte: int) -> bool:
    return byte == 32 or byte == 10 or byte == 13 or byte == 9


def _items(stream: Stream, body: bytes) -> list[bytes]:
    text = body.removeprefix(codecs.BOM_UTF8).strip(_SPACE)
    if not (text.startswith(b"[") and text.endswith(b"]")):
        raise InputError("the body must be a JSON list of events in UTF-8, as in [{...}, {...}]")
    bounds = _bounds(np.frombuffer(text, np.uint8), most_events(stream) + 1)
    if len(bounds) > most_events(stream):
        raise HTTPException(413, f"a request may have {most_events(stream):,} {stream.name}")
    items = [text[start:end] for start, end in zip(*bounds.T.tolist(), strict=True)]
    return [] if items == [b""] else items


def _refused(stream: Stream, position: int, detail: str) -> InputError:
    return InputError(f"event {position} of {stream.name}: {detail}")


def _event(stream: Stream, position: int, item: bytes) -> Event:
    target = stream_of_change(item) if stream is TOPOLOGY else stream
    if len(item) > target.max_bytes:
        raise _refused(stream, position, f"{len(item):,} bytes; it may have {target.max_bytes:,}")
    try:
        return target.model.model_validate_json(item, strict=True)
    except ValidationError as error:
        raise _refused(stream, position, describe(error)) from None


def is_quick(body: bytes) -> bool:
    """Whether `events_in` takes only milliseconds, too few to be worth another thread."""
    compiled = bool(_bounds.signatures)
    return compiled and len(body) <= _QUICK_BYTES and body.startswith(b"[")


def events_in(stream: Stream, body: bytes) -> Checked:
    """Raises InputError at the first invalid event."""
    if not stream.takes_arrow:
        return [_event(stream, *item) for item in enumerate(_items(stream, body))]
    if body.startswith((STREAM_MAGIC, FILE_MAGIC)):
        try:
            ((_, table),) = checked_tables(stream, arrow_records.read(stream.model, body))
        except OverflowError as error:
            raise HTTPException(413, str(error)) from None
        return table
    items, tables = _items(stream, body), []
    for start in range(0, len(items), _READ_AT_ONCE):
        some = items[start : start + _READ_AT_ONCE]
        table, _, rejections = json_records.read(stream.model, some, stream.max_bytes)
        for position, _, detail in rejections:
            raise _refused(stream, start + position, detail)
        tables.append(table)
    return pa.concat_tables(tables) if tables else arrow_schema(stream.model).empty_table()
