"""Faults, weather forecasts, and changes to the map of regions that they fall in."""

from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from gridwarden.events.base import Attributes, Event, Identifier, Time

MOST_REGIONS = 10_000
MOST_EDGES = 100_000
MOST_LEAD_HOURS = 14 * 24


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone such as America/Vancouver") from None
    return name


Zone = Annotated[Identifier, AfterValidator(known_zone)]
Edges = Annotated[tuple[tuple[Identifier, Identifier], ...], Field(max_length=MOST_EDGES)]
Ring = Annotated[tuple[tuple[FiniteFloat, FiniteFloat], ...], Field(min_length=3)]


class Fault(Event):
    """A fault as it trips. Its attributes must hold nothing that is learned only on site."""

    fault_id: Identifier
    time: Time
    region: Identifier
    attributes: Attributes = Field(default_factory=dict)


class Weather(Event):
    """A forecast, issued at `time`, for 24 hours of one region's weather."""

    region: Identifier
    time: Time
    lead_hours: Annotated[float, Field(ge=0, le=MOST_LEAD_HOURS)] | None = None
    """How long after `time` those 24 hours begin. Without it they begin at once."""
    n_outages: Annotated[float, Field(ge=0, le=100_000)] | None = None
    """In a history, how many outages those hours brought. It counts only once they are over."""
    attributes: Attributes = Field(default_factory=dict)


class Region(BaseModel):
    """Registers a region, or changes the fields given and keeps the others."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Identifier
    population: Annotated[float, Field(ge=0, le=1e10)] | None = None
    timezone: Zone | None = None
    outline: tuple[Ring, ...] | None = None
    """For the console's map: borders and holes, as longitude and latitude or east and north."""


class RegionChange(Event):
    """Changes the map for events from `time` on, or without a time for all that are yet to come.

    Each end of an edge must be registered, here or before. Any fault refuses the whole change.
    """

    model_config = ConfigDict(extra="forbid")

    type: Literal["regions"] = "regions"
    time: Time | None = None
    regions: Annotated[tuple[Region, ...], Field(max_length=MOST_REGIONS)] = ()
    remove_regions: Annotated[tuple[Identifier, ...], Field(max_length=MOST_REGIONS)] = ()
    edges: Edges = ()
    remove_edges: Edges = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.regions or self.remove_regions or self.edges or self.remove_edges):
            raise ValueError("it needs regions, remove_regions, edges or remove_edges")
        named = set[str]()
        for name in [*(region.name for region in self.regions), *self.remove_regions]:
            if name in named:
                raise ValueError(f"the region {name!r} is listed twice")
            named.add(name)
        removed, gone = set(map(frozenset, self.remove_edges)), set(self.remove_regions)
        for a, b in self.edges:
            if a == b:
                raise ValueError(f"an edge joins {a!r} to itself")
            if frozenset((a, b)) in removed or gone & {a, b}:
                raise ValueError(f"the edge between {a!r} and {b!r} is both added and removed")
        return self
