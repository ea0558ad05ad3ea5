"""BIC backward selection against other selectors, on planted data and two utilities' faults."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.stats import chi2_contingency
from sklearn.base import clone
from sklearn.metrics import mutual_info_score

from gridwarden.models.bayes.bic import BICNaiveBayes
from gridwarden.models.bayes.weighted import WeightedNaiveBayes
from gridwarden.models.features import encode
from gridwarden.training.papers.datasets import BC_HYDRO_TEST_START, WEATHER, positions, read_csv
from gridwarden.training.papers.peers import gradient_boosting
from gridwarden.training.papers.report import Row, Table, held_out
from gridwarden.training.tables.derived import Context, for_causes

Split = tuple[pd.DataFrame, np.ndarray, np.ndarray]

SELECTORS = {
    "BIC, the paper's": BICNaiveBayes("paper"),
    "BIC, textbook": BICNaiveBayes("bic"),
    "AIC": BICNaiveBayes("aic"),
}
WINDOW_HOURS = (1, 6, 24)
PLANTINGS = 20
PLANTED = ["weather", "season", "district"]


def compare(folder: Path) -> Iterator[Table]:
    title = f"Planted features, in {PLANTINGS} simulated sets"
    yield Table(title, "Criterion", planted(4) | planted(10), decimals=1)
    yield _selectors("BC Hydro's fault causes, tested from September 2024", *bc_hydro(folder))
    yield _selectors("PG&E's fault causes, tested on 2023", *pge(folder))


def planted(bins: int) -> dict[str, Row]:
    """Three features drawn from the cause, each with a noisy copy, among six of pure noise."""
    found: dict[str, list[list[str]]] = {name: [] for name in SELECTORS}
    for seed in range(PLANTINGS):
        random = np.random.default_rng(seed)
        y = random.integers(0, 4, 2000)
        columns = {f"noise_{index}": random.normal(size=len(y)) for index in range(6)}
        for name in PLANTED:
            columns[name] = random.permutation(4)[y] + random.normal(0, 1.5, len(y))
            columns[f"{name}_copy"] = columns[name] + random.normal(0, 1.5, len(y))
        for name, model in SELECTORS.items():
            found[name].append(
                clone(model).set_params(bins=bins).fit(columns, y).selected_features_
            )
    return {
        f"{name}, {bins} bins": {
            "Exactly the true three": sum(kept == PLANTED for kept in runs),
            "All three among those kept": sum(set(PLANTED) <= set(kept) for kept in runs),
            "Mean kept of 12": float(np.mean([len(kept) for kept in runs])),
        }
        for name, runs in found.items()
    }


def bc_hydro(folder: Path) -> Split:
    """What is known as a fault trips: its place, time and size, and what went before."""
    places = ["region", "municipality"]
    numbers = ["month", "hour", "weekday", "customers_first_seen"]
    faults = read_csv(
        folder / "fault-causes-bchydro" / "faults.csv.gz",
        [*places, "start_utc", "date", "cause_group"],
        [*numbers, *WEATHER],
    ).sort_values("start_utc", kind="stable", ignore_index=True)
    X = faults[places + numbers].copy()
    # A day's weather is not known until it ends.
    days = pd.to_datetime(faults["date"])
    yesterday = faults.groupby(days)[WEATHER].first().reindex(days - pd.Timedelta(days=1))
    X[WEATHER] = yesterday.to_numpy()
    starts = pa.chunked_array([pd.to_datetime(faults["start_utc"])])
    for place in places:
        context = Context(starts, pa.chunked_array([faults[place].fillna("unnamed")]))
        windows = for_causes(pa.table({"start": starts}), context)
        for hours in WINDOW_HOURS:
            X[f"{place}_faults_{hours}h"] = windows[f"faults_{hours}h"].to_numpy()
    return X, positions(faults["cause_group"]), (faults["date"] >= BC_HYDRO_TEST_START).to_numpy()


def pge(folder: Path) -> Split:
    text = ["county", "circuit", "protection_mode", "device"]
    numbers = ["month", "hour", "weekday", "customers"]
    path = folder / "fault-causes-pge" / "faults.csv"
    faults = read_csv(path, [*text, "start_local", "cause"], numbers)
    faults = faults[~faults["cause"].isin(["unknown", "company_initiated"])]
    faults = faults.sort_values("start_local", kind="stable")
    test = (faults["start_local"] >= "2023").to_numpy()
    return faults[text + numbers], positions(faults["cause"]), test


def plain_bayes() -> WeightedNaiveBayes:
    return WeightedNaiveBayes(attribute_weights=False, instance_weights=None)


def _selectors(title: str, X: pd.DataFrame, y: np.ndarray, test: np.ndarray) -> Table:
    def row(model: Any, columns: list[str]) -> Row:
        metrics = held_out(model, X[columns], y, test)
        kept = getattr(model, "selected_features_", columns)
        return {
            "Accuracy": metrics.accuracy,
            "Macro-F1": metrics.macro_f1,
            "Features": len(kept),
            "Kept": "all" if len(kept) == X.shape[1] else ", ".join(kept) or "none",
        }

    rows = {name: row(model, list(X)) for name, model in SELECTORS.items()}
    rows["No selection"] = row(plain_bayes(), list(X))
    for name, columns in _rival_selections(X[~test], y[~test]).items():
        rows[name] = row(plain_bayes(), columns)
    rows["Gradient boosting"] = row(gradient_boosting(), list(X))
    return Table(title, "Selector", rows)


def _rival_selections(X: pd.DataFrame, y: np.ndarray) -> dict[str, list[str]]:
    """Two filters and a forward wrapper. Each keeps what does best on the latest fifth."""
    latest = np.arange(len(y)) >= 0.8 * len(y)

    def accuracy(columns: list[str]) -> float:
        return held_out(plain_bayes(), X[columns], y, latest).accuracy

    model = plain_bayes().fit(X, y)
    binned = dict(zip(X, model.scorer_.bins.slots(encode(X, model.features_)), strict=True))
    filters = {
        "Chi-squared": lambda name: chi2_contingency(pd.crosstab(binned[name], y)).statistic,
        "Information gain": lambda name: mutual_info_score(binned[name], y),
    }
    selections = {}
    for name, score in filters.items():
        ranked = sorted(X, key=score, reverse=True)
        selections[name] = max((ranked[: n + 1] for n in range(len(ranked))), key=accuracy)
    kept: list[str] = []
    while len(kept) < X.shape[1]:
        wider = max(([*kept, name] for name in X if name not in kept), key=accuracy)
        if kept and accuracy(wider) <= accuracy(kept):
            break
        kept = wider
    return selections | {"Accuracy wrapper": kept}
