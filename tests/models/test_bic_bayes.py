import numpy as np
import pandas as pd
import pytest

from gridwarden.models import BICNaiveBayes, WeightedNaiveBayes


def example():
    pairs = [(0, 0)] * 9 + [(1, 0)] + [(1, 1)] * 9 + [(0, 1)]
    rows = pd.DataFrame([(a, b, a, y) for b in (0, 1) for a, y in pairs], columns=list("ABCy"))
    return rows[list("ABC")], rows["y"]


def planted(seed, n=3000):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 4, n)
    X = pd.DataFrame({f"noise{j}": rng.normal(size=n) for j in range(6)})
    X["weekday"] = rng.choice(list("mtwxf"), n)
    X["wind"] = rng.normal(y % 2, 0.8)
    X["rain"] = rng.normal(y // 2, 0.8)
    X["district"] = np.array(list("abcd"))[np.where(rng.random(n) < 0.4, y, rng.integers(0, 4, n))]
    X["wind_again"] = X["wind"]
    return X, y


def test_worked_example():
    model = BICNaiveBayes().fit(*example())
    assert [step.removed for step in model.path_] == [None, "A", "B"]
    criteria = [step.criterion for step in model.path_]
    assert criteria == pytest.approx([53.636508, 41.250409, 33.872650], abs=1e-6)
    assert model.path_[-1].log_likelihood == pytest.approx(-13.247446, abs=1e-6)
    assert model.selected_features_ == ["C"]


@pytest.mark.parametrize(("criterion", "penalty"), [("aic", 2), ("bic", 2 * np.log(40))])
def test_other_criteria_charge_their_own_penalty(criterion, penalty):
    last = BICNaiveBayes(criterion).fit(*example()).path_[-1]
    assert last.criterion == pytest.approx(penalty + 2 * 13.247446, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_textbook_bic_finds_exactly_the_planted_features(seed):
    model = BICNaiveBayes("bic").fit(*planted(seed))
    assert model.selected_features_ == ["rain", "district", "wind_again"]


@pytest.mark.parametrize("seed", range(5))
def test_the_papers_criterion_keeps_the_planted_features_and_drops_a_copy(seed):
    kept = set(BICNaiveBayes().fit(*planted(seed)).selected_features_)
    assert kept >= {"rain", "district", "wind_again"}
    assert "wind" not in kept


@pytest.mark.parametrize("seed", range(5))
def test_the_papers_criterion_drops_noise_of_two_values(seed):
    X, y = planted(seed)
    noise = X.filter(like="noise") > 0
    model = BICNaiveBayes().fit(noise.join(X[["wind", "rain", "district"]]), y)
    assert model.selected_features_ == ["wind", "rain", "district"]


def test_with_nothing_worth_keeping_it_predicts_the_prior():
    model = BICNaiveBayes().fit([[0], [1]] * 20, [0, 0, 0, 0, 0, 0, 1, 1] * 5)
    assert model.selected_features_ == []
    assert model.predict_proba([[1]])[0] == pytest.approx([31 / 42, 11 / 42])


def test_more_rows_update_the_counts_exactly_and_keep_the_selection():
    X, y = example()
    model = BICNaiveBayes().fit(X, y).partial_fit(X[:15], y[:15])
    refitted = WeightedNaiveBayes(False, None).fit(pd.concat([X, X[:15]])[["C"]], [*y, *y[:15]])
    np.testing.assert_allclose(model.predict_proba(X), refitted.predict_proba(X))
