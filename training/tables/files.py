"""Train from a user's file, and evaluate on one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter, ValidationError

from gridwarden.events.errors import InputError
from gridwarden.models.bundle import Bundle, Task
from gridwarden.streams.files import FileOptions, read_table
from gridwarden.streams.files.names import named
from gridwarden.streams.files.sheet import as_text
from gridwarden.streams.files.times import read_times
from gridwarden.streams.files.zones import localise, zone_name
from gridwarden.training.tables import columns, fitting
from gridwarden.training.tables.columns import Roles
from gridwarden.training.tables.fitting import Evaluation, Progress

_TIME_NAME = re.compile(r"(?i)^time$|(^|[\W_])(date|datetime|timestamp|epoch)$")


def train_from_file(
    task: Task,
    path: Path,
    options: FileOptions,
    roles: Roles,
    *,
    settings: Mapping[str, Any],
    test_share: float,
    test_from: datetime | None,
    progress: Progress,
) -> Evaluation:
    """`test_from` is in the time zone of the options."""
    table = _read_local(path, options, roles.time)
    start = None
    if test_from:
        zone = zone_name(options.timezone or "UTC")
        local = pa.array([test_from])
        start = pc.assume_timezone(
            local, zone, ambiguous="earliest", nonexistent="latest"
        ).to_numpy()[0]
    with _naming(path):
        roles = columns.settle_roles(table, roles)
        examples, notes = columns.training_examples(task, table, roles)
        fitting.check_classes(examples.labels, f"column {roles.label!r}")
        trained = fitting.train(
            task,
            examples,
            name=task,
            settings=settings,
            test_share=test_share,
            test_from=start,
            card={"data": path.name, "columns": asdict(roles), "timezone": options.timezone},
            progress=progress,
        )
    notes += trained.notes
    bundle = replace(trained.bundle, card=trained.bundle.card | {"notes": notes})
    return replace(trained, bundle=bundle, notes=notes)


def evaluate_on_file(
    bundle: Bundle, path: Path, options: FileOptions, label: str | None
) -> Evaluation:
    """`label` and the time zone default to those that the bundle was trained with."""
    try:
        roles = TypeAdapter(Roles).validate_python(bundle.card.get("columns"))
    except ValidationError:
        if label is None:
            raise InputError("name the column of true classes with --label") from None
        roles = Roles(label)
    if isinstance(zone := bundle.card.get("timezone"), str) and not options.timezone:
        options = replace(options, timezone=zone)
    table = _read_local(path, options, roles.time)
    with _naming(path):
        roles = replace(roles, label=label or roles.label)
        examples, notes = columns.evaluation_examples(bundle, table, roles)
        tested = fitting.evaluate(bundle, examples)
    return replace(tested, notes=notes + tested.notes)


def read_edges(path: Path, options: FileOptions) -> list[tuple[str, str]]:
    """Pairs of neighbouring regions, from a table of two columns."""
    table = read_table(path, replace(options, columns={}, sheet=None))
    if table.num_columns != 2:
        raise InputError(f"{path}: adjacency needs two columns of regions, not {table.num_columns}")
    pairs = zip(*(as_text(column).to_pylist() for column in table.columns), strict=True)
    return [(a, b) for a, b in pairs if a and b]


def _read_local(path: Path, options: FileOptions, time: str | None) -> pa.Table:
    """The table, with its times in the user's zone so that months and hours are local."""
    table, zone = read_table(path, options), zone_name(options.timezone or "UTC")
    for index, name in enumerate(table.column_names):
        column = table.column(index)
        if column.type == pa.float64() and (_TIME_NAME.search(name) or named(time or "", name)):
            # Spreadsheet serials and Unix times, which would else be learned from as numbers.
            times = read_times(column, np.arange(len(column)), options.date_order)
            if times.values.null_count == column.null_count < len(column):
                column, _ = localise(times, zone, None, options.repeated_hour or "first")
        if pa.types.is_timestamp(column.type):
            table = table.set_column(index, name, column.cast(pa.timestamp("us", zone)))
    return table


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
