"""Read a file as a typed table, or as events."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, TypeAdapter, ValidationError

from gridwarden.events.base import Event, describe
from gridwarden.events.columns import (
    Rejection,
    arrow_schema,
    check_rows,
    kept_rows,
    measurements,
)
from gridwarden.events.errors import InputError
from gridwarden.streams.files.formats import open_sheet
from gridwarden.streams.files.free_columns import as_attributes, as_labels, number_columns
from gridwarden.streams.files.names import (
    DATE,
    IGNORE,
    Vocabulary,
    check_mapped,
    listing,
    named,
    zone_in,
)
from gridwarden.streams.files.numbers import Wanted, read_numbers
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.sheet import (
    NO_VALUE,
    Sheet,
    as_text,
    counted,
    is_dated,
    is_text,
    matches,
    repeat,
)
from gridwarden.streams.files.times import DATE_ORDERS, looks_like_times, read_times, with_date
from gridwarden.streams.files.units import scale
from gridwarden.streams.files.zones import localise, zone_name

_NO_OPTIONS = FileOptions()
_WHOLE_VALUES: dict[pa.DataType, TypeAdapter[Any]] = {
    pa.bool_(): TypeAdapter(bool),
    pa.int64(): TypeAdapter(Annotated[int, Field(gt=-(2**63), lt=2**63)]),
}
# Other dots stay, or feeder.a.csv and feeder.b.csv would be one meter.
_SUFFIXES = r"(?i)(\.[a-z]\w*)?(\.(gz|bz2|xz|zst|lz4|zip))?$"


@dataclass(frozen=True)
class EventFile:
    """Every row that is not blank is either in `table` or in `rejections`."""

    table: pa.Table
    """In the model's Arrow schema and the file's order."""
    lines: np.ndarray
    """Each row's line in the file, from 1."""
    rejections: list[Rejection]
    """In order of `position`, which is the line."""
    notes: list[str]
    """What was assumed, converted or left out."""


def read_table(path: str | Path, options: FileOptions = _NO_OPTIONS) -> pa.Table:
    """Read any table, with each column as float64, a UTC timestamp or text."""
    with _reading(path, options):
        sheet = open_sheet(path, options, None)
        _refuse(sheet.rejections)
        check_mapped(sheet.table.column_names, options.columns)
        names = _free_names(sheet, options, set())
        numbers = number_columns(sheet, list(names), options.decimal)
        columns = []
        for index in names:
            column = sheet.table.column(index)
            if index in numbers:
                columns.append(numbers[index])
            elif is_dated(column) or (is_text(column) and looks_like_times(column)):
                name = sheet.table.column_names[index]
                times, rejections = _times(sheet, name, column, None, options)
                _refuse([bad._replace(position=sheet.lines[bad.position]) for bad in rejections])
                columns.append(times)
            else:
                columns.append(as_labels(column))
        return pa.table(columns, names=list(names.values()))


def read_events(
    path: str | Path, model: type[Event], options: FileOptions = _NO_OPTIONS
) -> EventFile:
    """Read a file's rows as events of `model`. The path `-` is standard input."""
    with _reading(path, options):
        vocabulary = Vocabulary(model, options.columns)
        sheet = open_sheet(path, options, vocabulary)
        found, ignored = vocabulary.assign(sheet.table.column_names)
        fields = _Fields(sheet, vocabulary, found, options)
        table = fields.read(_file_name(path), ignored)
    # The reader's reason for refusing a row says more than the model's "field required".
    refused = {bad.position: bad for bad in [*check_rows(model, table), *fields.rejections]}
    rejections = sheet.rejections + [
        bad._replace(position=int(sheet.lines[row])) for row, bad in refused.items()
    ]
    lines = sheet.lines
    if refused:
        kept = kept_rows(table.num_rows, refused.values())
        table, lines = table.take(kept), lines[kept]
    return EventFile(table, lines, sorted(rejections), sheet.notes)


