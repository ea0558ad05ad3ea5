"""Sort the columns of a user's table into label, time, group and features."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from textwrap import shorten

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.agents.meters.features import FEATURES as METER_FEATURES
from gridwarden.agents.meters.kinds import CLASSES as METER_CLASSES
from gridwarden.agents.regions.outages import outage_class
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Task
from gridwarden.models.bundle import Bundle
from gridwarden.models.features import define_features, encode
from gridwarden.streams.files.names import listing, named
from gridwarden.streams.files.sheet import NO_VALUE, as_text, matches
from gridwarden.training.tables.derived import Context, Edges
from gridwarden.training.tables.examples import Examples
from gridwarden.training.tables.spellings import unify_spellings
from gridwarden.training.tables.tasks import RECIPES

_SUBJECT = re.compile(r"(?i)(meter|asset)([\W_]?id)?|(customer|transformer|grid)[\W_]?id")
_ASSET = re.compile(r"(?i)(asset|equipment|transformer)([\W_]?(id|no|number|name|serial))?")
_REGIONAL = ("cause", "outage")
_OF_FORECASTS = ("lead_hours", "n_outages")
REGION = "region"
FEWEST_GROUPS = 5


@dataclass(frozen=True)
class Roles:
    """What the user says of the columns. A model card keeps them, for evaluation."""

    label: str
    time: str | None = None
    group: str | None = None
    drop: tuple[str, ...] = ()
    nominal: tuple[str, ...] = ()
    region: str | None = None
    """The column that live events give as their region, if it is not named so."""
    edges: Edges = ()


def settle_roles(table: pa.Table, given: Roles) -> Roles:
    """Match the given names to columns, and find a time or else a group to split by."""
    if given.time and given.group:
        raise InputError("the split is by --time or by --group; give only one")
    roles = Roles(
        find_column(table, given.label, "--label"),
        given.time and find_column(table, given.time, "--time"),
        given.group and find_column(table, given.group, "--group"),
        tuple(find_column(table, name, "--drop") for name in given.drop),
        tuple(find_column(table, name, "--nominal") for name in given.nominal),
        given.region and find_column(table, given.region, "--region"),
        given.edges,
    )
    if roles.edges and not (roles.region or _named(table, REGION)):
        raise InputError(f"name the regions' column with --region. {listing(table.column_names)}")
    if roles.label in (roles.time, roles.group):
        raise InputError(f"column {roles.label!r} is the label, and cannot also decide the split")
    if roles.time and (not _is_time(table[roles.time]) or _variety(table[roles.time]) < 2):
        raise InputError(f"column {roles.time!r} does not hold different dates or times")
    if roles.group and _variety(table[roles.group]) < 2:
        raise InputError(f"column {roles.group!r} does not hold different groups")
    if roles.time or roles.group:
        return roles
    free = [name for name in table.column_names if name not in (roles.label, *roles.drop)]
    if times := [name for name in free if _is_time(table[name]) and _variety(table[name]) > 1]:
        return replace(roles, time=min(times, key=lambda name: table[name].null_count))
    subjects = (n for n in free if _SUBJECT.fullmatch(n) and _variety(table[n]) >= FEWEST_GROUPS)
    return replace(roles, group=next(subjects, None))


def find_column(table: pa.Table, wanted: str, option: str) -> str:
    if not table.num_rows:
        raise InputError("there are no rows")
    names = table.column_names
    found = [wanted] if wanted in names else [name for name in names if named(wanted, name)]
    if len(found) != 1:
        raise InputError(f"there is no column {wanted!r} for {option}. {listing(names)}")
    return found[0]


def training_examples(task: Task, table: pa.Table, roles: Roles) -> tuple[Examples, list[str]]:
    """The rows to train on, and notes on what was left out of them."""
    exact = (*roles.nominal, *roles.drop)
    table, notes = unify_spellings(table, {n: () for n in table.column_names if n not in exact})
    features, kept = _derived(task, table, roles), []
    if added := [name for name in features.column_names if name not in table.column_names]:
        notes.append(f"Derived from the other columns: {shorten(', '.join(added), 70)}.")
    if task in _REGIONAL and (other := _named(table, REGION)) and roles.region not in (None, other):
        notes.append(f"Column {other!r} was left out, since the regions are {roles.region!r}.")
    if task == "meter":
        features, note = _for_the_meter_stream(features, table[roles.label])
        notes.append(note)
    for name in features.column_names:
        if name in (roles.time, roles.group):
            notes.append(f"The split is by column {name!r}, which is not a feature.")
        elif _is_time(features[name]):
            notes.append(f"Column {name!r} holds times, and was left out.")
        elif _names_subject(task, name) and name not in roles.nominal:
            notes.append(f"Column {name!r} names a meter or asset, and was left out.")
        else:
            kept.append(name)
            if name not in (*roles.nominal, REGION):
                _refuse_stray_text(name, features[name])
    if not kept:
        raise InputError(f"there is no column to learn {roles.label!r} from")
    features = features.select(kept)
    # Before any row is set aside, an error can still give its number in the file.
    encode(features, define_features(features))
    examples, of_labels = _labelled(table, features, roles)
    return examples, notes + of_labels


def evaluation_examples(
    bundle: Bundle, table: pa.Table, roles: Roles
) -> tuple[Examples, list[str]]:
    """The rows to measure on. The table need not have training's time or group."""
    wanted = [feature.name for feature in bundle.features] + [roles.time or ""]
    absent = {name.casefold(): name for name in wanted if name not in table.column_names}
    present = [absent.pop(name.casefold(), name) for name in table.column_names]
    table = table.rename_columns(present)
    roles = Roles(
        find_column(table, roles.label, "--label"),
        roles.time if roles.time in present and _is_time(table[roles.time]) else None,
        roles.group if roles.group in present else None,
        tuple(name for name in roles.drop if name in present),
        tuple(name for name in roles.nominal if name in present),
        roles.region and find_column(table, roles.region, "the regions"),
        roles.edges,
    )
    known = {f.name: f.categories for f in bundle.features if f.categories}
    if roles.region:
        known[roles.region] = known.pop(REGION, ())
    table, notes = unify_spellings(table, known | {roles.label: bundle.classes})
    examples, of_labels = _labelled(table, _derived(bundle.task, table, roles), roles)
    return examples, notes + of_labels


