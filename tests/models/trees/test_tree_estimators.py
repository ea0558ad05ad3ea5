import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.tree import ExtraTreeClassifier

from gridwarden.events.errors import InputError
from gridwarden.models import AdasynDHSD, CostSensitiveForest, CostSensitiveTree, DHSDExtraTrees
from gridwarden.models.trees import grid_search
from gridwarden.models.trees.budget import weights_for_budget

EIGHT_ROWS = np.arange(1.0, 9.0)[:, None], [0, 0, 0, 0, 1, 0, 1, 2]
MODELS = [CostSensitiveTree(), CostSensitiveForest(n_estimators=5), DHSDExtraTrees(5)]


def overlapping_classes(seed, n_rows=600):
    random = np.random.default_rng(seed)
    y = (random.random(n_rows) < 0.06).astype(int)
    return random.normal(size=(n_rows, 2)) + 1.5 * y[:, None], y


@pytest.mark.parametrize(
    ("criterion", "class_weight", "threshold", "gain"),
    [
        ("gini", None, 4.5, 0.218750),
        ("entropy", None, 6.5, 0.561278),
        ("gini", "balanced", 7.5, 0.333333),
        ("entropy", "balanced", 7.5, 0.918296),
    ],
)
def test_first_split_of_the_worked_example(criterion, class_weight, threshold, gain):
    model = CostSensitiveTree(criterion, class_weight, max_depth=1).fit(*EIGHT_ROWS)
    tree = model.estimators_[0].tree_
    parent, *children = tree.impurity * tree.weighted_n_node_samples / 8
    assert model.scorer_.threshold[0] == threshold
    assert parent - sum(children) == pytest.approx(gain, abs=1e-6)


def test_a_forest_weighs_impurity_by_the_whole_sets_weights_and_draws_rows_evenly():
    X, y = overlapping_classes(0)
    forest = CostSensitiveForest(n_estimators=20).fit(X, y)
    assert forest.class_weights_ == pytest.approx(len(y) / (2 * np.bincount(y)))
    for tree in forest.estimators_:
        drawn = tree.tree_.value[0, 0] * tree.tree_.weighted_n_node_samples[0]
        rare = (drawn := drawn / forest.class_weights_)[1]
        assert drawn.sum() == pytest.approx(len(y))
        assert rare == pytest.approx(round(rare))
        assert rare < 2 * y.sum()


@pytest.mark.parametrize(
    ("leaning", "plain"),
    [
        (CostSensitiveForest(n_estimators=30), {"class_weight": None}),
        (DHSDExtraTrees(30, min_samples_leaf=5), {"sampling": None}),
        (DHSDExtraTrees(30, min_samples_leaf=5, sampling="shared"), {"sampling": None}),
    ],
)
def test_weights_and_samples_find_more_of_the_rare_class(leaning, plain):
    X, y = overlapping_classes(1, 4000)
    recalls = [
        model.fit(*overlapping_classes(0)).predict(X[y == 1]).mean()
        for model in (leaning, clone(leaning).set_params(**plain))
    ]
    assert recalls[0] > recalls[1] + 0.1


def test_weights_by_label_decide_a_mixed_leaf():
    X, y = np.zeros((4, 1)), ["safe"] * 3 + ["dangerous"]
    tree = CostSensitiveTree(class_weight={"dangerous": 9}).fit(X, y)
    assert tree.rules() == "dangerous (75%) always"


@pytest.mark.parametrize(("sampling", "distinct"), [("per_tree", 4), ("shared", 1)])
def test_trees_share_a_sample_only_when_asked(sampling, distinct, monkeypatch):
    seen, grow = set(), ExtraTreeClassifier.fit

    def record(tree, X, y):
        seen.add(X.tobytes())
        return grow(tree, X, y)

    monkeypatch.setattr(ExtraTreeClassifier, "fit", record)
    DHSDExtraTrees(4, sampling=sampling).fit(*overlapping_classes(0))
    assert len(seen) == distinct


def test_rules_merge_bounds_and_name_categories():
    commands = pd.DataFrame(
        [(load, device) for load in range(10, 100, 10) for device in ("line", "tap", "tie")],
        columns=["load", "device"],
    )
    risky = commands["load"].between(30, 80) & (commands["device"] == "tie")
    tree = CostSensitiveTree().fit(commands, np.where(risky, "risky", "safe"))
    assert tree.rules().splitlines() == [
        "risky (100%) if device = tie and 25 < load ≤ 85",
        "safe (100%) if device ≠ tie",
        "safe (100%) if device = tie and load ≤ 25",
        "safe (100%) if device = tie and load > 85",
    ]
    (path,) = tree.explain_path({"load": [50], "device": ["tie"]})
    assert [f"{step.feature} {step.condition}" for step in path] == [
        "device = tie",
        "load > 25",
        "load ≤ 85",
    ]
    assert tree.feature_importances_[1] > tree.feature_importances_[0] > 0


