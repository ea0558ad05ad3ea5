from dataclasses import replace

import numpy as np
import pytest

from gridwarden.models import BICNaiveBayes, FactorizationMachine, WeightedNaiveBayes
from gridwarden.models.bundle import Bundle, load_pretrained, unpack_bundle
from gridwarden.models.factorization.exchange import to_river
from gridwarden.models.features import Feature, encode, extend_features
from gridwarden.models.online.bayes import BayesStudent
from gridwarden.models.online.factorization import L2, RATE, FactorizationStudent, carried_over
from gridwarden.models.online.monitoring import DriftDetector, scores
from gridwarden.models.online.student import Examples
from gridwarden.models.online.trial import Answers, Trial, e_value
from tests.schooling import faults

EDGES = {"wind": [20, 40, 70]}


def bundled(model, task="cause"):
    return Bundle.from_estimator(model, task=task, name=task, version="1")


def examples(base, columns, labels, features=None, **fields):
    features, count = features or extend_features(base.features, columns), len(labels)
    y = np.array([base.classes.index(str(each)) for each in labels])
    rows = {"weights": np.ones(count), "times": np.zeros(count, int), "fresh": np.ones(count, bool)}
    return Examples(features, base.classes, encode(columns, features), y, **rows | fields)


@pytest.mark.parametrize("kind", [BICNaiveBayes, WeightedNaiveBayes])
def test_counting_on_equals_fitting_on_everything(kind):
    columns, causes = faults(300)
    columns["shore"][-20:] = "zone"
    early, late = (
        {k: v[part] for k, v in columns.items()} for part in (slice(99), slice(99, None))
    )
    base = bundled(kind(edges=EDGES).fit(early, causes[:99]))
    learned = BayesStudent().absorb(base, examples(base, late, causes[99:]))
    whole = kind(edges=EDGES).fit(columns, causes)
    assert learned.features == whole.features_
    assert (learned.scorer.counts == whole.scorer_.counts).all()


def test_counts_fade_alike_at_once_and_in_steps():
    base, (columns, causes) = bundled(BICNaiveBayes().fit(*faults(100))), faults(200, 1)
    both = examples(base, columns, causes, times=np.repeat([0, 10], 100))
    student = BayesStudent(half_life=10)
    at_once = student.absorb(base, both)
    in_steps = student.absorb(
        student.absorb(base, both.take(slice(100))), both.take(slice(100, 200))
    )
    assert at_once.scorer.class_counts.sum() == 50 + 50 + 100
    assert np.allclose(at_once.scorer.counts, in_steps.scorer.counts)


def test_reselection_takes_up_a_dropped_feature():
    base = bundled(BICNaiveBayes().fit(*faults(200, coast=False)))
    assert base.scorer.selected.tolist() == [True, False]
    proposals = BayesStudent().propose(base, examples(base, *faults(600, 1)))
    assert proposals["counts added"].card["features_used"] == ["wind", "shore"]


def test_a_few_labels_do_not_replace_a_utilitys_own_model():
    base = bundled(BICNaiveBayes().fit(*faults(500)))
    assert list(BayesStudent().propose(base, examples(base, *faults(400, 1)))) == ["counts added"]


def test_nor_its_choice_of_features():
    base = bundled(BICNaiveBayes().fit(*faults(1_000)))
    columns, causes = faults(900, 1)
    calm = examples(base, columns, causes).take(columns["wind"] < 40)
    assert BayesStudent().propose(base, calm)["counts added"].scorer.selected.all()


def test_a_refit_takes_the_latest_shares_of_the_classes():
    base, (columns, _) = bundled(BICNaiveBayes().fit(*faults(100))), faults(600, 1)
    birds = np.random.default_rng(0).random(600) < np.linspace(0, 0.85, 600)
    lessons = examples(base, columns, np.where(birds, "bird", "tree"))
    refit = BayesStudent().propose(base, lessons)["refitted on its labels"]
    assert birds.mean() < 0.5
    assert refit.probabilities(lessons.X)[:, 0].mean() > 0.7


def test_a_label_weighs_as_much_as_a_training_row_of_the_shipped_cause_model():
    base = load_pretrained("cause")
    blank = {each.name: [None] for each in base.features}
    learned = BayesStudent().absorb(base, examples(base, blank, ["storm"]))
    growth = learned.scorer.class_counts.sum() / base.scorer.class_counts.sum() - 1
    assert growth == pytest.approx(1 / sum(base.card["training_rows"].values()), rel=0.01)


def test_labelled_alarms_correct_the_meter_model_and_leave_its_prior():
    base = load_pretrained("meter")
    known = {"lowest_voltage_pu": 0.99, "highest_voltage_pu": 1.01, "residual_current_a": 0.0}
    columns = {each.name: np.full(60, known.get(each.name, np.nan)) for each in base.features}
    columns["power_factor"][:] = np.repeat([0.2, 0.95], 30)
    lessons = examples(base, columns, ["leakage"] * 30 + ["normal"] * 30)
    proposals = BayesStudent(sampled=True).propose(
        base, replace(lessons, weights=1 + 999.0 * (lessons.y == 0))
    )
    for each in proposals.values():
        ratios = each.scorer.class_counts / base.scorer.class_counts
        assert np.allclose(ratios, ratios[0])
    assert (base.classify(lessons.X)[0] != lessons.y).any()
    assert (proposals["errors counted again"].classify(lessons.X)[0] == lessons.y).all()


