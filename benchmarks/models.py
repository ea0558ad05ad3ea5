"""The models' CPU time beside their fastest peers: python -m benchmarks.models [--seed N]."""

import argparse
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import sklearn
from imblearn.over_sampling import SMOTENC
from numba import njit
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from threadpoolctl import threadpool_limits

from gridwarden import models
from gridwarden.training.papers.report import Row, Table

BATCH = 1024
ROUNDS, ROUND_SECONDS = 9, 0.05
SINGLE_EVENT_TARGET = 50


@dataclass(frozen=True)
class Race:
    """Two calls that do the same work on `events` rows."""

    name: str
    peer_name: str
    target: int
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    events: int = BATCH

    def run(self) -> tuple[float, float]:
        """Each side's best µs per event. They take turns, so that both meet the same noise."""
        sides = [(call, _calls_per_round(call)) for call in (self.ours, self.peer)]
        rounds = [[_seconds(*side) for side in sides] for _ in range(ROUNDS)]
        ours, peer = np.min(rounds, axis=0) * 1e6 / self.events
        return ours, peer


def _seconds(call: Callable[[], Any], times: int) -> float:
    start = time.process_time()
    for _ in range(times):
        call()
    return (time.process_time() - start) / times


def _calls_per_round(call: Callable[[], Any]) -> int:
    call()  # Compiles, and fills caches.
    return max(1, int(ROUND_SECONDS / max(_seconds(call, 3), 1e-6)))


def single_events(name: str, ours: Any, X: np.ndarray, peer: Any, peer_X: np.ndarray) -> Race:
    """Different rows in turn, since one repeated row would stay in cache."""

    def each(model: Any, rows: np.ndarray) -> Callable[[], Any]:
        events = [row[None].copy() for row in rows[:64]]
        return lambda: [model.predict_proba(event) for event in events]

    sides = each(ours, X), each(peer, peer_X)
    return Race(f"One event, {name}", type(peer).__name__, SINGLE_EVENT_TARGET, *sides, events=64)


def simulated(seed: int, rows: int, features: int, shares: list[float]) -> tuple[np.ndarray, ...]:
    """Training rows, their labels, and a batch to score."""
    X, y = make_classification(
        rows + BATCH,
        features,
        n_informative=features - 2,
        n_classes=len(shares),
        weights=shares,
        flip_y=0,
        random_state=seed,
    )
    X = X.astype(np.float32)
    return X[:rows], y[:rows], X[rows:]


def same_trees(model: Any, peer: Any, X: np.ndarray, y: np.ndarray) -> Any:
    peer.fit(X, y).estimators_ = model.estimators_
    return peer.set_params(n_estimators=len(model.estimators_))


def trees(seed: int) -> Iterator[Race]:
    X, y, batch = simulated(seed, 4000, 11, [0.8, 0.08, 0.05, 0.04, 0.03])
    extra = models.DHSDExtraTrees(random_state=seed).fit(X, y)
    peer = same_trees(extra, ExtraTreesClassifier(1), X, y)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    graph = to_onnx(peer, batch, options={"zipmap": False}).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    onnx = partial(session.run, ["probabilities"], {"X": batch})
    ours = partial(extra.predict_proba, batch)
    np.testing.assert_allclose(ours(), peer.predict_proba(batch), atol=1e-12)
    np.testing.assert_allclose(ours(), onnx()[0], atol=1e-5)
    name = f"Forest of 100 trees, {len(extra.scorer_.left):,} nodes"
    yield Race(name, "ExtraTreesClassifier", 5, ours, partial(peer.predict_proba, batch))
    yield Race(name, "ONNX Runtime", 2, ours, onnx)
    yield single_events("DHSD extra trees", extra, batch, peer, batch)

    forest = models.CostSensitiveForest(random_state=seed).fit(X, y)
    peer = same_trees(forest, RandomForestClassifier(1), X, y)
    yield single_events("weighted forest", forest, batch, peer, batch)
    tree = models.CostSensitiveTree(random_state=seed).fit(X, y)
    yield single_events("weighted tree", tree, batch, tree.estimators_[0], batch)


@njit
def scan(
    columns: np.ndarray, starts: np.ndarray, queries: np.ndarray, sizes: np.ndarray, weights: Any
) -> np.ndarray:
    """Lazy naive Bayes as published: weigh every training row for each query.

    Rows are bytes, sorted by class and stored by column, so that the loops are vectorised.
    """
    n_classes = len(starts) - 1
    scores = np.empty((len(queries), n_classes))
    similarity = np.empty(columns.shape[1], np.uint8)
    for row, query in enumerate(queries):
        for label in range(n_classes):
            similar = similarity[: starts[label + 1] - starts[label]]
            similar[:] = 1
            for feature, value in enumerate(query):
                column = columns[feature, starts[label] : starts[label + 1]]
                for i in range(len(similar)):
                    similar[i] += np.uint8(column[i] == value)
            total = np.uint32(0)
            for i in range(len(similar)):
                total = np.uint32(total + similar[i])
            scores[row, label] = np.log(total + 1)
            for feature, value in enumerate(query):
                column = columns[feature, starts[label] : starts[label + 1]]
                alike = np.uint32(0)
                for i in range(len(similar)):
                    alike = np.uint32(alike + similar[i] * np.uint8(column[i] == value))
                likelihood = (alike + 1) / (total + sizes[feature])
                scores[row, label] += weights[feature] * np.log(likelihood)
        scores[row] = np.exp(scores[row] - scores[row].max())
        scores[row] /= scores[row].sum()
    return scores


