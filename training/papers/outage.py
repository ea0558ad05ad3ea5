"""The factorization machine on daily outages in 38 of BC Hydro's regions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from gridwarden.models.bayes.weighted import WeightedNaiveBayes
from gridwarden.models.factorization.machine import FactorizationMachine
from gridwarden.training.papers.datasets import BC_HYDRO_TEST_START, WEATHER, positions, read_csv
from gridwarden.training.papers.peers import gradient_boosting, on_numbers
from gridwarden.training.papers.report import Row, Table, held_out
from gridwarden.training.tables.derived import Context, for_outages

LAG_DAYS = (1, 7, 28)


def compare(folder: Path) -> Iterator[Table]:
    X, y, test, edges = load(folder)
    at_home = X.drop(columns=[name for name in X if name.startswith("neighbours_")])
    runs = {
        "FM with adjacency: LU features and neighbours' outages": (
            FactorizationMachine(adjacency=edges),
            X,
        ),
        "FM with LU features only": (FactorizationMachine(adjacency=edges), at_home),
        "FM without adjacency": (FactorizationMachine(), at_home),
        "FM, the paper's importance threshold of 0.1": (
            FactorizationMachine(adjacency=edges, importance_threshold=0.1),
            X,
        ),
        "FM, no selection": (FactorizationMachine(adjacency=edges, importance_threshold=None), X),
        "Logistic regression": (on_numbers(LogisticRegression(max_iter=1000)), X),
        "Neural network": (on_numbers(MLPClassifier(early_stopping=True, random_state=0)), X),
        "Naive Bayes": (WeightedNaiveBayes(False, None), X),
        "Gradient boosting": (gradient_boosting(), X),
        "The region's own rate": (WeightedNaiveBayes(False, None), X[["region"]]),
    }
    rows: dict[str, Row] = {}
    for name, (model, columns) in runs.items():
        metrics = held_out(model, columns, y, test)
        rows[name] = {
            "AUC": metrics.auc or "",
            "Accuracy": metrics.accuracy,
            "F1 of outages": metrics.per_class[1].f1 or 0.0,
            "Calibration error": metrics.calibration_error,
        }
    yield Table("Regional outages, tested from September 2024", "Model", rows)


def load(folder: Path) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, list[tuple[str, str]]]:
    """The day's weather and calendar, and outages up to the day before; with the map's edges."""
    home = folder / "regional-outages-bchydro"
    panel = read_csv(
        home / "panel.csv.gz",
        ["date", "municipality"],
        ["population", *WEATHER, "n_outages", "outage"],
    ).sort_values("date", kind="stable")
    edges = list(read_csv(home / "adjacency.csv", ["a", "b"]).itertuples(index=False, name=None))
    days = pd.to_datetime(panel["date"])
    X = panel[WEATHER].assign(
        region=panel["municipality"],
        month=days.dt.month_name(),
        weekday=days.dt.day_name(),
        log_population=np.log(panel["population"]),
    )
    times, regions = pa.chunked_array([days]), pa.chunked_array([panel["municipality"]])
    counts = pa.chunked_array([panel["n_outages"]])
    lags = for_outages(
        pa.table({"day": times}), Context(times, regions, tuple(edges), None, counts)
    )
    for span in LAG_DAYS:
        X[f"outages_{span}d"] = lags[f"log_outages_{span}d"].to_numpy()
        X[f"neighbours_outages_{span}d"] = lags[f"log_neighbour_outages_{span}d"].to_numpy()
    return X, positions(panel["outage"]), (panel["date"] >= BC_HYDRO_TEST_START).to_numpy(), edges
