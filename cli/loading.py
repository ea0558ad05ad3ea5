"""The files that a command was given, as one table for each stream, in order of time."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.cli.options import Inputs
from gridwarden.cli.printing import tell
from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection, check_rows, to_table
from gridwarden.events.errors import InputError
from gridwarden.streams.codecs.arrow_records import conform
from gridwarden.streams.codecs.json_records import read_singly
from gridwarden.streams.files import EventFile, FileOptions, read_events
from gridwarden.streams.files.sorting import PLACE, abreast
from gridwarden.streams.settings import name_and_path
from gridwarden.streams.topics import (
    COMMANDS,
    GRIDS,
    READINGS,
    REGIONS,
    STREAMS,
    TOPOLOGY,
    Stream,
    stream_of_change,
)


@dataclass
class Loaded:
    table: pa.Table
    paths: list[str]
    places: np.ndarray
    """For each row, its file's position in `paths` and its line."""
    rejected: int = 0

    def reject(self, rejections: Iterable[Rejection]) -> None:
        """Report rows of `table` that turned out unusable."""
        for rejection in rejections:
            file, line = self.places[rejection.position]
            self.reject_line(self.paths[file], rejection._replace(position=line))

    def reject_line(self, path: str, rejection: Rejection) -> None:
        self.rejected += 1
        tell(f"{path}, line {rejection.position}: {rejection.reason}: {rejection.detail}")


def load(inputs: Inputs, now: datetime | None = None) -> dict[str, Loaded]:
    """Changes come first. Notes and rejected rows go to standard error.

    Given `now`, a grid file is confirmed as of then, or of the first command if that is earlier,
    and so can go stale. Otherwise it is a study case.
    """
    options = file_options(inputs)
    files: dict[Stream, list[tuple[str, EventFile]]] = {stream: [] for stream in STREAMS.values()}
    for path in inputs.regions or []:
        from gridwarden.streams.files.regions import read_regions

        files[REGIONS].append((path, _file_of(REGIONS, read_regions([path], options))))
    for path in inputs.topology or []:
        for stream, file in _read_topology(path, options).items():
            files[stream].append((path, file))
    for stream in STREAMS.values():
        for path in [] if stream.change_types else getattr(inputs, stream.name) or []:
            files[stream].append((path, read_events(path, stream.model, options)))
    for text in inputs.grid or []:
        files[GRIDS].insert(0, _read_grid(text, len(inputs.grid or []), files[COMMANDS], now))
    if not any(files.values()):
        raise InputError("name a file with --readings, --faults or another option of --help")
    return {stream.name: _merge(stream, each) for stream, each in files.items() if each}


def _file_of(stream: Stream, events: Sequence[Event]) -> EventFile:
    return EventFile(to_table(stream.model, events), np.arange(len(events)) + 1, [], [])


def _read_grid(
    text: str, grids: int, commands: list[tuple[str, EventFile]], now: datetime | None
) -> tuple[str, EventFile]:
    """The only grid given is the only one that the commands name, whatever its file is called."""
    from gridwarden.grid.importing import grid_change

    grid_id, path = name_and_path(text)
    named = {name for _, file in commands for name in file.table["grid_id"].unique().to_pylist()}
    grid_id = grid_id or (named.pop() if grids == len(named) == 1 else Path(path).stem)
    firsts = [pc.min(file.table["time"]).as_py() for _, file in commands if file.table]
    change, report = grid_change(path, grid_id, now and min([now, *firsts]))
    return path, replace(_file_of(GRIDS, [change]), notes=[f"Loaded as {grid_id}.", *report])


def _read_topology(path: str, options: FileOptions) -> dict[Stream, EventFile]:
    """JSON Lines may mix changes of all types, as the topic does. Any other file holds meters."""
    if Path(path).suffix.lower() not in (".jsonl", ".ndjson") or not Path(path).is_file():
        return {TOPOLOGY: read_events(path, TOPOLOGY.model, options)}
    lines = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
    by_stream: dict[Stream, list[int]] = {}
    for position, line in enumerate(lines):
        if line.strip():
            by_stream.setdefault(stream_of_change(line), []).append(position)
    if by_stream.keys() <= {TOPOLOGY}:
        return {TOPOLOGY: read_events(path, TOPOLOGY.model, options)}
    files = {}
    for stream, positions in by_stream.items():
        table, kept, rejections = read_singly(stream.model, lines, positions, stream.max_bytes)
        by_line = [bad._replace(position=bad.position + 1) for bad in rejections]
        files[stream] = EventFile(table, kept + 1, by_line, [])
    return files


