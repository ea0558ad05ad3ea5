"""Where a recorded change belongs among events that are in order of event time.

A change that came late never rewrote a verdict, so it goes after the last event of its subject
that was sent before it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import contiguous, microseconds
from gridwarden.streams.codecs.origins import PARTITION, POSITION, SENT
from gridwarden.streams.topics import (
    COMMANDS,
    FAULTS,
    GRIDS,
    METER_EVENTS,
    READINGS,
    REGIONS,
    TOPOLOGY,
    WEATHER,
    Stream,
)

KEY = np.dtype([("time", "i8"), ("sent", "i8")])
_GOVERNED = {
    TOPOLOGY: [READINGS.name, METER_EVENTS.name],
    REGIONS: [WEATHER.name, FAULTS.name],
    GRIDS: [COMMANDS.name],
}


class Placed(NamedTuple):
    table: pa.Table
    keys: np.ndarray


def keys(events: pa.Table) -> np.ndarray:
    found = np.empty(len(events), KEY)
    found["time"], found["sent"] = microseconds(events["time"]), events[SENT].to_numpy()
    return found


def placed(
    stream: Stream, changes: pa.Table, events: Mapping[str, Iterable[pa.Table]], end: int
) -> Placed:
    """The changes that belong before `end`, sorted."""
    changes = changes.sort_by([(PARTITION, "ascending"), (POSITION, "ascending")])
    partitions, sent = changes[PARTITION].to_numpy(), changes[SENT].to_numpy().copy()
    for partition in np.unique(partitions):
        # Producers' clocks differ, and a partition's order outranks them.
        sent[partitions == partition] = np.maximum.accumulate(sent[partitions == partition])
    order = np.argsort(sent, kind="stable")
    changes, sent = changes.take(order), sent[order]

    subjects = _subjects(stream, changes).dictionary_encode()
    governed = (table for name in _GOVERNED[stream] for table in events.get(name, ()))
    found = np.zeros(len(changes), KEY)
    found["time"] = _reached(stream, subjects, sent, governed)
    found["sent"] = sent * (found["time"] > 0)
    if stream is GRIDS:
        # These give rise to alerts of their own, which belong at their times.
        dates = microseconds(changes["time"].cast(pa.int64()).fill_null(0))
        found["sent"] *= dates <= found["time"]
        found["time"] = np.maximum(found["time"], dates)
    # Changes of one subject build on each other, so they keep their order.
    codes = subjects.indices.to_numpy()
    earliest: dict[int, tuple[int, int]] = {}
    for i in np.flatnonzero(np.isin(codes, codes[found["time"] > 0]))[::-1].tolist():
        own = found[i].item()
        found[i] = earliest[codes[i]] = min(own, earliest.get(codes[i], own))
    order = np.lexsort((found["sent"], found["time"]))[: np.count_nonzero(found["time"] < end)]
    return Placed(changes.take(order), found[order])


def _subjects(stream: Stream, table: pa.Table) -> pa.Array:
    return contiguous(table[stream.key]) if stream.key else pa.repeat("", len(table))


def _reached(
    stream: Stream, subjects: pa.DictionaryArray, sent: np.ndarray, events: Iterable[pa.Table]
) -> np.ndarray:
    """For each change, the time of its subject's last event to be sent before it, or zero."""
    last = np.zeros(len(sent), KEY)
    codes = subjects.indices.to_numpy().astype(np.int64)
    for table in events:
        known = keys(table)
        # `sent` rises, and most changes precede all events.
        first = known["sent"].min(initial=sent[-1])
        later = np.arange(np.searchsorted(sent, first, "right"), len(sent))
        if not len(later):
            continue
        changed = np.unique(codes[later])
        which = pc.index_in(_subjects(stream, table), subjects.dictionary.take(changed))
        which = which.fill_null(-1).to_numpy()
        # A producer that stamps records with their event times does not say when it sent them.
        rows = np.flatnonzero((which >= 0) & (known["sent"] != known["time"] // 1000))
        if not len(rows):
            continue
        own, known = changed[which[rows]], known[rows]
        # One number for a subject and the first change that was sent after the event.
        places = own * (len(sent) + 1) + np.searchsorted(sent, known["sent"], "right")
        order = np.lexsort((known["time"], known["sent"], places))
        before = np.searchsorted(places[order], codes[later] * (len(sent) + 1) + later, "right")
        nearest, best = order[before - 1], last[later]
        found = known[nearest]
        newer = (found["sent"] > best["sent"]) | (
            (found["sent"] == best["sent"]) & (found["time"] > best["time"])
        )
        better = (before > 0) & (own[nearest] == codes[later]) & newer
        last[later[better]] = found[better]
    return last["time"].copy()


def among(
    changes: Mapping[str, Placed], batches: Iterable[Mapping[str, pa.Table]]
) -> Iterator[dict[str, pa.Table]]:
    """Cut the batches wherever a change belongs, and begin the next with it."""
    left = dict(changes)
    for batch in batches:
        left = {name: each for name, each in left.items() if each.table}
        if not left:
            yield dict(batch)
            continue
        own = {name: keys(table) for name, table in batch.items()}
        everything = np.concatenate(list(own.values()))
        everything = everything[np.lexsort((everything["sent"], everything["time"]))]
        due = {
            name: np.searchsorted(everything, each.keys[: _up_to(each.keys, everything[-1])])
            for name, each in left.items()
        }
        firsts = everything[np.unique(np.concatenate([[0], *due.values()]))]
        starts = {name: [*np.searchsorted(each, firsts), len(each)] for name, each in own.items()}
        for i, first in enumerate(firsts):
            cut = {}
            for name, (table, places) in left.items():
                count = _up_to(places, first)
                cut[name], left[name] = table[:count], Placed(table[count:], places[count:])
            cut |= {name: batch[name][at[i] : at[i + 1]] for name, at in starts.items()}
            yield {name: table for name, table in cut.items() if table}
    if rest := {name: each.table for name, each in left.items() if each.table}:
        yield rest


def _up_to(places: np.ndarray, key: np.void) -> int:
    return int(np.searchsorted(places, key, "right"))
