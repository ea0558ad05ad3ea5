"""Each meter's registered voltage, wiring and place, as of any event time."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.subjects import grown, taken
from gridwarden.events.columns import microseconds
from gridwarden.events.topology import WIRINGS

PLACES = ("transformer", "feeder", "region")
FOUR_WIRE, THREE_WIRE, SINGLE_PHASE, SPLIT_PHASE = (
    WIRINGS.index(name) + 1 for name in ("four_wire", "three_wire", "single_phase", "split_phase")
)

# In every field, zero means "not given", and _GONE what a removal leaves.
_GONE = -1
CHANGE = np.dtype(
    [
        ("time", "i8"),
        ("next", "i4"),  # this meter's next change in event time
        ("nominal", "f4"),
        ("places", "i4", len(PLACES)),
        ("wiring", "i1"),
        ("moves", "u1"),  # how often it altered what had been given
        ("folded", "u2"),  # how many older changes it stands for too
    ],
    align=True,
)
FIRST_CHANGE = np.dtype("i4")
REGISTRATION = np.dtype(
    [("version", "i4"), ("nominal", "f4"), ("wiring", "u1"), ("moves", "u1")], align=True
)


@kernel
def _alters(old: np.void, new: np.void) -> bool:
    """Whether two changes give one field different values. Filling in a field alters nothing."""
    altered = old["nominal"] and new["nominal"] and old["nominal"] != new["nominal"]
    altered = altered or (old["wiring"] and new["wiring"] and old["wiring"] != new["wiring"])
    for place in range(len(PLACES)):
        was, now = old["places"][place], new["places"][place]
        altered = altered or (was and now and was != now)
    return bool(altered)


@kernel
def _apply(old: np.void, new: np.void) -> None:
    old["nominal"] = new["nominal"] if new["nominal"] else old["nominal"]
    old["wiring"] = new["wiring"] if new["wiring"] else old["wiring"]
    for place in range(len(PLACES)):
        if new["places"][place]:
            old["places"][place] = new["places"][place]


@kernel
def _link(
    changes: np.ndarray, count: int, firsts: np.ndarray, rows: np.ndarray, added: np.ndarray
) -> int:
    """`changes` has `count` places in use and one to spare for each that is added."""
    in_force = np.zeros(1, CHANGE)
    for i in range(len(rows)):
        change, in_force[0] = added[i], changes[0]
        before, after = 0, firsts[rows[i]]
        while after and changes[after]["time"] <= change["time"]:
            _apply(in_force[0], changes[after])
            before, after = after, changes[after]["next"]
        change["moves"] = _alters(in_force[0], change) or change["wiring"] == _GONE
        if after and _alters(change, changes[after]):
            changes[after]["moves"] = max(changes[after]["moves"], 1)
        if before and changes[before]["time"] == change["time"]:
            # Changes for one time are one change, so that a repeat keeps the version.
            _apply(changes[before], change)
            changes[before]["moves"] += change["moves"]
            continue
        changes[count] = change
        changes[count]["next"] = after
        if before:
            changes[before]["next"] = count
        else:
            firsts[rows[i]] = count
        count += 1
    return count


@kernel
def _fold(changes: np.ndarray, firsts: np.ndarray, horizon: int, now: int) -> np.ndarray:
    registered = np.zeros(len(firsts), np.bool_)
    for row in range(len(firsts)):
        at = firsts[row]
        while at:
            change, at = changes[at], changes[at]["next"]
            # What has always held stays apart, since another such change must merge with it.
            while at and change["time"] and changes[at]["time"] < horizon:
                later = changes[at]
                _apply(change, later)
                change["moves"] += later["moves"]
                change["folded"] += later["folded"] + 1
                at = change["next"] = later["next"]
                change["time"] = later["time"]
            gone = change["nominal"] == change["wiring"] == change["places"].max() == _GONE
            registered[row] = not gone or change["time"] > now
    return registered


@kernel
def _linked(changes: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    linked = np.zeros(len(changes), np.bool_)
    linked[0] = True
    for at in firsts:
        while at:
            linked[at], at = True, changes[at]["next"]
    return linked


@kernel
def _as_of(
    changes: np.ndarray, firsts: np.ndarray, rows: np.ndarray, times: np.ndarray
) -> np.ndarray:
    found = np.zeros(len(rows), REGISTRATION)
    for i in range(len(rows)):
        prefetch(firsts, rows[min(i + 2 * LOOKAHEAD, len(rows) - 1)])
        prefetch(changes, firsts[rows[min(i + LOOKAHEAD, len(rows) - 1)]])
        at, registration = firsts[rows[i]], found[i]
        while at and changes[at]["time"] <= times[i]:
            change = changes[at]
            registration["version"] += 1 + change["folded"]
            registration["moves"] += change["moves"]
            if change["nominal"]:
                registration["nominal"] = max(change["nominal"], 0)
            if change["wiring"]:
                registration["wiring"] = max(change["wiring"], 0)
            at = change["next"]
    return found


@kernel
def _places(
    changes: np.ndarray, firsts: np.ndarray, rows: np.ndarray, times: np.ndarray
) -> np.ndarray:
    found = np.zeros((len(rows), len(PLACES)), np.int32)
    for i in range(len(rows)):
        at = firsts[rows[i]]
        while at and changes[at]["time"] <= times[i]:
            for place in range(len(PLACES)):
                found[i, place] = changes[at]["places"][place] or found[i, place]
            at = changes[at]["next"]
    return found


def times_and_removals(changes: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """A change that has always held has the time zero."""
    times = microseconds(changes["time"].cast(pa.int64()).fill_null(0))
    if "removed" not in changes.column_names:
        return times, np.zeros(len(times), bool)
    return times, changes["removed"].fill_null(False).to_numpy()


class Registry:
    """A list of changes for each meter. `firsts` holds each meter's earliest one."""

    _changes: np.ndarray
    _count: int
    _dumped: bytes

    def __init__(self) -> None:
        self._hold(np.zeros(1, CHANGE), [None])

    def add(self, firsts: np.ndarray, rows: np.ndarray, changes: pa.Table) -> None:
        added, (times, removed) = np.zeros(len(rows), CHANGE), times_and_removals(changes)
        added["time"] = times
        added["nominal"] = changes["nominal_voltage"].fill_null(0).to_numpy()
        wirings = pc.index_in(changes["wiring"], pa.array(WIRINGS))
        added["wiring"] = wirings.fill_null(-1).to_numpy() + 1
        for place, name in enumerate(PLACES):
            added["places"][:, place] = list(map(self._number, changes[name].to_pylist()))
        added["nominal"][removed] = added["wiring"][removed] = added["places"][removed] = _GONE
        self._changes = grown(self._changes, self._count + len(rows))
        self._count = _link(self._changes, self._count, firsts, rows, added)

    def fold(self, firsts: np.ndarray, horizon: int, now: int) -> np.ndarray:
        """Make one of each meter's changes before `horizon`. Marks the meters still registered."""
        return _fold(self._changes, firsts, horizon, now)

    def reclaim(self, firsts: np.ndarray, worthwhile: float) -> None:
        """Drop the changes and names that no meter has any more, if they are that share of all."""
        linked = _linked(self._changes[: self._count], firsts)
        if linked.mean() > 1 - worthwhile:
            return
        renumbered, changes = np.cumsum(linked) - 1, taken(self._changes[: self._count], linked)
        firsts[:], changes["next"] = renumbered[firsts], renumbered[changes["next"]]
        places = changes["places"]
        named = places >= 0
        used, places[named] = np.unique(places[named], return_inverse=True)
        self._hold(changes, [self._places[number] for number in used.tolist()])

    def as_of(self, firsts: np.ndarray, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        return _as_of(self._changes, firsts, rows, times)

    def places(
        self, firsts: np.ndarray, rows: np.ndarray, times: np.ndarray
    ) -> tuple[list[int], list[dict[str, str | None]]]:
        """The versions of meters' registrations at these times, and where the meters then were."""
        numbers, names = _places(self._changes, firsts, rows, times).tolist(), self._places
        return self.as_of(firsts, rows, times)["version"].tolist(), [
            {place: names[number] for place, number in zip(PLACES, own, strict=True) if number > 0}
            for own in numbers
        ]

    def state(self) -> dict[str, np.ndarray]:
        self._dumped = self._dumped or json.dumps(self._places).encode()
        places = np.frombuffer(self._dumped, np.uint8)
        return {"changes": self._changes[: self._count], "places": places}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._hold(state["changes"].view(CHANGE), json.loads(state["places"].tobytes()))

    def _hold(self, changes: np.ndarray, places: list[str | None]) -> None:
        self._changes, self._count, self._places = changes, len(changes), places
        self._place_numbers = {place: number for number, place in enumerate(self._places)}
        self._dumped = b""

    def _number(self, place: str | None) -> int:
        if place not in self._place_numbers:
            self._place_numbers[place] = len(self._places)
            self._places.append(place)
            self._dumped = b""
        return self._place_numbers[place]
