"""How many meters are registered behind each transformer, feeder and region."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.agents.episodes import Codec
from gridwarden.agents.subjects import Subjects


class Place(NamedTuple):
    """What is not known is empty."""

    transformer: str = ""
    feeder: str = ""
    region: str = ""

    @property
    def circuit(self) -> str:
        return self.feeder or self.transformer or self.region


_PLACES = Codec(list[Place])


class Census:
    """It follows the latest registration. Alerts say themselves where their meter then was."""

    def __init__(self) -> None:
        self.meters = Subjects(place=np.dtype("i4"), case=np.dtype("i4"))
        """`case` is the last that counted the meter, so that none counts it twice."""
        self._dumped: np.ndarray | None = None
        self._reset([Place()])

    def number_of(self, place: tuple[str, str, str]) -> int:
        number = self._numbers.get(place)
        if number is None:
            self.places.append(Place(*place))
            number = self._numbers[self.places[-1]] = len(self.places) - 1
            self._dumped = None
        return number

    def register(self, changes: pa.Table) -> None:
        rows = self.meters.rows(changes["meter_id"]).tolist()
        numbers, moved = self.meters["place"], Counter[int]()
        given = (changes[name].to_pylist() for name in (*Place._fields, "removed"))
        for row, transformer, feeder, region, removed in zip(rows, *given, strict=True):
            old = numbers.item(row)
            was = self.places[old]
            now = transformer or was.transformer, feeder or was.feeder, region or was.region
            numbers[row] = new = 0 if removed else self.number_of(now)
            moved[old] -= 1
            moved[new] += 1
        self._count(moved)

    def behind_transformer(self, circuit: str, transformer: str) -> int:
        return self._by_circuit.get(circuit, {}).get(transformer, 0)

    def behind_circuit(self, circuit: str) -> int:
        return sum(self._by_circuit.get(circuit, {}).values())

    def circuits_in(self, region: str) -> Mapping[str, int]:
        return self._by_region.get(region, {})

    def state(self) -> dict[str, np.ndarray]:
        if self._dumped is None:
            self._dumped = _PLACES.dump(self.places)
        return self.meters.state() | {"places": self._dumped}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.meters.restore(state)
        self._reset(_PLACES.load(state["places"]))
        self._count(dict(enumerate(np.bincount(self.meters["place"]).tolist())))

    def _reset(self, places: list[Place]) -> None:
        self.places = places
        self._numbers: dict[tuple[str, str, str], int] = {p: n for n, p in enumerate(places)}
        self._by_circuit = defaultdict[str, dict[str, int]](dict)
        self._by_region = defaultdict[str, dict[str, int]](dict)
        self._dumped = None

    def _count(self, moved: Mapping[int, int]) -> None:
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
