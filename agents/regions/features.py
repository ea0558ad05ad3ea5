"""The columns that a cause or outage model may take, by name."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.agents.attributes import AttributeColumns, Column, numbers, texts, unpack
from gridwarden.agents.regions.atlas import Place
from gridwarden.agents.regions.windows import Forecast

_WHERE = ("", "neighbour_", "all_")
FAULT_WINDOWS = (
    *(f"{where}faults_{span}" for where in _WHERE for span in ("1h", "6h", "24h")),
    "quiet_hours",
)
OUTAGE_WINDOWS = (
    *(f"{where}outages_{span}" for where in _WHERE[:2] for span in ("1d", "7d", "28d")),
    "outage_rate",
)
CALENDAR = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}
SEASON_AND_TIME = "season_and_time"
OUTAGE_LOG_ODDS = "outage_log_odds"
LOG = "log_"
_SEASONS = ["winter"] * 2 + ["spring"] * 2 + ["summer"] * 4 + ["autumn"] * 3 + ["winter"]
_TIMES = ["night"] * 5 + ["morning"] * 5 + ["midday"] * 4 + ["afternoon"] * 6 + ["evening"] * 4
_SEASONS_AND_TIMES = [f"{season} {time}" for season in _SEASONS for time in _TIMES]


class Row(NamedTuple):
    """One event that was used."""

    position: int
    event_id: str
    region: str
    time: int
    start: int
    """The time that the calendar is read at: a fault's own, or when a forecast's period begins."""
    version: int
    place: Place
    windows: tuple[float, ...]
    weather: str
    forecast: Forecast | None = None
    settled: Sequence[tuple[Forecast, bool]] = ()


class Described:
    """One stream's part of a batch. `rows` must be complete before any column is read."""

    def __init__(self, table: pa.Table | None, window_names: tuple[str, ...]) -> None:
        self.attributes = AttributeColumns(table["attributes"]) if table else None
        self.rows: list[Row] = []
        self._window_names = window_names
        self.timezone: str | None = None
        """For the regions that have none of their own."""

    @cached_property
    def positions(self) -> np.ndarray:
        return np.array([row.position for row in self.rows], np.int64)

    @cached_property
    def windows(self) -> dict[str, np.ndarray]:
        values = np.array([row.windows for row in self.rows], float)
        return dict(zip(self._window_names, values.T, strict=True))

    def column(self, name: str) -> Column | None:
        """A derived feature, else the event's attribute, else that of its region's weather."""
        if name in self._window_names:
            return self.windows[name]
        if name == "region":
            return pa.array([row.region for row in self.rows], pa.string())
        if name == SEASON_AND_TIME:
            month, hour = (numbers(self.column(part), len(self.rows)) for part in ("month", "hour"))
            known = (month >= 1) & (month <= 12) & (hour >= 0) & (hour < 24)
            cell = np.where(known, (month // 1 - 1) * 24 + hour, 0).astype(int)
            return pa.array(_SEASONS_AND_TIMES).take(pa.array(cell, mask=~known))
        if name == OUTAGE_LOG_ODDS and "outage_rate" in self._window_names:
            return np.log(self.windows["outage_rate"] / (1 - self.windows["outage_rate"]))
        given = self._attribute(name)
        if name in CALENDAR:
            return _preferring(given, self._calendar(name))
        if name == "population":
            registered = np.array([row.place.population for row in self.rows], float)
            return np.where(np.isnan(registered), numbers(given, len(self.rows)), registered)
        if given is None and name.startswith(LOG):
            values = numbers(self.column(name.removeprefix(LOG)), len(self.rows))
            return np.log1p(np.where(values >= 0, values, np.nan))
        return given

    def _attribute(self, name: str) -> pa.Array | None:
        own = self.attributes.get(name) if self.attributes else None
        own = None if own is None else own.take(self.positions)
        if name in CALENDAR or (own is not None and not own.null_count):
            return own
        forecasts, which = self._weather
        values = [forecast.get(name) for forecast in forecasts]
        if not any(values):
            return own
        weather = pa.array(values, pa.string()).take(which)
        return weather if own is None else pc.coalesce(own, weather)

    @cached_property
    def _weather(self) -> tuple[list[dict[str, str]], np.ndarray]:
        distinct: dict[str, int] = {}
        which = [distinct.setdefault(row.weather, len(distinct)) for row in self.rows]
        return list(map(unpack, distinct)), np.array(which)

    def _calendar(self, part: str) -> np.ndarray:
        """Where no time zone is known, the date is taken in UTC and the hour is unknown."""
        values = np.full(len(self.rows), np.nan)
        for zone, (rows, local) in self._local_times.items():
            if zone or part != "hour":
                values[rows] = CALENDAR[part](local)
        return values

    @cached_property
    def _local_times(self) -> dict[str | None, tuple[list[int], pa.Array]]:
        by_zone: dict[str | None, list[int]] = {}
        for index, row in enumerate(self.rows):
            by_zone.setdefault(row.place.timezone or self.timezone, []).append(index)
        starts = np.array([row.start for row in self.rows])
        return {
            zone: (rows, pa.array(starts[rows], pa.timestamp("us", zone or "UTC")))
            for zone, rows in by_zone.items()
        }


def _preferring(given: pa.Array | None, derived: np.ndarray) -> Column:
    return derived if given is None else pc.coalesce(given, texts(derived, len(derived)))
