"""Find the columns that cannot help a model, and those that help it too much."""

import re

import numpy as np
import pyarrow as pa

from gridwarden.models.bayes.edges import fit_bins
from gridwarden.models.features import Feature, define_features, encode
from gridwarden.training.tables.examples import Examples

# With fewer rows, any column may look like an identifier or a leak by chance.
FEWEST_ROWS = 30
GIVEAWAY_RECALL = 0.97
EXPLAINED_BY_LABEL = 0.8
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(u?id|udi|uuid|index|serial))$|[a-z]I[Dd]$")


def useless_columns(table: pa.Table) -> dict[str, str]:
    """The columns to leave out, each with the reason."""
    features = define_features(table)
    reasons = {
        feature.name: _why_useless(feature, column)
        for feature, column in zip(features, encode(table, features).T, strict=True)
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _why_useless(feature: Feature, column: np.ndarray) -> str | None:
    known = column[~np.isnan(column)]
    n_distinct = len(np.unique(known))
    if n_distinct < 2:
        return "has only one value" if n_distinct else "is empty"
    if len(known) < FEWEST_ROWS:
        return None
    if feature.nominal:
        identifies = n_distinct > 0.8 * len(known)
    else:
        named = _IDENTIFIER.search(feature.name) is not None and n_distinct > len(known) / 2
        identifies = named or bool(np.median(np.diff(known)) == 1 and (np.diff(known) > 0).all())
    return "identifies rows" if identifies else None


def giveaway_warnings(examples: Examples) -> list[str]:
    """Name each column that settles the label alone, or that the label all but settles."""
    if len(examples) < FEWEST_ROWS:
        return []
    features = define_features(examples.features)
    matrix = encode(examples.features, features)
    classes, y = np.unique(examples.labels, return_inverse=True)
    fitted = np.random.default_rng(0).random(len(y)) < 0.5
    bins = fit_bins(matrix[fitted], y[fitted], features, "mdl", None)
    warnings = []
    for feature, column, slots in zip(features, matrix.T, bins.slots(matrix), strict=True):
        if (recall := _recall_alone(slots, y, fitted, len(classes))) >= GIVEAWAY_RECALL:
            finding = f"it alone gets {recall:.0%} of the classes right"
        elif _follows_label(column, y):
            finding = "its value follows from the class, as a parent category does"
        elif (flagged := _flagged_class(column, y)) is not None:
            finding = f"whenever it has its rarer value, the class is {str(classes[flagged])!r}"
        else:
            continue
        warnings.append(
            f"Column {feature.name!r} may give the label away: {finding}. If it is known only "
            "afterwards, these figures are too good; leave it out with --drop."
        )
    return warnings


def _counts(values: np.ndarray, y: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    counts = np.zeros(shape)
    np.add.at(counts, (values, y), 1)
    return counts


def _recall_alone(slots: np.ndarray, y: np.ndarray, fitted: np.ndarray, n_classes: int) -> float:
    """The mean recall, on the other rows, of a lookup table made from the `fitted` ones."""
    shape = (int(slots.max()) + 1, n_classes)
    learned, tried = (_counts(slots[rows], y[rows], shape) for rows in (fitted, ~fitted))
    guess = (learned / np.maximum(learned.sum(axis=0), 1)).argmax(axis=1)
    right = np.bincount(guess, tried[np.arange(len(guess)), guess], n_classes)
    judged = (tried.sum(axis=0) >= 3) & (learned.sum(axis=0) >= 3)
    return float((right[judged] / tried.sum(axis=0)[judged]).mean()) if judged.sum() > 1 else 0


def _flagged_class(column: np.ndarray, y: np.ndarray) -> int | None:
    """The minority class, if any, that the rarer value of a two-valued column always marks."""
    distinct, value_of, totals = np.unique(column, return_inverse=True, return_counts=True)
    if len(distinct) != 2 or totals.min() < 10:
        return None
    marked = np.bincount(y[value_of == totals.argmin()])
    label = int(marked.argmax())
    return (
        label if marked[label] >= 0.99 * totals.min() and label != np.bincount(y).argmax() else None
    )


def _follows_label(column: np.ndarray, y: np.ndarray) -> bool:
    """Whether the class explains most of the entropy of a column with few values."""
    distinct, value_of, totals = np.unique(column, return_inverse=True, return_counts=True)
    if len(distinct) > y.max() + 2 or len(y) - totals.max() < 5:
        return False
    counts = _counts(value_of, y, (len(distinct), y.max() + 1))
    remaining = -(counts * np.log(np.maximum(counts, 1) / counts.sum(axis=0))).sum()
    return bool(remaining < (1 - EXPLAINED_BY_LABEL) * -(totals * np.log(totals / len(y))).sum())
