"""Make one reading of the rows that each hold a register or a phase of it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection
from gridwarden.streams.files.phases import PHASE, join_phases
from gridwarden.streams.files.registers import RANK, REGISTER, VALUE, join_registers
from gridwarden.streams.files.sorting import PLACE

PARTS = "_parts"
"""The places of all the rows that a reading was put together from."""
_MARKS = {REGISTER, VALUE, RANK, PHASE}


def fold(table: pa.Table, model: type[Event]) -> tuple[pa.Table, list[Rejection]]:
    """Join the rows of each meter and time, and add the column PARTS.

    Whole readings among the rows stay as they are. Rejections are by place.
    """
    marks = list(_MARKS.intersection(table.column_names))
    if not (marks and table):
        return table, []
    partial = np.any([table[name].is_valid() for name in marks], axis=0)
    keys = _codes(table["time"]) * len(table) + _codes(table["meter_id"])
    readings = _codes(pa.chunked_array([np.where(partial, keys, -1 - np.arange(len(table)))]))
    joins = [join_phases(table, readings)] if PHASE in marks else []
    joins += [join_registers(table, readings, model)] if REGISTER in marks else []

    parts = np.delete(np.arange(len(table)), np.concatenate([rows for _, rows, _ in joins]))
    parts = parts[np.argsort(readings[parts], kind="stable")]
    starts = np.flatnonzero(np.diff(readings[parts], prepend=-1, append=-1)).astype(np.int32)
    firsts = parts[starts[:-1]]
    folded = table.drop_columns(marks).take(firsts)
    columns = dict(zip(folded.column_names, folded.columns, strict=True))
    joined: dict[str, np.ndarray] = {}
    for values, _, _ in joins:
        for name, numbers in values.items():
            joined[name] = np.where(np.isnan(numbers), joined.get(name, numbers), numbers)
    for name, numbers in joined.items():
        column = pa.array(numbers, pa.float32(), mask=np.isnan(numbers))
        columns[name] = pc.if_else(partial[firsts], column, columns.get(name))
    columns[PARTS] = pa.ListArray.from_arrays(starts, np.asarray(table[PLACE])[parts])
    return pa.table(columns), [bad for _, _, rejections in joins for bad in rejections]


def _codes(column: pa.ChunkedArray) -> np.ndarray:
    """A number for each distinct value, in order of first appearance."""
    return np.asarray(pc.dictionary_encode(column.combine_chunks()).indices, np.int64)
