"""From labelled rows to a bundle and its honest figures. Nothing here reads a file."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from textwrap import shorten
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Base64Bytes, BaseModel, ValidationError
from sklearn.base import clone
from sklearn.utils._param_validation import InvalidParameterError

from gridwarden.events.errors import InputError
from gridwarden.events.learning import Task
from gridwarden.models.bundle import Bundle
from gridwarden.models.calibration import Calibration
from gridwarden.training.tables.calibrate import fit_calibration
from gridwarden.training.tables.examples import Examples
from gridwarden.training.tables.metrics import Metrics, measure
from gridwarden.training.tables.overlap import Fingerprint
from gridwarden.training.tables.screening import giveaway_warnings, useless_columns
from gridwarden.training.tables.splits import hold_out, time_text, validation_folds
from gridwarden.training.tables.tasks import RECIPES

MOST_CLASSES = 100

Progress = Callable[[str, int, int], None]
"""Told what starts now, how many steps are done, and how many there are."""


@dataclass(frozen=True)
class Evaluation:
    """A bundle's figures. `tested_on` says on which rows, and `warnings` why to doubt them."""

    bundle: Bundle
    metrics: Metrics
    tested_on: str
    notes: list[str]
    warnings: list[str]


def train(
    task: Task,
    examples: Examples,
    *,
    name: str,
    settings: Mapping[str, Any] | None = None,
    test_share: float = 0.2,
    test_from: np.datetime64 | None = None,
    card: Mapping[str, Any] | None = None,
    progress: Progress = lambda step, done, total: None,
) -> Evaluation:
    """Split, fit and calibrate inside the training part, and measure on the rest.

    The bundle is the model that was measured. `settings` go to the task's estimator, and `card`
    adds to the model card.
    """
    recipe = RECIPES[task]
    estimator = recipe.estimator(settings or {})
    check_classes(examples.labels, "the label")
    split = hold_out(examples, test_share, test_from)
    training, notes = _screened(examples.where(~split.held))
    folds = validation_folds(training)

    steps = len(folds) + 3
    progress("Looking for columns that give the label away", 0, steps)
    warnings = giveaway_warnings(training)
    progress(f"Fitting {recipe.model} to {len(training):,} rows", 1, steps)
    _fit(estimator, training)
    if len(used := _features_used(estimator)) < estimator.n_features_in_:
        kept = str(used)[1:-1] or "none, so the model always gives the classes' shares"
        notes.append(f"Selection kept {len(used)} of {estimator.n_features_in_} features: {kept}.")
    probabilities, truth = [np.empty((0, len(estimator.classes_)))], [np.empty(0, int)]
    for number, held in enumerate(folds, 1):
        progress(f"Calibrating on fold {number}", 1 + number, steps)
        model, validation = _fit(clone(estimator), training.where(~held)), training.where(held)
        probabilities.append(model.predict_proba(validation.features))
        truth.append(validation.positions(estimator.classes_))
    calibration = fit_calibration(np.vstack(probabilities), np.hstack(truth), recipe.cost_sensitive)
    if calibration is None:
        notes.append("Probabilities are the model's own: calibration did not help, or lacked rows.")

    progress("Testing", steps - 1, steps)
    bundle = Bundle.from_estimator(
        estimator,
        task=task,
        name=name,
        version=_version(estimator, calibration),
        calibration=calibration,
        cost_sensitive=recipe.cost_sensitive,
    )
    tested = _score(bundle, examples.where(split.held), split.description)
    notes = [*split.notes, *notes, *tested.notes]
    facts = _describe(estimator, training) | {
        "test": {"held_out": split.description, **tested.metrics.headline()},
        "split": {
            "fingerprint": Fingerprint.of(_as_seen(bundle, examples, used)).model_dump(),
            "test_rows": base64.b64encode(np.packbits(split.held).tobytes()).decode(),
        },
        "notes": notes,
        "warnings": warnings,
    }
    bundle = replace(bundle, card={**(card or {}), **facts})
    return replace(tested, bundle=bundle, notes=notes, warnings=warnings)


def evaluate(bundle: Bundle, examples: Examples) -> Evaluation:
    """Measure a bundle. Given the table that it was trained from, use only its test rows."""
    if len(examples) == 0:
        raise InputError("there are no labelled rows")
    try:
        record = _Record.model_validate(bundle.card)
    except ValidationError:
        return _score(bundle, examples, "all labelled rows")
    features = examples.features
    for feature in bundle.features:
        if feature.name not in (*features.column_names, *record.features_used):
            features = features.append_column(feature.name, pa.nulls(len(features)))
    examples = replace(examples, features=features)
    rows = _as_seen(bundle, examples, record.features_used)
    if record.split.fingerprint.is_of(rows):
        held = np.unpackbits(np.frombuffer(record.split.test_rows, np.uint8), count=len(examples))
        own = "those held out of this table when the model was trained from it"
        return replace(_score(bundle, examples.where(held == 1), own), warnings=record.warnings)
    tested = _score(bundle, examples, "all labelled rows")
    if record.training_period and examples.times is not None:
        first, last = (np.datetime64(int(end.timestamp()), "s") for end in record.training_period)
        times = examples.times.astype("datetime64[s]")
        if inside := int(((times >= first) & (times <= last)).sum()):
            tested.warnings.append(
                f"{inside:,} rows lie in the training period, {time_text(first)} to "
                f"{time_text(last)}. If the model was trained on them, these figures are too good."
            )
    elif record.split.fingerprint.overlaps(rows):
        tested.warnings.append(
            "This table holds rows that the model was trained on, so these figures are too good."
        )
    return tested