def _derived(task: Task, table: pa.Table, roles: Roles) -> pa.Table:
    for index, name in enumerate(table.column_names):
        if name in roles.nominal and name != roles.time:
            table = table.set_column(index, name, as_text(table[name]))
    unwanted = {roles.label, *roles.drop} - {roles.time}
    context = Context(table[roles.time] if roles.time else None, edges=roles.edges)
    subject = next(
        filter((_SUBJECT if task == "meter" else _ASSET).fullmatch, table.column_names), None
    )
    if task in _REGIONAL:
        subject = roles.region or _named(table, REGION)
    if subject not in (None, roles.label):
        context = replace(context, subjects=as_text(table[subject]))
    if task == "outage":
        fields = {field: name for field in _OF_FORECASTS if (name := _named(table, field))}
        unwanted |= set(fields.values())
        given = {field: _quantity(table, name) for field, name in fields.items()}
        context = replace(context, had_outage=_had_outage(table[roles.label]), **given)
    features = table.drop_columns(list(unwanted))
    if task in _REGIONAL and subject in features.column_names:
        # Whatever its name here, a live event has it as its region, and as text.
        at = features.column_names.index(subject)
        namesakes = [name for name in features.column_names if name.lower() == REGION]
        features = features.set_column(at, subject, context.subjects)
        features = features.drop_columns([name for name in namesakes if name != subject])
        if subject != roles.group:
            features = features.rename_columns({subject: REGION})
    return RECIPES[task].derive(features, context)


def _for_the_meter_stream(features: pa.Table, labels: pa.ChunkedArray) -> tuple[pa.Table, str]:
    """The stream gives a model its own features alone, and raises its own kinds of alert."""
    if not set(METER_FEATURES) <= set(features.column_names):
        return (
            features,
            "The meter stream cannot serve this model: it needs times and ua, ub or uc.",
        )
    if foreign := sorted(set(_text(labels)) - {"", *METER_CLASSES}):
        return features, (
            f"The meter stream cannot serve this model: the class {str(foreign[0])!r} is none of "
            f"{', '.join(METER_CLASSES)}."
        )
    note = "Only the derived features are used, so that the meter stream can serve this model."
    return features.select(METER_FEATURES), note


def _named(table: pa.Table, wanted: str) -> str | None:
    return next((name for name in table.column_names if name.lower() == wanted), None)


def _names_subject(task: Task, name: str) -> bool:
    return bool(_SUBJECT.fullmatch(name) or (task == "equipment" and _ASSET.fullmatch(name)))


def _quantity(table: pa.Table, name: str) -> pa.ChunkedArray:
    column = table[name]
    if column.type != pa.float64() or not all(
        0 <= (v or 0) <= 1e5 for v in pc.min_max(column).as_py().values()
    ):
        raise InputError(f"column {name!r} must hold numbers from 0 to 100,000")
    return column


def _had_outage(labels: pa.ChunkedArray) -> pa.Array | None:
    text = _text(labels)
    rows = Counter(text[text != ""].tolist())
    if len(rows) != 2:
        return None
    classes = sorted(rows)
    return pa.array((text == classes[outage_class(classes, rows)]).astype(float))


def _labelled(table: pa.Table, features: pa.Table, roles: Roles) -> tuple[Examples, list[str]]:
    labels = _text(table[roles.label])
    labelled = labels != ""
    if not labelled.any():
        raise InputError(f"column {roles.label!r} holds no labels")
    notes = []
    if blank := int((~labelled).sum()):
        notes.append(f"{blank:,} of the rows have no {roles.label!r}, and were left out.")
    times = table[roles.time].to_numpy() if roles.time else None
    if roles.time and (undated := table[roles.time].null_count):
        notes.append(f"{undated:,} of the rows have no {roles.time!r}; none is a test row.")
    groups = _text(table[roles.group]) if roles.group else None
    return Examples(features, labels, times, groups).where(labelled), notes


def _refuse_stray_text(name: str, column: pa.ChunkedArray) -> None:
    """One "err" among many whole numbers would turn each of them into a category."""
    if column.type != pa.string():
        return
    values = pc.unique(column).drop_null()
    numbers = matches(values, r"^-?[1-9]\d{0,8}$")
    stray = values.filter(~numbers & ~matches(values, NO_VALUE + r"|^\d+$"))
    if len(stray) and numbers.sum() >= 10 * len(stray):
        row = pc.index(column, stray[0]).as_py() + 1
        raise InputError(
            f"column {name!r} holds numbers, but row {row} has {stray[0].as_py()[:60]!r}. Mend or "
            "empty that cell, or name the column in --nominal or --drop."
        )


def _text(column: pa.ChunkedArray) -> np.ndarray:
    return as_text(column).fill_null("").to_numpy().astype(str)


def _is_time(column: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(column.type)


def _variety(column: pa.ChunkedArray) -> int:
    return pc.count_distinct(column).as_py()
