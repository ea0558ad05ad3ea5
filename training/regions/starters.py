"""Fit the shipped cause and outage models, and measure them by replaying the test period."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gridwarden.agents.attributes import numbers, texts
from gridwarden.agents.regions.causes import ieee_category
from gridwarden.agents.regions.features import (
    FAULT_WINDOWS,
    LOG,
    OUTAGE_LOG_ODDS,
    OUTAGE_WINDOWS,
    SEASON_AND_TIME,
    Described,
)
from gridwarden.agents.regions.history import RegionHistory
from gridwarden.agents.regions.processor import RegionProcessor
from gridwarden.events.learning import Task
from gridwarden.events.outputs import Verdict
from gridwarden.models.bayes.bic import BICNaiveBayes
from gridwarden.models.bayes.discriminative import COUNTS_PER_ROW, refitted
from gridwarden.models.bayes.scorers import SelectiveBayesScorer
from gridwarden.models.bayes.selection import select_backwards
from gridwarden.models.bundle import Bundle
from gridwarden.models.factorization.machine import FactorizationMachine
from gridwarden.models.features import encode
from gridwarden.models.scorer import Scorer
from gridwarden.training.regions import bc_hydro
from gridwarden.training.regions.bc_hydro import TEST_START, Recording
from gridwarden.training.tables.metrics import Metrics, measure

ADVICE = "A start, to be retrained on the utility's own records with `gridwarden train`."
BALANCES = (0.0, 0.2, 0.35, 0.5)
BINS = 20
VALIDATION_YEARS = 2
WEATHER = (
    *("tmax_c", "tmin_c", "humidity_pct", "wind_max_kmh", "gust_max_kmh"),
    *("precip_mm", "snow_cm", "pressure_min_kpa"),
)
_CUSTOMERS_IN_FILE = "customers_first_seen"
CAUSE_TEXTS = ("region", SEASON_AND_TIME)
CAUSE_NUMBERS = ("month", "hour", "weekday", _CUSTOMERS_IN_FILE, *FAULT_WINDOWS)
_YEAR = np.timedelta64(365, "D")


def build_starters(folder: Path) -> list[Bundle]:
    """Both models. Nothing from the test period has a part in fitting them."""
    faults, days = bc_hydro.faults(folder), bc_hydro.outages(folder)
    cause, outage = _cause(faults), outage_model(days, TEST_START)
    tested = []
    for bundle, recording in ((cause, faults), (outage, days)):
        # Without the region's name, the model is as it would be for any other utility's regions.
        unnamed = [name for name in bundle.card["features_used"] if name != "region"]
        stranger = replace(bundle, card=bundle.card | {"features_used": unnamed})
        figures = {
            name: replayed(*((each, outage) if bundle is cause else (cause, each)), recording)
            for name, each in (("test", bundle), ("test_with_regions_unseen", stranger))
        }
        card = bundle.card | {name: each.headline() for name, each in figures.items()}
        tested.append(replace(bundle, card=card))
    return tested


def replayed(cause: Bundle, outage: Bundle, recording: Recording) -> Metrics:
    """The figures of the verdicts that the live processor gives on the test period."""
    processor = RegionProcessor(cause, outage, timezone=bc_hydro.TIMEZONE)
    verdicts = [
        each for each in processor.process(recording.batch).verdicts if isinstance(each, Verdict)
    ]
    test = np.flatnonzero(recording.times >= TEST_START)
    names, truth = np.unique(recording.labels, return_inverse=True)
    classes = names.tolist() if recording.stream == "faults" else ["no_outage", "outage"]
    chances = [[verdicts[at].probabilities[name] for name in classes] for at in test]
    return measure(truth[test], np.array(chances), classes)


def training_rows(
    recording: Recording, nominal: tuple[str, ...], numeric: tuple[str, ...], until: np.datetime64
) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Features, labels and times of the training period, through the processor's own history."""
    described: Described = getattr(RegionHistory().describe(recording.batch), recording.stream)
    described.timezone, count = bc_hydro.TIMEZONE, len(described.rows)
    columns = {name: texts(described.column(name), count) for name in nominal}
    columns |= {name: numbers(described.column(name), count) for name in numeric}
    times, labels = recording.times[described.positions], recording.labels[described.positions]
    early = times < until
    return pa.table(columns).filter(early), labels[early], times[early]


