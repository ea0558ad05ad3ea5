"""Fill an event model's columns from the pieces of a file."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, TypeAdapter, ValidationError

from gridwarden.events.base import Event, describe
from gridwarden.events.columns import (
    TIMESTAMP,
    Rejection,
    arrow_schema,
    check_rows,
    measurements,
)
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Label
from gridwarden.streams.files import omissions
from gridwarden.streams.files.clocks import TimeColumn
from gridwarden.streams.files.collisions import Collisions
from gridwarden.streams.files.free_columns import as_attributes, free_names
from gridwarden.streams.files.names import IGNORE, VAGUE, Layout, Vocabulary, check_mapped
from gridwarden.streams.files.numbers import Wanted, read_numbers
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.phases import PHASE, read_phases
from gridwarden.streams.files.registers import REGISTER, read_registers
from gridwarden.streams.files.sheet import (
    Sheet,
    as_text,
    counted,
    distinct,
    matches,
    quoted,
    repeat,
)
from gridwarden.streams.files.sorting import PLACE
from gridwarden.streams.files.spellings import DATE, EXPORT
from gridwarden.streams.files.texts import read_text
from gridwarden.streams.files.times import has_clocks, with_date
from gridwarden.streams.files.units import scale

_BAD_QUALITY = "(?i)^(bad|invalid|ungültig|schlecht|mauvais)"
_WHOLE_VALUES: dict[pa.DataType, TypeAdapter[Any]] = {
    pa.bool_(): TypeAdapter(bool),
    pa.int64(): TypeAdapter(Annotated[int, Field(gt=-(2**63), lt=2**63)]),
}


class Piece(NamedTuple):
    table: pa.Table
    """The fields that the file has, with each row's line as PLACE. Registers are yet to `fold`."""
    rejections: list[Rejection]
    """By line."""


