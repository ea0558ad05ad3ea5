"""The dispatch forest, fitted to simulated commands and tested on whole scenarios left out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gridwarden.events.dispatch import RISKS, Limits
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import stable_id
from gridwarden.grid.importing import read_state
from gridwarden.grid.portrait import FEATURES
from gridwarden.grid.simulation import Labelled, simulate
from gridwarden.models.bundle import Bundle
from gridwarden.models.trees.caution import DANGEROUS, SAFE, cautious_weights
from gridwarden.training.tables.fitting import Evaluation, Progress
from gridwarden.training.tables.metrics import measure
from gridwarden.training.tables.tasks import RECIPES

FEWEST_COMMANDS = 200
_SETTINGS = {"criterion": "entropy", "n_estimators": 60, "max_features": 0.4}
_FOLDS = 3
_FEW_DANGEROUS = 100


def split(data: Labelled, test_share: float) -> tuple[Labelled, Labelled]:
    """Scenarios are drawn alike, so every so many in turn make a fair test."""
    held = np.floor((data.scenarios + 1) * test_share) > np.floor(data.scenarios * test_share)
    if held.all() or not held.any():
        raise InputError(f"a test share of {test_share:g} leaves nothing to fit or to test on")
    return data.where(~held), data.where(held)


def fit(
    data: Labelled, settings: Mapping[str, Any] = {}, features: Sequence[str] = FEATURES
) -> Any:
    """A forest whose vote is weighed so that it rarely calls a dangerous command safe."""

    def forest(rows: Labelled) -> Any:
        estimator = RECIPES["dispatch"].estimator({**_SETTINGS, **settings})
        return estimator.fit(rows.columns(features), np.array(RISKS)[rows.labels])

    if len(set(data.labels)) < 2:
        raise InputError(
            f"all {len(data.labels):,} simulated commands are {RISKS[data.labels[0]]}, so there is "
            "nothing to learn. Do the grid's ratings and the dispatch settings suit it?"
        )
    shares = np.zeros((len(data.labels), len(RISKS)))
    for fold in range(_FOLDS):
        held = np.unique(data.scenarios, return_inverse=True)[1] % _FOLDS == fold
        if held.any() and len(set(data.labels[~held])) > 1:
            shares[held] = shares_by_risk(forest(data.where(~held)), data.where(held), features)
    fitted, weights = forest(data), cautious_weights(shares, data.labels)
    fitted.scorer_.weights[:] = weights[[RISKS.index(label) for label in fitted.classes_]]
    return fitted


def shares_by_risk(forest: Any, data: Labelled, features: Sequence[str] = FEATURES) -> np.ndarray:
    shares = np.zeros((len(data.labels), len(RISKS)))
    columns = [RISKS.index(label) for label in forest.classes_]
    shares[:, columns] = forest.predict_proba(data.columns(features))
    return shares


def missed(truth: np.ndarray, predicted: np.ndarray) -> int:
    """How many dangerous commands were called safe."""
    return int(((truth == DANGEROUS) & (predicted == SAFE)).sum())


def evaluate(
    data: Labelled,
    name: str,
    limits: Limits,
    settings: Mapping[str, Any] = {},
    test_share: float = 0.2,
) -> Evaluation:
    training, test = split(data, test_share)
    forest = fit(training, settings)
    shares = shares_by_risk(forest, test)
    metrics = measure(test.labels, shares, RISKS)
    dangerous, wrong = int((test.labels == DANGEROUS).sum()), missed(test.labels, shares.argmax(1))
    tested_on = f"{len(set(test.scenarios))} simulated scenarios left out of training"
    bundle = Bundle.from_estimator(
        forest,
        task="dispatch",
        name="dispatch-forest",
        version=stable_id(*(array.tobytes() for array in forest.scorer_.to_arrays().values()))[:12],
        cost_sensitive=True,
        card={
            "data": f"{len(training.labels):,} commands simulated on {name}, labelled by the sweep",
            "limits": limits.model_dump(mode="json"),
            "tested_on": tested_on,
            "metrics": metrics.headline() | {"dangerous": dangerous, "called_safe": wrong},
        },
    )
    notes = [f"It called {wrong:,} of {dangerous:,} dangerous commands safe."]
    few = f"The test has only {dangerous} dangerous commands; --commands simulates more."
    return Evaluation(bundle, metrics, tested_on, notes, [few] * (dangerous < _FEW_DANGEROUS))


def train_on_grid(
    path: Path,
    limits: Limits,
    commands: int,
    settings: Mapping[str, Any],
    test_share: float,
    progress: Progress,
) -> Evaluation:
    if commands < FEWEST_COMMANDS or not 0 < test_share < 1:
        raise InputError(f"give {FEWEST_COMMANDS} --commands or more, and a --test-share below 1")
    RECIPES["dispatch"].estimator(settings)
    state, report = read_state(path)
    progress(f"Simulating and sweeping {commands:,} commands", 0, 2)
    data = simulate(state, limits, commands)
    progress("Fitting the forest", 1, 2)
    trained = evaluate(data, path.name, limits, settings, test_share)
    return replace(trained, notes=trained.notes + report)