@pytest.mark.parametrize("seen", [("bird", "tree"), ("salt", "tree"), ("bird", "salt", "tree")])
def test_a_refit_copes_with_absent_classes_and_columns(seen):
    base, (columns, causes) = bundled(BICNaiveBayes().fit(*faults(100))), faults(400, 1)
    features = (*base.features, Feature("empty", ()), Feature("blank"))
    columns |= {"empty": [None] * 400, "blank": [None] * 400}
    lessons = examples(base, columns, causes, features).take(np.isin(causes, seen))
    refit = unpack_bundle(BayesStudent().propose(base, lessons)["refitted on its labels"].packed())
    assert (refit.classify(lessons.matrix(refit.features))[0] == lessons.y).mean() > 0.8
    assert refit.card["features_used"] == ["wind", "shore"]


@pytest.fixture(scope="module")
def outages():
    random = np.random.default_rng(0)
    columns = {"wind": random.normal(size=400), "region": random.choice(list("ABCDE"), 400)}
    labels = (columns["wind"] + (columns["region"] < "C") > 0.5).astype(int)
    model = FactorizationMachine(adjacency=["AB", "BC", "CD", "DE"], importance_threshold=None)
    return model.fit(columns, labels), columns, labels


@pytest.mark.parametrize("edges", [None, (), (("A", "C"), ("b", "E"), ("F", "A"), ("C", "X"))])
def test_another_map_preserves_every_prediction(outages, edges):
    model, columns, labels = outages
    base = bundled(model, "outage")
    wider = (base.features[0], Feature("region", tuple("ABCDEF")), Feature("age"))
    lessons = examples(base, columns | {"age": np.arange(400)}, labels, wider, neighbours=edges)
    carried = unpack_bundle(carried_over(base, lessons).packed())
    same_map = np.array_equal(carried.scorer.inputs.spatial[:5, :5], base.scorer.inputs.spatial)
    assert same_map == (edges is None)
    before = base.probabilities(base.encode(columns))
    assert np.abs(carried.probabilities(lessons.X) - before).max() < 1e-12
    assert FactorizationStudent().absorb(base, lessons).scorer.linear[-1] != 0


def test_the_machine_learns_as_river_does(outages):
    model, columns, labels = outages
    base, one = bundled(model, "outage"), {name: each[:1] for name, each in columns.items()}
    learned = FactorizationStudent().absorb(base, examples(base, one, labels[:1]))
    river = to_river(base.scorer, base.scorer.inputs.names(base.features), RATE, L2)
    river.learn_one(model.river_inputs(one)[0], bool(labels[0]))
    theirs = [river.predict_proba_one(row)[True] for row in model.river_inputs(columns)]
    assert np.allclose(learned.probabilities(base.encode(columns))[:, 1], theirs, atol=1e-12)


def test_peeking_after_every_label_seldom_passes_an_equal_candidate():
    random = np.random.default_rng(0)

    def passes(edge):
        gains = random.choice([-1.0, 1.0], 200, p=[0.5 - edge, 0.5 + edge])
        return any(e_value(gains[:n]) >= 20 for n in range(1, 201))

    assert np.mean([passes(0) for _ in range(200)]) <= 0.05
    assert np.mean([passes(0.2) for _ in range(50)]) > 0.9


def test_one_label_on_many_readings_is_one_piece_of_evidence():
    y = np.zeros(500, int)
    right, wrong = (Answers(y + error, np.eye(2)[y + error]) for error in (0, 1))
    assert e_value(Trial(y, y, right, wrong).gains("recall", np.ones(2))) < 2
    assert not Trial(y, np.arange(500), wrong, right).keeps_recall(0)


def test_scores_agree_with_scikit_learn():
    from sklearn.metrics import f1_score, roc_auc_score

    random = np.random.default_rng(0)
    y = random.integers(0, 2, 300)
    chances = ((y + 2 * random.random(300)) / 3).round(1)
    ours = scores(y, Answers((chances > 0.5) * 1, np.c_[1 - chances, chances]), "ab")
    assert ours["auc"] == round(roc_auc_score(y, chances), 4)
    assert ours["macro_f1"] == round(f1_score(y, chances > 0.5, average="macro"), 4)


def test_a_restored_detector_finds_the_same_drift():
    errors = (np.random.default_rng(0).random(1_500) < np.repeat([0.1, 0.1, 0.6], 500)).tolist()
    unbroken, restored, found = DriftDetector(), DriftDetector(), []
    for number, error in enumerate(errors):
        restored = restored if number % 301 else DriftDetector(restored.errors)
        found += [(number, rates)] if (rates := unbroken.update(error)) else []
        assert restored.update(error) == rates
    ((number, rates),) = found
    assert 1_000 < number < 1_200
    assert rates == pytest.approx((0.1, 0.6), abs=0.1)
