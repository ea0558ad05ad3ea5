"""What an Arrow IPC record would unpack to, from its metadata alone.

Arrow's reader takes no limit, and lets any number of buffers, batches or fields share the same
bytes. The numbers of fields below are those of the format's Schema, Message and File tables.
"""

from collections.abc import Iterator
from functools import lru_cache
from struct import error as TruncatedError
from struct import iter_unpack, unpack_from

import pyarrow as pa

from gridwarden.events.errors import InputError

STREAM_MAGIC, FILE_MAGIC = b"\xff\xff\xff\xff", b"ARROW1"
MOST_PARTS = 1000
"""Of batches, and of columns, nested fields and their annotations together."""
MOST_SCHEMA_BYTES = 2**17
_SCHEMA, _DICTIONARY, _BATCH = 1, 2, 3
_BLOCK_BYTES, _BUFFER_BYTES, _BYTES_AFTER_FOOTER = 24, 16, 10


def _follow(data: bytes, at: int) -> int:
    return at + int(unpack_from("<I", data, at)[0])


def _field(data: bytes, table: int, number: int) -> int:
    """Where a FlatBuffers table has a field, or 0."""
    listing = table - unpack_from("<i", data, table)[0]
    if 4 + 2 * number >= unpack_from("<H", data, listing)[0]:
        return 0
    offset = unpack_from("<H", data, listing + 4 + 2 * number)[0]
    return offset and table + offset


def _child(data: bytes, table: int, number: int) -> int:
    return (at := _field(data, table, number)) and _follow(data, at)


def _vector(data: bytes, table: int, number: int, item_bytes: int) -> range:
    start = _child(data, table, number)
    count = start and unpack_from("<I", data, start)[0]
    return range(start + 4, start + 4 + count * item_bytes, item_bytes)


def _limit(parts: int, what: str) -> None:
    if parts > MOST_PARTS:
        raise OverflowError(f"an Arrow record may have {MOST_PARTS:,} {what}")


def _check_schema(data: bytes, schema: int) -> None:
    waiting, parts = [(schema, 1, 2)], 0
    while waiting:
        table, *numbers = waiting.pop()
        fields, annotations = (_vector(data, table, number, 4) for number in numbers)
        parts += len(fields) + len(annotations)
        _limit(parts, "columns, counting nested fields and annotations")
        waiting += [(_follow(data, field), 5, 6) for field in fields]


@lru_cache(16)
def _parse(metadata: bytes) -> tuple[int, bool, tuple[tuple[int, int], ...]]:
    """A message's kind, whether it is compressed, and its buffers' offsets and lengths."""
    message = _follow(metadata, 0)
    kind, header = metadata[_field(metadata, message, 1)], _child(metadata, message, 2)
    annotations = _vector(metadata, message, 4, 4)
    _limit(len(annotations), "annotations")
    if kind == _SCHEMA:
        _check_schema(metadata, header)
    if kind not in (_DICTIONARY, _BATCH):
        return kind, False, ()
    batch = _child(metadata, header, 1) if kind == _DICTIONARY else header
    buffers = _vector(metadata, batch, 2, _BUFFER_BYTES)
    # Before version 1.0, an annotation named the compression.
    compressed = _field(metadata, batch, 3) or b"ARROW:experimental_compression" in metadata
    return kind, bool(compressed), tuple(iter_unpack("<qq", metadata[buffers.start : buffers.stop]))


def _described(metadata: pa.Buffer | bytes) -> bytes:
    if len(metadata) > MOST_SCHEMA_BYTES:
        raise OverflowError(f"an Arrow record's schema may have {MOST_SCHEMA_BYTES:,} bytes")
    return bytes(metadata)


def _messages_of_file(value: bytes) -> Iterator[pa.Message]:
    end = len(value) - _BYTES_AFTER_FOOTER
    footer = _described(value[max(end - unpack_from("<I", value, end)[0], 0) : end])
    root = _follow(footer, 0)
    _check_schema(footer, _child(footer, root, 1))
    _limit(len(_vector(footer, root, 4, 4)), "annotations")
    for number in 2, 3:
        for block in _vector(footer, root, number, _BLOCK_BYTES):
            start, metadata_bytes = unpack_from("<QI", footer, block)
            reader = pa.BufferReader(memoryview(value)[start:])
            message = pa.ipc.read_message(reader)
            # The file's reader finds the body by the block, so the two must agree.
            if reader.tell() != metadata_bytes + len(message.body or b""):
                raise InputError("not readable as Arrow IPC: its footer is wrong")
            yield message


def unpacked_bytes(value: bytes) -> int:
    """Raises OverflowError for too many parts, and InputError or Arrow's errors if malformed."""
    total = dictionaries = 0
    try:
        read = _messages_of_file if value.startswith(FILE_MAGIC) else pa.MessageReader.open_stream
        for count, message in enumerate(read(value)):
            _limit(count, "batches")
            kind, compressed, buffers = _parse(_described(message.metadata))
            body, size = message.body, 0
            for offset, length in buffers:
                # A compressed buffer starts with its full length, or -1 if it was left as it is.
                full = unpack_from("<q", body, offset)[0] if compressed and length else 0
                size += max(full, length, 0)
            dictionaries += size if kind == _DICTIONARY else 0
            # Each batch may get a copy of the dictionaries, and each is checked against them.
            total += size if kind == _DICTIONARY else size + dictionaries
    except (TruncatedError, IndexError, TypeError, EOFError):
        raise InputError("not readable as Arrow IPC: its metadata is damaged") from None
    return total
