import gzip
import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_predict

pd = pytest.importorskip("pandas")
pytest.importorskip("imblearn")

from gridwarden.models import BICNaiveBayes, DHSDExtraTrees, FactorizationMachine  # noqa: E402
from gridwarden.training.papers import cause, equipment, meter, outage  # noqa: E402
from gridwarden.training.papers.datasets import read_arff  # noqa: E402
from gridwarden.training.papers.report import Table, held_out, judge  # noqa: E402


def papers(*arguments):
    command = [sys.executable, "-m", "gridwarden.cli", "papers", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_table_is_markdown():
    table = Table("Title", "Model", {"a": {"AUC": 0.5, "Kept": 3}, "b": {"AUC": 0.25}})
    assert table.markdown().splitlines() == [
        "### Title",
        "",
        "| Model | AUC | Kept |",
        "| --- | --- | --- |",
        "| a | 0.500 | 3 |",
        "| b | 0.250 |  |",
    ]


def test_arff_tells_codes_from_numbers_and_a_quoted_question_mark_from_a_gap(tmp_path):
    text = (
        "% note\n@relation r\n@attribute 'a code' {1, '?'}\n@ATTRIBUTE size real\n"
        "@attribute class {x,y}\n@DATA\n1, 2.5, y\n'?',?,x\n?,1,y\n%\n"
    )
    (tmp_path / "set.gz").write_bytes(gzip.compress(text.encode()))
    X, y = read_arff(tmp_path / "set.gz")
    assert X["a code"].fillna("gap").tolist() == ["1", "inapplicable", "gap"]
    assert X["size"].fillna(-1).tolist() == [2.5, -1, 1]
    assert y.tolist() == [1, 0, 1]


def test_a_folder_without_the_data_is_named(tmp_path):
    result = papers("--data", tmp_path, "outage")
    assert (result.returncode, result.stdout) == (2, "")
    assert "panel.csv.gz: No such file" in result.stderr


@pytest.mark.parametrize("name", ["votes", "kr-vs-kp", "soybean"])
def test_attribute_weights_match_the_published_accuracy(public_data, name):
    (accuracy,) = meter.accuracies(
        {"": meter.VARIANTS["Attribute weights"]}, *meter.load(public_data, name), repeats=1
    ).values()
    assert accuracy == pytest.approx(meter.published_accuracy(public_data)[name], abs=1)


@pytest.mark.parametrize("load", [cause.bc_hydro, cause.pge])
def test_bic_drops_features_and_keeps_accuracy(public_data, load):
    data, model = load(public_data), BICNaiveBayes()
    assert held_out(model, *data).accuracy > held_out(cause.plain_bayes(), *data).accuracy - 0.01
    assert not model.support_.all()


def test_outage_features_look_only_at_earlier_days(public_data):
    X, y, *_ = outage.load(public_data)
    rows = (X["region"] == "Surrey").to_numpy()
    assert ((X["outages_1d"][rows] > 0)[1:] == y[rows][:-1]).all()


def test_the_factorization_machine_ranks_outages(public_data):
    X, y, test, edges = outage.load(public_data)
    assert held_out(FactorizationMachine(adjacency=edges), X, y, test).auc >= 0.815


def test_a_false_alarm_rate_finds_most_machine_failures(public_data):
    measured, y = equipment.machine_failures(public_data)
    X = equipment.with_machine_features(measured).drop(columns=["air", "process", "torque"])
    model = DHSDExtraTrees(false_alarm_rate=0.045, beta=0.1, max_features=1.0)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    metrics = judge(y, cross_val_predict(model, X, y, cv=folds, method="predict_proba"))
    assert np.greater_equal([metrics.mean_recall, metrics.majority_recall], [0.87, 0.95]).all()