def completed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Exactly the schema's columns, with nulls for those that the table lacks."""
    names = set(table.column_names)
    columns = [
        table[field.name] if field.name in names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


class EventReader:
    """One pass over a file, noting what it assumes."""

    _sheet: Sheet
    _layout: Layout
    _index: dict[str, int]
    _rejections: list[Rejection]
    _unused: dict[int, str]

    def __init__(self, model: type[Event], options: FileOptions, file_name: str) -> None:
        self.vocabulary = Vocabulary(model, options.columns)
        self._model, self._schema = model, arrow_schema(model)
        self._options, self._file_name = options, file_name
        self._measured = measurements(model)
        self._names: list[str] | None = None
        self._times: dict[str, TimeColumn] = {}
        self._waiting: list[pa.Table] = []
        self._notes: dict[str, None] = {}
        self._unknown: dict[str, tuple[int, int]] = {}
        self._ignored: dict[str, None] = {}
        self._collisions = Collisions()
        self._now = datetime.now(UTC).replace(microsecond=0)

    def read(self, sheet: Sheet) -> Piece:
        self._sheet, self._rejections, self._unused = sheet, [], {}
        if sheet.table.column_names != self._names:
            self._names = sheet.table.column_names
            self._layout = self.vocabulary.assign(self._names)
        self._index = {field: index for field, (index, _) in self._layout.columns.items()}
        if "time" not in self._index and DATE in self._index:
            self._index["time"] = self._index.pop(DATE)
        # JSON Lines may bring a key late.
        for field in self.vocabulary.fields:
            has = field in self._index
            name = self._name(field) if has else None
            sheet.conventions.choose(("column", field), name, has or field not in self._measured)
        if lack := omissions.lack(sheet, self._model, self._index, self._layout.long):
            sheet.conventions.doubt("columns", lack)
            if not sheet.may_gain_columns:
                raise InputError(lack)
            sheet.conventions.choose("complete", False)
            return Piece(pa.table({}), [])
        sheet.conventions.choose("complete", True)
        table, waiting = self._table()
        self._notes |= dict.fromkeys(sheet.notes)

        # The reader's reason for refusing a row says more than the model's "field required".
        checked = check_rows(self._model, completed(table, self._schema))
        refused = {bad.position: bad for bad in [*checked, *self._rejections]}
        rejections = [bad._replace(position=int(sheet.lines[row])) for row, bad in refused.items()]
        kept = np.ones(len(table), bool)
        kept[list(refused)] = False
        if self._unused and self._measured:
            self._collisions.watch(sheet, table, kept & ~waiting, self._unused)
        if refused or waiting.any():
            self._waiting += filter(len, [table.filter(kept & waiting)])
            table = table.filter(kept & ~waiting)
        return Piece(table, sorted(sheet.rejections + rejections))

    def finish(self) -> Iterator[Piece]:
        """The rows of repeated hours, now that the file's order is known."""
        if self._layout.long:
            self._check_registers()
        if self._waiting:
            table = pa.concat_tables(self._waiting, promote_options="default")
            subjects = _subjects(dict(zip(table.column_names, table.columns, strict=True)))
            times, unplaced = self._times["time"].localiser.settle(table["time"], subjects)
            table = table.set_column(table.column_names.index("time"), "time", times)
            rows, lines = [bad.position for bad in unplaced], np.asarray(table[PLACE])
            yield Piece(
                table.take(np.delete(np.arange(len(table)), rows)),
                [bad._replace(position=int(lines[bad.position])) for bad in unplaced],
            )

    def notes(self) -> list[str]:
        counts = [
            f"{name} in {counted(rows, 'row')}, first on line {line}"
            for name, (rows, line) in self._unknown.items()
        ]
        unknown = [f"Blank or not a number, and so unknown: {'; '.join(counts)}."] if counts else []
        ignored = [f"Columns ignored: {', '.join(self._ignored)}."] if self._ignored else []
        return [*self._notes, *unknown, *ignored]

    def _check_registers(self) -> None:
        met = self._sheet.conventions.seen(REGISTER)
        known = met - {None}
        check_mapped([*self._sheet.table.column_names, *sorted(known)], self._options.columns)
        if met and not known:
            raise InputError(
                f"has one register on each row, but none under {self._name('register')!r} is a "
                'known measurement. Name each as in --map "REGISTER=ua".'
            )

    def _name(self, field: str) -> str:
        return self._sheet.table.column_names[self._index[field]]

    def _cells(self, field: str) -> pa.ChunkedArray:
        return self._sheet.table.column(self._index[field])

    def _table(self) -> tuple[pa.Table, np.ndarray]:
        sheet, options = self._sheet, self._options
        columns = self._numbers()
        if self._layout.long:
            registers, rejections = read_registers(sheet, self._index, self.vocabulary, options)
            columns |= registers
            self._rejections += rejections
            if (tagged := registers.get("meter_id")) and tagged.null_count > len(rejections):
                columns["meter_id"] = pc.coalesce(tagged, self._text("meter_id"))
        for field in self._schema:
            if field.type == pa.string():
                if field.name not in columns:
                    columns[field.name] = self._text(field.name)
            elif field.name not in self._index or field.name == "time":
                continue
            elif field.type in _WHOLE_VALUES:
                columns[field.name] = self._whole_values(field)
            elif field.type == TIMESTAMP:
                column = TimeColumn(self._name(field.name), options)
                column = self._times.setdefault(field.name, column)
                columns[field.name], rejections = column.read(sheet, self._cells(field.name))
                self._rejections += rejections
        if "phase" in self._index and not self._layout.long:
            self._add_phases(columns)
        if "quality" in self._index:
            self._reject_bad_quality(self._cells("quality"))
        waiting = self._add_time(columns)
        others = free_names(sheet, options, {*self._index.values(), *self._layout.ignored})
        if "attributes" in self._schema.names:
            self._make_ids(columns)
            columns["attributes"] = as_attributes(sheet, others, options.decimal)
        elif others and self._model.model_config.get("extra") == "forbid":
            name = next(iter(others.values()))
            raise InputError(
                f"the column {name!r} is none of {', '.join(self._schema.names)}. Pass "
                f'--map "{name}=FIELD", or --map "{name}={IGNORE}" to leave it out.'
            )
        else:
            self._ignored |= dict.fromkeys(others.values())
            self._unused = others
        return pa.table(columns | {PLACE: pa.array(sheet.lines)}), waiting

    def _add_phases(self, columns: dict[str, pa.ChunkedArray]) -> None:
        if self._index.keys().isdisjoint({"ub", "uc", "ib", "ic"}):
            phases, rejections = read_phases(self._sheet, self._cells("phase"), columns["meter_id"])
            columns |= phases
            self._rejections += rejections
        if PHASE not in columns:
            self._ignored[self._name("phase")] = None

    def _reject_bad_quality(self, cells: pa.ChunkedArray) -> None:
        """A historian writes 0, or the last value, for a point that it could not read."""
        spellings, rows = distinct(as_text(cells))
        self._rejections += [
            Rejection(row, "ignored", f"its quality is {quoted(cells, row)}")
            for row in np.flatnonzero(matches(spellings, _BAD_QUALITY)[np.asarray(rows)]).tolist()
        ]

    def _numbers(self) -> dict[str, pa.ChunkedArray]:
        types = {f.name: f.type for f in self._schema if pa.types.is_floating(f.type)}
        wanted = {
            field: Wanted(self.vocabulary.unit(field), self._layout.columns[field][1].unit, kind)
            for field, kind in (types | {EXPORT: pa.float32()}).items()
            if field in self._index
        }
        by_index = {self._index[field]: want for field, want in wanted.items()}
        read = read_numbers(self._sheet, by_index, self._options.decimal)
        for field, want in wanted.items():
            numbers, name = read[self._index[field]], self._name(field)
            for unit in dict.fromkeys([want.written_unit, *numbers.units]):
                if scale(unit, want.unit) not in (None, 1):
                    target = want.unit or "a fraction"
                    self._sheet.notes.append(f"{name} was converted from {unit} to {target}.")
            if field not in (*self._measured, EXPORT):
                cells = self._cells(field)
                self._rejections += [
                    Rejection(row, "malformed", f"{field}: {quoted(cells, row)} is not a number")
                    for row in numbers.unreadable.tolist()
                ]
            elif unknown := numbers.values.null_count:
                before, first = self._unknown.get(name, (0, 0))
                first = first or self._sheet.lines[np.argmax(numbers.values.is_null().to_numpy())]
                self._unknown[name] = before + unknown, first
        columns = {field: read[self._index[field]].values for field in wanted}
        export = columns.pop(EXPORT, None)
        if export and "p_kw" in columns and self._layout.columns["p_kw"][1].rank == VAGUE:
            columns["p_kw"] = pc.subtract(columns["p_kw"], export.fill_null(0))
            self._sheet.notes.append(f"p_kw is {self._name('p_kw')} less {self._name(EXPORT)}.")
        elif export:
            self._ignored[self._name(EXPORT)] = None
        return columns

    def _text(self, field: str) -> pa.ChunkedArray:
        count, declared = len(self._sheet.lines), self._model.model_fields[field]
        if field in self._index:
            text, rejections = read_text(self._sheet, self._index[field], declared.annotation)
            self._rejections += rejections
            return text.fill_null(declared.default) if isinstance(declared.default, str) else text
        default = declared.default
        if field == "meter_id" and declared.is_required():
            default = omissions.assumed_meter(self._sheet, self._options, self._file_name)
        elif field == "task" and self._model is Label:
            default = self._options.label_task or omissions.evident_task(self._sheet, self._index)
        filled = isinstance(default, str)
        return pa.chunked_array(
            [repeat(default, count) if filled else pa.nulls(count, pa.string())]
        )

    def _make_ids(self, columns: dict[str, pa.ChunkedArray]) -> None:
        for name in ("fault_id", "event_id", *{"asset_id"} - self._index.keys()):
            if name in columns and columns[name].null_count:
                self._sheet.notes.append(f"A missing {name} was made from the file, line and time.")
                made = omissions.made_ids(self._sheet, self._file_name, columns["time"])
                columns[name] = pc.coalesce(columns[name], made)

    def _whole_values(self, field: pa.Field) -> pa.Array:
        """Flags and whole numbers. One that cannot be read rejects its row: it may be an earth."""
        cells, adapter = self._cells(field.name), _WHOLE_VALUES[field.type]
        values = as_text(cells).to_pylist()
        for row, text in enumerate(values):
            try:
                values[row] = text and adapter.validate_python(text.replace("−", "-"))
            except ValidationError as error:
                detail = f"{field.name}: {quoted(cells, row)}: {describe(error)}"
                self._rejections.append(Rejection(row, "malformed", detail))
                values[row] = None
        return pa.array(values, field.type)

    def _add_time(self, columns: dict[str, pa.ChunkedArray]) -> np.ndarray:
        """Gives a mask of the rows that wait for the end of the file."""
        sheet, count = self._sheet, len(self._sheet.lines)
        if "time" not in self._index:
            if "time" in self._schema.names and self._model.model_fields["time"].is_required():
                ends = columns.get("end")
                columns["time"] = omissions.assumed_times(sheet, self._model, ends, self._now)
            return np.zeros(count, bool)
        cells = self._cells("time")
        if DATE in self._index:
            known = sheet.conventions.ever("clocks", False)
            clocks = known or sheet.conventions.ever("clocks", has_clocks(cells))
            if sheet.conventions.choose("clocks", clocks):
                cells = with_date(self._cells(DATE), cells)
            else:
                del self._index[DATE]
        column = self._times.setdefault("time", TimeColumn(self._name("time"), self._options))
        subjects = _subjects(columns) if self._options.timezone else None
        columns["time"], rejections, waiting = column.read_in_order(sheet, cells, subjects)
        self._rejections += rejections
        return waiting


def _subjects(columns: dict[str, pa.ChunkedArray]) -> pa.ChunkedArray | None:
    """What has one row at each time."""
    for part in columns.keys() & {REGISTER, PHASE}:
        return pc.binary_join_element_wise(
            columns["meter_id"], columns[part].cast(pa.string()), " "
        )
    return columns.get("meter_id", columns.get("asset_id"))
