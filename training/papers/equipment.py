"""ADASYN-DHSD with extra trees against other samplers and ensembles, on two kinds of plant."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import ADASYN, SMOTE, SMOTENC
from imblearn.pipeline import make_pipeline
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from gridwarden.models.gas import GAS_FEATURES, gas_features
from gridwarden.models.trees.budget import weights_for_budget
from gridwarden.models.trees.cost_sensitive import CostSensitiveForest
from gridwarden.models.trees.extra import BUDGET_FOLDS, DHSDExtraTrees
from gridwarden.training.papers.datasets import Labelled, positions, read_csv
from gridwarden.training.papers.peers import gradient_boosting, on_numbers, one_hot
from gridwarden.training.papers.report import Row, Table, judge
from gridwarden.training.tables.metrics import Metrics

OURS = "DHSD, sampled per tree"
SMOTED = "SMOTE(NC) and extra trees"
GAS_SHUFFLES = 3
FAILURES = ["TWF", "HDF", "PWF", "OSF"]
MEASURED = {
    "Type": "type",
    "Air temperature [K]": "air",
    "Process temperature [K]": "process",
    "Rotational speed [rpm]": "speed",
    "Torque [Nm]": "torque",
    "Tool wear [min]": "wear",
}


@dataclass(frozen=True)
class Settings:
    """What every method takes, as far as it applies."""

    beta: float = 1.0
    min_samples_leaf: int = 1
    max_features: str | float = "sqrt"
    without: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tuning:
    """What each fold chooses among, by which figure, and within what budget of false alarms."""

    candidates: tuple[Settings, ...]
    figure: str
    false_alarm_rate: float | None = None


GAS_TUNING = Tuning((Settings(), Settings(0.3, 2)), "macro_f1")
MACHINE_TUNING = Tuning(
    (
        Settings(0.1, 1, 1.0),
        Settings(0.1, 1, 1.0, without=("air", "process", "torque")),
        Settings(0.3, 5, 1.0, without=("air", "process", "torque")),
    ),
    "mean_recall",
    # Half a point inside the 5% that is allowed, since new rows differ from validation rows.
    false_alarm_rate=0.045,
)
TUNED = (OURS, "Extra trees alone", SMOTED, "Cost-sensitive forest")


def compare(folder: Path) -> Iterator[Table]:
    gases, y = transformer_gas(folder)
    yield _defaults("Transformer gases as measured, default settings", gases, y)
    X = with_gas_features(gases)
    rows = {
        name: _row([tuned(name, X, y, GAS_TUNING, seed) for seed in range(GAS_SHUFFLES)])
        for name in TUNED
    }
    yield Table("Transformer gases with derived features, tuned", "Method", rows)

    machines, y = machine_failures(folder)
    yield _defaults("Machine failures as measured, default settings", machines, y)
    X = with_machine_features(machines)
    rows = {name: _row([tuned(name, X, y, MACHINE_TUNING)]) for name in TUNED}
    yield Table(
        "Machine failures with derived features, tuned for 4.5% false alarms", "Method", rows
    )


def transformer_gas(folder: Path) -> Labelled:
    gases, label = ["H2", "CH4", "C2H6", "C2H4", "C2H2"], "故障类型"
    samples = read_csv(folder / "transformer-gas" / "samples.csv", [label], gases)
    return samples[gases], positions(samples[label])


def with_gas_features(gases: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(gas_features(gases), columns=GAS_FEATURES)


def with_machine_features(X: pd.DataFrame) -> pd.DataFrame:
    return X.assign(power=X.speed * X.torque, rise=X.process - X.air, strain=X.wear * X.torque)


def machine_failures(folder: Path) -> Labelled:
    """The class is the first failure that is flagged; 0 is normal."""
    runs = read_csv(
        folder / "machine-failures" / "ai4i2020.csv", ["Type"], [*list(MEASURED)[1:], *FAILURES]
    )
    X = runs[list(MEASURED)].rename(columns=MEASURED)
    return X, np.select(list(runs[FAILURES].T.to_numpy(bool)), range(1, len(FAILURES) + 1), 0)


def methods(settings: Settings, X: pd.DataFrame, n_trees: int = 100) -> dict[str, Any]:
    nominal = list(X.select_dtypes(exclude="number"))
    trees: dict[str, Any] = {
        "n_estimators": n_trees,
        "min_samples_leaf": settings.min_samples_leaf,
        "max_features": settings.max_features,
        "random_state": 0,
    }
    sampler = {"sampling_strategy": partial(_class_sizes, beta=settings.beta), "random_state": 0}
    extra = partial(ExtraTreesClassifier, **trees)
    return {
        OURS: DHSDExtraTrees(beta=settings.beta, **trees),
        "DHSD, one shared sample": DHSDExtraTrees(sampling="shared", beta=settings.beta, **trees),
        "Extra trees alone": on_numbers(extra()),
        SMOTED: (
            make_pipeline(SMOTENC(nominal, **sampler), one_hot(), extra())
            if nominal
            else make_pipeline(one_hot(), SMOTE(**sampler), extra())
        ),
        "ADASYN and extra trees": make_pipeline(one_hot(), ADASYN(**sampler), extra()),
        "Balanced random forest": on_numbers(BalancedRandomForestClassifier(**trees)),
        "Cost-sensitive forest": CostSensitiveForest(
            n_estimators=n_trees, min_samples_leaf=3 * settings.min_samples_leaf
        ),
        "Gradient boosting, balanced": gradient_boosting(class_weight="balanced", max_iter=50),
    }


def _defaults(title: str, X: pd.DataFrame, y: np.ndarray) -> Table:
    rows = {
        name: _row([judge(y, _out_of_fold(model, X, y, 5, 0))])
        for name, model in methods(Settings(), X).items()
    }
    return Table(title, "Method", rows)


def tuned(name: str, X: pd.DataFrame, y: np.ndarray, tuning: Tuning, seed: int = 0) -> Metrics:
    """Five folds, in each of which settings and class weights come from its training rows."""
    rate, probabilities = tuning.false_alarm_rate, np.empty((len(y), y.max() + 1))
    # Class weights suit only a forest of the size that they were found with.
    trial_trees, final_trees = (100, 100) if rate else (30, 300)
    for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y):
        trials = []
        for settings in tuning.candidates:
            columns = X.drop(columns=list(settings.without))
            model = methods(settings, X, trial_trees)[name]
            inner = _out_of_fold(model, columns.iloc[train], y[train], BUDGET_FOLDS, 0)
            weights = weights_for_budget(inner, y[train], rate) if rate else 1
            figure = getattr(judge(y[train], inner * weights), tuning.figure)
            trials.append((figure, settings, columns, weights))
        _, settings, columns, weights = max(trials, key=lambda trial: trial[0])
        model = methods(settings, X, final_trees)[name].fit(columns.iloc[train], y[train])
        probabilities[test] = model.predict_proba(columns.iloc[test]) * weights
    return judge(y, probabilities / probabilities.sum(axis=1, keepdims=True))


def _out_of_fold(model: Any, X: pd.DataFrame, y: np.ndarray, folds: int, seed: int) -> np.ndarray:
    splitter = StratifiedKFold(folds, shuffle=True, random_state=seed)
    return cross_val_predict(model, X, y, cv=splitter, method="predict_proba")


def _class_sizes(y: np.ndarray, beta: float) -> dict[int, int]:
    sizes = np.bincount(y)
    return {
        label: round(size + beta * (sizes.max() - size))
        for label, size in enumerate(sizes)
        if size < sizes.max()
    }


def _row(runs: list[Metrics]) -> Row:
    """Means over the runs, with the first run's interval for the rarest class."""
    figures = {
        "Accuracy": "accuracy",
        "Macro-F1": "macro_f1",
        "Mean recall": "mean_recall",
        "G-mean": "g_mean",
        "Normal recall": "majority_recall",
        "Fault recall": "minority_recall",
    }
    row: Row = {
        title: float(np.mean([getattr(run, name) for run in runs]))
        for title, name in figures.items()
    }
    low, high = min(runs[0].per_class, key=lambda figures: figures.rows).recall_interval
    return row | {"Rarest class, 95% interval": f"{low:.2f} to {high:.2f}"}
