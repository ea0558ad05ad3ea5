"""The checks that every estimator must pass."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import check_estimator

from gridwarden import models
from gridwarden.events.errors import InputError
from gridwarden.models.bundle import Bundle, load_bundle

EXPORTED = [getattr(models, name) for name in models.__all__]


def small(kind):
    return kind(n_estimators=5) if "n_estimators" in kind().get_params() else kind()


ESTIMATORS = [*map(small, EXPORTED), models.WeightedNaiveBayes(instance_weights="lazy")]


@pytest.fixture(params=[e for e in ESTIMATORS if is_classifier(e)], ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture
def faults():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"wind": rng.uniform(0, 40, 200), "line": rng.choice(["bare", "cable"], 200)})
    X["load"] = np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200))
    y = np.where(np.arange(200) % 3 == 0, "tree", "bird").astype(object)
    X.loc[y == "tree", "wind"] += 60
    return X, y


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("kind", EXPORTED)
def test_docstring_examples(kind):
    assert doctest.testmod(inspect.getmodule(kind)).failed == 0


def test_every_form_of_a_table_gives_the_same_model(model, faults):
    X, y = faults
    expected = clone(model).fit(X, y).predict_proba(X)
    forms = [
        pa.Table.from_pandas(X),
        X.astype({"line": "category", "load": "Float64"}),
        X.to_dict("list"),
        X.to_numpy(),
        X.to_numpy().tolist(),
    ]
    for form in forms:
        np.testing.assert_array_equal(model.fit(form, y).predict_proba(form), expected)


def test_named_columns_are_matched_by_name(model, faults):
    X, y = faults
    shuffled = X.assign(extra=1)[["load", "extra", "line", "wind"]]
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(shuffled), model.predict_proba(X))
    with pytest.raises(InputError, match="absent: 'wind'"):
        model.predict(X.drop(columns="wind"))


def test_plain_arrays_take_a_faster_path_to_the_same_answer(model, faults):
    X, y = faults[0][["wind", "load"]], faults[1]
    expected = model.fit(X, y).predict_proba(X)
    one_by_one = [model.predict_proba(row[None])[0] for row in X.to_numpy()]
    np.testing.assert_allclose(one_by_one, expected, atol=1e-12)
    with pytest.raises(InputError, match="column 'load' holds -inf in row 2"):
        model.predict_proba(np.array([[1, 1], [1, -np.inf]]))


def test_the_scorer_refuses_a_matrix_of_the_wrong_width(model, faults):
    with pytest.raises(ValueError, match=r"one column per feature|rows of 3"):
        model.fit(*faults).scorer_.log_scores(np.zeros((4, 2), np.float32))


def test_the_scorer_survives_any_number(model, faults):
    wild = np.float32([np.inf, -np.inf, np.nan, 3e38, -1, 2, 1e10])
    probabilities = model.fit(*faults).scorer_.probabilities(np.repeat(wild[:, None], 3, axis=1))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (X[:0], y[:0]), "no rows"),
        (lambda X, y: (X, ["bird"] * len(y)), "only one class, 'bird'"),
        (lambda X, y: (X, [None, *y[1:]]), "label of row 1"),
        (lambda X, y: (X, y[1:]), "200 rows but 199 labels"),
        (lambda X, y: (X.assign(load=np.inf), y), "column 'load' holds inf"),
        (lambda X, y: (X.assign(load=1e300), y), "column 'load' holds 1e"),
        (lambda X, y: (X.assign(at=pd.Timestamp("2027-01-02")), y), "column 'at' holds times"),
        (lambda X, y: (X[["wind", "wind"]], y), "column 'wind' appears twice"),
    ],
)
def test_unusable_training_data_is_named(model, faults, spoil, message):
    with pytest.raises(InputError, match=message):
        model.fit(*spoil(*faults))


def test_text_in_a_numeric_column_is_named(model, faults):
    with pytest.raises(InputError, match=r"column 'wind' must hold numbers.*'calm'"):
        model.fit(*faults).predict(faults[0].assign(wind="calm"))


def test_constant_and_empty_columns_do_no_harm(model, faults):
    X, y = faults
    padded = X.assign(constant=7, word="same", empty=np.nan, blank=None, no_text="")
    assert model.fit(padded, y).score(padded, y) >= clone(model).fit(X, y).score(X, y) - 0.01


def test_a_class_with_one_row_is_learned(model, faults):
    X, y = faults[0], ["ice"] + ["bird"] * 199
    assert model.fit(X, y).classes_.tolist() == ["bird", "ice"]
    assert model.score(X, y) > 0.9


def test_an_unseen_category_counts_as_unknown(model, faults):
    X, y = faults
    unseen = model.fit(X, y).predict_proba(X.assign(line="new"))
    np.testing.assert_array_equal(unseen, model.predict_proba(X.assign(line=None)))


def test_no_rows_to_score_give_no_verdicts(model, faults):
    assert model.fit(*faults).predict_proba(faults[0][:0]).shape == (0, 2)


def test_the_deciding_feature_leads_the_explanation(model, faults):
    storm = {"wind": [85.5], "line": ["bare"], "load": [0.1]}
    assert model.fit(*faults).predict(storm).tolist() == ["tree"]
    first = model.explain(storm)[0][0]
    assert (first.feature, first.value) == ("wind", 85.5)
    assert first.contribution > 0


def test_a_saved_bundle_scores_and_explains_alike(model, faults, tmp_path):
    X, y = faults
    Bundle.from_estimator(model.fit(X, y), task="cause", name="n", version="1").save(tmp_path)
    bundle = load_bundle(tmp_path)
    matrix = bundle.encode(X)
    verdicts, probabilities = bundle.classify(matrix)
    np.testing.assert_array_equal(probabilities, model.predict_proba(X))
    assert [bundle.classes[verdict] for verdict in verdicts] == model.predict(X).tolist()
    assert bundle.explain(matrix[0], verdicts[0]) == model.explain(X[:1])[0]


def test_damaged_weights_are_refused_or_harmless(model, faults):
    scorer = model.fit(*faults).scorer_
    arrays, matrix = scorer.to_arrays(), model._encode(faults[0])
    for name, array in arrays.items():
        with pytest.raises(InputError):
            type(scorer).from_arrays({key: arrays[key] for key in arrays if key != name})
        with pytest.raises(InputError):
            type(scorer).from_arrays(arrays | {name: array.astype(np.complex64)})
        for damaged in damaged_copies(np.atleast_1d(array)):
            try:
                loaded = type(scorer).from_arrays(arrays | {name: damaged})
                Bundle(
                    task="cause",
                    name="n",
                    version="1",
                    classes=("a", "b"),
                    features=model.features_,
                    scorer=loaded,
                )
            except InputError:
                continue
            np.testing.assert_allclose(loaded.probabilities(matrix).sum(axis=1), 1, err_msg=name)
            loaded.explain(matrix[0], 0, model.features_)


def damaged_copies(array):
    yield from (array[:-1], array[:0], array[..., :0], array[::-1], array[None])
    if array.dtype.kind == "f":
        extremes = [np.nan, np.inf, np.finfo(array.dtype).max, -1, 0]
    elif array.dtype.kind in "iu":
        extremes = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max, 0, 1, 99]
    else:
        extremes = [0, 1]
    for value in extremes:
        for where in (slice(1), slice(1, 2), slice(-1, None), slice(None)):
            damaged = array.copy()
            damaged.flat[where] = value
            yield damaged


@pytest.mark.parametrize("kind", [kind for kind in EXPORTED if hasattr(kind, "partial_fit")])
def test_learning_in_steps_refuses_what_it_could_not_learn(kind, faults):
    X, y = faults
    with pytest.raises(InputError, match="column 'wind' does not vary in the first batch"):
        kind().partial_fit(X[:1], y[:1], classes=["bird", "tree"])
    with pytest.raises(InputError, match="label 'ice' is not among"):
        kind().partial_fit(X, y).partial_fit(X[:1], ["ice"])
