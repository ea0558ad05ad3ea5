"""What every stream's processor looks like to the worker, to replay and to training."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection
from gridwarden.events.outputs import Alert, DeadLetter, Output
from gridwarden.models.bundle import Bundle

BACKGROUND = "background:"
"""A slow job whose id starts with this runs at low priority, and never delays the others."""

Batch = Mapping[str, pa.Table]
"""Events by the name of their stream."""


class Tick(NamedTuple):
    """How far the feed has come, in microseconds of event time."""

    now: int
    unbroken_since: int


@dataclass
class Outcome:
    alerts: list[Alert] = field(default_factory=list)
    verdicts: Iterable[Output] = ()
    """May be a generator, so that verdicts nobody reads cost nothing."""
    rejections: dict[str, list[Rejection]] = field(default_factory=dict)
    """By stream, with positions in that stream's table."""
    repeats: Counter[str] = field(default_factory=Counter)
    """By stream, how many events were exact copies of earlier ones."""
    views: dict[str, str | None] = field(default_factory=dict)
    """JSON documents to keep in Redis for others to read, by key. None deletes one."""
    sent: dict[str, list[Event]] = field(default_factory=dict)
    """Events for the service's own streams, such as samples and labels, by stream."""
    dead_letters: list[DeadLetter] = field(default_factory=list)
    """For events of earlier batches, which `rejections` cannot name."""


class Processor(ABC):
    """Turns one shard's events into an outcome.

    It reads no clock and does no I/O, and its outcomes do not depend on where batches are cut.
    Recovery relies on both: it repeats the same calls on a restored snapshot.
    """

    @abstractmethod
    def process(self, batch: Batch) -> Outcome: ...

    def pulse(self) -> Tick | None:
        """The feed's time as this shard sees it. The latest of all shards' becomes a tick."""
        return None

    def tick(self, tick: Tick) -> Outcome:
        """Let time pass."""
        return Outcome()

    def due(self) -> int | None:
        """For a job that follows others: the wall-clock microsecond at which it wants a tick.

        The tick's `now` is a wall-clock time by which all that had been sent has been processed.
        """
        return None

    def glimpse(self, subjects: Sequence[str]) -> dict[str, str]:
        """As JSON, the latest events of those of the subjects that it knows. It changes nothing."""
        return {}

    def adopt(self, model: str, bundle: Bundle) -> None:
        """Score with another version of a model from now on. No snapshot needs to hold it."""
        raise KeyError(model)

    def slow_jobs(self) -> Mapping[str, Callable[[], str]]:
        """Outstanding work that is too slow for the batch path, by id. Each must pickle."""
        return {}

    def finish(self, job_id: str, result: str) -> Outcome:
        """Take what one of the `slow_jobs` returned."""
        raise KeyError(job_id)

    @abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """Everything that `restore` needs, as views that the next call may change."""

    @abstractmethod
    def restore(self, state: Mapping[str, np.ndarray]) -> None: ...

    @abstractmethod
    def reopen(self, alerts: Sequence[Alert]) -> None:
        """Make the open episodes exactly those of these alerts.

        Subscribers have seen them, so they outrank whatever a rebuild concluded with another
        model, or from events that Kafka no longer has.
        """
