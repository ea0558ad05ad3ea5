import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from gridwarden.events.errors import InputError
from gridwarden.models import CostSensitiveForest, CostSensitiveTree, DHSDExtraTrees
from gridwarden.models.bundle import Bundle, load_bundle
from gridwarden.models.features import Feature, encode
from gridwarden.models.trees.flatten import MOST_CATEGORIES, TreeColumns
from gridwarden.models.trees.scorer import ForestScorer


def mixed_table(seed, n_rows, unknown=0.15, kinds="abcd"):
    random = np.random.default_rng(seed)
    load, kind = random.normal(size=n_rows), random.choice(list(kinds), n_rows).astype(object)
    labels = (load + (kind == "b") + random.normal(0, 0.5, n_rows) > 1) * 1 + (load < -1.5) * 2
    labels[:3] = 0, 1, 2
    table = {"load": load, "kind": kind, "taps": random.integers(0, 5, n_rows) * 1.0}
    for column in table.values():
        column[random.random(n_rows) < unknown] = np.nan
    return table, labels


@pytest.fixture(scope="module")
def forest():
    return CostSensitiveForest(n_estimators=5).fit(*mixed_table(0, 200))


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    model=st.sampled_from(
        [CostSensitiveTree(), CostSensitiveForest(n_estimators=7), DHSDExtraTrees(7)]
    ),
    unknown=st.sampled_from([0, 0.2]),
    n_rows=st.sampled_from([1, 3, 100, 513, 1100]),
)
def test_probabilities_equal_scikit_learns_on_the_same_trees(seed, model, unknown, n_rows):
    model.fit(*mixed_table(seed, 150, unknown))
    table, _ = mixed_table(seed + 1, 1100, kinds="abcdz")
    table = {name: column[:n_rows] for name, column in table.items()}
    expanded = model.columns_.expand(encode(table, model.features_))
    expected = np.mean([tree.predict_proba(expanded) for tree in model.estimators_], axis=0)
    np.testing.assert_allclose(model.predict_proba(table), expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    "peer", [RandomForestClassifier(3, random_state=0), ExtraTreesClassifier(520, random_state=0)]
)
def test_values_beside_a_threshold_go_where_scikit_learn_sends_them(peer):
    random = np.random.default_rng(0)
    X = random.normal(size=(30, 1)).astype(np.float32)
    peer.fit(X, random.integers(0, 3, 30))
    scorer = TreeColumns.of(X, [Feature("x")]).flatten(peer.estimators_)
    edges = peer.estimators_[0].tree_.threshold.astype(np.float32)
    rows = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])[:, None]
    np.testing.assert_allclose(scorer.probabilities(rows), peer.predict_proba(rows), atol=1e-14)
    np.testing.assert_allclose(scorer.probabilities(rows[:1]), peer.predict_proba(rows[:1]))


def test_no_rows_give_no_probabilities(forest):
    assert forest.scorer_.probabilities(np.empty((0, 3), np.float32)).shape == (0, 3)


@pytest.mark.parametrize("shape", [(2, 2), (2, 4), (3,)])
def test_rows_of_another_width_are_refused(forest, shape):
    with pytest.raises(InputError, match="rows of 3 values"):
        forest.scorer_.probabilities(np.zeros(shape, np.float32))


def test_contributions_add_up_to_the_probability(forest):
    table, _ = mixed_table(1, 30)
    at_roots = forest.scorer_.shares[forest.scorer_.roots].mean(axis=0)
    for reasons, row in zip(forest.explain(table), forest.predict_proba(table), strict=True):
        total = sum(reason.contribution for reason in reasons)
        assert at_roots[row.argmax()] + total == pytest.approx(row.max())


