"""Each meter's registered voltage, wiring and place, as of any event time."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.subjects import grown
from gridwarden.events.columns import microseconds
from gridwarden.events.topology import WIRINGS

PLACES = ("transformer", "feeder", "region")
FOUR_WIRE, THREE_WIRE, SINGLE_PHASE, SPLIT_PHASE = (
    WIRINGS.index(name) + 1 for name in ("four_wire", "three_wire", "single_phase", "split_phase")
)

# In every field, zero means "not given".
CHANGE = np.dtype(
    [
        ("time", "i8"),
        ("next", "i4"),  # this meter's next change in event time
        ("nominal", "f4"),
        ("places", "i4", len(PLACES)),
        ("wiring", "u1"),
    ],
    align=True,
)
FIRST_CHANGE = np.dtype("i4")
REGISTRATION = np.dtype([("version", "i4"), ("nominal", "f4"), ("wiring", "u1")], align=True)


@kernel
def _link(changes: np.ndarray, firsts: np.ndarray, rows: np.ndarray, start: int) -> None:
    for new in range(start, start + len(rows)):
        row, change = rows[new - start], changes[new]
        before, after = 0, firsts[row]
        while after and changes[after]["time"] <= change["time"]:
            before, after = after, changes[after]["next"]
        if before and changes[before]["time"] == change["time"]:
            # Changes for one time are one change, so that a repeat keeps the version.
            old = changes[before]
            old["nominal"] = change["nominal"] if change["nominal"] else old["nominal"]
            old["wiring"] = change["wiring"] if change["wiring"] else old["wiring"]
            for place in range(len(PLACES)):
                if change["places"][place]:
                    old["places"][place] = change["places"][place]
            continue
        change["next"] = after
        if before:
            changes[before]["next"] = new
        else:
            firsts[row] = new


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
            registration["version"] += 1
            if change["nominal"]:
                registration["nominal"] = change["nominal"]
            if change["wiring"]:
                registration["wiring"] = change["wiring"]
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


class Registry:
    """A list of changes for each meter. `firsts` holds each meter's earliest one."""

    def __init__(self) -> None:
        self._changes = np.zeros(1, CHANGE)
        self._count = 1
        self._places: list[str | None] = [None]
        self._place_numbers: dict[str | None, int] = {None: 0}

    def add(self, firsts: np.ndarray, rows: np.ndarray, changes: pa.Table) -> None:
        start, self._count = self._count, self._count + len(rows)
        self._changes = grown(self._changes, self._count)
        added = self._changes[start : self._count]
        added["time"] = microseconds(changes["time"].cast(pa.int64()).fill_null(0))
        added["nominal"] = changes["nominal_voltage"].fill_null(0).to_numpy()
        wirings = pc.index_in(changes["wiring"], pa.array(WIRINGS))
        added["wiring"] = wirings.fill_null(-1).to_numpy() + 1
        for place, name in enumerate(PLACES):
            added["places"][:, place] = list(map(self._number, changes[name].to_pylist()))
        _link(self._changes, firsts, rows, start)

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
        places = np.frombuffer(json.dumps(self._places).encode(), np.uint8)
        return {"changes": self._changes[: self._count], "places": places}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._changes = state["changes"].view(CHANGE)
        self._count = len(self._changes)
        self._places = json.loads(state["places"].tobytes())
        self._place_numbers = {place: number for number, place in enumerate(self._places)}

    def _number(self, place: str | None) -> int:
        if place not in self._place_numbers:
            self._place_numbers[place] = len(self._places)
            self._places.append(place)
        return self._place_numbers[place]
