"""Which processor reads which streams. A new stream is registered here."""

from collections.abc import Callable
from dataclasses import dataclass

from gridwarden.agents.meters.processor import MeterProcessor
from gridwarden.agents.processor import Processor
from gridwarden.models.bundle import load_bundle, load_pretrained
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import READINGS, TOPOLOGY, Stream

Factory = Callable[[bool], Processor]
"""Makes an empty processor; the argument says whether it gets the whole feed, in order."""


@dataclass(frozen=True)
class Job:
    name: str
    streams: tuple[Stream, ...]
    changes: Stream | None
    """Its part of the topology, which every shard reads before any event."""
    prepare: Callable[[Settings], Factory]
    """Loads the models, once for all shards."""
    sharded: bool = False
    """Over as many shards as its topic has partitions. The slow streams need only one."""
    one_order: bool = False
    """All its events must be in order of time, not only those of each subject."""
    publishes_verdicts: bool = True

    @property
    def inputs(self) -> tuple[Stream, ...]:
        return (*self.streams, self.changes) if self.changes else self.streams


def _meters(settings: Settings) -> Factory:
    bundle = load_bundle(settings.meter_model) if settings.meter_model else load_pretrained("meter")
    return lambda whole: MeterProcessor(bundle, lateness=settings.lateness, whole_feed=whole)


JOBS = (Job("meters", (READINGS,), TOPOLOGY, _meters, sharded=True, publishes_verdicts=False),)
