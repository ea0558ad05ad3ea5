"""The files that a command was given, as batches of events in order of time."""

import codecs
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.cli.accounts import Accounts
from gridwarden.cli.imports import spare_pandas
from gridwarden.cli.options import Inputs
from gridwarden.cli.printing import Progress, tell
from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection, arrow_schema, check_rows, to_table
from gridwarden.events.errors import InputError
from gridwarden.streams.codecs.arrow_records import conform
from gridwarden.streams.codecs.json_records import read_singly
from gridwarden.streams.files import EventFile, FileOptions, read_events
from gridwarden.streams.files.fields import Piece, completed
from gridwarden.streams.files.folding import PARTS, fold
from gridwarden.streams.files.interleaving import dates, interleaved
from gridwarden.streams.files.reader import scan_events
from gridwarden.streams.files.sorting import PLACE, SortedSpill, abreast
from gridwarden.streams.recording.span import Span
from gridwarden.streams.settings import name_and_path
from gridwarden.streams.topics import (
    COMMANDS,
    GRIDS,
    LABELS,
    READINGS,
    REGIONS,
    STREAMS,
    TOPOLOGY,
    Stream,
    stream_of_change,
)

# Small cuts also keep published streams abreast, well within the time that workers wait.
_BULK_EVENTS, _OTHER_EVENTS = 32_768, 2_000
_LINES_IN_A_FILE = 2**40
_ALL_TIME = Span()


class FileBatch(dict[str, pa.Table]):
    """Events by stream, which remember their files and lines."""

    def __init__(self, feed: "Feed", placed: Mapping[str, pa.Table], rows: int) -> None:
        super().__init__(
            {name: completed(t, arrow_schema(STREAMS[name].model)) for name, t in placed.items()}
        )
        self._feed, self._placed, self.rows = feed, placed, rows

    def reject(self, name: str, rejections: Iterable[Rejection]) -> None:
        """Report rows of this batch that turned out unusable."""
        if name not in self or not (rejections := list(rejections)):
            return
        rows = self._placed[name].take([bad.position for bad in rejections])
        places = rows[PLACE].to_numpy()[:, None]
        if PARTS in rows.column_names:
            places = map(sorted, rows[PARTS].to_pylist())
        pairs = zip(rejections, places, strict=True)
        self._feed.reject(name, (bad._replace(position=at) for bad, each in pairs for at in each))


