import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from gridwarden.cli.app import app
from gridwarden.events.errors import InputError
from gridwarden.models.bundle import load_bundle


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def faults():
    rng = np.random.default_rng(0)
    cause = rng.choice(["bird", "tree"], 400, p=[0.7, 0.3])
    wind = rng.normal(np.where(cause == "tree", 50, 25), 10).round(1)
    columns = {"wind": wind, "region": rng.choice(["coast", "hills"], 400), "cause": cause}
    return pd.DataFrame(columns | {"at": pd.date_range("2026-01-01", periods=400, freq="h")})


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def train(table, *options, task="cause"):
    table.to_csv("faults.csv", index=False)
    return json.loads(run("train", task, "faults.csv", "--label", "cause", "--json", *options))


def evaluate(table, *options):
    table.to_csv("later.csv", index=False)
    return json.loads(run("evaluate", "cause-model", "later.csv", "--json", *options))


@pytest.mark.parametrize("task", ["meter", "cause", "equipment", "dispatch", "outage"])
def test_each_task_trains_and_evaluates_to_the_same_figures(faults, task):
    few_trees = ["--set", "n_estimators=10"] if task in ("equipment", "dispatch") else []
    trained = train(faults, *few_trees, task=task)
    assert trained["tested_on"] == "those from 2026-01-14T08:00:00Z on"
    assert trained["metrics"]["rows"] == 80
    assert trained["metrics"]["accuracy"] > 0.8
    assert trained["warnings"] == []
    again = json.loads(run("evaluate", f"{task}-model", "faults.csv", "--json"))
    assert again["metrics"] == trained["metrics"]
    assert "Confusion matrix" in Path(f"{task}-report.html").read_text(encoding="utf-8")


def test_an_earlier_model_is_not_overwritten(faults):
    first, second = train(faults), train(faults[:300])
    assert load_bundle("cause-model").version == first["version"] != second["version"]
    assert load_bundle("cause-model-2").version == second["version"]


