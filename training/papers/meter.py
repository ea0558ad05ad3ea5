"""Attribute- and instance-weighted naive Bayes on the 36 UCI sets of its original papers."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from gridwarden.models.bayes.weighted import WeightedNaiveBayes
from gridwarden.training.papers.datasets import Labelled, read_arff, read_csv
from gridwarden.training.papers.peers import one_hot
from gridwarden.training.papers.report import Table

IDENTIFIERS = {"splice": "Instance_name", "zoo": "animal", "colic.ORIG": "Hospital Number"}
FILE_NAMES = {"lymphography": "lymph", "votes": "vote", "waveform-5000": "waveform5000"}
# The published figures are matched by this smoothing, and not by Laplace's.
_bayes = partial(WeightedNaiveBayes, bins="mdl", smoothing="m-estimate")
VARIANTS = {
    "Attribute weights": _bayes(True, None),
    "Eager": _bayes(True, "eager"),
    "Lazy": _bayes(True, "lazy"),
}
ABLATIONS = {
    "Plain naive Bayes": _bayes(False, None),
    "Eager, no attribute weights": _bayes(False, "eager"),
    "Lazy, no attribute weights": _bayes(False, "lazy"),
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
    replicas, fair, nominal = {}, {}, []
    for name, published in published_accuracy(folder).items():
        X, y = load(folder, name)
        repeats = min(-(-ROWS_TO_TEST // len(y)), MOST_REPEATS)
        if X.select_dtypes("number").empty:
            nominal.append(name := f"{name} (nominal)")
        replicas[name] = {"Published": published, **accuracies(as_published(X, y), X, y, repeats)}
        fair[name] = accuracies(VARIANTS | ABLATIONS, X, y, repeats)
        fair[name] |= accuracies(PEERS, X, y, 1, as_numbers=True)

    def means(by_set: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(
            {
                f"Mean of {len(nominal)} nominal": by_set[nominal].mean(axis=1),
                f"Mean of {by_set.shape[1]}": by_set.mean(axis=1),
            }
        )

    by_set = pd.DataFrame(replicas)
    rows = by_set.join(means(by_set)).to_dict()
    yield Table("UCI accuracy in %, with bins cut on the whole set", "Set", rows, decimals=2)
    by_set = pd.DataFrame(fair)
    summary = means(by_set).assign(**{"Sets won": by_set.eq(by_set.max()).sum(axis=1)})
    rows = summary.to_dict("index")
    yield Table("UCI accuracy in %, with bins cut on training rows", "Model", rows, decimals=2)


def as_published(X: pd.DataFrame, y: np.ndarray) -> dict[str, Any]:
    """The variants with bins that have seen the test rows' labels, which flatters them.

    Only this reproduces the published figures.
    """
    whole = _bayes().fit(_filled(X, np.arange(len(y))), y)
    edges = {
        feature.name: whole.scorer_.bins.cuts(index)
        for index, feature in enumerate(whole.features_)
        if not feature.nominal
    }
    return {name: clone(model).set_params(edges=edges) for name, model in VARIANTS.items()}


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