@pytest.mark.parametrize("values", [[0, 0, 5, None, None], ["a", "b", "c", None, None]])
def test_a_lost_measurement_is_not_taken_for_a_value(values):
    labels = ["safe"] * 3 + ["risky"] * 2
    tree = CostSensitiveTree().fit({"load": values}, labels)
    assert tree.predict({"load": values}).tolist() == labels
    assert tree.rules() == "risky (100%) if load is unknown\nsafe (100%) if load is known"


def test_rules_say_where_unknown_values_go():
    tree = CostSensitiveTree().fit({"load": [1, 2, 8, None]}, ["low", "low", "high", "high"])
    assert tree.rules() == "high (100%) if (load > 5 or unknown)\nlow (100%) if load ≤ 5"


@pytest.mark.parametrize("model", MODELS)
def test_constant_and_empty_columns_and_a_class_of_one_row_are_usable(model):
    table = {
        "load": np.arange(61.0),
        "constant": [7] * 61,
        "empty": [None] * 61,
        "kind": ["a"] * 30 + ["b"] * 31,
    }
    model.fit(table, ["low"] * 30 + ["high"] * 30 + ["odd"])
    query = {"load": [2, 45], "constant": [7, 8], "empty": [None, 1], "kind": ["a", "b"]}
    assert model.predict(query).tolist() == ["low", "high"]
    assert model.predict_proba(query | {"kind": ["new", None]}).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("fit", [*(model.fit for model in MODELS), AdasynDHSD().fit_resample])
@pytest.mark.parametrize(
    ("values", "labels", "message"),
    [
        ([], [], "no rows"),
        ([1, 2], ["a", "a"], "only one class"),
        ([1, np.inf], ["a", "b"], "'load' holds inf in row 2"),
    ],
)
def test_unusable_data_is_refused_with_its_cause(fit, values, labels, message):
    with pytest.raises(InputError, match=message):
        fit({"load": values}, labels)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CostSensitiveTree(class_weight={"typo": 2}), "typo"),
        (CostSensitiveTree(class_weight={1: 0}), "positive"),
        (CostSensitiveTree(class_weight="even"), "balanced"),
        (CostSensitiveForest(n_estimators=0), "n_estimators"),
        (DHSDExtraTrees(sampling="node"), "sampling"),
        (DHSDExtraTrees(beta=2), "beta"),
        (DHSDExtraTrees(n_neighbors=0), "n_neighbors"),
    ],
)
def test_impossible_settings_are_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*EIGHT_ROWS)


def test_grid_search_favours_the_rare_class_unless_told_to_score_accuracy():
    X, y = overlapping_classes(0)
    model, grid = CostSensitiveTree(max_depth=2), {"class_weight": [None, "balanced"]}
    search = grid_search(model, X, y, grid)
    assert search.n_splits_ == 10
    assert search.best_params_ == {"class_weight": "balanced"}
    assert grid_search(model, X, y, grid, scoring="accuracy").best_params_ == {"class_weight": None}


def test_grid_search_keeps_groups_whole():
    X, y = overlapping_classes(0)
    groups = np.arange(len(y)) // 50
    search = grid_search(CostSensitiveTree(), X, y, {"max_depth": [2]}, groups=groups)
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in search.cv)


def test_grid_search_copes_with_tiny_classes():
    search = grid_search(CostSensitiveTree(), *EIGHT_ROWS)
    assert search.n_splits_ == 2
    assert search.best_estimator_.classes_.tolist() == [0, 1, 2]
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@pytest.mark.parametrize("rate", [0.02, 0.15])
def test_a_false_alarm_rate_holds_on_new_rows(rate):
    model = DHSDExtraTrees(30, min_samples_leaf=10, false_alarm_rate=rate)
    X, y = overlapping_classes(1, 20_000)
    called = model.fit(*overlapping_classes(0, 3000)).predict(X)
    assert called[y == 0].mean() == pytest.approx(rate, rel=0.35)


def test_a_budget_goes_to_the_class_that_is_missed():
    y = np.repeat([0, 0, 0, 1, 2], [90, 5, 5, 4, 4])
    rows = [[1, 0, 0], [0.6, 0.4, 0], [0.9, 0.1, 0], [0.7, 0.3, 0], [0.1, 0, 0.9]]
    probabilities = np.repeat(rows, [90, 5, 5, 4, 4], axis=0)
    for rate, found in [(0.06, 4), (0.04, 0)]:
        called = (probabilities * weights_for_budget(probabilities, y, rate)).argmax(axis=1)
        assert (called[y == 1] == 1).sum() == found
        assert (called[y == 0] != 0).mean() <= rate


def test_grid_search_takes_a_mapping_of_columns_and_two_named_classes():
    search = grid_search(CostSensitiveTree(), {"load": [1, 2, 8, 9]}, ["safe"] * 2 + ["risky"] * 2)
    assert search.best_score_ == 1
