"""The form in which each row holds one phase of a reading."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import Rejection
from gridwarden.streams.files.names import phase_named
from gridwarden.streams.files.sheet import Sheet, as_text, distinct, quoted
from gridwarden.streams.files.sorting import PLACE
from gridwarden.streams.files.spellings import PHASES

PHASE = "_phase"
"""A row's position in PHASES. Its voltage and current stand under `ua` and `ia` until joined."""
_QUANTITIES = "ua", "ia", "p_kw", "pf"
_NEUTRAL, _TOTAL = PHASES.index("neutral"), PHASES.index("total")
_WATCHED_METERS = 1000


def read_phases(
    sheet: Sheet, cells: pa.ChunkedArray, meters: pa.ChunkedArray
) -> tuple[dict[str, pa.Array], list[Rejection]]:
    """The column PHASE, unless the cells only say which phase each meter is connected to."""
    spellings, rows = distinct(as_text(cells))
    phases = np.array(list(map(phase_named, spellings.to_pylist())), np.int8)[np.asarray(rows)]
    conventions = sheet.conventions
    watched = conventions.seen((PHASE, "meters"))
    fresh = meters.unique()[: _WATCHED_METERS - len(watched)].to_pylist()
    watched = conventions.seen((PHASE, "meters"), fresh)
    met = conventions.seen(PHASE)
    for phase in range(_NEUTRAL):
        own = meters.filter(phases == phase).unique().to_pylist()
        met = conventions.seen(PHASE, [(meter, phase) for meter in watched.intersection(own)])
    if not conventions.choose(PHASE, len(met) > len(dict(met))):
        return {}, []
    return {PHASE: pa.array(phases)}, [
        Rejection(row, "ignored", f"{quoted(cells, row)} is no phase, such as A, L1, N or Total")
        for row in np.flatnonzero(phases < 0).tolist()
    ]


def join_phases(
    table: pa.Table, readings: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray, list[Rejection]]:
    """The values of each of the numbered `readings`, and the rows that contradict earlier ones."""
    rows = np.flatnonzero(table[PHASE].is_valid())
    phases, owners = np.asarray(table[PHASE].drop_null()), readings[rows]
    blank = pa.nulls(len(table), pa.float32())
    columns = (table[name] if name in table.column_names else blank for name in _QUANTITIES)
    values = np.array([pc.fill_null(column, np.nan) for column in columns], np.float32)[:, rows]
    firsts = np.unique(owners * len(PHASES) + phases, return_index=True)[1]
    grid = np.full((len(_QUANTITIES), len(PHASES), readings.max() + 1), np.nan, np.float32)
    grid[:, phases[firsts], owners[firsts]] = values[:, firsts]
    differing = ((values != grid[:, phases, owners]) & ~np.isnan(values)).any(axis=0)
    rejections = [
        Rejection(place, "conflict", "another row has other values for this meter, time and phase")
        for place in np.asarray(table[PLACE])[rows[differing]].tolist()
    ]

    volts, amps, powers, factors = grid
    loads = (volts * np.abs(amps))[:_NEUTRAL]
    with np.errstate(invalid="ignore"):
        factor = np.where(loads > 0, loads * factors[:_NEUTRAL], 0).sum(0) / np.nansum(loads, 0)
    given = np.zeros(powers.shape, bool)
    given[phases, owners] = True
    power = np.where(given, powers, 0)[:_NEUTRAL].sum(0)
    power[~given[:_NEUTRAL].any(0)] = np.nan
    joined = dict(zip(("ua", "ub", "uc"), volts, strict=False))
    joined |= zip(("ia", "ib", "ic", "i_neutral"), amps, strict=False)
    for name, total, summed in (("p_kw", powers[_TOTAL], power), ("pf", factors[_TOTAL], factor)):
        joined[name] = np.where(np.isnan(total), summed, total)
    return joined, rows[differing], rejections
