"""Which processor reads which streams. A new stream is registered here."""

from collections.abc import Callable
from dataclasses import dataclass

from gridwarden.agents.meters.processor import MeterProcessor
from gridwarden.agents.processor import Processor
from gridwarden.models.bundle import load_bundle, load_pretrained
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import READINGS, Stream

Factory = Callable[[bool], Processor]
"""Makes an empty processor; the argument says whether it gets the whole feed, in order."""


@dataclass(frozen=True)
class Job:
    """Every shard of a job also reads `topology`."""

    name: str
    streams: tuple[Stream, ...]
    prepare: Callable[[Settings], Factory]
    """Loads the models, once for all shards."""
    sharded: bool = True
    """By its streams' keys. Otherwise one shard sees all events in one order."""
    publishes_verdicts: bool = False
    reports_topology: bool = False
    """Exactly one job dead-letters the topology records that cannot be read."""


def _meters(settings: Settings) -> Factory:
    bundle = load_bundle(settings.meter_model) if settings.meter_model else load_pretrained("meter")
    return lambda whole: MeterProcessor(bundle, lateness=settings.lateness, whole_feed=whole)


JOBS = (Job("meters", (READINGS,), _meters, reports_topology=True),)