def bayes(seed: int) -> Iterator[Race]:
    X, y, batch = simulated(seed, 48_000, 8, [0.2] * 5)
    eager = models.WeightedNaiveBayes().fit(X, y)
    lazy = models.WeightedNaiveBayes(instance_weights="lazy").fit(X, y)
    # Our times include binning; the peers get their values already binned.
    bins = eager.scorer_.bins
    codes, queries = ((bins.slots(rows).T - bins.starts[:-1]).copy() for rows in (X, batch))
    peer = CategoricalNB().fit(codes, y)
    sides = partial(eager.predict_proba, batch), partial(peer.predict_proba, queries)
    yield Race("Eager naive Bayes", "CategoricalNB", 3, *sides)

    columns = codes[np.argsort(y)].T.astype(np.uint8, order="C")
    starts = np.r_[0, np.bincount(y).cumsum()]
    tables = queries.astype(np.uint8), lazy.scorer_.n_values, lazy.attribute_weights_
    scanned = partial(scan, columns, starts, *tables)
    np.testing.assert_allclose(lazy.predict_proba(batch), scanned(), atol=1e-5)
    name = "Lazy naive Bayes of 48,000 rows"
    yield Race(name, "a compiled scan", 25, partial(lazy.predict_proba, batch), scanned)
    for name, model in [
        ("eager", eager),
        ("lazy", lazy),
        ("BIC", models.BICNaiveBayes().fit(X, y)),
    ]:
        yield single_events(f"{name} naive Bayes", model, batch, peer, queries)


def factorization(seed: int) -> Iterator[Race]:
    X, y, batch = simulated(seed, 8000, 16, [0.7, 0.3])
    model = models.FactorizationMachine(importance_threshold=None, random_state=seed).fit(X, y)
    river, events = model.to_river(), model.river_inputs(batch)

    def river_scores() -> list[float]:
        return [river.predict_proba_one(event)[True] for event in events]

    np.testing.assert_allclose(model.predict_proba(batch)[:, 1], river_scores(), atol=1e-6)
    name = "Factorization machine of 16 inputs"
    yield Race(f"{name}, scoring", "River", 200, partial(model.predict_proba, batch), river_scores)
    linear = LogisticRegression().fit(X, y)
    yield single_events("factorization machine", model, batch, linear, batch)

    lessons = list(zip(model.river_inputs(X[:BATCH]), (y[:BATCH] == 1).tolist(), strict=True))
    ours = partial(model.partial_fit, X[:BATCH], y[:BATCH])
    yield Race(
        f"{name}, training",
        "River",
        200,
        ours,
        lambda: [river.learn_one(*each) for each in lessons],
    )


def sampling(seed: int) -> Iterator[Race]:
    """The training set of the paper: 18,000 rows of 11 mixed features, 98.9% of them normal."""
    X, y, _ = simulated(seed, 18_000, 11, [0.9891, 0.0036, 0.003, 0.0025, 0.0018])
    nominal = [0, 1, 2, 3]
    X[:, nominal] = np.digitize(X[:, nominal], [-2, -1, 0, 1, 2])
    frame = pd.DataFrame(X).add_prefix("x").astype({f"x{i}": int for i in nominal})
    frame = frame.astype({f"x{i}": "category" for i in nominal})
    # Each gets the form that it reads fastest.
    ours = partial(models.AdasynDHSD(random_state=seed).fit_resample, frame, y)
    peer = partial(SMOTENC(nominal, random_state=seed).fit_resample, X, y)
    yield Race("ADASYN-DHSD, per row returned", "SMOTENC", 5, ours, peer, events=len(ours()[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(2**31))
    seed = parser.parse_args().seed
    rows: dict[str, Row] = {}
    # scikit-learn is spared every check that it lets a caller turn off.
    unchecked = sklearn.config_context(assume_finite=True, skip_parameter_validation=True)
    with threadpool_limits(1), unchecked:
        for group in (trees, bayes, factorization, sampling):
            print(f"Timing {group.__name__}", file=sys.stderr)
            for race in group(seed):
                ours, peer = race.run()
                rows[f"{race.name}, against {race.peer_name}"] = {
                    "Ours": ours,
                    "Peer": peer,
                    "Ratio": f"{peer / ours:.1f}",
                    "Target": race.target,
                    "Met": "yes" if peer / ours >= race.target else "no",
                }
    print(Table(f"CPU µs per event, seed {seed}", "Work", rows).markdown())


if __name__ == "__main__":
    main()
