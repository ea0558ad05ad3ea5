"""What `train` learned from is what a replay of the same file gives its model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from gridwarden.cli.app import app
from gridwarden.models.bundle import load_bundle, load_pretrained
from gridwarden.streams.files import FileOptions, read_table
from gridwarden.training.regions import bc_hydro
from gridwarden.training.regions.starters import replayed
from gridwarden.training.tables.columns import Roles, evaluation_examples


def run(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def history(task):
    rng, count = np.random.default_rng(0), 600
    subjects, wind = np.tile(["A", "B", "C"], count // 3), rng.gamma(4, 8, count).round(1)
    days = np.arange(count) // 3 if task != "cause" else np.sort(rng.uniform(0, 40, count))
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D").round("s")
    table = pd.DataFrame({"time": times, "Wind": wind})
    outages = rng.poisson(wind / 40)
    if task == "equipment":
        rise = table.groupby(subjects)["Wind"].diff()
        return table.assign(asset_id=subjects, label=np.where(rise > 15, "rising", "normal"))
    table = table.assign(region="everywhere", town=subjects)
    if task == "outage":
        return table.assign(n_outages=outages, label=np.where(outages, "yes", "no"))
    burst = table.groupby(subjects)["time"].diff() < pd.Timedelta(hours=2)
    return table.assign(label=np.where(burst | (wind > 50), "tree", "bird"))


@pytest.mark.parametrize(
    ("task", "stream", "window"),
    [
        ("cause", "--faults", "neighbour_faults_6h"),
        ("outage", "--weather", "log_neighbour_outages_7d"),
        ("equipment", "--equipment", "wind_per_day"),
    ],
)
def test_replay_gives_the_probabilities_of_training(task, stream, window, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history(task).to_csv("history.csv", index=False)
    Path("edges.csv").write_text("a,b\nA,B\nB,C\n")
    training, serving = ["--set=n_estimators=10"], []
    if task != "equipment":
        training = ["--map=town=region", "--adjacency=edges.csv"]
        serving = ["--map=town=region", "--regions=edges.csv"]
    if task == "outage":
        training.append("--set=importance_threshold=none")
    trained = run(
        "train", task, "history.csv", "--label=label", "--output=own", "--json", *training
    )
    again = run("evaluate", "own", "history.csv", "--json")
    assert json.loads(again)["metrics"] == json.loads(trained)["metrics"]

    bundle = load_bundle("own")
    names = {feature.name for feature in bundle.features}
    assert window in names
    assert not names & {"n_outages", "town", "label", "asset_id"}
    table = read_table("history.csv", FileOptions())
    examples, _ = evaluation_examples(bundle, table, Roles(**bundle.card["columns"]))
    expected = bundle.probabilities(bundle.encode(examples.features))
    lines = run("replay", stream, "history.csv", "--model=own", "--verdicts", *serving).splitlines()
    classes = ("no_outage", "outage") if task == "outage" else bundle.classes
    served = [[json.loads(line)["probabilities"][name] for name in classes] for line in lines]
    np.testing.assert_allclose(served, expected, atol=1e-4)


def test_the_shipped_cause_model_on_bc_hydros_last_year(public_data):
    bundles = load_pretrained("cause"), load_pretrained("outage")
    figures = replayed(*bundles, bc_hydro.faults(public_data))
    assert figures.macro_f1 >= 0.45
    assert figures.accuracy >= 0.63
    assert figures.top_two >= 0.84
    assert figures.calibration_error < 0.05


def test_the_shipped_outage_model_does_what_its_card_says(public_data):
    cause, outage = load_pretrained("cause"), load_pretrained("outage")
    figures = replayed(cause, outage, bc_hydro.outages(public_data))
    assert figures.auc == pytest.approx(outage.card["test"]["auc"], abs=1e-4)
    assert figures.auc > 0.815
