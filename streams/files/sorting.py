"""Put any number of events in order of time, in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.events.columns import microseconds
from gridwarden.events.errors import InputError

PLACE = "_place"
"""An int64 column that tells where each row came from, and so orders rows of one time."""

# A merge holds a round's rows and one page of each run.
_RUN_ROWS, _PAGE_ROWS, _ROUND_ROWS, _MOST_RUNS = 131_072, 1024, 65_536, 96
_BYTES_IN_MEMORY = 4 << 20

_Key = tuple[int, int]


def _joined(tables: list[pa.Table]) -> pa.Table:
    """A column that some tables lack is null in their rows."""
    return pa.concat_tables(tables, promote_options="default")


class _Page(NamedTuple):
    first: _Key
    rows: int
    offset: int
    size: int
    schema: pa.Schema


class _Keyed(NamedTuple):
    table: pa.Table
    times: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "_Keyed":
        return cls(table, microseconds(table["time"]), microseconds(table[PLACE]))

    def key(self, row: int) -> _Key:
        return int(self.times[row]), int(self.places[row])

    def in_order(self) -> bool:
        times, places = self.times, self.places
        level = (times[1:] == times[:-1]) & (places[1:] > places[:-1])
        return bool(((times[1:] > times[:-1]) | level).all())

    def ordered(self) -> "_Keyed":
        if self.in_order():
            return self
        order = np.lexsort((self.places, self.times))
        return _Keyed(self.table.take(order), self.times[order], self.places[order])

    def rows_before(self, key: _Key) -> int:
        start, end = np.searchsorted(self.times, [key[0], key[0] + 1])
        return int(start + np.searchsorted(self.places[start:end], key[1]))


class SortedSpill:
    """Takes tables, and gives their rows back by `time` and then `PLACE`.

    Rows wait in a nameless temporary file, as sorted runs of pages. Those that come in order are
    never sorted or merged.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._schemas: dict[pa.Schema, pa.Schema] = {}
        self._runs: list[list[_Page]] = []
        self._last: _Key | None = (-(2**63), 0)
        """The last row's key, for as long as all have come in order."""

    def __len__(self) -> int:
        return sum(page.rows for run in self._runs for page in run)

    def close(self) -> None:
        self._file.close()

    def add(self, tables: Iterable[pa.Table]) -> None:
        """Take all of the tables or, if their iterator raises, none."""
        runs: list[list[_Page]] = [[]]
        last, waiting = self._last, []
        for table in filter(len, tables):
            if last and (keyed := _Keyed.of(table)).in_order() and keyed.key(0) > last:
                runs[0] += self._write(keyed, len(table))
                last = keyed.key(-1)
                continue
            last = None
            waiting.append(table)
            if sum(map(len, waiting)) >= _RUN_ROWS:
                runs.append(self._write_run(waiting))
        if waiting:
            runs.append(self._write_run(waiting))
        if self._last and self._runs:
            self._runs[0] += runs.pop(0)
        self._runs += filter(None, runs)
        self._last = last

    def __iter__(self) -> Iterator[pa.Table]:
        while (excess := len(self._runs) - _MOST_RUNS) > 0:
            count = min(excess + 1, _MOST_RUNS)
            merged = map(_Keyed.of, self._merge(self._runs[:count]))
            run = [page for keyed in merged for page in self._write(keyed, _PAGE_ROWS)]
            self._runs = [*self._runs[count:], run]
        if len(self._runs) == 1 and self._last:
            return map(self._read, self._runs[0])
        return self._merge(self._runs)

    def _merge(self, runs: list[list[_Page]]) -> Iterator[pa.Table]:
        """Read pages in order of their first rows: whatever precedes the next page is final."""
        held: list[pa.Table] = []
        fresh = 0
        for page in sorted(chain.from_iterable(runs)):
            if fresh >= _ROUND_ROWS:
                keyed = _Keyed.of(_joined(held)).ordered()
                cut = keyed.rows_before(page.first)
                held, fresh = [keyed.table[cut:]], 0
                yield keyed.table[:cut]
            held.append(self._read(page))
            fresh += page.rows
        if held:
            yield _Keyed.of(_joined(held)).ordered().table

    def _write_run(self, waiting: list[pa.Table]) -> list[_Page]:
        keyed = _Keyed.of(_joined(waiting))
        waiting.clear()
        return self._write(keyed.ordered(), _PAGE_ROWS)

    def _write(self, keyed: _Keyed, page_rows: int) -> list[_Page]:
        pages, row = [], 0
        schema = self._schemas.setdefault(keyed.table.schema, keyed.table.schema)
        try:
            offset = self._file.seek(0, 2)
            for batch in keyed.table.combine_chunks().to_batches(page_rows):
                size = self._file.write(batch.serialize())
                pages.append(_Page(keyed.key(row), len(batch), offset, size, schema))
                row, offset = row + len(batch), offset + size
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot be sorted in {tempfile.gettempdir()}: {error.strerror}. "
                "Name a folder with more room in TMPDIR."
            ) from error
        return pages

    def _read(self, page: _Page) -> pa.Table:
        data = pa.allocate_buffer(page.size)
        self._file.seek(page.offset)
        self._file.readinto(data)
        return pa.Table.from_batches([pa.ipc.read_record_batch(data, page.schema)])


def abreast(
    streams: Mapping[str, Iterable[pa.Table]], sizes: Mapping[str, int]
) -> Iterator[dict[str, pa.Table]]:
    """Cut streams, each in order of time, at the same times into batches of about `sizes` rows.

    The events of one time stay together, however many they are. Empty tables are left out.
    """
    cursors = {name: _Cursor(tables) for name, tables in streams.items()}
    while any(cursor.has(1) for cursor in cursors.values()):
        cut = min(cursor.time_after(sizes[name]) for name, cursor in cursors.items())
        batch = {name: cursor.take_before(cut) for name, cursor in cursors.items()}
        yield {name: _joined(tables) for name, tables in batch.items() if tables}


class _Cursor:
    """The rows of a stream that have been fetched and not yet taken."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._tables = filter(len, tables)
        self._held: list[tuple[pa.Table, np.ndarray]] = []

    def has(self, rows: int) -> bool:
        while sum(len(times) for _, times in self._held) < rows:
            if (table := next(self._tables, None)) is None:
                return False
            self._held.append((table, microseconds(table["time"])))
        return True

    def time_after(self, rows: int) -> int:
        """A time with at most `rows` rows before it, unless more than those share the first."""
        if self.has(rows + 1):
            for _, times in self._held:
                if rows < len(times):
                    return int(max(times[rows], self._held[0][1][0] + 1))
                rows -= len(times)
        return 2**63 - 1

    def take_before(self, time: int) -> list[pa.Table]:
        taken = []
        while self.has(1) and self._held[0][1][0] < time:
            table, times = self._held.pop(0)
            cut = int(np.searchsorted(times, time))
            taken.append(table[:cut])
            if cut < len(times):
                self._held.insert(0, (table[cut:], times[cut:]))
        return taken
