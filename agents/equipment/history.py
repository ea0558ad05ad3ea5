"""Each asset's last few samples, and the columns that an equipment model may take, by name."""

from bisect import insort
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.agents.arrivals import DAY, Arrivals, Clock, Gate
from gridwarden.agents.attributes import AttributeColumns, Column, digest, numbers, unpack
from gridwarden.agents.episodes import Codec
from gridwarden.agents.timeline import LATENESS, SECOND
from gridwarden.events.columns import microseconds
from gridwarden.models.gas import GAS_FEATURES, GASES, gas_features

STREAM = "equipment"
WINDOW = 4
MOST_ASSETS = 200_000
PER_DAY = "_per_day"
_UNDETECTED = r"^[<≤] ?\d[\d.,]*$"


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
    earlier: tuple[int, str] | None
    """The time and attributes of the oldest sample in the asset's window before this one."""
    now: int
    """The time that both it and the feed have reached."""


class Described:
    """Some of a batch's samples, as columns."""

    def __init__(self, attributes: AttributeColumns, samples: list[Sample]) -> None:
        self._attributes, self.samples = attributes, samples
        self._positions = np.array([sample.position for sample in samples], np.int64)

    def column(self, name: str) -> Column | None:
        """The sample's attribute, else a gas feature, else NAME_per_day over the window."""
        if (given := self._attributes.get(name)) is not None:
            return _detected(name, given.take(self._positions))
        if name == "asset_type":
            return pa.array([sample.asset_type for sample in self.samples], pa.string())
        if name in GAS_FEATURES:
            return self._gas_features[:, GAS_FEATURES.index(name)]
        if name.endswith(PER_DAY):
            measured, (days, oldest) = name.removesuffix(PER_DAY), self._window
            before = pa.array([each.get(measured) for each in oldest], pa.string())
            return (
                self.numbers(measured) - numbers(_detected(measured, before), len(before))
            ) / days
        return None

    def numbers(self, name: str) -> np.ndarray:
        return numbers(self.column(name), len(self.samples))

    @cached_property
    def _gas_features(self) -> np.ndarray:
        return gas_features(np.column_stack([self.numbers(gas) for gas in GASES]))

    @cached_property
    def _window(self) -> tuple[np.ndarray, list[dict[str, str]]]:
        oldest = [sample.earlier or (np.nan, "") for sample in self.samples]
        spans = np.array([sample.time for sample in self.samples]) - [time for time, _ in oldest]
        return spans / DAY, [unpack(packed) for _, packed in oldest]


def _detected(name: str, values: pa.Array) -> pa.Array:
    """Laboratories write a gas that they could not detect as "<0.5"."""
    return pc.replace_substring_regex(values, _UNDETECTED, "0") if name in GASES else values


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
            earlier = asset.samples[0] if asset.samples and asset.samples[0][0] < time else None
            insort(asset.samples, (time, packed))
            del asset.samples[:-WINDOW]
            memory.clock.advance(time, self.allowance)
            now = min(memory.clock.now, time)
            samples.append(Sample(position, event_id, name, kind, time, earlier, now))
        return attributes, samples, gate

    def state(self) -> np.ndarray:
        return _MEMORY.dump(self._memory)

    def restore(self, state: np.ndarray) -> None:
        self._memory = _MEMORY.load(state)
