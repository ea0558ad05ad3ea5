from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.events.errors import InputError
from gridwarden.models import CostSensitiveForest
from gridwarden.models.bundle import Bundle, unpack_bundle
from gridwarden.models.features import Feature
from gridwarden.models.online.forests import ForestStudent, GridForestStudent
from gridwarden.models.online.forests.challenger import RIVER, Challenger
from gridwarden.models.online.forests.lessons import (
    LEAVES,
    PRIOR_ROWS,
    REGROWN,
    Lesson,
    refit_leaves,
)
from gridwarden.models.online.student import Examples
from gridwarden.models.trees.routed import RoutedForests

CLASSES = ("dangerous", "risky", "safe")
FEATURES = (Feature("x0"), Feature("x1"))


def rows(count, seed, column=0):
    """The class follows one column."""
    X = np.random.default_rng(seed).uniform(0, 3, (count, 2)).astype(np.float32)
    return X, X[:, column].astype(int)


def base(task="equipment"):
    X, y = rows(200, 0)
    forest = CostSensitiveForest(n_estimators=5).fit(X, np.array(CLASSES)[y])
    return Bundle.from_estimator(forest, task=task, name="base", version="1")


def examples(X, y, features=FEATURES, classes=CLASSES, **fields):
    ones = np.ones(len(y))
    return Examples(features, classes, X, y, ones, ones.astype(int), ones > 0, **fields)


def on_grids(*parts, serving=None):
    """Rows and labels for the grids A, B and so on."""
    X = np.vstack([np.insert(X, 2, code, axis=1) for code, (X, _) in enumerate(parts)])
    features = (*FEATURES, Feature("grid", tuple("ABC"[: len(parts)])))
    return examples(X, np.concatenate([y for _, y in parts]), features, serving=serving)


def verdicts(bundle, tested):
    return bundle.classify(tested.matrix(bundle.features))[0]


@settings(max_examples=10, deadline=None)
@given(st.integers(1, 60), st.integers(0, 99))
def test_refitted_leaves_hold_the_counts_and_leave_each_row_out_exactly(count, seed):
    forest, (X, y) = base().scorer, rows(count, seed, column=1)
    lesson = Lesson(FEATURES, 3, X, y, np.ones(count))
    learned, leaves, weights = refit_leaves(forest, lesson), forest.leaves(X), lesson.balanced

    def by_hand(counted):
        counts = [
            PRIOR_ROWS * forest.shares[leaf]
            + np.bincount(y, weights * counted * (leaves[:, tree] == leaf), 3)
            for tree, leaf in enumerate(leaves[0])
        ]
        return np.mean([each / each.sum() for each in counts], axis=0)

    assert learned.forest.probabilities(X[:1])[0] == pytest.approx(by_hand(1))
    assert learned.held_out[0] == pytest.approx(by_hand(np.arange(count) > 0))


def test_the_flattened_challenger_answers_as_river_does():
    rng, (X, y) = np.random.default_rng(0), rows(900, 1)
    X = np.insert(X, 2, np.where(rng.random(900) < 0.8, y, 3), axis=1)
    X[rng.random(X.shape) < 0.1] = np.nan
    features = (*FEATURES, Feature("kind", tuple("abcd")))
    lesson = Lesson(features, 3, X[:600], y[:600], np.ones(600))
    challenger = Challenger(lesson)
    challenger.learn(lesson)
    flat = challenger.flattened()
    rivers = map(challenger.river.predict_proba_one, challenger.inputs(X[600:]))
    expected = np.array([[shares.get(at, 0) for at in range(3)] for shares in rivers])
    assert {0, 2} <= set(flat.feature[flat.left >= 0].tolist())
    assert flat.probabilities(X[600:]) == pytest.approx(expected, abs=1e-6)


def test_new_trees_follow_a_new_concept_and_are_the_same_after_a_restart():
    taught, tested = examples(*rows(600, 1, column=1)), examples(*rows(300, 2, column=1))
    first, again = (ForestStudent().propose(base(), taught) for _ in range(2))
    assert set(first) == {LEAVES, REGROWN, RIVER}
    for method, candidate in first.items():
        assert unpack_bundle(candidate.packed()).digest == again[method].digest
    assert (verdicts(base(), tested) == tested.y).mean() < 0.45
    for method in (REGROWN, RIVER):
        assert (verdicts(first[method], tested) == tested.y).mean() > 0.85


def test_no_candidate_forgets_a_class_that_has_not_come_yet():
    X, y = rows(300, 1)
    candidates = ForestStudent().propose(base(), examples(X[y > 0], y[y > 0]))
    assert set(candidates) == {LEAVES}
    assert (verdicts(candidates[LEAVES], examples(X, y))[y == 0] == 0).mean() > 0.9


def test_declared_classes_and_attributes_are_learned():
    X, _ = rows(400, 1)
    y = (np.arange(400) % 2).astype(int)
    features = (*FEATURES, Feature("fan", ("on", "off")))
    taught = examples(np.insert(X, 2, y, axis=1), y, features, ("safe", "cooling"))
    candidates = ForestStudent().propose(base(), taught)
    assert {each.classes for each in candidates.values()} == {("safe", "cooling")}
    assert (verdicts(candidates[REGROWN], taught) == y).all()


def test_a_grid_keeps_its_forest_when_its_examples_are_gone():
    start, a, b = base("dispatch"), rows(200, 1, column=1), rows(200, 2)
    b = b[0], 2 - b[1]
    tested = on_grids(rows(200, 3, column=1), b, rows(200, 4))
    first = GridForestStudent().propose(start, on_grids(a))[REGROWN]
    later = on_grids((a[0][:0], a[1][:0]), b, serving=unpack_bundle(first.packed()))
    second = GridForestStudent().propose(start, later)[REGROWN]
    was, between, now = (verdicts(each, tested).reshape(3, -1) for each in (start, first, second))
    assert (now[0] == between[0]).all()
    assert (now[2] == was[2]).all()
    assert ((now == tested.y.reshape(3, -1)).mean(axis=1) > 0.85).all()
    row = tested.matrix(second.features)[0]
    assert second.explain(row, now[0, 0])[0].feature == "x1"


def test_a_quiet_grids_wrong_labels_do_not_ride_along_with_a_busy_grid():
    start, (X, y) = base("dispatch"), rows(200, 1)
    wrong = np.where(np.arange(200) % 3 == 0, (y + 1) % 3, y)
    proposed = GridForestStudent().propose(start, on_grids((X, wrong), rows(200, 2, column=1)))
    assert proposed[REGROWN].features[-1].categories == ("B",)


def test_nothing_is_proposed_again_from_rows_that_are_learned():
    start, taught = base("dispatch"), on_grids(rows(200, 1, column=1))
    serving = GridForestStudent().propose(start, taught)[REGROWN]
    assert GridForestStudent().propose(start, replace(taught, serving=serving)) == {}


@pytest.mark.parametrize("count", [0, 3, 2**40])
def test_routed_forests_refuse_a_wrong_count(count):
    arrays = RoutedForests(base().scorer, [base().scorer]).to_arrays()
    with pytest.raises(InputError):
        RoutedForests.from_arrays(arrays | {"forests": np.array([count])})