def _cause(faults: Recording) -> Bundle:
    table, labels, times = training_rows(faults, CAUSE_TEXTS, CAUSE_NUMBERS, TEST_START)
    table = table.rename_columns({_CUSTOMERS_IN_FILE: "customers"})
    classes, y = np.unique(labels, return_inverse=True)

    def fit(rows: np.ndarray, balance: float) -> tuple[BICNaiveBayes, SelectiveBayesScorer]:
        model = BICNaiveBayes(bins=BINS).fit(table.filter(rows), labels[rows])
        X, plain = encode(table.filter(rows), model.features_), model.scorer_
        whole = SelectiveBayesScorer(plain.bins, plain.counts, np.ones(X.shape[1], bool))
        kept, _ = select_backwards(
            refitted(whole, model.features_, X, y[rows], 0), X, y[rows], model.features_, "paper"
        )
        chosen = SelectiveBayesScorer(plain.bins, plain.counts, kept.selected)
        return model, refitted(chosen, model.features_, X, y[rows], balance)

    def validate(balance: float) -> Metrics:
        chances, truth = [], []
        for back in range(VALIDATION_YEARS, 0, -1):
            start = TEST_START - back * _YEAR
            model, scorer = fit(times < start, balance)
            held = (times >= start) & (times < start + _YEAR)
            chances.append(scorer.probabilities(encode(table.filter(held), model.features_)))
            truth.append(y[held])
        return measure(np.hstack(truth), np.vstack(chances), classes.tolist())

    trials = {balance: validate(balance) for balance in BALANCES}
    balance = max(trials, key=lambda each: _merit(trials[each]))
    model, scorer = fit(np.ones(len(y), bool), balance)
    model.scorer_ = scorer
    return _bundle(
        "cause",
        model,
        labels,
        data=f"{bc_hydro.CREDIT}. BC Hydro assigned the causes, which are grouped into six here.",
        model="Naive Bayes refitted by conditional likelihood, with BIC backward selection",
        aliases={"customers": _CUSTOMERS_IN_FILE},
        ieee_1782={name: ieee_category(name) for name in classes.tolist()},
        balance=balance,
        counts_per_row=COUNTS_PER_ROW,
        validation_by_balance={str(each): trial.headline() for each, trial in trials.items()},
    )


def _merit(figures: Metrics) -> float:
    return figures.macro_f1 + figures.accuracy + figures.top_two


def outage_model(days: Recording, until: np.datetime64) -> Bundle:
    lags = [LOG + name for name in OUTAGE_WINDOWS if name != "outage_rate"]
    numeric = (*WEATHER, "log_population", "outage_rate", OUTAGE_LOG_ODDS, *lags)
    table, labels, _ = training_rows(days, ("region", "month", "weekday"), numeric, until)
    # Each day is also learned without its region's name, so that the other features can stand in.
    unnamed = table.set_column(0, "region", pa.nulls(len(table), pa.string()))
    edges = [edge for change in days.changes for edge in change.edges]
    model = FactorizationMachine(adjacency=edges, importance_threshold=None, l2=0.02)
    model.fit(pa.concat_tables([table, unnamed]), np.tile(labels, 2))
    return _bundle(
        "outage",
        model,
        labels,
        data=f"{bc_hydro.CREDIT}, in 38 municipalities; Vancouver's observed weather from "
        "weatherstats.ca, standing in for forecasts; and the populations of Canada's 2021 census.",
        model="Factorization machine with LU features of the adjacency",
    )


def _bundle(task: Task, estimator: Any, labels: np.ndarray, **facts: Any) -> Bundle:
    classes, counts = np.unique(labels, return_counts=True)
    card = {
        "starter": True,
        "advice": ADVICE,
        **facts,
        "training_rows": dict(zip(classes.tolist(), counts.tolist(), strict=True)),
        "features_used": estimator.selected_features_,
        "tested_on": "September 2024 to August 2025, replayed through the processor",
    }
    version = _version(estimator.scorer_)
    return Bundle.from_estimator(estimator, task=task, name=task, version=version, card=card)


def _version(scorer: Scorer) -> str:
    weights = b"".join(array.tobytes() for array in scorer.to_arrays().values())
    return hashlib.sha256(weights).hexdigest()[:8]