class _HeldOut(BaseModel):
    fingerprint: Fingerprint
    test_rows: Base64Bytes


class _Record(BaseModel):
    """What `evaluate` needs of a card that `train` wrote."""

    split: _HeldOut
    features_used: list[str]
    warnings: list[str]
    training_period: tuple[datetime, datetime] | None = None


def check_classes(labels: np.ndarray, source: str) -> None:
    classes = np.unique(labels).tolist()
    if not classes:
        raise InputError("there are no labelled rows")
    if len(classes) == 1:
        raise InputError(f"{source} holds only one class, {classes[0]!r}; at least two are needed")
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} different values, and at most {MOST_CLASSES} "
            "classes are supported. Is it a measurement or an identifier?"
        )


def _screened(training: Examples) -> tuple[Examples, list[str]]:
    useless = useless_columns(training.features)
    notes = [f"Column {name!r} {why}, and was left out." for name, why in useless.items()]
    if len(useless) == training.features.num_columns:
        raise InputError(" ".join(["no column is left to learn from.", *notes]))
    return replace(training, features=training.features.drop_columns(list(useless))), notes


def _fit(estimator: Any, examples: Examples) -> Any:
    # In time order, an estimator that validates on its last rows validates on the latest.
    order = (
        np.arange(len(examples)) if examples.times is None else examples.times.argsort(stable=True)
    )
    try:
        return estimator.fit(examples.features.take(order), examples.labels[order])
    except InvalidParameterError as error:
        raise InputError(str(error)) from error


def _score(bundle: Bundle, examples: Examples, tested_on: str) -> Evaluation:
    foreign = sorted(set(examples.labels.tolist()) - set(bundle.classes))
    if np.isin(examples.labels, foreign).all() or len(foreign) > MOST_CLASSES:
        raise InputError(
            f"the labels, such as {foreign[0]!r}, are not the model's classes: "
            f"{str(list(bundle.classes))[1:-1]}"
        )
    matrix = bundle.encode(examples.features)
    predicted, probabilities = bundle.classify(matrix)
    classes = [*bundle.classes, *foreign]
    probabilities = np.pad(probabilities, [(0, 0), (0, len(foreign))])
    metrics = measure(examples.positions(classes), probabilities, classes, predicted)

    notes = [f"The model has no class {label!r}, so its rows count as errors." for label in foreign]
    notes += [
        f"Class {figures.name!r} has no test rows, so its recall is unknown."
        for figures in metrics.per_class
        if not figures.rows
    ]
    for feature, column in zip(bundle.features, matrix.T, strict=True):
        unseen = int(np.isnan(column).sum()) - examples.features[feature.name].null_count
        if feature.nominal and unseen:
            notes.append(
                f"Column {feature.name!r} has categories that training never saw, in {unseen:,} "
                f"of {len(column):,} rows. They count as unknown."
            )
    return Evaluation(bundle, metrics, tested_on, notes, [])


def _as_seen(bundle: Bundle, examples: Examples, used: list[str]) -> np.ndarray:
    """The features in use and the label as numbers, the same however the file was saved."""
    matrix = bundle.encode(examples.features)[:, [f.name in used for f in bundle.features]]
    labels = examples.positions([*bundle.classes, *np.unique(examples.labels)])
    return np.nan_to_num(np.column_stack([matrix, labels]), nan=np.inf)


def _version(estimator: Any, calibration: Calibration | None) -> str:
    """The same data and settings give the same version, and any other model gets another."""
    digest = hashlib.sha256(
        repr((estimator.features_, estimator.classes_.tolist(), calibration)).encode()
    )
    for array in estimator.scorer_.to_arrays().values():
        digest.update(array.tobytes())
    return digest.hexdigest()[:12]


def _features_used(estimator: Any) -> list[str]:
    return getattr(estimator, "selected_features_", [f.name for f in estimator.features_])


def _describe(estimator: Any, training: Examples) -> dict[str, Any]:
    classes, counts = np.unique(training.labels, return_counts=True)
    facts: dict[str, Any] = {
        "model": type(estimator).__name__,
        "settings": {
            name: shorten(repr(value), 200) for name, value in estimator.get_params().items()
        },
        "training_rows": dict(zip(classes.tolist(), counts.tolist(), strict=True)),
        "features_used": _features_used(estimator),
    }
    if training.times is not None:
        period = np.nanmin(training.times), np.nanmax(training.times)
        facts["training_period"] = [time_text(time) for time in period]
    if hasattr(estimator, "path_"):
        facts["selection"] = [asdict(step) for step in estimator.path_]
    return facts
