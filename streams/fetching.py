"""Has aiokafka hand over what it fetched in bounded portions, however well it was compressed.

There is no option for any of this, which is one reason why aiokafka's version is pinned.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
from aiokafka.codec import snappy_decode
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords
from aiokafka.record._crecords import default_records, legacy_records

from gridwarden.streams.codecs import Record, Unopened

MOST_BATCH_BYTES = 64 * 2**20
"""That one of Kafka's compressed batches may unpack to."""
PORTION_BYTES, PORTION_RECORDS = 4 * 2**20, 20_000
_PIECE_BYTES = 2**18


class _Portions:
    """The batches of one fetch, which seem to end whenever a portion has been unpacked."""

    unpacked = 0
    """In the portion under way. Nothing else runs on the event loop meanwhile."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self.last: Any = None

    def has_next(self) -> bool:
        return _Portions.unpacked < PORTION_BYTES and self.batches.has_next()

    def next_batch(self) -> Any:
        self.last = self.batches.next_batch()
        return self.last


def _count(size: int, before: int = 0) -> None:
    _Portions.unpacked += size
    if before + size > MOST_BATCH_BYTES:
        raise OverflowError


def _unpack_stream(codec: str, packed: bytes) -> bytes:
    pieces: list[bytes] = []
    with pa.CompressedInputStream(pa.BufferReader(packed), codec) as stream:
        while piece := stream.read(_PIECE_BYTES):
            _count(len(piece), len(pieces) * _PIECE_BYTES)
            pieces.append(piece)
    return b"".join(pieces)


def _unpack_snappy(packed: bytes) -> bytes:
    """Snappy shrinks nothing by more than 22 times, so measuring afterwards is soon enough."""
    unpacked: bytes = snappy_decode(packed)
    _count(len(unpacked))
    return unpacked


def _stand_in(batch: Any) -> Record:
    """A batch in a format from before Kafka 0.11 tells neither its start nor its time."""
    last = batch.next_offset - 1
    unopened = Unopened()
    unopened.why = (
        f"offsets {getattr(batch, 'base_offset', last)} to {last} are one compressed batch, which "
        f"unpacks to over {MOST_BATCH_BYTES:,} bytes; lower the producer's batch size"
    )
    return Record(last, getattr(batch, "max_timestamp", None), None, unopened)


def _take_rest(reader: Any, batch: Any, records: list[Record]) -> None:
    """aiokafka has vetted the batch, so its other records need not pass through Python."""
    records.extend(islice(iter(batch.__next__, None), PORTION_RECORDS - len(records)))
    if len(records) < PORTION_RECORDS:
        # A batch that has ended would start again if aiokafka's own loop asked it for more.
        reader.next_fetch_offset = batch.next_offset
        reader._records_iterator = reader._unpack_records()
    else:
        reader.next_fetch_offset = records[-1].offset + 1


def _next_portion(result: Any, _max_records: int | None = None) -> list[Record]:
    if not result.check_assignment(result._topic_partition) or not result.has_more():
        return []
    reader, records, _Portions.unpacked = result._partition_records, list[Record](), 0
    if not isinstance(reader._records, _Portions):
        reader._records = _Portions(reader._records)
    try:
        while len(records) < PORTION_RECORDS and (first := next(reader._records_iterator, None)):
            records.append(first)
            if isinstance(batch := reader._records.last, default_records.DefaultRecordBatch):
                _take_rest(reader, batch, records)
    except OverflowError:
        records.append(_stand_in(reader._records.last))
        reader.next_fetch_offset = records[-1].offset + 1
    result._update_position()
    if reader._records_iterator.gi_frame is None:
        if reader._records.batches.has_next():
            reader._records_iterator = reader._unpack_records()
        else:
            result._partition_records = None
    return records


def fetch_in_portions() -> None:
    """Applies to this whole process."""
    FetchResult.getall = _next_portion
    # Copying each compiled record into a `ConsumerRecord` would be half the cost of fetching.
    PartitionRecords._consumer_record = lambda _self, _log, record: record
    unpackers: dict[str, Callable[[bytes], bytes]] = {"snappy": _unpack_snappy}
    unpackers |= {codec: partial(_unpack_stream, codec) for codec in ("gzip", "lz4", "zstd")}
    for module in default_records, legacy_records:
        for codec, unpack in unpackers.items():
            setattr(module, f"{codec}_decode", unpack)
