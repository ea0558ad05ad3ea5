"""A recording's events in order of event time, with each change where it arrived among them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gridwarden.events.adoptions import Adoption
from gridwarden.events.columns import arrow_schema, to_events
from gridwarden.events.errors import InputError
from gridwarden.streams.codecs.origins import PARTITION, POSITION, SENT
from gridwarden.streams.files.sorting import PLACE, SortedSpill, abreast
from gridwarden.streams.recording import changes
from gridwarden.streams.recording.folder import ORIGINS, UNUSABLE, is_event_stream, read_manifest
from gridwarden.streams.recording.span import Span
from gridwarden.streams.topics import ADOPTIONS, ALL_STREAMS, STREAMS

_BULK_ROWS, _OTHER_ROWS = 32_768, 2_000
_COUNTER_BITS = 21


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _tables(name: str, path: Path) -> Iterator[pa.Table]:
    """Optional fields that are newer than the recording are unknown."""
    model = ALL_STREAMS[name].model
    schema = pa.unify_schemas([arrow_schema(model), ORIGINS])
    required = [field for field, info in model.model_fields.items() if info.is_required()]
    with _opened(path) as file:
        known = file.schema_arrow.names
        if missing := [field for field in (*required, *ORIGINS.names) if field not in known]:
            raise InputError(f"{path} is not part of a recording: it has no column {missing[0]}")
        for number in range(file.num_row_groups):
            rows = file.read_row_group(number, use_threads=False)
            columns = [rows[f.name] if f.name in known else pa.nulls(len(rows)) for f in schema]
            yield pa.table(columns, schema=schema)


class Recording:
    """Its tables have the columns of `ORIGINS` after their stream's own. Close it after use."""

    def __init__(self, folder: Path, span: Span) -> None:
        self.folder, self.manifest, self._span = folder, read_manifest(folder), span
        self._events: dict[str, SortedSpill] = {}
        self._changes: dict[str, changes.Placed] = {}
        self._count = 0

    def close(self) -> None:
        for spill in self._events.values():
            spill.close()

    def load(self, progress: Callable[[float], None]) -> None:
        """Read and sort everything, so that damage shows before the first batch."""
        # Events are listed first, because a recorder may still be adding parts.
        parts = [(n, path) for n in filter(is_event_stream, STREAMS) for path in self._paths(n)]
        for done, (name, path) in enumerate(parts):
            progress(done / len(parts))
            tables = _tables(name, path)
            self.add(name, (table.filter(self._span.holds(table)) for table in tables))
        end = min(self._span.end, Span(until=self.manifest.until).end)
        for name, stream in STREAMS.items():
            if stream.change_types and self._paths(name):
                self._changes[name] = changes.placed(stream, self._whole(name), self._events, end)

    def add(self, name: str, tables: Iterable[pa.Table]) -> None:
        self._events.setdefault(name, SortedSpill()).add(map(self._with_places, tables))

    def _with_places(self, table: pa.Table) -> pa.Table:
        """Events of one time keep the order in which they were sent."""
        counter = np.arange(self._count, self._count + len(table)) % 2**_COUNTER_BITS
        self._count += len(table)
        sent = table[SENT].to_numpy().clip(0, 2 ** (63 - _COUNTER_BITS) - 1)
        table = table.set_column(table.schema.get_field_index(SENT), SENT, pa.array(sent))
        return table.append_column(PLACE, pa.array(sent << _COUNTER_BITS | counter))

    @property
    def rows(self) -> dict[str, int]:
        """By stream, how many the batches will hold."""
        counts = {name: len(each.table) for name, each in self._changes.items()}
        counts |= {name: len(spill) for name, spill in self._events.items()}
        return {name: count for name, count in counts.items() if count}

    def adoptions(self) -> list[Adoption]:
        if not self._paths(ADOPTIONS.name):
            return []
        order = [(PARTITION, "ascending"), (POSITION, "ascending")]
        return to_events(Adoption, self._whole(ADOPTIONS.name).sort_by(order))

    def unusable(self) -> Iterator[pa.Table]:
        """With the fields of a `DeadLetter`, and `stream`."""
        for path in self._paths(UNUSABLE):
            with _opened(path) as file:
                table = file.read()
            yield table

    def batches(self) -> Iterator[Mapping[str, pa.Table]]:
        """Within a batch, changes precede events."""
        sizes = {n: _BULK_ROWS if STREAMS[n].takes_arrow else _OTHER_ROWS for n in self._events}
        return changes.among(self._changes, abreast(self._events, sizes))

    def _paths(self, name: str) -> list[Path]:
        return sorted((self.folder / name).glob("[0-9]*.parquet"))

    def _whole(self, name: str) -> pa.Table:
        return pa.concat_tables(t for path in self._paths(name) for t in _tables(name, path))
