"""Features derived from a user's columns, by the code that derives them from live events."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.agents.attributes import numbers
from gridwarden.agents.equipment import history as equipment
from gridwarden.agents.meters.features import FEATURES as METER_FEATURES
from gridwarden.agents.meters.history import MeterHistory
from gridwarden.agents.regions.features import CALENDAR, LOG, OUTAGE_LOG_ODDS, Described
from gridwarden.agents.regions.history import CHANGES, FAULTS, WEATHER, RegionHistory
from gridwarden.agents.timeline import LATE
from gridwarden.events.base import Event
from gridwarden.events.columns import ATTRIBUTES, arrow_schema, measurements, to_table
from gridwarden.events.equipment import EquipmentSample
from gridwarden.events.readings import Reading
from gridwarden.events.regions import Fault, Region, RegionChange, Weather
from gridwarden.models.gas import GAS_FEATURES, GASES, gas_features
from gridwarden.streams.files.sheet import as_text

Edges = tuple[tuple[str, str], ...]
_MOST_CONFLICTS = 0.1


@dataclass(frozen=True)
class Context:
    """What makes a table's rows events."""

    times: pa.ChunkedArray | None = None
    """In the user's time zone."""
    subjects: pa.ChunkedArray | None = None
    """Meters, regions or assets."""
    edges: Edges = ()
    lead_hours: pa.ChunkedArray | None = None
    n_outages: pa.ChunkedArray | None = None
    had_outage: pa.Array | None = None


def as_given(table: pa.Table, context: Context) -> pa.Table:
    return table


def for_meters(table: pa.Table, context: Context) -> pa.Table:
    numeric = _numeric(table)
    if context.times is None or not numeric.keys() & {"ua", "ub", "uc"}:
        return table
    if context.subjects is None:
        context = replace(context, subjects=pa.chunked_array([pa.repeat("meter", len(table))]))
    given = {name: numeric[name] for name in measurements(Reading) if name in numeric}
    events, rows = _events(Reading, context, meter_id=context.subjects, **given)
    seen = MeterHistory().describe(events)
    if (seen.admissions["status"] > LATE).mean() > _MOST_CONFLICTS:
        return table  # Many rows share a meter and a time, so these are not meters' histories.
    return _with(table, dict(zip(METER_FEATURES, seen.features.T, strict=True)), rows)


def for_causes(table: pa.Table, context: Context) -> pa.Table:
    table = _with_calendar(table, context.times, ("month", "hour"), pa.float64())
    if context.times is None or context.subjects is None:
        return table
    ids = pa.array(np.arange(len(table))).cast(pa.string())
    events, rows = _events(Fault, context, region=context.subjects, fault_id=ids)
    faults = RegionHistory().describe(_map(context.edges) | {FAULTS: events}).faults
    return _with(table, _windows(faults, context.edges), rows[faults.positions])


def for_outages(table: pa.Table, context: Context) -> pa.Table:
    starts = context.times
    if starts is not None and context.lead_hours is not None:
        lead = pc.round(pc.multiply(context.lead_hours.fill_null(0), 3600e6)).cast(pa.int64())
        starts = pc.add(starts, lead.cast(pa.duration("us")))
    table = _with_calendar(table, starts, ("month", "weekday"), pa.string())
    if context.times is None or context.subjects is None:
        return table
    counted = context.n_outages is not None
    outages = context.n_outages if counted else context.had_outage
    given = {"region": context.subjects, "lead_hours": context.lead_hours, "n_outages": outages}
    events, rows = _events(Weather, context, **given)
    weather = RegionHistory().describe(_map(context.edges) | {WEATHER: events}).weather
    if 2 * len(weather.rows) <= len(events):
        return table  # A region has several rows for one time, so these are not its forecasts.
    # Live windows count faults, and a label of yes or no can stand for no more than a day's.
    lags = [name for name in _windows(weather, context.edges) if name != "outage_rate"]
    names = [
        "outage_rate",
        OUTAGE_LOG_ODDS,
        *(LOG + name for name in lags[: None if counted else 1]),
    ]
    columns = {name: numbers(weather.column(name), len(weather.rows)) for name in names}
    return _with(table, columns, rows[weather.positions])