class _Fields:
    """Fills a model's columns from a sheet, noting what it assumes."""

    def __init__(
        self,
        sheet: Sheet,
        vocabulary: Vocabulary,
        found: dict[str, tuple[int, str]],
        options: FileOptions,
    ) -> None:
        self.sheet, self.vocabulary, self.options = sheet, vocabulary, options
        self.model, self.schema = vocabulary.model, arrow_schema(vocabulary.model)
        self.names = sheet.table.column_names
        self.index = {field: index for field, (index, _) in found.items()}
        self.units = {field: unit for field, (_, unit) in found.items()}
        self.rejections: list[Rejection] = []
        self.made_ids: list[str] = []
        if "time" not in self.index and DATE in self.index:
            self.index["time"] = self.index.pop(DATE)

    def read(self, file_name: str, ignored: set[int]) -> pa.Table:
        self._check_complete()
        columns = self._numbers()
        for field in self.schema:
            if field.type == pa.string():
                columns[field.name] = self._text(field.name, file_name)
            elif field.type in _WHOLE_VALUES and field.name in self.index:
                columns[field.name] = self._whole_values(field)
        if "time" in self.index:
            columns["time"] = self._time(columns.get("meter_id", columns.get("asset_id")))
        elif "asset_id" in self.schema.names:
            self.sheet.notes.append(
                "No column gives a time, so it was taken as the start of today."
            )
            today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
            columns["time"] = pa.repeat(today, len(self.sheet.lines))
        for name in self.made_ids:
            # Next week's file has the same name and lines, but other times.
            stamps = pc.strftime(
                columns["time"].cast(pa.timestamp("s"), safe=False), "%Y%m%dT%H%M%S"
            )
            made = pc.binary_join_element_wise(self._places(file_name), stamps.fill_null(""), "@")
            columns[name] = pc.coalesce(columns[name], made)
        others = _free_names(self.sheet, self.options, {*self.index.values(), *ignored})
        if "attributes" in self.schema.names:
            columns["attributes"] = as_attributes(self.sheet, others, self.options.decimal)
        elif others and self.model.model_config.get("extra") == "forbid":
            name = next(iter(others.values()))
            raise InputError(
                f"the column {name!r} is none of {', '.join(self.schema.names)}. Pass "
                f'--map "{name}=FIELD", or --map "{name}={IGNORE}" to leave it out.'
            )
        elif others:
            self.sheet.notes.append(f"Columns ignored: {', '.join(others.values())}.")
        count = len(self.sheet.lines)
        return pa.Table.from_arrays(
            [
                columns[field.name] if field.name in columns else pa.nulls(count, field.type)
                for field in self.schema
            ],
            schema=self.schema,
        )

    def _check_complete(self) -> None:
        made = {"meter_id", "fault_id", "event_id", "attributes"}
        # A laboratory's table may list unrelated samples, with neither assets nor times.
        if "asset_id" in self.schema.names and "asset_id" not in self.index:
            made |= {"asset_id", "time"}
        needs = [
            [name]
            for name, field in self.model.model_fields.items()
            if field.is_required() and name not in made
        ]
        for choices in [*needs, list(measurements(self.model))]:
            if choices and not self.index.keys() & set(choices):
                field = choices[0] if len(choices) == 1 else "FIELD"
                raise InputError(
                    f"has no column for {' or '.join(choices)}. {listing(self.names)} "
                    f"Name one with --map COLUMN={field}."
                )

    def _numbers(self) -> dict[str, pa.ChunkedArray]:
        fields = [
            field
            for field in self.schema
            if pa.types.is_floating(field.type) and field.name in self.index
        ]
        wanted = {
            self.index[field.name]: Wanted(
                self.vocabulary.unit(field.name), self.units[field.name], field.type
            )
            for field in fields
        }
        read = read_numbers(self.sheet, wanted, self.options.decimal)
        for field in (field.name for field in fields):
            index = self.index[field]
            numbers, want, name = read[index], wanted[index], self.names[index]
            for unit in dict.fromkeys([want.written_unit, *numbers.units]):
                if scale(unit, want.unit) not in (None, 1):
                    target = want.unit or "a fraction"
                    self.sheet.notes.append(f"{name} was converted from {unit} to {target}.")
            if field not in measurements(self.model):
                cells = self.sheet.table.column(index)
                self.rejections += [
                    Rejection(row, "malformed", f"{field}: {_quoted(cells, row)} is not a number")
                    for row in numbers.unreadable.tolist()
                ]
            elif unknown := numbers.values.null_count:
                line = self.sheet.lines[pc.indices_nonzero(numbers.values.is_null())[0].as_py()]
                self.sheet.notes.append(
                    f"{name} is blank or not a number in {counted(unknown, 'row')}, first on "
                    f"line {line}, and was taken as unknown there."
                )
        return {field.name: read[self.index[field.name]].values for field in fields}

    def _text(self, field: str, file_name: str) -> pa.ChunkedArray:
        count, default = len(self.sheet.lines), self.model.model_fields[field].default
        if field in self.index:
            text = as_text(self.sheet.table.column(self.index[field]))
        elif field == "meter_id":
            meter = self.options.meter_id or re.sub(_SUFFIXES, "", file_name)
            self.sheet.notes.append(f"No column names the meter, so it was taken as {meter}.")
            return pa.chunked_array([repeat(meter, count)])
        else:
            text = pa.chunked_array([pa.nulls(count, pa.string())])
        if (
            text.null_count
            and field in ("fault_id", "event_id", *{"asset_id"} - self.index.keys())
            and "attributes" in self.schema.names
        ):
            self.sheet.notes.append(f"A missing {field} was made from the file, line and time.")
            self.made_ids.append(field)
        return text.fill_null(default) if isinstance(default, str) else text

    def _places(self, file_name: str) -> pa.Array:
        lines = pa.array(self.sheet.lines).cast(pa.string())
        return pc.binary_join_element_wise(file_name[-100:], lines, ":")

    def _whole_values(self, field: pa.Field) -> pa.Array:
        """Flags and whole numbers. One that cannot be read rejects its row: it may be an earth."""
        cells, adapter = self.sheet.table.column(self.index[field.name]), _WHOLE_VALUES[field.type]
        values = as_text(cells).to_pylist()
        for row, text in enumerate(values):
            try:
                values[row] = text and adapter.validate_python(text.replace("−", "-"))
            except ValidationError as error:
                detail = f"{field.name}: {_quoted(cells, row)}: {describe(error)}"
                self.rejections.append(Rejection(row, "malformed", detail))
                values[row] = None
        return pa.array(values, field.type)

    def _time(self, subjects: pa.ChunkedArray | None) -> pa.ChunkedArray:
        column = self.sheet.table.column(self.index["time"])
        if DATE in self.index:
            joined = with_date(self.sheet.table.column(self.index[DATE]), column)
            if joined is None:
                del self.index[DATE]
            else:
                column = joined
        name = self.names[self.index["time"]]
        times, rejections = _times(self.sheet, name, column, subjects, self.options)
        self.rejections += rejections
        return times


