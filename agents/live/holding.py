"""Events whose order Kafka did not keep, waiting for those that may precede them."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from gridwarden.events.columns import microseconds
from gridwarden.streams.codecs import arrow_records
from gridwarden.streams.codecs.origins import PARTITION, POSITION, SENT, TOPIC
from gridwarden.streams.topics import STREAMS

EVERYTHING = 2**62
_ARRIVED, _KEYED = "_arrived", "_keyed"
_STATE = "held:"


class Holding:
    """`by_subject` says that only events of one subject need to be in order with each other."""

    def __init__(self, by_subject: bool) -> None:
        self._by_subject = by_subject
        self._held: dict[str, list[pa.Table]] = {}
        self._count = 0
        self.arrivals = 0
        """How many events have ever been added."""

    def __len__(self) -> int:
        return self._count

    def released(self) -> int:
        """All that arrived before this count have been released."""
        firsts = (parts[0][_ARRIVED][0].as_py() for parts in self._held.values())
        return min(firsts, default=self.arrivals)

    def positions(self, most: int) -> dict[str, list[int]]:
        """Of the held events, by log."""
        found: dict[str, list[int]] = {}
        for part in (part for parts in self._held.values() for part in parts):
            origins = part[:most].select([TOPIC, PARTITION, POSITION])
            most -= origins.num_rows
            for topic, partition, position in zip(*origins.to_pydict().values(), strict=True):
                found.setdefault(f"{topic}/{partition}", []).append(position)
        return found

    def add(self, stream: str, traced: pa.Table, keyed: np.ndarray) -> None:
        """`keyed` marks those that are held only until a regrouping ends."""
        traced = traced.append_column(_KEYED, pa.array(keyed, pa.bool_()))
        arrived = pa.array(np.arange(self.arrivals, self.arrivals + traced.num_rows))
        self.arrivals += traced.num_rows
        self._held.setdefault(stream, []).append(traced.append_column(_ARRIVED, arrived))
        self._count += traced.num_rows

    def release(self, arrived_before: int, sent_before: int) -> dict[str, pa.Table]:
        """The events that have waited long enough and any that precede them, by event time."""
        return self._release(
            lambda held: (
                (held[_ARRIVED].to_numpy() < arrived_before) & (held[SENT].to_numpy() < sent_before)
            )
        )

    def release_keyed(self) -> dict[str, pa.Table]:
        """Their successors will not be held. Other events may still await their forerunners."""
        return self._release(lambda held: held[_KEYED].to_numpy())

    def _release(self, is_due: Callable[[pa.Table], np.ndarray]) -> dict[str, pa.Table]:
        tables = {
            stream: pa.concat_tables(parts).combine_chunks() for stream, parts in self._held.items()
        }
        times = {stream: microseconds(table["time"]) for stream, table in tables.items()}
        due_times = {stream: times[stream] * is_due(table) for stream, table in tables.items()}
        if self._by_subject and tables:
            reached = _reached_by_subject(tables, due_times)
        else:
            latest = max((due.max() for due in due_times.values()), default=0)
            reached = dict.fromkeys(tables, np.array(latest))
        self._held, released = {}, {}
        for stream, table in tables.items():
            due = times[stream] <= reached[stream]
            if not due.all():
                self._held[stream] = [table.filter(~due)]
            rows = np.flatnonzero(due)
            order = np.lexsort((table[SENT].to_numpy()[rows], times[stream][rows]))
            released[stream] = table.drop_columns([_ARRIVED, _KEYED]).take(rows[order])
            self._count -= released[stream].num_rows
        return released

    def state(self) -> dict[str, np.ndarray]:
        return {_ARRIVED: np.array([self.arrivals])} | {
            _STATE + stream: np.frombuffer(arrow_records.write_table(pa.concat_tables(parts)), "u1")
            for stream, parts in self._held.items()
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._held = {
            name.removeprefix(_STATE): [arrow_records.read_table(array.tobytes())]
            for name, array in state.items()
            if name.startswith(_STATE)
        }
        self.arrivals = int(state[_ARRIVED][0])
        self._count = sum(parts[0].num_rows for parts in self._held.values())


def _reached_by_subject(
    tables: Mapping[str, pa.Table], due_times: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For each event, the latest time that is due of its subject, in any stream."""
    names = [part for name, table in tables.items() for part in table[STREAMS[name].key].chunks]
    subjects = pa.concat_arrays(names).dictionary_encode()
    codes, reached = subjects.indices.to_numpy(), np.zeros(len(subjects.dictionary), np.int64)
    np.maximum.at(reached, codes, np.concatenate(list(due_times.values())))
    ends = np.cumsum([table.num_rows for table in tables.values()])
    return dict(zip(tables, np.split(reached[codes], ends[:-1]), strict=True))
