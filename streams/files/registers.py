"""The long form, in which each row holds one register of a reading."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection, measurements
from gridwarden.streams.files.names import EXPORT, IGNORE, VAGUE, Match, Vocabulary
from gridwarden.streams.files.numbers import Wanted, read_numbers
from gridwarden.streams.files.sheet import Sheet, as_text, distinct
from gridwarden.streams.files.sorting import PLACE
from gridwarden.streams.files.units import scale

REGISTER, VALUE, RANK = "_register", "_value", "_rank"
"""A row's field, by position in `fields_of`; its value; and how sure its name is."""
PARTS = "_parts"
"""The places of all the rows that a reading was put together from."""


def fields_of(model: type[Event]) -> list[str]:
    return [*measurements(model), EXPORT]


def read_registers(
    sheet: Sheet, index: dict[str, int], vocabulary: Vocabulary, decimal: str | None
) -> tuple[dict[str, pa.Array], list[Rejection]]:
    """The columns REGISTER, VALUE and RANK, and the rows of registers that are not measurements."""
    count, fields = len(sheet.lines), fields_of(vocabulary.model)
    spellings, kinds = [], np.zeros(count, np.int64)
    for part in ("register", "phase", "unit"):
        cells = (
            sheet.table.column(index[part])
            if part in index
            else pa.chunked_array([pa.nulls(count)])
        )
        text, rows = distinct(as_text(cells))
        spellings.append((text.to_pylist(), np.asarray(rows)))
        kinds = kinds * len(text) + np.asarray(rows)

    register, rank = np.zeros(count, np.int8), np.zeros(count, np.int8)
    values, rejections = np.full(count, np.nan, np.float32), []
    order = np.argsort(kinds, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if count else []:
        name, phase, unit = (text[codes[rows[0]]] for text, codes in spellings)
        match = vocabulary.register(name, phase)
        sheet.conventions.seen(REGISTER, [name if match else None])
        if refusal := _refusal(vocabulary, match, f"{name} {phase}".strip()[:60], unit):
            rejections += [Rejection(row, *refusal) for row in rows.tolist()]
            continue
        assert match
        cells = pa.table({name: sheet.table.column(index["value"]).take(rows)})
        own = sheet.with_cells(cells, sheet.lines[rows])
        wanted = Wanted(vocabulary.unit(match.field), unit or match.unit, pa.float32())
        values[rows] = np.asarray(read_numbers(own, {0: wanted}, decimal)[0].values)
        register[rows], rank[rows] = fields.index(match.field), match.rank
    columns = {REGISTER: register, VALUE: values, RANK: rank}
    return {name: pa.array(column) for name, column in columns.items()}, rejections


def _refusal(
    vocabulary: Vocabulary, match: Match | None, name: str, unit: str
) -> tuple[str, str] | None:
    if match and match.field == IGNORE:
        return "ignored", f"--map leaves out the register {name!r}"
    if not match or match.field not in fields_of(vocabulary.model):
        return "ignored", f'{name!r} is no known measurement; --map "{name}=FIELD" would name it'
    expected = vocabulary.unit(match.field)
    if expected and unit.strip("-") and not scale(unit, expected):
        return "malformed", f"{name}: {unit[:20]!r} cannot be converted to {expected}"
    return None


def fold(table: pa.Table, model: type[Event]) -> tuple[pa.Table, list[Rejection]]:
    """Make one reading of each meter's registers at one time, and add the column PARTS.

    Whole readings among the rows stay as they are. Rejections are by place.
    """
    if REGISTER not in table.column_names or not table:
        return table, []
    fields, places = fields_of(model), np.asarray(table[PLACE])
    register = np.asarray(table[REGISTER].fill_null(-1))
    values, rank = np.asarray(table[VALUE]), np.asarray(table[RANK].fill_null(0))
    meters, times = _codes(table["meter_id"]), _codes(table["time"])
    whole = register < 0
    keys = np.where(whole, -1 - np.arange(len(table)), times * len(table) + meters)
    readings = _codes(pa.chunked_array([keys]))

    # Of one field's rows, a number counts before a blank, then the surer name, then the first.
    cells = readings * (len(fields) + 1) + register + 1
    order = np.argsort(cells * 8 + np.isnan(values) * 4 + rank, kind="stable")
    leads = np.diff(cells[order], prepend=-1) != 0
    winners = order[leads]
    rivals = winners[np.cumsum(leads) - 1]
    conflicts = (values[order] != values[rivals]) & ~np.isnan(values[order])
    rejections = [
        Rejection(
            int(places[row]),
            "conflict",
            f"{fields[register[row]]} is {values[rival]:g} in another row of this meter and time",
        )
        for row, rival in zip(order[conflicts], rivals[conflicts], strict=True)
    ]

    parts = order[~conflicts]
    starts = np.flatnonzero(np.diff(readings[parts], prepend=-1, append=-1)).astype(np.int32)
    folded = table.drop_columns([REGISTER, VALUE, RANK]).take(
        np.minimum.reduceat(parts, starts[:-1])
    )
    winners = winners[~whole[winners]]
    grid = np.full((len(fields), len(folded)), np.nan, np.float32)
    grid[register[winners], readings[winners]] = values[winners]
    *measured, export = grid
    if "p_kw" in fields:
        imported = np.zeros(len(folded), bool)
        powers = winners[register[winners] == fields.index("p_kw")]
        imported[readings[powers]] = rank[powers] == VAGUE
        measured[fields.index("p_kw")] -= np.where(imported, np.nan_to_num(export), 0)
    columns = dict(zip(folded.column_names, folded.columns, strict=True))
    for name, numbers in zip(fields, measured, strict=False):
        column = pa.array(numbers, mask=np.isnan(numbers))
        columns[name] = pc.coalesce(columns[name], column) if name in columns else column
    return pa.table(columns | {PARTS: pa.ListArray.from_arrays(starts, places[parts])}), rejections


def _codes(column: pa.ChunkedArray) -> np.ndarray:
    """A number for each distinct value, in order of first appearance."""
    return np.asarray(pc.dictionary_encode(column.combine_chunks()).indices, np.int64)