class Feed:
    """The changes, and then the other streams cut at the same times.

    Changes say for themselves when they apply, and those without a time build on one another,
    so they keep their files' order. A grid's dated changes wait for their places among the
    commands. Notes and rejected rows go to standard error.
    """

    def __init__(self, stack: ExitStack, options: FileOptions, span: Span) -> None:
        self.accounts = Accounts()
        self._stack, self._options, self._span = stack, options, span
        self._paths: list[str] = []
        self._changes: dict[str, list[pa.Table]] = {}
        self._spills: dict[str, SortedSpill] = {}
        self._passes = 0

    @property
    def streams(self) -> list[str]:
        return [name for name in STREAMS if name in self._changes or name in self._spills]

    @property
    def total(self) -> int:
        """The sum of all batches' `rows`."""
        changes = sum(len(table) for tables in self._changes.values() for table in tables)
        return changes + sum(map(len, self._spills.values()))

    @property
    def has_events(self) -> bool:
        return any(spill for name, spill in self._spills.items() if name != LABELS.name)

    def __iter__(self) -> Iterator[FileBatch]:
        self._passes += 1
        first_pass = self._passes == 1
        changes = {n: pa.concat_tables(self._changes[n]) for n in STREAMS if n in self._changes}
        sizes = {n: _BULK_EVENTS if STREAMS[n].takes_arrow else _OTHER_EVENTS for n in self._spills}
        for tables in interleaved(changes, abreast(self._spills, sizes)):
            placed, rows = {}, sum(map(len, tables.values()))
            for name, table in tables.items():
                placed[name], conflicts = fold(table, STREAMS[name].model)
                self.reject(name, conflicts if first_pass else [])
            yield FileBatch(self, placed, rows)

    def reject(self, name: str, by_place: Iterable[Rejection]) -> None:
        for place, reason, detail in by_place:
            file, line = divmod(place, _LINES_IN_A_FILE)
            self.accounts.reject(name, self._paths[file], f"line {line}", reason, detail)

    def add_events(self, stream: Stream, path: str, progress: Progress | None) -> None:
        if stream.name not in self._spills:
            self._spills[stream.name] = self._stack.enter_context(closing(SortedSpill()))
        spill, start = self._spills[stream.name], self._open(path)
        before, outside = len(spill), 0
        # What was found later may still be the truth of an event in the range.
        span = _ALL_TIME if stream is LABELS else self._span
        # Rejections wait too, because a file may have to be read again.
        with tempfile.SpooledTemporaryFile(1 << 20, "w+") as refused:

            def tables(pieces: Iterator[Piece]) -> Iterator[pa.Table]:
                nonlocal outside
                outside = 0
                refused.seek(0)
                refused.truncate()
                for table, rejections in pieces:
                    for line, *why in rejections:
                        refused.write(json.dumps([start + int(line), *why]) + "\n")
                    if table and span != _ALL_TIME:
                        inside = table.filter(span.holds(table))
                        table, outside = inside, outside + len(table) - len(inside)
                    if table:
                        yield _placed(table.drop_columns(PLACE), start + np.asarray(table[PLACE]))

            _, notes = scan_events(
                path,
                stream.model,
                self._options,
                lambda pieces: spill.add(tables(pieces)),
                progress and (lambda done, size: progress(path, done / (size or 1))),
            )
            refused.seek(0)
            rejections = (Rejection(*json.loads(line)) for line in refused)
            self._close(stream, len(spill) - before, outside, notes, rejections)

    def add_changes(self, stream: Stream, path: str, file: EventFile) -> None:
        start = self._open(path)
        table = _placed(file.table, start + file.lines)
        if stream is GRIDS:
            table = table.filter(dates(table) < self._span.end)
        self._changes.setdefault(stream.name, []).append(table)
        refused = (bad._replace(position=start + bad.position) for bad in file.rejections)
        self._close(stream, len(table), len(file.table) - len(table), file.notes, refused)

    def register_meters(self, nominal_voltage: float | None, wiring: str | None) -> None:
        """Register every meter of the readings, before any topology file, which so wins."""
        meters = pa.nulls(0, pa.string())
        waiting: list[pa.Array] = []
        for table in self._spills[READINGS.name]:
            waiting += table["meter_id"].chunks
            if sum(map(len, waiting)) > 4 * len(meters):
                meters, waiting = pa.chunked_array([meters, *waiting]).unique(), []
        meters = pa.chunked_array([meters, *waiting]).unique()
        changes = _registrations(meters, nominal_voltage, wiring)
        places = np.full(len(meters), self._open("--nominal-voltage and --wiring"))
        self._changes.setdefault(TOPOLOGY.name, []).insert(0, _placed(changes, places))

    def commands(self) -> Iterable[pa.Table]:
        return self._spills.get(COMMANDS.name) or []

    def _open(self, path: str) -> int:
        """Gives the place before the file's first line."""
        self._paths.append("standard input" if path == "-" else path)
        return (len(self._paths) - 1) * _LINES_IN_A_FILE

    def _close(
        self, stream: Stream, used: int, outside: int, notes: list[str], bad: Iterable[Rejection]
    ) -> None:
        for note in notes:
            tell(f"{self._paths[-1]}: {note}")
        counts = self.accounts.counts[stream.name]
        before = counts.rejected
        self.reject(stream.name, bad)
        counts.read += used + counts.rejected - before
        counts.outside += outside
        if not (used or outside):
            raise InputError(f"{self._paths[-1]} has no usable {stream.name}")


