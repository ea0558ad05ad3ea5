"""Hold rows out so that they are as new to the model as its future inputs will be."""

from dataclasses import dataclass

import numpy as np

from gridwarden.events.errors import InputError
from gridwarden.models.features import define_features, encode
from gridwarden.training.tables.examples import Examples

FOLDS = 3
# From here on, one validation fold is enough to calibrate on.
MANY_ROWS = 20_000
# Where fewer rows than this share are distinct, equal ones are coincidences and not copies.
DISTINCT_SHARE = 0.3


@dataclass(frozen=True)
class Split:
    held: np.ndarray
    description: str
    notes: list[str]


def hold_out(examples: Examples, share: float, start: np.datetime64 | None = None) -> Split:
    """Choose the test rows: those from `start` on, or else about `share` of them."""
    if not 0 < share < 1:
        raise InputError(f"the test share must lie between 0 and 1, not {share}")
    if examples.times is not None:
        split = _by_time(examples, examples.times, share, start)
    elif start is not None:
        raise InputError("--test-from needs a split by time, and the table has no column for one")
    else:
        places = _shuffled_places(examples)
        held = _keeping_classes(examples, places >= min(1 - share, places.max()))
        kind = "" if examples.groups is None else "whole groups "
        split = Split(held, f"{kind}drawn at random, in the classes' proportions", [])
    if not split.held.any():
        raise InputError(
            f"{len(examples)} rows are too few to test on some and still train on every class"
        )
    return split


def validation_folds(examples: Examples) -> list[np.ndarray]:
    """Masks of training rows to predict from the others, chosen in the way of the test rows."""
    if examples.times is not None:
        folds = [_by_time(examples, examples.times, 0.25, None).held]
    else:
        fold = (_shuffled_places(examples) * FOLDS).astype(int)
        count = 1 if len(examples) >= MANY_ROWS else FOLDS
        folds = [_keeping_classes(examples, fold == index) for index in range(count)]
    return [held for held in folds if held.any()]


def _by_time(
    examples: Examples, times: np.ndarray, share: float, start: np.datetime64 | None
) -> Split:
    chosen = start is not None
    if start is None:
        start = _start_of_latest(times, share)
    held = times >= start
    description = f"those from {time_text(start)} on"
    if chosen and (held.all() or not held.any()):
        raise InputError(
            f"--test-from must fall inside the table's times, "
            f"{time_text(np.nanmin(times))} to {time_text(np.nanmax(times))}"
        )
    classes = np.unique(examples.labels)
    late = np.setdiff1d(classes, examples.labels[~held])
    notes = [
        f"Class {str(label)!r} occurs only in the test period, so its earlier rows were trained on."
        for label in late
    ]
    if not chosen and len(np.unique(examples.labels[held])) < 2:
        late, description = classes, "the latest of each class"
        notes = ["The latest rows are all of one class, so each class was split by its own times."]
    for label in late:
        own = examples.labels == label
        held[own] = times[own] >= _start_of_latest(times[own], share)
    return Split(held, description, notes)


def _start_of_latest(times: np.ndarray, share: float) -> np.datetime64:
    """Rows of one moment stay together, and the first moment is always trained on."""
    known = np.sort(times[~np.isnat(times)])
    later = known[int(len(known) * (1 - share)) :]
    later = later[later > known[:1]]
    return later[0] if len(later) else np.datetime64("NaT", "s")


def _shuffled_places(examples: Examples) -> np.ndarray:
    """A place in (0, 1) for each row, shared within a group and spread evenly over each class."""
    groups = _copies(examples) if examples.groups is None else examples.groups
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    _, label_of, class_sizes = np.unique(examples.labels, return_inverse=True, return_counts=True)
    rarity = np.argsort(np.argsort(class_sizes, kind="stable"))
    rarest = np.full(len(sizes), len(rarity))
    np.minimum.at(rarest, group_of, rarity[label_of])
    places, random = np.empty(len(sizes)), np.random.default_rng(0)
    for stratum in np.unique(rarest):
        members = random.permutation(np.flatnonzero(rarest == stratum))
        ends = np.cumsum(sizes[members])
        places[members] = (ends - sizes[members] / 2) / ends[-1]
    return places[group_of]


def _copies(examples: Examples) -> np.ndarray:
    """Group equal rows: a copy of a training row would be no test."""
    matrix = np.nan_to_num(
        encode(examples.features, define_features(examples.features)), nan=np.inf
    )
    distinct, copy_of = np.unique(matrix, axis=0, return_inverse=True)
    return copy_of if len(distinct) >= DISTINCT_SHARE * len(matrix) else np.arange(len(matrix))


def _keeping_classes(examples: Examples, held: np.ndarray) -> np.ndarray:
    """Give back the rows, and their groups, of any class that training would otherwise lack."""
    needed = ~np.isin(examples.labels, examples.labels[~held])
    if examples.groups is not None:
        needed = np.isin(examples.groups, examples.groups[needed])
    return held & ~needed


def time_text(time: np.datetime64) -> str:
    return f"{time.astype('datetime64[s]')}Z"
