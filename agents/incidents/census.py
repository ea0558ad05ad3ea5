"""How many meters are registered behind each transformer, feeder and region."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.agents.episodes import Codec
from gridwarden.agents.subjects import Subjects
from gridwarden.events.columns import microseconds


class Place(NamedTuple):
    """What is not known is empty."""

    transformer: str = ""
    feeder: str = ""
    region: str = ""

    @property
    def circuit(self) -> str:
        return self.feeder or self.transformer or self.region


_PLACES = Codec(list[Place])
# `place` has only the names that the change gives.
_CHANGE = np.dtype([("time", "i8"), ("meter", "i4"), ("place", "i4")])
_REMOVED, _NEVER = -1, 2**63 - 1
MOST_METERS = 16_000_000


def _nearly_all(kept: np.ndarray) -> bool:
    """Closing up is then not worth its time."""
    return bool(10 * np.count_nonzero(kept) >= 9 * len(kept))


class Census:
    """A change with a time waits for an alert of that time or later.

    Alerts say themselves where their meter then was.
    """

    def __init__(self) -> None:
        self.meters = Subjects(place=np.dtype("i4"), case=np.dtype("i4"))
        """`case` is the last that counted the meter, so that none counts it twice."""
        self._dumped: np.ndarray | None = None
        self._waiting = [np.empty(0, _CHANGE)]
        self.next_change = _NEVER
        self.counts = 0
        """Rises whenever the numbers of meters may have changed."""
        self._reset([Place()])

    def number_of(self, place: tuple[str, str, str]) -> int:
        number = self._numbers.get(place)
        if number is None:
            self.places.append(Place(*place))
            number = self._numbers[self.places[-1]] = len(self.places) - 1
            self._dumped = None
        return number

    def register(self, changes: pa.Table) -> np.ndarray:
        """Gives the positions of the changes that would have added a meter beyond the limit."""
        rows = self.meters.rows(changes["meter_id"], MOST_METERS)
        removed = changes["removed"].fill_null(False).to_numpy()
        changes = changes.filter(rows >= 0)
        named = (changes[name].fill_null("").to_pylist() for name in Place._fields)
        given = np.empty(len(changes), _CHANGE)
        given["time"] = microseconds(changes["time"].cast(pa.int64()).fill_null(0))
        given["meter"] = rows[rows >= 0]
        given["place"] = list(map(self.number_of, zip(*named, strict=True)))
        given["place"][removed[rows >= 0]] = _REMOVED
        self._apply(given[given["time"] == 0])
        if len(dated := given[given["time"] > 0]):
            self._waiting.append(dated)
            self.next_change = min(self.next_change, int(dated["time"].min()))
        return np.flatnonzero((rows < 0) & ~removed)

    def advance(self, time: int) -> None:
        """Apply the changes up to an event time."""
        waiting = self._in_order()
        due = bisect_right(waiting["time"], time)
        self._apply(waiting[:due])
        self._await(waiting[due:])

    def forget_meters(self, needed: np.ndarray) -> np.ndarray:
        """Drop those that are not registered, about to be, or among `needed`; gives their rows."""
        known, waiting = self.meters["place"] > 0, self._in_order()
        known[needed] = known[waiting["meter"]] = True
        if known.all() or (len(known) < MOST_METERS and _nearly_all(known)):
            return needed
        self.meters.keep(known)
        rows = np.cumsum(known) - 1
        waiting["meter"] = rows[waiting["meter"]]
        return rows[needed]

    def forget_places(self, needed: np.ndarray) -> np.ndarray:
        """Drop those that no meter has, is about to, or are `needed`; gives their numbers."""
        used, waiting = np.zeros(len(self.places), bool), self._in_order()["place"]
        moving = waiting != _REMOVED
        used[0] = used[needed] = used[self.meters["place"]] = used[waiting[moving]] = True
        if _nearly_all(used):
            return needed
        numbers = np.cumsum(used) - 1
        self.meters["place"][:] = numbers[self.meters["place"]]
        waiting[moving] = numbers[waiting[moving]]
        self._reset(list(compress(self.places, used)))
        return numbers[needed]

    def behind_transformer(self, circuit: str, transformer: str) -> int:
        return self._by_circuit.get(circuit, {}).get(transformer, 0)

    def behind_circuit(self, circuit: str) -> int:
        return sum(self._by_circuit.get(circuit, {}).values())

    def circuits_in(self, region: str) -> Mapping[str, int]:
        return self._by_region.get(region, {})

    def state(self) -> dict[str, np.ndarray]:
        if self._dumped is None:
            self._dumped = _PLACES.dump(self.places)
        return self.meters.state() | {"places": self._dumped, "waiting": self._in_order()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.meters.restore(state)
        self._reset(_PLACES.load(state["places"]))
        self._await(state["waiting"].view(_CHANGE))

    def _await(self, changes: np.ndarray) -> None:
        self._waiting = [changes]
        self.next_change = int(changes["time"][0]) if len(changes) else _NEVER

    def _in_order(self) -> np.ndarray:
        """The first part is always sorted."""
        if len(self._waiting) > 1:
            changes = np.concatenate(self._waiting)
            self._await(changes[changes["time"].argsort(kind="stable")])
        return self._waiting[0]

    def _apply(self, changes: np.ndarray) -> None:
        """In rounds of one change for each meter, and once for all that make the same move."""
        numbers, moved = self.meters["place"], Counter[int]()
        while len(changes):
            rows, firsts = np.unique(changes["meter"], return_index=True)
            pairs = numbers[rows].astype(np.int64) << 32 | changes["place"][firsts] - _REMOVED
            moves, which, counts = np.unique(pairs, return_inverse=True, return_counts=True)
            reached = []
            for move, count in zip(moves.tolist(), counts.tolist(), strict=True):
                old, given = divmod(move, 1 << 32)
                reached.append(self._moved_to(old, given + _REMOVED))
                moved[old] -= count
                moved[reached[-1]] += count
            numbers[rows] = np.array(reached)[which]
            changes = np.delete(changes, firsts)
        self._count(moved)

    def _moved_to(self, old: int, given: int) -> int:
        if given == _REMOVED:
            return 0
        was, (transformer, feeder, region) = self.places[old], self.places[given]
        return self.number_of(
            (transformer or was.transformer, feeder or was.feeder, region or was.region)
        )

    def _reset(self, places: list[Place]) -> None:
        self.places = places
        self._numbers: dict[tuple[str, str, str], int] = {p: n for n, p in enumerate(places)}
        self._by_circuit = defaultdict[str, dict[str, int]](dict)
        self._by_region = defaultdict[str, dict[str, int]](dict)
        self._dumped = None
        self._count(dict(enumerate(np.bincount(self.meters["place"]).tolist())))

    def _count(self, moved: Mapping[int, int]) -> None:
        self.counts += 1
        for number, change in moved.items():
            if number and change:
                place = self.places[number]
                for counts, name in (
                    (self._by_circuit[place.circuit], place.transformer),
                    (self._by_region[place.region], place.circuit),
                ):
                    counts[name] = counts.get(name, 0) + change
                    if not counts[name]:
                        del counts[name]
