"""Each asset's last few samples, and the columns that an equipment model may take, by name."""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.agents.arrivals import DAY, Arrivals, Clock, Gate
from gridwarden.agents.attributes import AttributeColumns, Column, digest, numbers, unpack
from gridwarden.agents.episodes import Codec
from gridwarden.agents.timeline import LATENESS, SECOND
from gridwarden.events.columns import microseconds
from gridwarden.models.gas import GAS_FEATURES, GASES, gas_features

STREAM = "equipment"
WINDOW = 4
MOST_ASSETS = 200_000
CHANGE, PER_DAY = "_change", "_per_day"
_time_of = itemgetter(0)


@dataclass(slots=True)
class _Asset:
    clock: Clock = field(default_factory=Clock)
    samples: list[tuple[int, str]] = field(default_factory=list)


@dataclass(slots=True)
class _Memory:
    assets: dict[str, _Asset] = field(default_factory=dict)
    """The longest unheard first."""
    arrivals: Arrivals = field(default_factory=Arrivals)
    clock: Clock = field(default_factory=Clock)


_MEMORY = Codec(_Memory)


class Sample(NamedTuple):
    """One sample that was used."""

    position: int
    event_id: str
    asset: str
    asset_type: str
    time: int
    earlier: list[tuple[int, str]]
    """The asset's samples before this one, oldest first."""
    now: int
    """The feed's time after it."""


class Described:
    """Some of a batch's samples, as columns."""

    def __init__(self, attributes: AttributeColumns, samples: list[Sample]) -> None:
        self._attributes, self.samples = attributes, samples
        self._positions = np.array([sample.position for sample in samples], np.int64)
        self._unpacked: dict[int, list[dict[str, str]]] = {}

    def column(self, name: str) -> Column | None:
        """The sample's attribute, else a gas feature, else a trend of another attribute.

        NAME_change is since the sample before. NAME_per_day is over the whole window.
        """
        if (given := self._attributes.get(name)) is not None:
            return given.take(self._positions)
        if name == "asset_type":
            return pa.array([sample.asset_type for sample in self.samples], pa.string())
        if name in GAS_FEATURES:
            return self._gas_features[:, GAS_FEATURES.index(name)]
        if name.endswith(CHANGE):
            return self._rise(name.removesuffix(CHANGE), -1)
        if name.endswith(PER_DAY):
            return self._rise(name.removesuffix(PER_DAY), 0) / self._window_days
        return None

    def numbers(self, name: str) -> np.ndarray:
        return numbers(self.column(name), len(self.samples))

    @cached_property
    def _gas_features(self) -> np.ndarray:
        return gas_features(np.column_stack([self.numbers(gas) for gas in GASES]))

    @cached_property
    def _window_days(self) -> np.ndarray:
        spans = [
            each.time - each.earlier[0][0] if each.earlier else np.nan for each in self.samples
        ]
        return np.array(spans) / DAY

    def _rise(self, name: str, since: int) -> np.ndarray:
        if since not in self._unpacked:
            self._unpacked[since] = [
                unpack(sample.earlier[since][1]) if sample.earlier else {}
                for sample in self.samples
            ]
        before = pa.array([each.get(name) for each in self._unpacked[since]], pa.string())
        return self.numbers(name) - numbers(before, len(before))


class EquipmentHistory:
    """`lateness` is in seconds."""

    def __init__(self, lateness: float = LATENESS) -> None:
        self.allowance, self._memory = round(lateness * SECOND), _Memory()

    def admit(self, table: pa.Table) -> tuple[AttributeColumns, list[Sample], Gate]:
        attributes, gate, memory = (
            AttributeColumns(table["attributes"]),
            Gate(self.allowance),
            self._memory,
        )
        named = (table[name].to_pylist() for name in ("event_id", "asset_id", "asset_type"))
        events = zip(*named, microseconds(table["time"]).tolist(), attributes.packed, strict=True)
        samples, assets = [], memory.assets
        for position, (event_id, name, kind, time, packed) in enumerate(events):
            asset, fingerprint = assets.get(name) or _Asset(), digest(f"{time} {kind} {packed}")
            # An asset's samples meet on one shard, so only there can an id be known again.
            identity = f"{event_id} of {name}"
            if not gate.admits(
                STREAM, position, memory.arrivals, identity, fingerprint, asset.clock, time
            ):
                continue
            assets.pop(name, None)
            assets[name] = asset
            if len(assets) > MOST_ASSETS:
                memory.assets = assets = dict(list(assets.items())[MOST_ASSETS // 10 :])
            earlier = asset.samples[: bisect_left(asset.samples, time, key=_time_of)]
            insort(asset.samples, (time, packed))
            del asset.samples[:-WINDOW]
            memory.clock.advance(time, self.allowance)
            samples.append(Sample(position, event_id, name, kind, time, earlier, memory.clock.now))
        return attributes, samples, gate

    def state(self) -> np.ndarray:
        return _MEMORY.dump(self._memory)

    def restore(self, state: np.ndarray) -> None:
        self._memory = _MEMORY.load(state)
