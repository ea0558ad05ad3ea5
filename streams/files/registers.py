"""The long form, in which each row holds one register of a reading."""

import numpy as np
import pyarrow as pa

from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection, measurements
from gridwarden.streams.files.names import IGNORE, VAGUE, Match, Vocabulary
from gridwarden.streams.files.numbers import Wanted, read_numbers
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.sheet import Sheet, as_text, distinct
from gridwarden.streams.files.sorting import PLACE
from gridwarden.streams.files.spellings import EXPORT
from gridwarden.streams.files.units import scale

REGISTER, VALUE, RANK = "_register", "_value", "_rank"
"""A row's field, by position in `fields_of`; its value; and how sure its name is."""


def fields_of(model: type[Event]) -> list[str]:
    return [*measurements(model), EXPORT]


def read_registers(
    sheet: Sheet, index: dict[str, int], vocabulary: Vocabulary, options: FileOptions
) -> tuple[dict[str, pa.ChunkedArray], list[Rejection]]:
    """The columns REGISTER, VALUE and RANK, and the rows of registers that are not measurements.

    Where no column names the meter, tags may, and then `meter_id` is among the columns.
    """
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
    devices = np.full(count, None)
    order = np.argsort(kinds, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if count else []:
        name, phase, unit = (text[codes[rows[0]]] for text, codes in spellings)
        device, ending = ("", name) if "meter_id" in index else vocabulary.tag(name)
        match = vocabulary.register(ending, phase)
        sheet.conventions.seen(REGISTER, [name, ending] if match else [None])
        if refusal := _refusal(vocabulary, match, f"{name} {phase}".strip()[:60], unit):
            rejections += [Rejection(row, *refusal) for row in rows.tolist()]
            continue
        assert match
        devices[rows] = device or None
        cells = pa.table({name: sheet.table.column(index["value"]).take(rows)})
        own = sheet.with_cells(cells, sheet.lines[rows])
        wanted = Wanted(vocabulary.unit(match.field), unit or match.unit, pa.float32())
        values[rows] = np.asarray(read_numbers(own, {0: wanted}, options.decimal)[0].values)
        register[rows], rank[rows] = fields.index(match.field), match.rank
    columns = {REGISTER: register, VALUE: values, RANK: rank}
    columns |= {"meter_id": devices} if devices.any() and not options.meter_id else {}
    return {name: pa.chunked_array([column]) for name, column in columns.items()}, rejections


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


def join_registers(
    table: pa.Table, readings: np.ndarray, model: type[Event]
) -> tuple[dict[str, np.ndarray], np.ndarray, list[Rejection]]:
    """The values of each of the numbered `readings`, and the rows that contradict others."""
    fields, rows = fields_of(model), np.flatnonzero(table[REGISTER].is_valid())
    register, values, rank = (np.asarray(table[n].drop_null()) for n in (REGISTER, VALUE, RANK))
    owners, places = readings[rows], np.asarray(table[PLACE])[rows]

    # Of one field's rows, a number counts before a blank, then the surer name, then the first.
    cells = owners * len(fields) + register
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

    grid = np.full((len(fields), readings.max() + 1), np.nan, np.float32)
    grid[register[winners], owners[winners]] = values[winners]
    joined = dict(zip(fields, grid, strict=True))
    export = np.nan_to_num(joined.pop(EXPORT))
    if "p_kw" in joined:
        imports = winners[(register[winners] == fields.index("p_kw")) & (rank[winners] == VAGUE)]
        joined["p_kw"][owners[imports]] -= export[owners[imports]]
    return joined, rows[order[conflicts]], rejections
