"""The input streams, and the names of all topics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from gridwarden.events.adoptions import Adoption
from gridwarden.events.base import Event
from gridwarden.events.dispatch import Command, GridChange
from gridwarden.events.equipment import EquipmentSample
from gridwarden.events.errors import InputError
from gridwarden.events.findings import BriefAlert, Finding
from gridwarden.events.incidents import Action, Incident
from gridwarden.events.learning import TASKS, Decision, Label, Sample
from gridwarden.events.meter_events import MeterEvent
from gridwarden.events.outputs import SOURCES, Alert, Source
from gridwarden.events.readings import Reading
from gridwarden.events.regions import Fault, RegionChange, Weather
from gridwarden.events.topology import MeterChange


@dataclass(frozen=True)
class Stream:
    name: str
    model: type[Event]
    key: str | None
    """The field whose value keys a record. Without one, all records share a partition."""
    takes_arrow: bool = False
    max_bytes: int = 64 * 1024
    """Of one JSON record."""
    example: dict[str, Any] | None = field(default=None, compare=False)
    """An event that takes a processor through all of its compiled code."""
    internal: bool = False
    """Only the service writes it, and one partition keeps it in order."""

    @cached_property
    def change_types(self) -> tuple[str, ...]:
        """Streams of changes share the `topology` topic, and their `type` tells them apart."""
        kind = self.model.model_fields.get("type")
        return get_args(kind.annotation) if kind else ()


_WHEN = {"time": "2027-01-02T08:00:00Z"}
TOPOLOGY = Stream("topology", MeterChange, "meter_id", example={"meter_id": "M-1"})
READINGS = Stream(
    "readings",
    Reading,
    "meter_id",
    takes_arrow=True,
    example={"meter_id": "M-1", "ua": 231.0, "i_residual": 0.4, **_WHEN},
)
METER_EVENTS = Stream(
    "meter_events", MeterEvent, "meter_id", example={"meter_id": "M-1", "code": "sag", **_WHEN}
)
# A map or a grid travels as one record, so that it applies whole or not at all.
_LARGE = 950_000
REGIONS = Stream("regions", RegionChange, None, max_bytes=_LARGE)
FAULTS = Stream("faults", Fault, "region", example={"fault_id": "F-1", "region": "R-1", **_WHEN})
WEATHER = Stream("weather", Weather, "region", example={"region": "R-1", **_WHEN})
EQUIPMENT = Stream(
    "equipment",
    EquipmentSample,
    "asset_id",
    example={"event_id": "E-1", "asset_id": "T-1", **_WHEN},
)
GRIDS = Stream("grids", GridChange, "grid_id", max_bytes=_LARGE)
COMMANDS = Stream("commands", Command, "grid_id")
LABELS = Stream("labels", Label, "task")
STREAMS = {
    stream.name: stream
    for stream in (
        TOPOLOGY,
        REGIONS,
        GRIDS,
        READINGS,
        METER_EVENTS,
        WEATHER,
        FAULTS,
        EQUIPMENT,
        COMMANDS,
        LABELS,
    )
}
"""Those that users publish."""

SAMPLES = {
    task: Stream(f"samples.{task}", Sample, None, max_bytes=_LARGE, internal=True) for task in TASKS
}
DECISIONS = Stream("decisions", Decision, None, max_bytes=_LARGE, internal=True)
ACTIONS = Stream("actions", Action, None, internal=True)
ADOPTIONS = Stream("adoptions", Adoption, None, max_bytes=_LARGE, internal=True)
_INTERNAL = *SAMPLES.values(), DECISIONS, ACTIONS, ADOPTIONS
ALL_STREAMS = STREAMS | {each.name: each for each in _INTERNAL}
ALERTS = {
    source: Stream(
        f"alerts.{source}", BriefAlert if source == "meter" else Alert, "subject", max_bytes=_LARGE
    )
    for source in SOURCES
}
INCIDENTS = Stream("incidents", Incident, "id", max_bytes=_LARGE)
VERDICTS = Stream("verdicts", Finding, "subject", max_bytes=_LARGE)
_BY_CHANGE_TYPE = {kind: stream for stream in STREAMS.values() for kind in stream.change_types}


class _Typed(BaseModel):
    type: str = ""


def stream_of_change(change: bytes | Mapping[str, Any] | Event) -> Stream:
    """Whatever has no known type is taken for a meter's change, and refused as one."""
    try:
        if isinstance(change, bytes):
            if change.startswith(b'{"type":"meter"'):  # as the client writes a million of them
                return TOPOLOGY
            return _BY_CHANGE_TYPE.get(_Typed.model_validate_json(change).type, TOPOLOGY)
        return _BY_CHANGE_TYPE.get(
            _Typed.model_validate(change, from_attributes=True).type, TOPOLOGY
        )
    except ValidationError:
        return TOPOLOGY


def stream_named(name: str) -> Stream:
    if name not in ALL_STREAMS:
        raise InputError(f"there is no stream {name!r}; there are {', '.join(STREAMS)}")
    return ALL_STREAMS[name]


# By the start of a topic's name; 0 is for ever. What is said once holds for years.
_RETENTION_DAYS = {
    "topology": 0,
    "internal.decisions": 0,
    "internal.actions": 0,
    "internal.adoptions": 0,
    "incidents": 400,
    "labels": 400,
    "alerts": 90,
    "internal.samples": 30,
    "dead-letters": 30,
    "verdicts": 30,
}


@dataclass(frozen=True)
class Topics:
    prefix: str

    def of(self, stream: Stream) -> str:
        if stream.internal:
            return f"{self.prefix}.internal.{stream.name}"
        return f"{self.prefix}.{TOPOLOGY.name if stream.change_types else stream.name}"

    def alerts(self, source: Source) -> str:
        return self.of(ALERTS[source])

    def inbox(self, job: str) -> str:
        """Where shards send each other the events that arrived in another's partition."""
        return f"{self.prefix}.internal.{job}"

    @property
    def verdicts(self) -> str:
        return f"{self.prefix}.verdicts"

    @property
    def incidents(self) -> str:
        return f"{self.prefix}.incidents"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"

    def all(self) -> list[str]:
        """But for the jobs' inboxes."""
        streams = map(self.of, [*ALL_STREAMS.values(), *ALERTS.values()])
        return list(dict.fromkeys([*streams, self.verdicts, self.incidents, self.dead_letters]))

    def is_single(self, topic: str) -> bool:
        """Whether one partition is to keep it in order."""
        return any(each.internal and self.of(each) == topic for each in ALL_STREAMS.values())

    def config(self, topic: str) -> dict[str, str]:
        """What a topic is created with. None is compacted, since each record is a step."""
        name = topic.removeprefix(f"{self.prefix}.")
        days = next((d for start, d in _RETENTION_DAYS.items() if name.startswith(start)), 7)
        config = {"cleanup.policy": "delete", "retention.ms": str(days * 86_400_000 or -1)}
        if topic == self.of(READINGS):
            config["max.message.bytes"] = str(9 * 2**20)  # room for the largest Arrow record
        return config
