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

from gridwarden.agents.equipment.diagnoses import healthy_class
from gridwarden.agents.regions.outages import outage_class
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Task
from gridwarden.models.bundle import Bundle
from gridwarden.streams.files import FileOptions, read_table
from gridwarden.streams.files.names import named
from gridwarden.streams.files.regions import read_regions
from gridwarden.streams.files.sheet import Sheet
from gridwarden.streams.files.times import read_times
from gridwarden.streams.files.zones import localise, zone_name
from gridwarden.training.tables import columns, fitting
from gridwarden.training.tables.columns import Roles
from gridwarden.training.tables.derived import Edges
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
    # The table may have another column by the name that `--map` asks for.
    mapped = [column for column, field in options.columns.items() if field == columns.REGION]
    if task in ("cause", "outage") and mapped:
        others = {column: to for column, to in options.columns.items() if column not in mapped}
        options, roles = replace(options, columns=others), replace(roles, region=mapped[0])
    if task == "outage" and roles.edges:
        settings = {"adjacency": roles.edges, **settings}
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
            card={
                "data": path.name,
                "columns": asdict(roles),
                "timezone": options.timezone and zone_name(options.timezone),
            },
            progress=progress,
        )
    notes += trained.notes
    if task == "outage":
        classes, rows = trained.bundle.classes, trained.bundle.card["training_rows"]
        notes.append(f"Class {classes[outage_class(classes, rows)]!r} is taken to mean an outage.")
    if task == "equipment":
        healthy = healthy_class(trained.bundle)
        quiet = f"Class {healthy!r} is" if healthy else "No class is named normal, so none is"
        notes.append(f"{quiet} taken to mean a healthy asset. Any other raises an alert.")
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
    if roles.region:
        kept = {
            column: to for column, to in options.columns.items() if not named(column, roles.region)
        }
        options = replace(options, columns=kept)
    table = _read_local(path, options, roles.time)
    with _naming(path):
        roles = replace(roles, label=label or roles.label)
        examples, notes = columns.evaluation_examples(bundle, table, roles)
        tested = fitting.evaluate(bundle, examples)
    return replace(tested, notes=notes + tested.notes)


def read_edges(path: Path, options: FileOptions) -> Edges:
    """Pairs of neighbouring regions, from an edge list or GeoJSON."""
    changes = read_regions([path], replace(options, sheet=None))
    if edges := tuple(edge for change in changes for edge in change.edges):
        return edges
    raise InputError(f"{path} names no neighbours; it needs two columns of regions, or polygons")


def _read_local(path: Path, options: FileOptions, time: str | None) -> pa.Table:
    """The table, with its times in the user's zone so that months and hours are local."""
    table, zone = read_table(path, options), zone_name(options.timezone or "UTC")
    for index, name in enumerate(table.column_names):
        column = table.column(index)
        if column.type == pa.float64() and (_TIME_NAME.search(name) or named(time or "", name)):
            # Spreadsheet serials and Unix times, which would else be learned from as numbers.
            times = read_times(column, Sheet(table, np.arange(len(column))), None, name)
            if times.values.null_count == column.null_count < len(column):
                column, _ = localise(times, zone, options.repeated_hour or "first")
        if pa.types.is_timestamp(column.type):
            table = table.set_column(index, name, column.cast(pa.timestamp("us", zone)))
    return table


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
