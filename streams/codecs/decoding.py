"""A fetched batch of records, JSON or Arrow, as one table whose rows can be traced back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import Rejection, arrow_schema
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import DeadLetter
from gridwarden.streams.codecs import Record, arrow_records, json_records
from gridwarden.streams.codecs.arrow_sizes import FILE_MAGIC, STREAM_MAGIC
from gridwarden.streams.codecs.origins import (
    ROW_BITS,
    ROW_MASK,
    dead_letters,
    invalid_rows,
    origins,
)
from gridwarden.streams.topics import Stream, stream_of_change

_ARROW_MAGIC = STREAM_MAGIC, FILE_MAGIC
PORTION_ROWS, PORTION_BYTES = 50_000, 16 * 2**20
"""Arrow records are unpacked until they have given as many. Kilobytes can hold 100,000 rows."""
_REFUSALS_IN_A_PORTION = 10  # each may have been unpacked first


@dataclass
class Decoded:
    log: tuple[str, int]
    records: Sequence[Record]
    table: pa.Table
    places: np.ndarray
    """Each row's record, shifted by `ROW_BITS`, plus its row from 1 if that is an Arrow record."""
    dead_letters: list[DeadLetter] = field(default_factory=list)
    rest: Sequence[Record] = ()
    """The records beyond one portion, which are still to be decoded."""

    def traced(self, rows: np.ndarray | None = None) -> pa.Table:
        """These rows, or all, with the columns that say where they came from."""
        if rows is None:
            return origins(self.table, self.log, self.records, self.places)
        return origins(self.table.take(rows), self.log, self.records, self.places[rows])

    def keyed(self, key: str) -> np.ndarray:
        """Mark the rows whose subject's events can be trusted to share this partition.

        A JSON record says so by its key. An Arrow record's key could speak for one row at most.
        """
        records, in_arrow = self.places >> ROW_BITS, self.places & ROW_MASK > 0
        keyed = np.zeros(len(records), bool)
        if not in_arrow.all():
            keys = pa.array([record.key for record in self.records], pa.binary())
            if in_arrow.any() or len(keys) != len(records):
                keys = keys.take(records)
            keyed = pc.equal(keys, self.table[key].cast(pa.binary())).fill_null(False).to_numpy()
        if in_arrow.any():
            promised = np.array([arrow_records.KEYED in dict(r.headers) for r in self.records])
            keyed = np.where(in_arrow, promised[records], keyed)
        return keyed


def _read_arrow(
    stream: Stream, values: Sequence[bytes], positions: Sequence[int], whole: bool
) -> tuple[pa.Table, np.ndarray, list[Rejection], int]:
    """Also returns how many of the values lie within the portion."""
    tables, places = [arrow_schema(stream.model).empty_table()], [np.empty(0, np.int64)]
    rejections, rows, size, taken = [], 0, 0, len(values)
    for position in positions:
        if not whole and (rows >= PORTION_ROWS or size >= PORTION_BYTES):
            taken = position
            break
        try:
            tables.append(table := arrow_records.read(stream.model, values[position]))
            first = (position << ROW_BITS) + 1
            places.append(np.arange(first, first + table.num_rows))
            rows, size = rows + table.num_rows, size + table.get_total_buffer_size()
        except (OverflowError, InputError) as error:
            reason = "too_large" if isinstance(error, OverflowError) else "malformed"
            rejections.append(Rejection(position, reason, str(error)))
            rows += PORTION_ROWS // _REFUSALS_IN_A_PORTION
    return pa.concat_tables(tables).combine_chunks(), np.concatenate(places), rejections, taken


def decode(
    stream: Stream, log: tuple[str, int], records: Sequence[Record], *, whole: bool = True
) -> Decoded:
    """Decode one partition's records, or a portion. Whatever is not valid becomes a dead letter."""
    if stream.change_types:
        records = [record for record in records if stream_of_change(record.value or b"") is stream]
    values = [record.value or b"" for record in records]
    letters: list[DeadLetter] = []
    refused: list[Rejection] = []
    tables, places, taken = [], [], len(records)
    if stream.takes_arrow and values and all(value.startswith(_ARROW_MAGIC) for value in values):
        arrow = list(range(len(values)))
    else:
        # Arrow records among JSON ones are rare, so they are looked for only among the refused.
        table, positions, refused = json_records.read(stream.model, values, stream.max_bytes)
        tables.append(table)
        places.append(positions << ROW_BITS)
        arrow = [
            position
            for position, *_ in refused
            if stream.takes_arrow and values[position].startswith(_ARROW_MAGIC)
        ]
        elsewhere = set(arrow)
        refused = [rejection for rejection in refused if rejection.position not in elsewhere]
    if arrow:
        table, arrow_places, unreadable, taken = _read_arrow(stream, values, arrow, whole)
        refused = [rejection for rejection in refused if rejection.position < taken] + unreadable
        if tables:
            within = int(np.searchsorted(places[0], taken << ROW_BITS))
            tables, places = [tables[0][:within]], [places[0][:within]]
        invalid, letters = invalid_rows(stream.model, table, log, records, arrow_places)
        if len(invalid):
            kept = np.delete(np.arange(table.num_rows), invalid)
            table, arrow_places = table.take(kept), arrow_places[kept]
        tables.append(table)
        places.append(arrow_places)
    if refused:
        firsts = np.array([rejection.position << ROW_BITS for rejection in refused])
        letters += dead_letters(origins(None, log, records, firsts), refused)
    table, merged = json_records.in_order(tables, places)
    return Decoded(log, records, table, merged, letters, records[taken:])