@contextmanager
def open_feed(
    inputs: Inputs,
    now: datetime | None = None,
    progress: Progress | None = None,
    span: Span = _ALL_TIME,
) -> Iterator[Feed]:
    """Read and check every file, so that an unusable one stops a command before its first batch.

    Given `now`, a grid file is confirmed as of then, or of the first command if that is earlier,
    and so can go stale. Otherwise it is a study case.
    """
    if not inputs.grid:
        spare_pandas()
    options = file_options(inputs)
    registering = inputs.nominal_voltage is not None or inputs.wiring is not None
    if registering and not inputs.readings:
        raise InputError("--nominal-voltage and --wiring describe the meters of --readings")
    if registering:
        trial = _registrations(pa.array(["M"]), inputs.nominal_voltage, inputs.wiring)
        for _, _, detail in check_rows(TOPOLOGY.model, trial):
            raise InputError(f"invalid option {detail}")
    with ExitStack() as stack:
        feed = Feed(stack, options, span)
        for path in inputs.regions or []:
            from gridwarden.streams.files.regions import read_regions

            feed.add_changes(REGIONS, path, _file_of(REGIONS, read_regions([path], options)))
        for stream in STREAMS.values():
            for path in [] if stream.change_types else getattr(inputs, stream.name) or []:
                feed.add_events(stream, path, progress)
        for text in reversed(inputs.grid or []):
            feed.add_changes(GRIDS, *_read_grid(text, len(inputs.grid or []), feed.commands(), now))
        for path in inputs.topology or []:
            for stream, file in _read_topology(path, options).items():
                feed.add_changes(stream, path, file)
        if registering:
            feed.register_meters(inputs.nominal_voltage, inputs.wiring)
        if not feed.streams:
            raise InputError("name a file with --readings, --faults or another option of --help")
        if span != _ALL_TIME and not feed.has_events:
            raise InputError("the files have no events in the range of --since and --until")
        yield feed


def _placed(table: pa.Table, places: np.ndarray) -> pa.Table:
    return table.append_column(PLACE, pa.array(places, pa.int64()))


def _registrations(meters: pa.Array, nominal_voltage: float | None, wiring: str | None) -> pa.Table:
    asked = {"nominal_voltage": nominal_voltage, "wiring": wiring}
    columns = {name: pa.repeat(value, len(meters)) for name, value in asked.items()}
    return conform(TOPOLOGY.model, pa.table(columns | {"meter_id": meters}))


def _file_of(stream: Stream, events: Sequence[Event], *notes: str) -> EventFile:
    return EventFile(to_table(stream.model, events), np.arange(len(events)) + 1, [], list(notes))


def _read_grid(
    text: str, grids: int, commands: Iterable[pa.Table], now: datetime | None
) -> tuple[str, EventFile]:
    """The only grid given is the only one that the commands name, whatever its file is called."""
    from gridwarden.grid.importing import grid_change

    grid_id, path = name_and_path(text)
    named = {name for table in commands for name in table["grid_id"].unique().to_pylist()}
    grid_id = grid_id or (named.pop() if grids == len(named) == 1 else Path(path).stem)
    firsts = [pc.min(table["time"]).as_py() for table in commands if table]
    change, report = grid_change(path, grid_id, now and min([now, *firsts]))
    return path, _file_of(GRIDS, [change], f"Loaded as {grid_id}.", *report)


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


def file_options(inputs: Inputs) -> FileOptions:
    pairs = [text.rpartition("=") for text in inputs.columns or []]
    for column, sign, field in pairs:
        if not (column and field):
            raise InputError(f"--map takes COLUMN=FIELD, not {column + sign + field!r}")
    same = {field.name: getattr(inputs, field.name) for field in fields(FileOptions)}
    same["columns"] = {column: field for column, _, field in pairs}
    return FileOptions(**same)
