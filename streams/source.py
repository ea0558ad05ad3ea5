"""Reads a fixed set of partitions from offsets that the caller keeps."""

import ctypes
import gc
import platform
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from gridwarden.streams import security
from gridwarden.streams.codecs import Record
from gridwarden.streams.consumer import PacedConsumer
from gridwarden.streams.settings import Settings

Log: TypeAlias = TopicPartition
FETCH_OPTIONS: dict[str, Any] = {
    "isolation_level": "read_committed",
    "max_partition_fetch_bytes": 4 * 2**20,
    "enable_auto_commit": False,
}
_PATIENCE_SECONDS, _RECENT_SECONDS = 1, 2
_MOST_POLLS, _ENOUGH_RECORDS, _ENOUGH_BYTES = 20, 10_000, 2 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def aiokafka_options(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.kafka,
        "client_id": "gridwarden",
        "request_timeout_ms": 10_000,
        "metadata_max_age_ms": 30_000,
    } | security.for_aiokafka(settings)


def tune_memory_for_batches() -> None:
    # A batch is thousands of new objects, and each 700 would start a collection.
    gc.freeze()
    gc.set_threshold(200_000)
    # glibc should reuse a batch's arrays rather than map new pages, and map anything larger. Left
    # to adapt these limits, it keeps some 200 MB of outgrown state at a million meters.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 5 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
        pa.set_memory_pool(pa.system_memory_pool())


def log_name(log: Log) -> str:
    return f"{log.topic}/{log.partition}"


class Fetched(NamedTuple):
    """The records between two offsets. Compaction and transactions leave gaps among them."""

    log: Log
    start: int
    end: int
    records: list[Record]


def _is_small(part: Fetched) -> bool:
    return (
        len(part.records) < _ENOUGH_RECORDS
        and sum(len(record.value or b"") for record in part.records) < _ENOUGH_BYTES
    )


class RewoundError(Exception):
    """A log ends before what has been read of it: its topic was cut short, or made anew."""


