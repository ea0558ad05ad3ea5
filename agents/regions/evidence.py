"""What verdicts on faults and on forecasts both show: their inputs, and what these lacked."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

from gridwarden.agents.attributes import Column, Inputs, Model, numbers, rows_of
from gridwarden.agents.regions.features import LOG, OUTAGE_LOG_ODDS, SEASON_AND_TIME, Described, Row
from gridwarden.events.base import from_microseconds

_RESTATED = ("region", OUTAGE_LOG_ODDS, SEASON_AND_TIME)


class Evidence:
    def __init__(self, model: Model, described: Described, inputs: Inputs) -> None:
        self._described, self._inputs = described, inputs
        regional = [each for _, each in model.used if each.name.lower() == "region"]
        learned = {name.lower() for each in regional for name in each.categories or ()}
        self._missing, self.unfamiliar = [], []
        for row, (absent, new) in zip(described.rows, inputs.gaps(_RESTATED), strict=True):
            registered = row.place.registered
            self._missing.append(_missing(registered, absent, new))
            known = registered or row.region.lower() in learned
            self.unfamiliar.append(bool(new) or not known or 3 * len(absent) > len(model.used))

    unfamiliar: list[bool]
    """For each row, whether its region, a category or over a third of its inputs is unknown."""

    def of(self, i: int) -> dict[str, Any]:
        return {
            "missing": list(self._missing[i]),
            "neighbours": list(self._described.rows[i].place.neighbours),
            "features": self._features[i],
        }

    def all(self) -> Iterator[tuple[Row, datetime, dict[str, Any]]]:
        rows = self._described.rows
        times = {time: from_microseconds(time) for time in {row.time for row in rows}}
        for i, row in enumerate(rows):
            yield row, times[row.time], self.of(i)

    @cached_property
    def _features(self) -> list[dict[str, Any]]:
        shown: dict[str, Column] = dict(self._described.windows)
        for name, column in self._inputs.columns.items():
            plain = name.removeprefix(LOG)
            if plain != name and (source := self._described.column(plain)) is not None:
                name, column = plain, numbers(source, len(column))
            if name not in _RESTATED:
                shown.setdefault(name, column)
        return rows_of(shown)


@lru_cache(1024)
def _missing(registered: bool, absent: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    return (
        *([] if registered else ["the region's entry in the map"]),
        *(_SOURCES.get(name, name.removeprefix(LOG)) for name in absent),
        *(f"a {name} that the model knows" for name in new),
    )


_SOURCES = {
    "hour": "hour, which needs a time zone",
    "outage_rate": "outage_rate, which needs two weeks of history",
}