def test_each_stated_condition_is_true_of_its_value(forest):
    table, _ = mixed_table(2, 60)
    holds = {
        ">": lambda value, text: value > float(text),
        "≤": lambda value, text: value <= float(text),
        "=": lambda value, text: value == text,
        "≠": lambda value, text: value != text,
        "is": lambda value, text: (value is None) == (text == "unknown"),
    }
    for reasons in forest.explain(table) + forest.explain_path(table, tree=2):
        assert reasons
        for reason in reasons:
            operator, operand = reason.condition.split(" ")
            assert holds[operator](reason.value, operand), reason


def test_leaves_refitted_on_the_training_rows_are_the_fitted_ones():
    table, labels = mixed_table(3, 300)
    tree = CostSensitiveTree(max_depth=4).fit(table, labels)
    counts = tree.scorer_.count(encode(table, tree.features_), labels)
    refitted = tree.scorer_.with_counts(counts * tree.class_weights_)
    np.testing.assert_allclose(refitted.shares, tree.scorer_.shares, atol=1e-12)


def test_refitting_changes_only_the_leaves_that_new_rows_reach():
    scorer = CostSensitiveTree().fit([[0], [1]], [0, 1]).scorer_
    rows = np.array([[0], [1]], np.float32)
    refitted = scorer.with_counts(scorer.count(rows[[0, 0]], np.array([0, 1])))
    assert refitted.probabilities(rows).tolist() == [[0.5, 0.5], [0, 1]]
    assert scorer.probabilities(rows).tolist() == [[1, 0], [0, 1]]


def test_a_column_of_names_does_not_widen_the_training_matrix_without_bound():
    tree = CostSensitiveTree().fit({"name": [f"n{i}" for i in range(500)]}, [0, 1] * 250)
    assert tree.estimators_[0].n_features_in_ == MOST_CATEGORIES


def test_a_saved_forest_scores_alike_without_scikit_learn(forest, tmp_path):
    Bundle.from_estimator(forest, task="dispatch", name="n", version="1").save(tmp_path)
    table, _ = mixed_table(4, 20)
    bundle = load_bundle(tmp_path)
    assert (bundle.probabilities(bundle.encode(table)) == forest.predict_proba(table)).all()
    script = (
        "import sys; from gridwarden.models.bundle import load_bundle; load_bundle(sys.argv[1]);"
        "sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0


@pytest.mark.parametrize(
    ("name", "index", "value", "problem"),
    [
        ("left", 0, 0, "cycle"),
        ("left", 0, 2**31 - 1, "outside"),
        ("left", 0, -2, "outside"),
        ("left", 0, 3, "shared"),
        ("left", 0, -1, "belongs to none"),
        ("roots", 1, 10**6, "outside"),
        ("feature", 0, 3, "does not exist"),
        ("feature", 0, -1, "does not exist"),
        ("threshold", 0, np.nan, "not finite"),
        ("shares", 0, 0.9, "not probabilities"),
        ("weights", 0, 0, "class weights"),
    ],
)
def test_damaged_arrays_are_refused(forest, name, index, value, problem):
    arrays = {key: array.copy() for key, array in forest.scorer_.to_arrays().items()}
    arrays[name][index] = value
    with pytest.raises(InputError, match=problem):
        ForestScorer.from_arrays(arrays)


@pytest.mark.parametrize("change", [lambda a: a[:-1], lambda a: a[None], lambda a: a.astype("c16")])
def test_every_array_is_checked_for_its_shape_and_type(forest, change):
    arrays = forest.scorer_.to_arrays()
    for name, array in arrays.items():
        with pytest.raises(InputError):
            ForestScorer.from_arrays(arrays | {name: change(array)})


def test_one_row_through_one_tree_scores_as_it_does_in_a_batch():
    table, labels = mixed_table(5, 200)
    X = np.column_stack([table["load"], table["taps"]])
    tree = CostSensitiveTree(min_samples_leaf=3).fit(X, labels)
    alone = np.vstack([tree.predict_proba(row[None]) for row in X])
    np.testing.assert_allclose(alone, tree.predict_proba(X), rtol=0, atol=1e-15)
    with pytest.raises(InputError, match="'x1' holds inf"):
        tree.predict_proba(np.array([[0, np.inf]]))