class Source:
    """`first` are logs, such as topology, that are read to their ends before the others.

    Asking the broker for those ends costs a round trip. Unless `strict`, it is done only while
    they are active; otherwise their pending fetch is trusted to return no later than the others.
    Unless it is behind, it lets `interval` seconds pass between two batches.
    """

    def __init__(
        self,
        settings: Settings,
        first: Sequence[Log],
        others: Sequence[Log],
        *,
        strict: bool,
        interval: float,
    ) -> None:
        # The group is never joined. It only shows this service's offsets to lag tools.
        self._consumer = PacedConsumer(
            interval,
            group_id=settings.prefix,
            auto_offset_reset="none",
            **FETCH_OPTIONS,
            **aiokafka_options(settings),
        )
        self._first, self._others, self._logs = first, others, [*first, *others]
        self._strict = strict
        self.offsets: dict[Log, int] = {}
        self.beginnings: dict[Log, int] = {}
        self._ends_at_opening: dict[Log, int] = {}
        self._lost: list[tuple[Log, int, int]] = []
        self._first_ends: dict[Log, int] = {}
        self._first_read_at = time.monotonic()
        self._unread: dict[Log, list[Record]] = {}
        self._put_back: dict[Log, Fetched] = {}
        self.paused: set[Log] = set()
        """Those of the other logs that `fetch` leaves unread for now."""

    async def open(self, offsets: Mapping[Log, int]) -> None:
        """Start at these offsets, and at the beginning of the other logs."""
        await self._consumer.start()
        self.beginnings = await self._consumer.beginning_offsets(self._logs)
        self._ends_at_opening = await self.ends(self._logs)
        self._consumer.assign(self._logs)
        self.seek({log: offsets.get(log, self.beginnings[log]) for log in self._logs})
        self._first_ends = {log: self._ends_at_opening[log] for log in self._first}

    async def close(self) -> None:
        await self._consumer.stop()

    def seek(self, offsets: Mapping[Log, int]) -> None:
        self._unread.clear()
        for log, offset in offsets.items():
            self._consumer.seek(log, offset)
            self.offsets[log] = offset

    def put_back(self, rest: Fetched) -> None:
        """Have the next fetch give the end of the last one again."""
        self._put_back[rest.log], self.offsets[rest.log] = rest, rest.start

    async def ends(self, logs: Sequence[Log]) -> dict[Log, int]:
        return await self._consumer.end_offsets(logs) if logs else {}

    def end_of(self, log: Log) -> int:
        """As of the last fetch."""
        return max(self._consumer.states[log].lso or 0, self._ends_at_opening[log])

    def has_read(self, ends: Mapping[Log, int]) -> bool:
        return all(self.offsets[log] >= end for log, end in ends.items())

    def take_lost(self) -> list[tuple[Log, int, int]]:
        """Ranges that retention deleted before they were read."""
        lost, self._lost = self._lost, []
        return lost

    async def shown_offset(self, log: Log) -> int:
        return await self._consumer.committed(log) or 0

    async def show_offsets(self, offsets: Mapping[Log, int]) -> None:
        await self._consumer.commit(dict(offsets))

    def wake(self, *_: object) -> None:
        """Have `fetch` return without news."""
        self._consumer.wake()

    async def fetch(self) -> list[Fetched]:
        """What has arrived, those logs first that must come first. May be empty."""
        fetched = await self._gather(list(filter(self._lags, self._first)) or self._wanted())
        others = [part for part in fetched if part.log not in self._first]
        if len(others) < len(fetched):
            self._first_read_at = time.monotonic()
        if others and (self._strict or time.monotonic() - self._first_read_at < _RECENT_SECONDS):
            self._first_ends = await self.ends(self._first)
        ahead = [part for part in fetched if part.log in self._first]
        while others and not self.has_read(self._first_ends):
            ahead += await self._poll(self._first)
        if fetched and not any(map(self._lags, self._logs)):
            self._consumer.rest()
        return ahead + others

    async def reread(self, log: Log, start: int, end: int) -> AsyncIterator[list[Record]]:
        """The records in a range. One log's ranges must be asked for in rising order."""
        offset = attrgetter("offset")
        while True:
            records = self._unread.pop(log, [])
            first, last = (bisect_left(records, bound, key=offset) for bound in (start, end))
            if first < last:
                yield records[first:last]
            if self.offsets[log] >= end:
                self._unread[log] = records[last:]
                return
            self._unread[log] = [r for part in await self._poll([log]) for r in part.records]

    def _wanted(self) -> list[Log]:
        return [log for log in self._logs if log not in self.paused]

    def _lags(self, log: Log) -> bool:
        return self.offsets[log] < self.end_of(log)

    async def _gather(self, logs: Sequence[Log]) -> list[Fetched]:
        """A broker may give as little as one producer's batch, however many are waiting."""
        parts = {part.log: part for part in await self._poll(logs)}
        for _ in range(_MOST_POLLS):
            short = [log for log, part in parts.items() if self._lags(log) and _is_small(part)]
            self._consumer.only = short
            if not (short and (more := await self._poll(short))):
                break
            for log, _start, end, records in more:
                parts[log] = Fetched(log, parts[log].start, end, parts[log].records + records)
        self._consumer.only = ()
        return list(parts.values())

    async def _poll(self, logs: Sequence[Log]) -> list[Fetched]:
        new = [log for log in logs if log not in self._put_back]
        try:
            batches = await self._consumer.take(new, _PATIENCE_SECONDS * (len(new) == len(logs)))
        except OffsetOutOfRangeError as error:
            await self._skip_deleted(list(error.args[0]))
            return []
        fetched = []
        for log in logs:
            start, end = self.offsets[log], self._consumer.states[log].position
            if end > start:
                part = self._put_back.pop(log, None) or Fetched(
                    log, start, end, batches.get(log, [])
                )
                self.offsets[log] = part.end
                fetched.append(part)
        return fetched

    async def _skip_deleted(self, logs: list[Log]) -> None:
        ends = await self.ends(logs)
        for log, beginning in (await self._consumer.beginning_offsets(logs)).items():
            offset = self.offsets[log]
            if offset > ends[log]:
                raise RewoundError(log_name(log))
            if offset < beginning:
                self._lost.append((log, offset, beginning))
            self.offsets[log] = max(offset, beginning)
            self._consumer.seek(log, self.offsets[log])
