"""A fetched batch of records, JSON or Arrow, as one table whose rows can be traced back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import Rejection, arrow_schema, check_rows, kept_rows
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import DeadLetter
from gridwarden.streams.codecs import Record, arrow_records, json_records
from gridwarden.streams.codecs.origins import ROW_BITS, ROW_MASK, dead_letters, origins
from gridwarden.streams.topics import Stream, stream_of_change

_ARROW_MAGIC = arrow_records.STREAM_MAGIC, arrow_records.FILE_MAGIC


@dataclass
class Decoded:
    log: tuple[str, int]
    records: Sequence[Record]
    table: pa.Table
    places: np.ndarray
    """Each row's record, shifted by `ROW_BITS`, plus its row from 1 if that is an Arrow record."""
    dead_letters: list[DeadLetter] = field(default_factory=list)

    def traced(self, rows: np.ndarray) -> pa.Table:
        """These rows, with the columns that say where they came from."""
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
    stream: Stream, values: Sequence[bytes], positions: Sequence[int]
) -> tuple[pa.Table, np.ndarray, list[Rejection]]:
    tables, places = [arrow_schema(stream.model).empty_table()], [np.empty(0, np.int64)]
    rejections = []
    for position in positions:
        try:
            tables.append(arrow_records.read(stream.model, values[position]))
            first = (position << ROW_BITS) + 1
            places.append(np.arange(first, first + tables[-1].num_rows))
        except (OverflowError, InputError) as error:
            reason = "too_large" if isinstance(error, OverflowError) else "malformed"
            rejections.append(Rejection(position, reason, str(error)))
    return pa.concat_tables(tables).combine_chunks(), np.concatenate(places), rejections


def decode(stream: Stream, log: tuple[str, int], records: Sequence[Record]) -> Decoded:
    """Decode one partition's records. Whatever is not valid becomes a dead letter."""
    if stream.change_types:
        records = [record for record in records if stream_of_change(record.value or b"") is stream]
    values = [record.value or b"" for record in records]
    letters: list[DeadLetter] = []
    refused: list[Rejection] = []
    tables, places = [], []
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
        refused = [rejection for rejection in refused if rejection.position not in arrow]
    if arrow:
        table, arrow_places, unreadable = _read_arrow(stream, values, arrow)
        refused += unreadable
        if invalid := check_rows(stream.model, table):
            bad = np.array([rejection.position for rejection in invalid])
            letters += dead_letters(
                origins(table.take(bad), log, records, arrow_places[bad]), invalid
            )
            kept = kept_rows(table.num_rows, invalid)
            table, arrow_places = table.take(kept), arrow_places[kept]
        tables.append(table)
        places.append(arrow_places)
    if refused:
        whole = np.array([rejection.position << ROW_BITS for rejection in refused])
        letters += dead_letters(origins(None, log, records, whole), refused)
    return Decoded(log, records, *json_records.in_order(tables, places), letters)
