"""Ways to cut a batch finer. The pieces of each stream follow one another without gaps."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from gridwarden.agents.processor import Batch
from gridwarden.events.columns import microseconds
from gridwarden.streams.files.interleaving import interleaved
from gridwarden.streams.files.sorting import abreast
from gridwarden.streams.topics import LABELS, STREAMS

Cutter = Callable[[Batch], Iterator[Batch]]

_BULK_EVENTS = 32_768
_FRAME_SECONDS = 0.1
_LONGEST_PAUSE = 86_400 * 1_000_000


def parted(batch: Batch) -> tuple[Batch, Batch]:
    """Its changes, and its other events."""
    changes = {name: table for name, table in batch.items() if STREAMS[name].change_types}
    return changes, {name: table for name, table in batch.items() if name not in changes}


def by_count(batch: Batch, labels: int, others: int) -> Iterator[Batch]:
    """Pieces with about this many events of each slow stream, and the changes among them."""
    changes, events = parted(batch)
    sizes = {name: _BULK_EVENTS if STREAMS[name].takes_arrow else others for name in events}
    pieces = abreast({n: [table] for n, table in events.items()}, sizes | {LABELS.name: labels})
    yield from filter(None, interleaved(changes, pieces))


class Pace:
    """Holds events back until their time has come, at `speed` times the clock.

    A gap of over a day is skipped, since one wrong clock would otherwise stop the replay for years.
    """

    def __init__(
        self,
        speed: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._rate, self._clock, self._sleep = speed * 1e6, clock, sleep
        self._reached: int | None = None
        self._due = 0.0

    def __call__(self, batch: Batch) -> Iterator[Batch]:
        changes, events = parted(batch)
        if changes:
            yield changes
        times = {name: microseconds(table["time"]) for name, table in events.items() if table}
        while times := {name: each for name, each in times.items() if len(each)}:
            first = min(int(each[0]) for each in times.values())
            frame = first + int(min(_FRAME_SECONDS * self._rate, _LONGEST_PAUSE))
            counts = {name: np.searchsorted(each, frame, "right") for name, each in times.items()}
            self._wait_for(max(int(times[name][n - 1]) for name, n in counts.items() if n), first)
            yield {name: events[name][-len(times[name]) :][:n] for name, n in counts.items() if n}
            times = {name: times[name][n:] for name, n in counts.items()}

    def _wait_for(self, last: int, first: int) -> None:
        if self._reached is None or first - self._reached > _LONGEST_PAUSE:
            self._reached, self._due = first, self._clock()
        self._due += (last - self._reached) / self._rate
        self._reached = last
        self._sleep(max(self._due - self._clock(), 0))
