"""The map of regions, as it stood at any time."""

import json
from bisect import bisect_right, insort
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from gridwarden.events.base import to_microseconds
from gridwarden.events.errors import InputError
from gridwarden.events.regions import MOST_REGIONS, RegionChange

_END_OF_TIME = 2**62
_REGISTERED, _POPULATION, _ZONE, _EDGE = "registered", "population", "timezone", "edge to "
_OUTLINE = "outline"
_GIVEN = _POPULATION, _ZONE, _OUTLINE
_time_of = itemgetter(0)


class Place(NamedTuple):
    registered: bool = False
    population: float | None = None
    timezone: str | None = None
    neighbours: tuple[str, ...] = ()


_NOWHERE = Place()


class Atlas:
    """Each fact about a region is a list of values by the time from which they hold.

    The map's version at a time is the number of changes that hold by then.
    """

    def __init__(self) -> None:
        self.accepted: list[tuple[RegionChange, int]] = []
        """Applying these again rebuilds the atlas."""
        self._facts: dict[str, dict[str, list[tuple[int, Any]]]] = {}
        self._times: list[int] = []
        self._places: dict[str, tuple[int, Place]] = {}

    def at(self, region: str, time: int) -> tuple[int, Place]:
        """The map's version, and the region in it."""
        version = bisect_right(self._times, time)
        found = self._places.get(region)
        if found is None or found[0] != version:
            found = version, self._place(region, time)
            if region in self._facts:
                self._places[region] = found
        return found

    def apply(self, change: RegionChange, now: int) -> set[str]:
        """Return the regions that changed. `now` is the time that events have reached.

        Raises InputError, with nothing changed, if the change does not fit the map.
        """
        start = to_microseconds(change.time) if change.time else 0
        # A change without a time outranks all that have come to pass, even for a late event.
        moment = start or now
        self._check(change, moment)
        writes = list(self._writes(change, moment))
        if all(self._fact(region, fact, moment) == value for region, fact, value in writes):
            return set()
        for region, fact, value in writes:
            history = self._facts.setdefault(region, {}).setdefault(fact, [])
            history[:] = [entry for entry in history if not start <= entry[0] <= moment]
            insort(history, (start, value), key=_time_of)
        insort(self._times, start)
        self._places.clear()
        self.accepted.append((change, now))
        return {region for region, _, _ in writes}

    def views(self, regions: set[str]) -> dict[str, str | None]:
        """These regions once every accepted change holds."""
        views: dict[str, str | None] = {"version": str(len(self._times))}
        for region in sorted(regions):
            place = self._place(region, _END_OF_TIME)._asdict() | {"version": len(self._times)}
            if outline := self._fact(region, _OUTLINE, _END_OF_TIME):
                place[_OUTLINE] = outline
            views[f"region:{region}"] = json.dumps(place) if place.pop(_REGISTERED) else None
        return views

    def edges(self) -> tuple[tuple[str, str], ...] | None:
        """The pairs of neighbours once every accepted change holds; None without a map."""
        places = ((name, self._place(name, _END_OF_TIME)) for name in sorted(self._facts))
        pairs = tuple((a, b) for a, place in places for b in place.neighbours if a < b)
        return pairs if self._facts else None

    def _check(self, change: RegionChange, time: int) -> None:
        added = {region.name for region in change.regions}
        ends = (end for edge in (*change.edges, *change.remove_edges) for end in edge)
        for name in (*change.remove_regions, *ends):
            # Naming a region that is gone is harmless, except as the end of a new edge.
            if name not in added and name not in self._facts:
                raise InputError(f"no region {name!r} is registered; list it in `regions`")
        for name in (end for edge in change.edges for end in edge):
            if name not in added and not self._fact(name, _REGISTERED, time):
                raise InputError(f"the region {name!r} is not registered at the change's time")
        if len(self._facts) + len(added - self._facts.keys()) > MOST_REGIONS:
            raise InputError(f"the map would have over {MOST_REGIONS:,} regions")

    def _writes(self, change: RegionChange, time: int) -> Iterator[tuple[str, str, Any]]:
        for region in change.regions:
            yield region.name, _REGISTERED, True
            for fact in _GIVEN:
                if (value := getattr(region, fact)) is not None:
                    yield region.name, fact, value
        removed = list(change.remove_edges)
        for name in change.remove_regions:
            yield from ((name, fact, None) for fact in (_REGISTERED, *_GIVEN))
            removed += [(name, other) for other in self._place(name, time).neighbours]
        for edges, joined in ((change.edges, True), (removed, None)):
            for a, b in edges:
                yield from ((a, _EDGE + b, joined), (b, _EDGE + a, joined))

    def _fact(self, region: str, fact: str, time: int) -> Any:
        history = self._facts.get(region, {}).get(fact, [])
        held = bisect_right(history, time, key=_time_of)
        return history[held - 1][1] if held else None

    def _place(self, region: str, time: int) -> Place:
        if not self._fact(region, _REGISTERED, time):
            return _NOWHERE
        joined = (
            fact.removeprefix(_EDGE)
            for fact in self._facts[region]
            if fact.startswith(_EDGE) and self._fact(region, fact, time)
        )
        neighbours = sorted(other for other in joined if self._fact(other, _REGISTERED, time))
        population, zone = (self._fact(region, fact, time) for fact in (_POPULATION, _ZONE))
        return Place(True, population, zone, tuple(neighbours))