def tables(loaded: dict[str, Loaded], inputs: Inputs) -> dict[str, pa.Table]:
    """The events to process, with the registrations that the options ask for."""
    events = {name: each.table for name, each in loaded.items()}
    if inputs.nominal_voltage is None and inputs.wiring is None:
        return events
    if READINGS.name not in events:
        raise InputError("--nominal-voltage and --wiring describe the meters of --readings")
    meters = events[READINGS.name]["meter_id"].unique()
    asked = {"nominal_voltage": inputs.nominal_voltage, "wiring": inputs.wiring}
    columns = {name: pa.repeat(value, len(meters)) for name, value in asked.items()}
    changes = conform(TOPOLOGY.model, pa.table(columns | {"meter_id": meters}))
    for _, _, detail in check_rows(TOPOLOGY.model, changes[:1]):
        raise InputError(f"invalid option {detail}")
    # A topology file is the more specific, so it comes after and wins.
    topology = pa.concat_tables([changes, events.pop(TOPOLOGY.name, changes[:0])])
    return {TOPOLOGY.name: topology} | events


def file_options(inputs: Inputs) -> FileOptions:
    pairs = [text.rpartition("=") for text in inputs.columns or []]
    for column, sign, field in pairs:
        if not (column and field):
            raise InputError(f"--map takes COLUMN=FIELD, not {column + sign + field!r}")
    same = {field.name: getattr(inputs, field.name) for field in fields(FileOptions)}
    same["columns"] = {column: field for column, _, field in pairs}
    return FileOptions(**same)


def _merge(stream: Stream, named_files: list[tuple[str, EventFile]]) -> Loaded:
    paths, files = [path for path, _ in named_files], [file for _, file in named_files]
    table = pa.concat_tables(file.table for file in files)
    places = np.concatenate(
        [np.stack(np.broadcast_arrays(i, file.lines), axis=1) for i, file in enumerate(files)]
    )
    # Changes say for themselves when they apply, and those without a time build on one another.
    if not stream.change_types:
        order = pc.array_sort_indices(table["time"])
        table, places = table.take(order), places[order.to_numpy()]
    loaded = Loaded(table, paths, places)
    for path, file in named_files:
        for note in file.notes:
            tell(f"{path}: {note}")
        for rejection in file.rejections:
            loaded.reject_line(path, rejection)
        if not file.table.num_rows:
            raise InputError(f"{path} has no usable {stream.name}")
    return loaded


@dataclass
class Counts:
    """Of the rows in a stream's files."""

    read: int = 0
    rejected: int = 0


class FileBatch(dict[str, pa.Table]):
    """Events by stream, which remember their files and lines."""

    def __init__(self, feed: "Feed", placed: Mapping[str, pa.Table]) -> None:
        super().__init__({name: table.drop_columns(PLACE) for name, table in placed.items()})
        self._feed, self._placed = feed, placed
        self.rows = sum(map(len, placed.values()))

    def reject(self, name: str, rejections: Iterable[Rejection]) -> None:
        for bad in rejections if name in self else []:
            place = self._placed[name][PLACE][bad.position].as_py()
            self._feed.counts[name].rejected += 1
            tell(
                f"{self._feed.paths[place >> 40]}, line {place % 2**40}: {bad.reason}: {bad.detail}"
            )


class Feed:
    """The changes, and then all other streams in order of time."""

    def __init__(self, inputs: Inputs, now: datetime | None) -> None:
        loaded = load(inputs, now)
        self.paths = [path for each in loaded.values() for path in each.paths]
        self.counts = {n: Counts(len(e.table) + e.rejected, e.rejected) for n, e in loaded.items()}
        self._tables = {}
        for name, table in tables(loaded, inputs).items():
            places = np.zeros(len(table), np.int64)
            if each := loaded.get(name):
                files = np.array([self.paths.index(path) for path in each.paths])
                places[-len(each.table) :] = files[each.places[:, 0]] << 40 | each.places[:, 1]
            self._tables[name] = table.append_column(PLACE, pa.array(places))
        self.streams, self.total = list(self._tables), sum(map(len, self._tables.values()))

    def __iter__(self) -> Iterator[FileBatch]:
        changes = {n: t for n, t in self._tables.items() if STREAMS[n].change_types}
        yield FileBatch(self, changes)
        others = {n: [t] for n, t in self._tables.items() if n not in changes}
        sizes = {name: 32_768 if STREAMS[name].takes_arrow else 2_000 for name in others}
        for batch in abreast(others, sizes):
            yield FileBatch(self, batch)


@contextmanager
def open_feed(
    inputs: Inputs,
    now: datetime | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Iterator[Feed]:
    yield Feed(inputs, now)
