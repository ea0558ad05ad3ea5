"""One grid's confirmed changes, from which its state at any moment follows."""

from bisect import bisect_right
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel, PrivateAttr

from gridwarden.events.base import to_microseconds
from gridwarden.events.dispatch import GridChange
from gridwarden.events.errors import InputError
from gridwarden.grid.operations import confirm
from gridwarden.grid.state import State

_CHECKPOINT = 64
_MINUTE = 60_000_000


class Version(NamedTuple):
    number: int
    """How many changes it holds."""
    state: State | None
    confirmed: int | None
    """The time of the latest that had one, in microseconds."""

    def then(self, change: GridChange) -> "Version":
        state = self.state
        # A change can lose its device to a grid that was loaded late.
        with suppress(InputError):
            state = confirm(state, change)
        time = to_microseconds(change.time) if change.time else self.confirmed
        return Version(self.number + 1, state, time)


class History(BaseModel):
    """A change without a time follows all that came before it, and holds for every moment."""

    changes: list[GridChange] = []
    places: list[int] = []
    """The time by which each change is ordered."""
    untimed: int = 0
    """How many of the changes have no time."""
    folded: int = 0
    """How many earlier changes are known only through `base`."""
    base: tuple[str, str] | None = None
    base_time: int | None = None
    _versions: dict[int, Version] = PrivateAttr(default_factory=dict)

    def add(self, change: GridChange) -> None:
        """Raises InputError, and keeps nothing, if the change does not fit the grid of its time."""
        latest = self.places[-1] if self.places else self.base_time or 0
        place = to_microseconds(change.time) if change.time else latest
        confirm(self.at(place).state, change)
        position = bisect_right(self.places, place)
        self.changes.insert(position, change)
        self.places.insert(position, place)
        self.untimed += change.time is None
        self._versions = {at: kept for at, kept in self._versions.items() if at <= position}

    def at(self, time: int) -> Version:
        if time < (self.base_time or 0):
            raise InputError("the grid's history no longer reaches back to that time")
        count = bisect_right(self.places, time)
        version = self._after(count)
        for change in self.changes[count:] if self.untimed else ():
            if change.time is None:
                version = version.then(change)
        return version

    def next_time(self, after: int, until: int) -> int | None:
        """When the grid next changes. Powers that follow within a minute count as one change."""
        position = bisect_right(self.places, after)
        if position == len(self.places) or self.places[position] > until:
            return None
        last = bisect_right(self.places, min(until, self.places[position] + _MINUTE)) - 1
        while position < last and self.changes[position].type == "power":
            position += 1
        return self.places[position]

    def keep_last(self, count: int) -> None:
        if (drop := len(self.changes) - count) < count:
            return
        version = self._after(drop)
        if version.state:
            self.base = version.state.network.packed, version.state.packed
        self.folded, self.base_time = version.number, version.confirmed
        del self.changes[:drop], self.places[:drop]
        self.untimed = sum(change.time is None for change in self.changes)
        self._versions = {0: version}

    def _after(self, count: int) -> Version:
        versions = self._versions
        if count in versions:
            return versions[count]
        if 0 not in versions:
            base = State.unpack(*self.base) if self.base else None
            versions[0] = Version(self.folded, base, self.base_time)
        start = next(at for at in range(count, -1, -1) if at in versions)
        version = versions.pop(start) if start % _CHECKPOINT else versions[start]
        for at in range(start + 1, count + 1):
            version = version.then(self.changes[at - 1])
            if at == count or not at % _CHECKPOINT:
                versions[at] = version
        return version
