"""Attribute- and instance-weighted naive Bayes on the 36 UCI sets of its original papers."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from gridwarden.models.bayes.weighted import WeightedNaiveBayes
from gridwarden.training.papers.datasets import Labelled, read_arff, read_csv
from gridwarden.training.papers.peers import one_hot
from gridwarden.training.papers.report import Row, Table

IDENTIFIERS = {"splice": "Instance_name", "zoo": "animal", "colic.ORIG": "Hospital Number"}
FILE_NAMES = {"lymphography": "lymph", "votes": "vote", "waveform-5000": "waveform5000"}
VARIANTS = {
    "Attribute weights": WeightedNaiveBayes(True, None, bins="mdl"),
    "Both, eager": WeightedNaiveBayes(True, "eager", bins="mdl"),
    "Both, lazy": WeightedNaiveBayes(True, "lazy", bins="mdl"),
    "Plain": WeightedNaiveBayes(False, None, bins="mdl"),
    "Eager only": WeightedNaiveBayes(False, "eager", bins="mdl"),
    "Lazy only": WeightedNaiveBayes(False, "lazy", bins="mdl"),
}
PEERS = {
    "KNN": KNeighborsClassifier(),
    "Tree": DecisionTreeClassifier(random_state=0),
    "SVM": SVC(),
    # XGBoost's default rate and depth.
    "Boosting": HistGradientBoostingClassifier(
        learning_rate=0.3, max_depth=6, max_iter=20, l2_regularization=1, early_stopping=False
    ),
}
# One run of ten folds moves a small set's accuracy by points, so those are repeated.
ROWS_TO_TEST, MOST_REPEATS = 3000, 10


def compare(folder: Path) -> Iterator[Table]:
    rows, nominal = {}, []
    for name, published in published_accuracy(folder).items():
        X, y = load(folder, name)
        repeats = min(-(-ROWS_TO_TEST // len(y)), MOST_REPEATS)
        rows[name] = {"Published": published, **accuracies(VARIANTS, X, y, repeats)}
        rows[name] |= accuracies(PEERS, X, y, 1, as_numbers=True)
        if X.select_dtypes("number").empty:
            nominal.append(name)
    frame = pd.DataFrame(rows).T
    table: dict[str, Row] = {
        name + (" (nominal)" if name in nominal else ""): dict(row) for name, row in rows.items()
    }
    table[f"**Mean of {len(nominal)} nominal**"] = frame.loc[nominal].mean().to_dict()
    table[f"**Mean of {len(rows)}**"] = frame.mean().to_dict()
    yield Table("UCI: ten-fold accuracy, %", "Set", table, decimals=2)


def published_accuracy(folder: Path) -> dict[str, float]:
    path = folder / "uci" / "published-accuracy.csv"
    return dict(read_csv(path, ["dataset"], ["cfw_paper_accuracy"]).itertuples(index=False))


def load(folder: Path, name: str) -> Labelled:
    stem = FILE_NAMES.get(name, name).lower().replace("-", ".")
    X, y = read_arff(folder / "uci" / f"{stem}.arff.gz")
    return X.drop(columns=IDENTIFIERS.get(name, [])).dropna(axis=1, how="all"), y


def accuracies(
    models: dict[str, Any], X: pd.DataFrame, y: np.ndarray, repeats: int, as_numbers: bool = False
) -> dict[str, float]:
    """Percentages. As in the original, a missing value becomes its column's mean or mode."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = list(
            RepeatedStratifiedKFold(n_splits=10, n_repeats=repeats, random_state=0).split(X, y)
        )
    right = dict.fromkeys(models, 0)
    for train, test in folds:
        filled = _filled(X, train)
        if as_numbers:
            numbers = one_hot().fit(filled.iloc[train]).transform(filled)
            known, unseen = numbers[train], numbers[test]
        else:
            table = pa.table(filled)
            known, unseen = table.take(train), table.take(test)
        for name, model in models.items():
            right[name] += (model.fit(known, y[train]).predict(unseen) == y[test]).sum()
    return {name: 100 * hits / (len(y) * repeats) for name, hits in right.items()}


def _filled(X: pd.DataFrame, train: np.ndarray) -> pd.DataFrame:
    known = X.loc[:, X.isna().any()].iloc[train].dropna(axis=1, how="all")
    return X.fillna(
        {
            name: column.mean() if column.dtype == float else column.mode().iloc[0]
            for name, column in known.items()
        }
    )
