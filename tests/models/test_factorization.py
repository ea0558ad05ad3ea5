import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from gridwarden.events.errors import InputError
from gridwarden.models import FactorizationMachine
from gridwarden.models.factorization.inputs import UNSCALED, Inputs
from gridwarden.models.factorization.scorer import FactorizationScorer
from gridwarden.models.factorization.spatial import lu_features
from gridwarden.models.features import Feature

EDGES = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "unseen")]


def weather(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["wind", "rain", "noise"])
    X["region"] = rng.choice(list("abcd"), n)
    y = X["wind"] * X["rain"] + (X["region"] == "a") + rng.normal(0, 0.2, n) > 0.2
    return X, y.to_numpy()


def test_worked_example():
    features = [Feature(name) for name in "xyz"]
    inputs = Inputs.of(features, np.array([UNSCALED] * 3), None, np.zeros((0, 0)))
    latents = np.array([[0.1, 0.2], [0.3, -0.1], [-0.2, 0.4]])
    scorer = FactorizationScorer.of(inputs, 0.1, np.array([0.2, -0.1, 0.3]), latents)
    x = np.float32([[1, 0, 2]])
    assert scorer.log_scores(x)[0] == pytest.approx([0, 1.02])
    assert scorer.probabilities(x)[0, 1] == pytest.approx(0.734973, abs=1e-6)
    reasons = scorer.explain(x[0], 1, features)
    assert {r.feature: r.contribution for r in reasons} == pytest.approx({"x": 0.26, "z": 0.66})

    stepped = scorer.learned(x, np.array([1]), rate=0.1, l2=0.01)
    assert stepped.intercept == pytest.approx(0.126503, abs=1e-6)
    assert stepped.linear == pytest.approx([0.226303, -0.1, 0.352705], abs=1e-6)
    expected = [[0.089299, 0.221002], [0.3, -0.1], [-0.194499, 0.410201]]
    np.testing.assert_allclose(stepped.latents, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("adjacency", "features", "upper"),
    [
        ([[1, 1], [1, 1]], [[1, 0], [1, 1]], [[1, 1], [0, 0]]),
        (
            [[1, 1, 0], [1, 1, 1], [0, 1, 1]],
            [[1, 0, 0], [1, 0, 1], [0, 1, 0]],
            [[1, 1, 0], [0, 1, 1], [0, 0, 1]],
        ),
    ],
)
def test_lu_examples(adjacency, features, upper):
    assert [part.tolist() for part in lu_features(adjacency)] == [features, upper]


@given(st.integers(0, 2**32 - 1), st.integers(1, 14), st.floats(0, 1))
def test_every_map_has_lu_features(seed, size, density):
    upper_half = np.triu(np.random.default_rng(seed).random((size, size)) < density)
    adjacency = (upper_half | upper_half.T | np.eye(size, dtype=bool)).astype(int)
    features, upper = lu_features(adjacency)
    np.testing.assert_allclose(features @ upper, adjacency, atol=1e-9)
    assert not np.tril(upper, -1).any()
    last_filled = [np.flatnonzero(row)[-1] for row in features]
    assert sorted(last_filled) == list(range(size))
    assert (features[range(size), last_filled] == 1).all()


def test_river_scores_and_learns_alike_and_hands_its_weights_back():
    X, y = weather(200)
    X.loc[::7, "rain"] = np.nan
    model = FactorizationMachine(adjacency=EDGES).fit(X, y)
    river, inputs = model.to_river(), model.river_inputs(X)
    assert any("region~" in name for name in inputs[0])

    def rivers_probabilities():
        return [river.predict_proba_one(row)[True] for row in inputs]

    np.testing.assert_allclose(model.predict_proba(X)[:, 1], rivers_probabilities(), atol=1e-12)
    for row, label in zip(inputs, y, strict=True):
        river.learn_one(row, bool(label))
    model.partial_fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], rivers_probabilities(), atol=1e-12)

    other = FactorizationMachine(adjacency=EDGES, random_state=1).fit(X, ~y).from_river(river)
    np.testing.assert_allclose(other.predict_proba(X), model.predict_proba(X), atol=1e-12)
    river.learn_one({"gust": 1.0}, True)
    with pytest.raises(InputError, match="gust"):
        other.from_river(river)


@pytest.mark.parametrize("outlier", [0, 1e30])
def test_defaults_learn_an_interaction_despite_wild_values(outlier):
    X, y = weather(2000)
    X.loc[:3, ["wind", "rain"]] = outlier
    new, truth = weather(seed=1)
    assert roc_auc_score(truth, FactorizationMachine().fit(X, y).predict_proba(new)[:, 1]) > 0.95


def test_gini_selection_drops_noise_and_always_keeps_one_number():
    X, _ = weather()
    y = X["wind"] + X["rain"] > 0
    assert FactorizationMachine(importance_threshold=0.1).fit(X, y).selected_features_ == [
        "wind",
        "rain",
        "region",
    ]
    assert len(FactorizationMachine(importance_threshold=0.99).fit(X, y).selected_features_) == 2


def test_a_region_without_rows_is_known_through_its_neighbours():
    model = FactorizationMachine(adjacency=EDGES).fit(*weather())
    day = {"wind": [0], "rain": [0], "noise": [0]}
    assert "region" in [r.feature for r in model.explain(day | {"region": ["unseen"]})[0]]
    assert "region" not in [r.feature for r in model.explain(day | {"region": ["elsewhere"]})[0]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adjacency": EDGES, "region": "town"}, "text column 'town'"),
        ({"adjacency": [("x", "y")]}, "none of the regions"),
        ({"learning_rate": 1e6}, "diverged"),
        ({"epochs": 0}, "epochs must be"),
    ],
)
def test_unusable_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        FactorizationMachine(**settings).fit(*weather())