def _times(
    sheet: Sheet,
    name: str,
    column: pa.ChunkedArray,
    subjects: pa.ChunkedArray | None,
    options: FileOptions,
) -> tuple[pa.ChunkedArray, list[Rejection]]:
    times = read_times(column, sheet.lines, options.date_order)
    values, rejections = times.values, []
    if values.null_count:
        unreadable = np.asarray(values.is_null())
        times.zoneless[unreadable] = False
        unreadable = unreadable & ~matches(as_text(column).fill_null(""), NO_VALUE)
        rejections = [
            Rejection(row, "malformed", f"{name}: {_quoted(column, row)} is not a date and time")
            for row in np.flatnonzero(unreadable).tolist()
        ]
        if len(rejections) > 1 and values.null_count == len(values):
            raise InputError(
                f"line {sheet.lines[rejections[0].position]}: {rejections[0].detail}, nor is any "
                "other row's. Check --date-order, or name the columns with --map COLUMN=time "
                "and --map COLUMN=date."
            )
    if times.zoneless.any():
        zone = zone_in(name) or options.timezone
        if zone:
            values, unplaced = localise(times, zone_name(zone), subjects, options.repeated_hour)
            rejections += unplaced
        else:
            sheet.notes.append("Times had no zone and were taken as UTC; --timezone changes that.")
    return values, rejections


def _free_names(sheet: Sheet, options: FileOptions, taken: set[int]) -> dict[int, str]:
    """The other columns by index, under their `--map` names."""
    names: dict[int, str] = {}
    for index, name in enumerate(sheet.table.column_names):
        mapped = (field for column, field in options.columns.items() if named(column, name))
        name = next(mapped, name.strip())
        if index in taken or name == IGNORE:
            continue
        if name or as_text(sheet.table.column(index)).null_count < len(sheet.lines):
            unique = name and name not in names.values()
            names[index] = name if unique else f"{name or 'column'}_{index + 1}"
    return names


def _quoted(column: pa.ChunkedArray, row: int) -> str:
    return repr(str(column[row].as_py())[:60])


def _refuse(rejections: list[Rejection]) -> None:
    if rejections:
        first = min(rejections)
        raise InputError(f"line {first.position}: {first.detail}.")


def _file_name(path: str | Path) -> str:
    return "stdin" if str(path) == "-" else os.fsencode(Path(path).name).decode(errors="replace")


@contextmanager
def _reading(path: str | Path, options: FileOptions) -> Iterator[None]:
    """Check the options, and put the file's name before each complaint."""
    for option, value, choices in (
        ("--date-order", options.date_order, DATE_ORDERS),
        ("--decimal", options.decimal, (".", ",")),
        ("--repeated-hour", options.repeated_hour, ("first", "second")),
    ):
        if value is not None and value not in choices:
            raise InputError(f"{option} is {value!r}, not {' or '.join(map(repr, choices))}.")
    if options.timezone:
        zone_name(options.timezone)
    try:
        yield
    except InputError as error:
        raise InputError(f"{'standard input' if str(path) == '-' else path}: {error}") from error
