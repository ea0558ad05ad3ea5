"""Read a file as a typed table, or as events."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from gridwarden.events.base import Event
from gridwarden.events.columns import Rejection, arrow_schema
from gridwarden.events.errors import InputError
from gridwarden.events.learning import TASKS
from gridwarden.streams.files.clocks import TimeColumn
from gridwarden.streams.files.conventions import Conventions
from gridwarden.streams.files.fields import EventReader, Piece, completed
from gridwarden.streams.files.folding import fold
from gridwarden.streams.files.formats import Source
from gridwarden.streams.files.free_columns import as_labels, free_names, number_columns
from gridwarden.streams.files.names import check_mapped
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.sheet import Sheet, is_dated, is_text
from gridwarden.streams.files.sorting import PLACE
from gridwarden.streams.files.times import DATE_ORDERS, looks_like_times
from gridwarden.streams.files.zones import zone_name

PIECE_BYTES = 4 << 20
_NO_OPTIONS = FileOptions()
Result = TypeVar("Result")


@dataclass(frozen=True)
class EventFile:
    """Every row that is not blank is either in `table` or in `rejections`."""

    table: pa.Table
    """In the model's Arrow schema and the file's order."""
    lines: np.ndarray
    """Each row's line in the file, from 1; in the long form, that of its first register."""
    rejections: list[Rejection]
    """In order of `position`, which is the line."""
    notes: list[str]
    """What was assumed, converted or left out."""


def read_table(path: str | Path, options: FileOptions = _NO_OPTIONS) -> pa.Table:
    """Read any table, with each column as float64, a UTC timestamp or text."""
    conventions = Conventions()
    with _reading(path, options) as source:
        (sheet,) = source.sheets(None, conventions, sys.maxsize)
        _refuse(sheet.rejections)
        check_mapped(sheet.table.column_names, options.columns)
        table, rejections = conventions.settled(lambda: _typed(sheet, options))
        _refuse(rejections)
        return table


def read_events(
    path: str | Path, model: type[Event], options: FileOptions = _NO_OPTIONS
) -> EventFile:
    """Read all of a file's rows as events of `model`. The path `-` is standard input."""
    pieces, notes = scan_events(path, model, options, list)
    table = pa.concat_tables((piece.table for piece in pieces), promote_options="default")
    table, conflicts = fold(table.sort_by(PLACE), model)
    rejections = sorted([*conflicts, *(bad for piece in pieces for bad in piece.rejections)])
    return EventFile(
        completed(table, arrow_schema(model)), np.asarray(table[PLACE]), rejections, notes
    )


def scan_events(
    path: str | Path,
    model: type[Event],
    options: FileOptions,
    consume: Callable[[Iterator[Piece]], Result],
    progress: Callable[[int, int], None] | None = None,
) -> tuple[Result, list[str]]:
    """Hand a file's pieces to `consume`, and give its result with the notes on the file.

    When a piece shows that earlier ones were misread, the iterator raises and `consume` is called
    again, so it must keep nothing of a call that fails. `progress` gets the bytes read and in all.
    """
    conventions = Conventions()
    name = "stdin" if str(path) == "-" else os.fsencode(Path(path).name).decode(errors="replace")

    def pieces(reader: EventReader) -> Iterator[Piece]:
        for sheet in source.sheets(reader.vocabulary, conventions, PIECE_BYTES):
            yield reader.read(sheet)
            if progress:
                progress(source.position(), source.size)
        yield from reader.finish()

    def read() -> tuple[Result, list[str]]:
        reader = EventReader(model, options, name)
        return consume(pieces(reader)), reader.notes()

    with _reading(path, options) as source:
        return conventions.settled(read)


def _typed(sheet: Sheet, options: FileOptions) -> tuple[pa.Table, list[Rejection]]:
    names = free_names(sheet, options, set())
    numbers = number_columns(sheet, list(names), options.decimal)
    columns, rejections = [], []
    for index in names:
        column = sheet.table.column(index)
        if index in numbers:
            columns.append(numbers[index])
        elif is_dated(column) or (is_text(column) and looks_like_times(column)):
            times, refused = TimeColumn(sheet.table.column_names[index], options).read(
                sheet, column
            )
            rejections += [bad._replace(position=sheet.lines[bad.position]) for bad in refused]
            columns.append(times)
        else:
            columns.append(as_labels(sheet, index))
    return pa.table(columns, names=list(names.values())), rejections


def _refuse(rejections: list[Rejection]) -> None:
    if rejections:
        first = min(rejections)
        raise InputError(f"line {first.position}: {first.detail}.")


@contextmanager
def _reading(path: str | Path, options: FileOptions) -> Iterator[Source]:
    """Check the options, open the file, and put its name before each complaint."""
    for option, value, choices in (
        ("--date-order", options.date_order, DATE_ORDERS),
        ("--decimal", options.decimal, (".", ",")),
        ("--repeated-hour", options.repeated_hour, ("first", "second")),
        ("--label-task", options.label_task, TASKS),
    ):
        if value is not None and value not in choices:
            raise InputError(f"{option} is {value!r}, not {' or '.join(map(repr, choices))}.")
    if options.timezone:
        zone_name(options.timezone)
    try:
        with ExitStack() as stack:
            yield Source(path, options, stack)
    except InputError as error:
        raise InputError(f"{'standard input' if str(path) == '-' else path}: {error}") from error
