"""The dispatch paper's ten-fold grid search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, StratifiedKFold

from gridwarden.models.scorer import require
from gridwarden.models.trees.base import TreeClassifier

# Ties go to the first candidate, so the smaller trees come first.
GRID: Mapping[str, Sequence[Any]] = {
    "max_depth": (4, 8, None),
    "max_leaf_nodes": (32, None),
    "min_samples_leaf": (5, 1),
    "min_samples_split": (20, 2),
    "n_estimators": (30, 100),
}
MACRO_RECALL = make_scorer(recall_score, average="macro", pos_label=None, zero_division=np.nan)


def grid_search(
    model: TreeClassifier,
    X: Any,
    y: Any,
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    folds: int = 10,
    groups: Any = None,
    scoring: Any = MACRO_RECALL,
) -> GridSearchCV:
    """Choose a model's settings by stratified cross-validation, and refit it on all rows.

    The paper scores by accuracy, which rewards missing the rare classes; pass "accuracy" to do
    likewise. Rows of one group, such as a scenario, stay in one fold. A class of fewer rows than
    folds lowers their number, and one of a single row is only ever trained on.
    """
    # Bad input gets the estimator's own message, once, before any fold is cut.
    _, labels = type(model)()._start(X, y)
    if isinstance(X, Mapping):
        X = pa.table(X)
    if grid is None:
        grid = {name: values for name, values in GRID.items() if name in model.get_params()}
    splits = stratified_splits(labels, folds, groups)
    return GridSearchCV(model, grid, scoring=scoring, cv=splits, error_score="raise").fit(X, y)


def stratified_splits(
    labels: np.ndarray, folds: int, groups: Any = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Training and validation rows. Without groups, every training part holds every class."""
    sizes = np.bincount(labels)[labels]
    testable = np.flatnonzero(sizes > 1)
    require(len(testable) > 0, "every class has a single row, so none can be held out")
    folds = min(folds, int(sizes[testable].min()))
    if groups is None:
        splitter = StratifiedKFold(folds, shuffle=True, random_state=0)
        parts = splitter.split(testable, labels[testable])
    else:
        groups = np.asarray(groups)[testable]
        require(len(set(groups)) > 1, "all rows are in one group, so none can be held out")
        splitter = StratifiedGroupKFold(min(folds, len(set(groups))), shuffle=True, random_state=0)
        parts = splitter.split(testable, labels[testable], groups)
    rows = np.arange(len(labels))
    return [(np.delete(rows, testable[test]), testable[test]) for _, test in parts if len(test)]