def for_equipment(table: pa.Table, context: Context) -> pa.Table:
    numeric = _numeric(table)
    if set(GASES) <= set(numeric):
        ratios = gas_features(np.column_stack([numeric[gas].to_numpy() for gas in GASES]))
        new = {n: each for n, each in zip(GAS_FEATURES, ratios.T, strict=True) if n not in numeric}
        table = _with(table, new, np.arange(len(table)))
    if context.times is None or context.subjects is None or not numeric:
        return table
    ids = pa.array(np.arange(len(table))).cast(pa.string())
    given = {"event_id": ids, "asset_id": context.subjects, "attributes": _as_attributes(numeric)}
    events, rows = _events(EquipmentSample, context, **given)
    attributes, samples, _ = equipment.EquipmentHistory().admit(events)
    if not any(sample.earlier for sample in samples):
        return table
    described = equipment.Described(attributes, samples)
    names = [name + equipment.PER_DAY for name in numeric]
    trends = {name: described.numbers(name) for name in names if name not in numeric}
    return _with(table, trends, rows[[sample.position for sample in samples]])


def _numeric(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {f.name.lower(): table[f.name] for f in table.schema if f.type == "double"}


def _with_calendar(
    table: pa.Table, times: pa.ChunkedArray | None, parts: tuple[str, ...], kind: pa.DataType
) -> pa.Table:
    """Add the parts of the local time that the table lacks, as numbers or as categories."""
    present = {name.lower() for name in table.column_names}
    for part in parts:
        if times is not None and part not in present:
            table = table.append_column(part, CALENDAR[part](times).cast(kind))
    return table


def _events(
    model: type[Event], context: Context, **columns: pa.Array
) -> tuple[pa.Table, np.ndarray]:
    """The rows that have a time and a subject, as events in order of time; and where each was."""
    assert context.times is not None
    assert context.subjects is not None
    schema, count = arrow_schema(model), len(context.times)
    given = {name: each for name, each in columns.items() if each is not None}
    given["time"] = context.times
    table = pa.table([given.get(f.name, pa.nulls(count, f.type)) for f in schema], schema.names)
    rows = np.asarray(pc.array_sort_indices(context.times))
    rows = rows[np.asarray(pc.and_(context.times.is_valid(), context.subjects.is_valid()))[rows]]
    return table.cast(schema).take(rows), rows


def _as_attributes(columns: dict[str, pa.ChunkedArray]) -> pa.Array:
    cells = zip(*(as_text(column).to_pylist() for column in columns.values()), strict=True)
    pairs = [[pair for pair in zip(columns, row, strict=True) if pair[1]] for row in cells]
    return pa.array(pairs, ATTRIBUTES)


def _map(edges: Edges) -> dict[str, pa.Table]:
    regions = tuple(Region(name=name) for name in {end: 0 for edge in edges for end in edge})
    changes = [RegionChange(regions=regions, edges=edges)] if edges else []
    return {CHANGES: to_table(RegionChange, changes)}


def _windows(described: Described, edges: Edges) -> dict[str, np.ndarray]:
    windows = described.windows if described.rows else {}
    return {n: each for n, each in windows.items() if edges or not n.startswith("neighbour")}


def _with(table: pa.Table, columns: dict[str, np.ndarray], rows: np.ndarray) -> pa.Table:
    """Add values for these rows. As when serving, they take the place of the user's namesakes."""
    table = table.drop_columns([name for name in table.column_names if name.lower() in columns])
    for name, values in columns.items():
        column = np.full(len(table), np.nan)
        column[rows] = values
        table = table.append_column(name, pa.array(column, from_pandas=True))
    return table
