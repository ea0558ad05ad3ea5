"""Move the files' dated grid changes from the first batch to their places among the commands.

A change judges open commands again, and must not meet one that was replaced before its time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from gridwarden.agents.processor import Batch
from gridwarden.cli.loading import Feed, FileBatch
from gridwarden.events.columns import Rejection, microseconds
from gridwarden.streams.topics import COMMANDS, GRIDS

Reject = Callable[[str, Iterable[Rejection]], None]
"""Reports and counts rows of a batch, by their stream and their positions in its table."""
Piece = tuple[Batch, Reject, int]
"""With the number of the history's rows that it completes."""
_Slices = Mapping[str, tuple[FileBatch, int, int]]


def interleaved(feed: Feed) -> Iterator[Piece]:
    batches = iter(feed)
    first = next(batches)
    times, given = np.zeros(0, np.int64), 0
    if GRIDS.name in first:
        times = microseconds(first[GRIDS.name]["time"].cast(pa.int64()).fill_null(0))
        # Changes build on one another, so none may pass a later one.
        times = np.minimum.accumulate(times[::-1])[::-1]

    def changes_up_to(time: int) -> _Slices:
        nonlocal given
        start, given = given, int(np.searchsorted(times, time, "right"))
        return {GRIDS.name: (first, start, given)}

    whole = {name: (first, 0, len(table)) for name, table in first.items()}
    yield _piece({**whole, **changes_up_to(0)}, first.rows)
    for batch in batches:
        if given == len(times) or not any(batch.values()):
            yield batch, batch.reject, batch.rows
            continue
        own = {name: microseconds(table["time"]) for name, table in batch.items() if table}
        last = max(int(each[-1]) for each in own.values())
        # A cut is needed only before the first change after each command.
        following = np.unique(np.searchsorted(times, own.get(COMMANDS.name, []), "right"))
        cuts = [cut for cut in times[following[following < len(times)]].tolist() if cut <= last]
        for start, end in zip([0, *cuts], [*cuts, last + 1], strict=True):
            bounds = {name: np.searchsorted(at, [start, end]) for name, at in own.items()}
            events = {name: (batch, int(a), int(b)) for name, (a, b) in bounds.items()}
            yield _piece({**changes_up_to(end - 1), **events}, batch.rows * (end > last))
    yield _piece(changes_up_to(2**62), 0)


def _piece(slices: _Slices, rows: int) -> Piece:
    tables = {name: batch[name][a:b] for name, (batch, a, b) in slices.items() if a < b}
    return tables, partial(_reject, slices), rows


def _reject(slices: _Slices, name: str, rejections: Iterable[Rejection]) -> None:
    if name in slices:
        batch, start, _ = slices[name]
        batch.reject(name, [bad._replace(position=bad.position + start) for bad in rejections])
