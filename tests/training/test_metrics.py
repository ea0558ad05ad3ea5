import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as peer

from gridwarden.training.tables.calibrate import fit_calibration
from gridwarden.training.tables.metrics import (
    expected_calibration_error,
    measure,
    proportion_interval,
)


@given(st.integers(0, 2**32 - 1))
def test_figures_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth = np.r_[np.arange(4), np.zeros(20, int), rng.integers(0, 4, 20)]
    probabilities = softmax(rng.normal(size=(44, 4)) + np.eye(4)[truth], axis=1)
    predicted, found = probabilities.argmax(axis=1), measure(truth, probabilities, list("abcd"))
    recalls = peer.recall_score(truth, predicted, average=None)
    assert found.confusion == peer.confusion_matrix(truth, predicted).tolist()
    assert found.macro_f1 == pytest.approx(peer.f1_score(truth, predicted, average="macro"))
    assert found.g_mean == pytest.approx(recalls.prod() ** 0.25)
    assert found.minority_recall == pytest.approx(recalls[1:].mean())
    assert found.top_two == pytest.approx(peer.top_k_accuracy_score(truth, probabilities))
    assert found.auc == pytest.approx(peer.roc_auc_score(truth, probabilities, multi_class="ovr"))


def test_twelve_of_twelve_proves_only_three_quarters():
    assert proportion_interval(12, 12) == pytest.approx((0.7354, 1), abs=1e-4)


def test_calibration_error_weighs_each_bin_by_its_rows():
    probabilities = np.array([[1.0, 0.0]] * 3 + [[0.65, 0.35]])
    error = expected_calibration_error(np.array([0, 0, 1, 0]), probabilities)
    assert error == pytest.approx(0.75 / 3 + 0.25 * 0.35)


def test_a_class_without_rows_has_no_recall_and_leaves_the_means_alone():
    found = measure(np.array([0, 1]), np.eye(3)[:2], list("abc"))
    assert (found.per_class[2].recall, found.g_mean, found.macro_f1) == (None, 1, 1)


@pytest.mark.parametrize("lean", [0, 2])
def test_calibration_recovers_the_true_probabilities(lean):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4000, 3))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    too_sure = softmax(3 * logits + [0, 0, lean], axis=1)
    calibrated = fit_calibration(too_sure, truth, with_bias=bool(lean)).apply(too_sure)
    assert np.abs(calibrated - softmax(logits, axis=1)).mean() < 0.02
