"""The input streams, and the names of all topics."""

from dataclasses import dataclass, field
from typing import Any

from gridwarden.events.base import Event
from gridwarden.events.errors import InputError
from gridwarden.events.readings import Reading
from gridwarden.events.topology import MeterChange


@dataclass(frozen=True)
class Stream:
    name: str
    model: type[Event]
    key: str
    """The field whose value keys a record."""
    example: dict[str, Any] = field(compare=False)
    takes_arrow: bool = False


TOPOLOGY = Stream(
    "topology",
    MeterChange,
    "meter_id",
    {"meter_id": "M-1", "nominal_voltage": 230, "wiring": "four_wire"},
)
READINGS = Stream(
    "readings",
    Reading,
    "meter_id",
    {"meter_id": "M-1", "time": "2027-01-02T08:00:00Z", "ua": 231.0, "ub": 229.4, "uc": 0.0},
    takes_arrow=True,
)
STREAMS = {stream.name: stream for stream in (TOPOLOGY, READINGS)}


def stream_named(name: str) -> Stream:
    if name not in STREAMS:
        raise InputError(f"there is no stream {name!r}; there are {', '.join(STREAMS)}")
    return STREAMS[name]


@dataclass(frozen=True)
class Topics:
    prefix: str

    def of(self, stream: Stream) -> str:
        return f"{self.prefix}.{stream.name}"

    def alerts(self, source: str) -> str:
        return f"{self.prefix}.alerts.{source}"

    def inbox(self, job: str) -> str:
        """Where shards send each other the events that arrived in another's partition."""
        return f"{self.prefix}.internal.{job}"

    @property
    def verdicts(self) -> str:
        return f"{self.prefix}.verdicts"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"
