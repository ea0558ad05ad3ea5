"""What happens to the demo's utility, second by second.

Its meters hang on the Riverside grid, in a territory that a storm crosses. Feeders trip and are
restored, a switching sheet is carried out, and crews report what they found.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from gridwarden.events.columns import to_events
from gridwarden.events.dispatch import Command, GridChange
from gridwarden.events.learning import Label
from gridwarden.events.regions import Fault
from gridwarden.streams.outgoing import Events
from gridwarden.training.dispatch import demo as riverside
from gridwarden.training.meters.traffic import Utility
from gridwarden.training.regions.traffic import Territory

Scene = Iterator[tuple[str, Events]]

REGIONS = (
    *("Westmoor", "Northfield", "Oakridge", "Highcliff"),
    *("Fernvale", "Riverside", "Millhaven", "Eastbrook"),
    *("Saltmarsh", "Southgate", "Longstrand", "Stonebay"),
)
_EXPOSED = REGIONS[:4]
"""The northern row has the overhead lines, and takes the storm's faults."""
FEEDERS = {  # by the line at its head: its region, and the buses that it feeds
    "East-Inn": ("Eastbrook", ("Inn", "Jetty", "Kiln", "Quarry")),
    "West-Elm": ("Riverside", ("Elm", "Ferry", "Glebe", "Heath")),
    "East-Abbey": ("Millhaven", ("Abbey", "Brook", "Chapel", "Dairy")),
}
METERS_PER_BUS = 24
METERS = METERS_PER_BUS * sum(len(buses) for _, buses in FEEDERS.values())
CYCLE = 240
"""Seconds after which the grid's story starts again."""
_PLANNED, _ASKED_AT = "Jetty-Kiln", 95
_OPENINGS = (  # the line, the buses behind it, and when it opens and closes
    ("East-Inn", FEEDERS["East-Inn"][1], 7, 80),
    (_PLANNED, ("Kiln",), 105, 140),
    ("West-Elm", FEEDERS["West-Elm"][1], 160, 225),
)
_SECONDS_PER_COMMAND, _SECONDS_PER_WEATHER, _SECONDS_TO_REPORT = 3, 3, 12
_CONFLICT_AT = 5
_LARGE_OUTAGE = 100


class Story:
    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._utility = Utility(METERS, seed, fault_share=0.001)
        self._pace = timedelta(seconds=_SECONDS_PER_WEATHER)
        self._territory = Territory(len(REGIONS), seed, REGIONS, self._pace)
        places = [(bus, name, area) for name, (area, buses) in FEEDERS.items() for bus in buses]
        self._places = np.repeat(places, METERS_PER_BUS, axis=0)
        self._faults: dict[tuple[str, str], dict[str, datetime]] = {}
        self._reports: dict[int, list[dict[str, Any]]] = defaultdict(list)

    def second(self, number: int, time: datetime) -> Scene:
        """The events of one second, by stream, in the order to publish them. Count from 0."""
        if number == 0:
            yield "topology", self._registry()
            yield "topology", self._territory.map()
        yield from self._dispatching(number, time)
        yield from self._metering(number, time)
        if number % _SECONDS_PER_WEATHER == 0:
            yield from self._weather(number, time)
        if reports := self._reports.pop(number, None):
            yield "labels", [Label(time=time, by="simulated crew", **each) for each in reports]

    def _registry(self) -> pa.Table:
        registry = self._utility.registry()
        for field, names in zip(("transformer", "feeder", "region"), self._places.T, strict=True):
            at = registry.schema.get_field_index(field)
            registry = registry.set_column(at, registry.field(at), pa.array(names.tolist()))
        return registry

    def _dispatching(self, number: int, time: datetime) -> Scene:
        cycle, age = divmod(number, CYCLE)
        line, pause = divmod(age, _SECONDS_PER_COMMAND)
        if line < riverside.STEPS and not pause:
            for event in riverside.events(time, cycle * riverside.STEPS + line):
                yield "commands" if isinstance(event, Command) else "topology", event
        grid: dict[str, Any] = {"grid_id": riverside.GRID_ID, "time": time}
        if age == _ASKED_AT:
            steps = [
                {"device": _PLANNED, "operation": "open", "cuts_load_mw": 0.4},
                {"device": _PLANNED, "operation": "close"},
            ]
            yield "commands", Command.model_validate(grid | {"command_id": "S-9", "steps": steps})
        for device, buses, opens, closes in _OPENINGS:
            if age in (opens, closes):
                closed = age == closes
                yield "topology", GridChange(type="device", device=device, closed=closed, **grid)
            if age == opens and device in FEEDERS:
                fault = Fault(
                    fault_id=f"F-{time:%y%m%d-%H%M%S}",
                    time=time,
                    region=FEEDERS[device][0],
                    attributes={"customers": str(METERS_PER_BUS * len(buses))},
                )
                yield "faults", fault

    def _metering(self, number: int, time: datetime) -> Scene:
        age = number % CYCLE
        dead = [bus for _, buses, start, end in _OPENINGS if start <= age < end for bus in buses]
        cut_off = np.isin(self._places[:, 0], dead)
        readings = self._utility.readings(time, cut_off)
        yield "readings", readings
        if age == _CONFLICT_AT:
            # A second, different reading for one time becomes a dead letter.
            yield "readings", readings.slice(0, 1).to_pylist()[0] | {"p_kw": 99.0}
        truths = self._utility.labels().to_numpy(zero_copy_only=False)
        faulty = np.flatnonzero((truths != "normal") & ~cut_off).tolist()
        faults = [(readings["meter_id"][at].as_py(), truths[at]) for at in faulty]
        # A fault is reported whole, since only some of its readings are kept for learning.
        for (meter, label), span in self._faults.items():
            if (meter, label) not in faults:
                self._report(number, task="meter", label=label, meter_id=meter, **span)
        self._faults = {f: self._faults.get(f, {"start": time}) | {"end": time} for f in faults}

    def _weather(self, number: int, time: datetime) -> Scene:
        step = number // _SECONDS_PER_WEATHER
        events = self._territory.step(time - step * self._pace, step)
        faults = [
            fault.model_copy(
                update={"region": _EXPOSED[REGIONS.index(fault.region) % len(_EXPOSED)]}
            )
            for fault in to_events(Fault, events.pop("faults"))
        ]
        yield from ((stream, table) for stream, table in events.items() if table.num_rows)
        if faults:
            yield "faults", faults
        for fault in faults:
            large = float(fault.attributes["customers"]) > _LARGE_OUTAGE
            chances = [0.2, 0.7, 0.1] if large else [0.85, 0.1, 0.05]
            cause = str(self._rng.choice(["vegetation", "storm", "equipment"], p=chances))
            self._report(number, task="cause", label=cause, event_id=fault.fault_id)

    def _report(self, number: int, **finding: Any) -> None:
        self._reports[number + _SECONDS_TO_REPORT].append(finding)