def test_meters_stay_whole_where_there_is_no_time(faults):
    trained = train(faults.drop(columns="at").assign(meter_id=np.arange(400) // 40))
    assert trained["tested_on"].startswith("whole groups")
    assert trained["metrics"]["rows"] == 80
    assert [feature.name for feature in load_bundle("cause-model").features] == ["wind", "region"]


def test_dates_and_hours_are_local(faults):
    faults["cause"] = np.where(faults["at"].dt.hour < 8, "bird", "tree")
    trained = train(faults, "--timezone", "+08:00", "--test-from", "2026-01-15")
    assert trained["tested_on"] == "those from 2026-01-14T16:00:00Z on"
    bundle = load_bundle("cause-model")
    row = bundle.encode({feature.name: [None] for feature in bundle.features} | {"hour": [3]})
    assert bundle.classes[bundle.classify(row)[0][0]] == "bird"
    assert evaluate(faults[336:])["metrics"] == trained["metrics"]


def test_useless_columns_are_named_and_left_out(faults):
    extras = {
        "volts": 230,
        "note": None,
        "row": range(400),
        "ticket": [f"T{n}" for n in range(400)],
    }
    trained = train(faults.assign(**extras))
    for words in ["'volts' has only one", "'note' is empty", "'row' identifies", "'ticket' ident"]:
        assert any(words in note for note in trained["notes"])
    assert trained["version"] == train(faults)["version"]


def test_columns_that_give_the_label_away_are_named(faults):
    faults.loc[::5, "cause"] = "ice"
    leaks = {
        "repair_hours": faults["cause"].map({"bird": 1, "tree": 5, "ice": 9})
        + faults["wind"] / 100,
        "family": faults["cause"].map({"bird": "animal", "tree": "weather", "ice": "weather"}),
        "chainsaw": ((faults["cause"] == "tree") & (faults.index % 2 == 1)).astype(int),
    }
    warnings = train(faults.assign(**leaks))["warnings"]
    assert [warning.split("'")[1] for warning in warnings] == list(leaks)
    assert train(faults.assign(**leaks), *(f"--drop={name}" for name in leaks))["warnings"] == []


def test_a_class_with_one_row_and_rows_without_labels(faults):
    faults.loc[399, "cause"], faults.loc[:2, "cause"] = "ice", None
    notes = " ".join(train(faults)["notes"])
    assert "Class 'ice' has no test rows" in notes
    assert "3 of the rows have no 'cause'" in notes
    assert load_bundle("cause-model").classes == ("bird", "ice", "tree")


def test_spellings_and_serial_dates_give_the_same_model(faults):
    clean, untidy = train(faults), faults.rename(columns={"at": "date"})
    untidy["date"] = (faults["at"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    untidy.loc[::9, "cause"] = untidy["cause"].str.upper()
    untidy.loc[::7, "region"] = untidy["region"] + "."
    trained = train(untidy)
    assert trained["version"] == clean["version"]
    assert any("'BIRD' as 'bird'" in note for note in trained["notes"])
    shouted = faults.assign(cause=faults["cause"].str.upper()).rename(columns=str.upper)
    assert evaluate(shouted)["metrics"] == clean["metrics"]


def test_gas_ratios_and_adjacency_reach_the_model(faults):
    gases = {
        name: faults["wind"].abs() + n
        for n, name in enumerate(["H2", "CH4", "C2H6", "C2H4", "C2H2"])
    }
    train(faults.assign(**gases), "--set", "n_estimators=5", task="equipment")
    assert "log_h2_over_ch4" in [
        feature.name for feature in load_bundle("equipment-model").features
    ]
    Path("edges.csv").write_text("a,b\ncoast,hills\nhills,peak\n")
    train(faults, "--adjacency", "edges.csv", task="outage")
    assert load_bundle("outage-model").scorer.inputs.spatial.shape == (3, 3)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda t: t[:0], [], "no rows"),
        (lambda t: t.assign(cause="bird"), [], "column 'cause' holds only one class, 'bird'"),
        (lambda t: t.assign(cause=None), [], "column 'cause' holds no labels"),
        (lambda t: t.assign(cause=t["wind"]), [], "column 'cause' has .* different values"),
        (lambda t: t.drop(columns="cause"), [], "no column 'cause' for --label.*'wind'"),
        (lambda t: t[["cause"]], [], "no column to learn 'cause' from"),
        (lambda t: t[["cause"]].assign(volts=230), [], "'volts' has only one value"),
        (lambda t: t.drop_duplicates("cause"), [], "2 rows are too few"),
        (lambda t: t.assign(wind=[1, "err", *t["wind"][2:]]), [], "line 3 has 'err' under 'wind'"),
        (lambda t: t.assign(n=[*range(399), "err"]), [], "'n' holds numbers, but row 400"),
        (lambda t: t, ["--time", "wind"], "'wind' does not hold different dates"),
        (lambda t: t, ["--test-from", "2030-01-01"], "inside the table's times"),
        (lambda t: t, ["--test-share", "1"], "between 0 and 1"),
        (lambda t: t, ["--set", "depth=3"], "no setting 'depth'"),
        (lambda t: t, ["--set", "criterion=best"], "criterion must be"),
    ],
)
def test_unusable_input_is_named_and_nothing_is_written(faults, spoil, options, message):
    with pytest.raises(InputError, match=message):
        train(spoil(faults), *options)
    assert not Path("cause-model").exists()


def test_evaluation_says_what_the_model_never_saw(faults):
    train(faults.assign(region=np.where(faults["wind"] > 40, "coast", "hills")), "--drop", "wind")
    faults.loc[:9, "region"], faults.loc[:4, "cause"] = "desert", "ice"
    tested = evaluate(faults[["region", "cause", "at"]])
    assert tested["metrics"]["per_class"][-1]["recall"] == 0
    assert "no class 'ice'" in tested["notes"][0]
    assert "'region' has categories that training never saw, in 10 of 400" in tested["notes"][1]
    assert tested["warnings"][0].startswith("320 rows lie in the training period")
    with pytest.raises(InputError, match="absent: 'region'"):
        evaluate(faults.drop(columns="region"))
    with pytest.raises(InputError, match="not the model's classes"):
        evaluate(faults, "--label", "wind")


def test_an_extended_copy_of_the_training_table_is_recognised(faults):
    undated = faults.drop(columns="at")
    train(undated[:300])
    assert "trained on" in evaluate(undated)["warnings"][0]
    assert evaluate(undated[300:])["warnings"] == []


def test_users_text_stays_text(faults):
    label = "<script>[bold]\x1b[2J:fire:"
    faults["cause"] = faults["cause"].replace("bird", label)
    faults.to_csv("faults.csv", index=False)
    shown = run("train", "cause", "faults.csv", "--label", "cause")
    assert "[bold]" in shown
    assert "\x1b" not in shown
    page = Path("cause-model/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_defaults_forecast_bc_hydros_outages(public_data):
    panel = public_data / "regional-outages-bchydro" / "panel.csv.gz"
    options = ["--label=outage", "--drop=n_outages", "--test-from=2024-09-01", "--json"]
    figures = json.loads(run("train", "outage", str(panel), *options))["metrics"]
    assert figures["auc"] >= 0.815
    assert figures["calibration_error"] < 0.02
