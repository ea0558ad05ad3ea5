import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import mutual_info_score
from sklearn.naive_bayes import CategoricalNB

from gridwarden.events.errors import InputError
from gridwarden.models import WeightedNaiveBayes
from gridwarden.models.bayes.edges import mdl_edges, quantile_edges

ROWS = [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0, 0], [1, 1, 1], [1, 2, 1], [0, 2, 1]]
LABELS = [0, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("attributes", "instances", "expected"),
    [(False, None, 0.481881), (True, "eager", 0.541613), (True, "lazy", 0.503680)],
)
def test_worked_example(attributes, instances, expected):
    model = WeightedNaiveBayes(attributes, instances).fit(ROWS, LABELS)
    assert model.predict_proba([[0, 1, 1]])[0, 0] == pytest.approx(expected, abs=1e-6)
    if attributes:
        assert model.attribute_weights_ == pytest.approx([0.462380, 0.558035, 0.479405], abs=1e-6)


def scan(X, y, query, n_bins, attributes, instances, smoothing):
    """The definition, row by row. -1 is a missing value."""
    m, q = X.shape[1], y.max() + 1
    sizes = n_bins + (X == -1).any(axis=0)
    a = np.ones(m)
    if attributes:
        relevance = np.array([mutual_info_score(column, y) for column in X.T]).round(13)
        between = [
            [mutual_info_score(X[:, j], X[:, k]) for k in range(m) if k != j] for j in range(m)
        ]
        redundancy = np.sum(between, axis=1).round(13)
        a = expit(relevance / (relevance.mean() or 1) - redundancy / (redundancy.mean() or 1))
    w = np.ones(len(X))
    if instances == "eager":
        w = np.array([sizes @ (row == X).mean(axis=0) for row in X])
    if instances == "lazy":
        w = 1 + ((query == X) & (query != -1)).sum(axis=1)

    def estimate(part, whole, n):
        return (part + 1) / (whole + n) if smoothing == "laplace" else (part + 1 / n) / (whole + 1)

    scores = [np.log(estimate(w[y == c].sum(), w.sum(), q)) for c in range(q)]
    for c in range(q):
        for j in np.flatnonzero(query != -1):
            alike = w[(y == c) & (X[:, j] == query[j])].sum()
            scores[c] += a[j] * np.log(estimate(alike, w[y == c].sum(), sizes[j]))
    return softmax(scores)


@given(
    seed=st.integers(0, 2**32 - 1),
    attributes=st.booleans(),
    instances=st.sampled_from([None, "eager", "lazy"]),
    smoothing=st.sampled_from(["laplace", "m-estimate"]),
)
def test_count_tables_equal_a_scan_of_the_rows(seed, attributes, instances, smoothing):
    rng = np.random.default_rng(seed)
    n, m, q = rng.integers(10, 60), rng.integers(1, 5), rng.integers(2, 10)
    n_bins = rng.integers(1, 5, m)
    X = rng.integers(-rng.integers(0, 2, m), n_bins, (n, m))
    y = np.r_[np.arange(q), rng.integers(0, q, n - q)]
    queries = rng.integers(-1, n_bins, (3, m))
    edges = {j: np.arange(1, n_bins[j]) for j in range(m)}
    model = WeightedNaiveBayes(attributes, instances, edges=edges, smoothing=smoothing)
    cut = rng.integers(1, n)
    for part in (slice(cut), slice(cut, n)):
        model.partial_fit(np.where(X < 0, np.nan, X)[part], y[part], classes=np.arange(q))
    expected = [scan(X, y, query, n_bins, attributes, instances, smoothing) for query in queries]
    found = model.predict_proba(np.where(queries < 0, np.nan, queries))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_plain_variant_equals_scikit_learn_over_several_blocks():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 6, (700, 5)), rng.integers(0, 7, 700)
    peer = CategoricalNB(class_prior=(np.bincount(y) + 1) / 707).fit(X, y)
    model = WeightedNaiveBayes(False, None).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("instances", [None, "eager", "lazy"])
def test_a_category_first_seen_in_a_later_batch_is_learned(instances):
    X = pd.DataFrame({"wire": ["b", "c", None, "b", "a", "a"], "phase": list("xyxyzx")})
    y = np.array([0, 1, 1, 0, 1, 1])
    stepwise = WeightedNaiveBayes(True, instances).fit(X[:4], y[:4]).partial_fit(X[4:], y[4:])
    at_once = WeightedNaiveBayes(True, instances).fit(X, y)
    np.testing.assert_allclose(stepwise.predict_proba(X), at_once.predict_proba(X))


def test_rows_can_be_taken_back():
    scorer = WeightedNaiveBayes().fit(ROWS, LABELS).scorer_
    X, wrong = np.float32(ROWS), 1 - np.array(LABELS)
    restored = scorer.learned(X, wrong).learned(X, wrong, weight=-1)
    np.testing.assert_array_equal(restored.log_scores(X), scorer.log_scores(X))


@pytest.mark.parametrize("instances", ["eager", "lazy"])
def test_contributions_and_prior_add_up_to_the_log_odds(instances):
    model = WeightedNaiveBayes(True, instances).fit(ROWS, LABELS)
    weights = np.array({"eager": [99 / 7, 60 / 7], "lazy": [10, 8]}[instances])
    p = model.predict_proba([[0, 1, 1]])[0]
    total = sum(reason.contribution for reason in model.explain([[0, 1, 1]])[0])
    assert total + np.log((weights[0] + 1) / (weights[1] + 1)) == pytest.approx(np.log(p[0] / p[1]))


def test_a_value_on_a_supplied_edge_falls_in_the_bin_above():
    model = WeightedNaiveBayes(edges={"u": [0.9, 1.1]}).fit({"u": [1.0, 1.2]}, ["ok", "high"])
    assert model.predict({"u": [1.1, 1.0999]}).tolist() == ["high", "ok"]
    assert model.explain({"u": [1.0]})[0][0].condition == "≥ 0.9 and < 1.1"


def test_quantile_bins_keep_a_common_value_apart():
    values = np.float32(np.r_[np.zeros(600), np.arange(1, 401)])
    assert quantile_edges(values, 10).tolist() == [0.5, 100.5, 200.5, 300.5]


def test_mdl_cuts_where_the_class_changes_and_not_in_noise():
    values = np.arange(300, dtype=np.float32)
    assert mdl_edges(values, np.repeat([0, 1, 0], 100)).tolist() == [99.5, 199.5]
    assert mdl_edges(values, np.random.default_rng(0).integers(0, 2, 300)).size == 0


def test_an_identifier_column_is_refused_before_it_fills_memory():
    with pytest.raises(InputError, match="column 'serial'"):
        WeightedNaiveBayes().fit({"serial": [f"s{i}" for i in range(6000)]}, np.arange(6000) % 2)
