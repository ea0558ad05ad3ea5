"""From faults, forecasts and map changes to features. Serving and training both come here."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.agents.arrivals import DAY, HOUR, Arrivals, Clock, Gate
from gridwarden.agents.attributes import AttributeColumns, digest
from gridwarden.agents.episodes import Codec
from gridwarden.agents.processor import Batch
from gridwarden.agents.regions.atlas import Atlas
from gridwarden.agents.regions.features import FAULT_WINDOWS, OUTAGE_WINDOWS, Described, Row
from gridwarden.agents.regions.windows import PERIOD, YEAR, Forecast, Log, Region, counts
from gridwarden.agents.timeline import LATENESS, SECOND
from gridwarden.events.base import from_microseconds
from gridwarden.events.columns import Rejection, microseconds, to_events
from gridwarden.events.errors import InputError
from gridwarden.events.regions import MOST_REGIONS, RegionChange

CHANGES, FAULTS, WEATHER = "regions", "faults", "weather"
_FAULT_SPANS = HOUR, 6 * HOUR, DAY
_OUTAGE_SPANS = DAY, 7 * DAY, 28 * DAY
_FEWEST_DAYS_FOR_A_RATE = 14
_MOST_REPORTED = 1_000
_LONGEST_TRUSTED_GAP = 2 * DAY


@dataclass(slots=True)
class _Memory:
    regions: dict[str, Region] = field(default_factory=dict)
    everywhere: Log = field(default_factory=Log)
    clock: Clock = field(default_factory=Clock)
    faults: Arrivals = field(default_factory=Arrivals)
    forecasts: Arrivals = field(default_factory=Arrivals)


_MEMORY, _CHANGES = Codec(_Memory), Codec(list[tuple[RegionChange, int]])


class Step(NamedTuple):
    """An event that was used, and the time that both it and the feed have reached."""

    is_fault: bool
    row: int
    now: int
    clock_returned: bool


@dataclass
class Description:
    faults: Described
    weather: Described
    steps: list[Step]
    gate: Gate
    changed: set[str]
    """The regions whose entry in the map changed."""


class RegionHistory:
    """`lateness` is in seconds."""

    def __init__(self, lateness: float = LATENESS) -> None:
        self.atlas, self.allowance = Atlas(), round(lateness * SECOND)
        self._memory = _Memory()

    def describe(self, batch: Batch) -> Description:
        """Changes come first. Then the streams are merged by time, each keeping its own order."""
        gate, memory, steps = Gate(self.allowance), self._memory, []
        changed = self._change(batch[CHANGES], gate) if batch.get(CHANGES) else set()
        faults = Described(batch.get(FAULTS), FAULT_WINDOWS)
        weather = Described(batch.get(WEATHER), OUTAGE_WINDOWS)
        streams = [
            _events(batch[name], described.attributes, name == FAULTS)
            for name, described in ((WEATHER, weather), (FAULTS, faults))
            if described.attributes
        ]
        for time, is_fault, *event in heapq.merge(*streams):
            row = (self._fault if is_fault else self._forecast)(gate, time, *event)
            if row:
                rows = faults.rows if is_fault else weather.rows
                returned = memory.clock.advance(time, self.allowance)
                steps.append(Step(is_fault, len(rows), min(memory.clock.now, time), returned))
                rows.append(row)
        return Description(faults, weather, steps, gate, changed)

    def __contains__(self, region: str) -> bool:
        return region in self._memory.regions

    def state(self) -> dict[str, np.ndarray]:
        return {"memory": _MEMORY.dump(self._memory), "atlas": _CHANGES.dump(self.atlas.accepted)}

    def restore(self, memory: np.ndarray, atlas: np.ndarray) -> None:
        self._memory, self.atlas = _MEMORY.load(memory), Atlas()
        for change, now in _CHANGES.load(atlas):
            self.atlas.apply(change, now)

    def _change(self, table: pa.Table, gate: Gate) -> set[str]:
        changed = set[str]()
        for position, change in enumerate(to_events(RegionChange, table)):
            try:
                regions = self.atlas.apply(change, self._memory.clock.now)
            except InputError as error:
                gate.reject(CHANGES, Rejection(position, "invalid_change", str(error)))
                continue
            gate.repeats[CHANGES] += not regions
            changed |= regions
        return changed

    def _region(self, name: str, time: int) -> Region:
        regions = self._memory.regions
        if name not in regions:
            if len(regions) == 2 * MOST_REGIONS:
                # Only names that the map lacks can be this many. The longest quiet ones go.
                strays = [each for each in regions if not self.atlas.at(each, time)[1].registered]
                strays.sort(key=lambda each: regions[each].fault_clock.now)
                for stray in strays[: MOST_REGIONS // 2]:
                    del regions[stray]
            regions[name] = Region(time)
        return regions[name]

    def _fault(
        self, gate: Gate, time: int, position: int, name: str, packed: str, fault_id: str
    ) -> Row | None:
        memory = self._memory
        regions = memory.regions
        region = regions.get(name) or self._region(name, time)
        fingerprint, clock = digest(f"{time} {name} {packed}"), region.fault_clock
        if not gate.admits(FAULTS, position, memory.faults, fault_id, fingerprint, clock, time):
            return None
        version, place = self.atlas.at(name, time)
        log, everywhere = region.faults, memory.everywhere
        next_door = [regions[each].faults for each in place.neighbours if each in regions]
        earlier = bisect_left(log.times, time)
        quiet = min(time - log.times[earlier - 1], 7 * DAY) if earlier else 7 * DAY
        windows = (
            *counts((log,), time, _FAULT_SPANS),
            *counts(next_door, time, _FAULT_SPANS),
            *counts((everywhere,), time, _FAULT_SPANS),
            quiet / HOUR,
        )
        if time < region.since:
            region.since = time
        log.add(time, clock.now - self.allowance)
        everywhere.add(time, min(memory.clock.now, time) - self.allowance)
        weather = region.weather_at(time) if region.forecasts else ""
        return Row(position, fault_id, name, time, time, version, place, windows, weather)

    def _forecast(
        self,
        gate: Gate,
        time: int,
        position: int,
        name: str,
        packed: str,
        lead_hours: float | None,
        reported: float | None,
    ) -> Row | None:
        memory, region = self._memory, self._region(name, time)
        start, clock = time + round((lead_hours or 0) * HOUR), region.weather_clock
        event_id = f"{name}@{_time_text(time)}"
        event_id += f"+{lead_hours:g}h" if lead_hours else ""
        fingerprint = digest(f"{reported} {packed}")
        if not gate.admits(WEATHER, position, memory.forecasts, event_id, fingerprint, clock, time):
            return None
        version, place = self.atlas.at(name, time)
        region.since = min(region.since, time)
        days = min(time - region.since, YEAR) / DAY
        hit = max(region.faults.days_before(time), region.reports.days_before(time))
        next_door = [memory.regions[each] for each in place.neighbours if each in memory.regions]
        windows = (
            *_outages([region], time),
            *_outages(next_door, time),
            (hit + 0.5) / (max(days, hit) + 1) if days >= _FEWEST_DAYS_FOR_A_RATE else np.nan,
        )
        if count := min(round(reported or 0), _MOST_REPORTED):
            region.reports.add(start + PERIOD - 1, clock.now - self.allowance, count)
        now = time if time - clock.now <= _LONGEST_TRUSTED_GAP else clock.now
        settled = region.settle(now - self.allowance)
        forecast = Forecast(start, time, event_id, packed, count > 0)
        region.add_forecast(forecast)
        return Row(
            position, event_id, name, time, start, version, place, windows, "", forecast, settled
        )


@lru_cache(16)
def _time_text(time: int) -> str:
    return from_microseconds(time).isoformat().replace("+00:00", "Z")


def _outages(regions: list[Region], time: int) -> tuple[int, ...]:
    """Faults and reports may tell of the same outages, so the larger count holds."""
    faults = counts([region.faults for region in regions], time, _OUTAGE_SPANS)
    reports = [region.reports for region in regions if region.reports.times]
    return tuple(map(max, faults, counts(reports, time, _OUTAGE_SPANS))) if reports else faults


def _events(table: pa.Table, attributes: AttributeColumns, faults: bool) -> Iterator[Any]:
    own = ["fault_id"] if faults else ["lead_hours", "n_outages"]
    return zip(
        microseconds(table["time"]).tolist(),
        repeat(faults),
        range(len(table)),
        table["region"].to_pylist(),
        attributes.packed,
        *(table[name].to_pylist() for name in own),
        strict=False,
    )
