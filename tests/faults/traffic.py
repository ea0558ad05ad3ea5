"""A seeded history on every stream but labels, in steps, and an undisturbed run of it."""

import random
from collections import defaultdict

import pyarrow as pa

from gridwarden.agents.replay import replay
from gridwarden.events.columns import to_dicts, to_table
from gridwarden.events.dispatch import Command, GridChange
from gridwarden.events.meter_events import MeterEvent
from gridwarden.events.regions import RegionChange
from gridwarden.streams.settings import Settings
from gridwarden.training.dispatch import demo as riverside
from gridwarden.training.meters.traffic import Utility
from gridwarden.training.regions.traffic import STEP, Territory
from tests.builders import START, as_json, json_records, meter_bundle

_METERS, _ANNOUNCERS, _STEPS_PER_COMMAND = 60, 6, 3
_CODES = "last_gasp", "restored", "sag", "sag_end"
# More would overflow the mock broker, and a wiped Redis could not be rebuilt from it.
_MOST_STEPS = 700
_COMMANDS = [
    {"device": "East transformer", "operation": "tap", "tap": -2},
    {"device": "Elm-Ferry", "operation": "open"},
    {"device": "East-Mill", "operation": "open"},
    {"device": "Glebe-Heath", "operation": "open"},
    {"device": "line/999", "operation": "open"},
]


class Traffic:
    def __init__(self, service, seed):
        self._service, self._rng = service, random.Random(seed)
        self._utility, self._territory = Utility(_METERS, seed, 0.1), Territory(6, seed)
        self._sent, self.steps = defaultdict(list), 0
        # One way for a whole run: Kafka orders nothing between two producers' partitions.
        self._way = ("json", "unkeyed", "arrow")[seed % 3]
        grid = riverside.grid_change(riverside.GRID_FILE, riverside.GRID_ID)[0]
        self._send("topology", self._utility.registry())
        self._send("regions", to_table(RegionChange, [self._territory.map()]))
        self._send("grids", to_table(GridChange, [grid]))

    def step(self):
        if self.steps == _MOST_STEPS:
            return
        time = START + self.steps * STEP
        self._send("readings", self._utility.readings(time))
        self._send("meter_events", self._announcements(time))
        for stream, events in self._territory.step(START, self.steps).items():
            self._send(stream, events)
        if self.steps % _STEPS_PER_COMMAND == 0:
            named = {"command_id": f"C-{self.steps}", "grid_id": riverside.GRID_ID, "time": time}
            command = Command(**named, **self._rng.choice(_COMMANDS))
            self._send("commands", to_table(Command, [command]))
        self.steps += 1

    def undisturbed(self):
        """Its alerts, and the verdicts and assessments that workers publish."""
        streams = {name: pa.concat_tables(tables) for name, tables in self._sent.items()}
        alerts, answers = [], []
        for outcome in replay(streams, Settings()):
            alerts += outcome.alerts
            answers += outcome.verdicts
        return alerts, [answer for answer in answers if answer.model.name != meter_bundle().name]

    def _announcements(self, time):
        """Of meters that send no readings: Kafka orders nothing between two topics."""
        turn, number = divmod(self.steps, _ANNOUNCERS)
        event = MeterEvent(meter_id=f"E-{number}", time=time, code=_CODES[turn % len(_CODES)])
        return to_table(MeterEvent, [event])

    def _send(self, stream, table):
        if stream not in ("topology", "regions", "grids"):
            table = table.sort_by("time")
        self._sent[stream].append(table)
        if stream == "readings" and self._way != "arrow":
            anywhere = {"partition": lambda: self._rng.randrange(4)}
            keyed = self._way == "json"
            self._service.produce(json_records(table, keyed), **({} if keyed else anywhere))
        elif stream in ("faults", "weather"):
            self._service.produce(
                [(row["region"], as_json(row)) for row in to_dicts(table)], stream
            )
        else:
            self._service.client.publish(stream, table)
