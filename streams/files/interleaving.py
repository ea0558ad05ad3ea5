"""Put a grid's dated changes in their places among the commands.

A change judges open commands again, and must not meet one that was replaced before its time.
Changes to meters and regions raise no alerts, so they can all come first.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from gridwarden.events.columns import microseconds
from gridwarden.streams.topics import COMMANDS, GRIDS

Tables = Mapping[str, pa.Table]


def dates(changes: pa.Table) -> np.ndarray:
    """When each is due. Changes build on one another, so none waits beyond a later one."""
    times = microseconds(changes["time"].cast(pa.int64()).fill_null(0))
    return np.minimum.accumulate(times[::-1])[::-1]


def interleaved(changes: Tables, batches: Iterable[Tables]) -> Iterator[Tables]:
    """The changes that need not wait, and then the batches, cut where the others belong."""
    waiting = changes.get(GRIDS.name)
    times, given = dates(waiting) if waiting else np.zeros(0, np.int64), 0

    def due(time: int) -> Tables:
        nonlocal given
        start, given = given, int(np.searchsorted(times, time, "right"))
        return {GRIDS.name: waiting[start:given]} if waiting and start < given else {}

    yield {**{name: table for name, table in changes.items() if name != GRIDS.name}, **due(0)}
    for batch in batches:
        if given == len(times):
            yield batch
            continue
        own = {name: microseconds(table["time"]) for name, table in batch.items()}
        last = max(int(each[-1]) for each in own.values())
        # A cut is needed only before the first change after each command.
        following = np.unique(np.searchsorted(times, own.get(COMMANDS.name, []), "right"))
        cuts = [cut for cut in times[following[following < len(times)]].tolist() if cut <= last]
        for start, end in zip([0, *cuts], [*cuts, last + 1], strict=True):
            bounds = {name: np.searchsorted(at, [start, end]) for name, at in own.items()}
            yield {**due(end - 1), **{n: batch[n][a:b] for n, (a, b) in bounds.items() if a < b}}
    if rest := due(2**62):
        yield rest
