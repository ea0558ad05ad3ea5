import json

import pytest
from typer.testing import CliRunner

from gridwarden.cli.app import app
from gridwarden.events.errors import InputError
from gridwarden.training.dispatch.demo import GRID_FILE

TRANSFER = "device,operation,parallel_approved\nDairy-Heath,close,TRUE\nGlebe-Heath,open,\n"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def assess(tmp_path):
    def on_riverside(text, *options):
        (tmp_path / "commands").write_text(text)
        result = run("assess", GRID_FILE, tmp_path / "commands", *options)
        assert result.exit_code == 0
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    return on_riverside


def verdicts(answers):
    return [answer["verdict"] for answer in answers]


def test_each_command_meets_the_grid_as_given_unless_it_is_a_sheet(assess):
    assert verdicts(assess(TRANSFER)[0]) == ["safe", "dangerous"]
    assert verdicts(assess(TRANSFER, "--sheet")[0]) == ["safe", "safe"]


def test_a_better_order_is_proposed(assess):
    header, close, opening = TRANSFER.splitlines(keepends=True)
    answers, told = assess(header + opening + close, "--sheet")
    assert answers[0]["proposed_order"] == [2, 1]
    assert "safe in the order 2, 1" in told


def test_json_lines_with_a_command_and_a_sheet(assess):
    known = {"command_id": "C-7", "grid_id": "north", "time": "2027-01-02T08:00:00Z"}
    steps = [{"device": "line/20", "operation": "close", "parallel_approved": True}]
    rows = [known | {"device": "line/12", "operation": "open"}, {"steps": steps}, steps[0]]
    answers, _ = assess("\n".join(map(json.dumps, rows)))
    assert verdicts(answers) == ["dangerous", "safe", "safe"]
    assert answers[0].items() >= (known | {"lost_load_mw": 0.6, "final": True}).items()


@pytest.mark.parametrize("bad", ["Dairy-Heath,close,perhaps,", "Dairy-Heath,close,yes,lots"])
def test_an_unreadable_row_is_answered_and_stops_a_sheet(assess, bad):
    text = f"device,operation,parallel_approved,cuts_load_mw\n{bad}\nKiln-Brook,close,,\n"
    answers, _ = assess(text)
    assert verdicts(answers) == ["cannot_assess", "safe"]
    assert "Line 2" in answers[0]["reasons"][0]
    assert verdicts(assess(text, "--sheet")[0]) == ["cannot_assess"] * 2


def test_commands_for_another_grid_are_not_judged_on_this_one(assess):
    text = "grid_id,device,operation\nnorth,line/2,open\nsouth,line/2,open\n"
    with pytest.raises(InputError, match="--grid-id"):
        assess(text)
    assert verdicts(assess(text, "--grid-id", "south")[0]) == ["cannot_assess", "safe"]


def test_a_file_without_commands_is_refused(assess):
    with pytest.raises(InputError, match="--map COLUMN=device"):
        assess("plant,action\nline/2,open\n")


def test_thresholds_are_settings(assess, monkeypatch):
    monkeypatch.setenv("GRIDWARDEN_DISPATCH__DANGEROUS_LOST_MW", "50")
    assert verdicts(assess("device,operation\nSouth-Mill,open\n")[0]) == ["risky"]


def test_a_forest_trained_on_the_grid_serves_it(assess, tmp_path):
    folder = tmp_path / "model"
    options = "--commands", 1000, "--set", "n_estimators=15", "--output", folder, "--json"
    figures = json.loads(run("train", "dispatch", GRID_FILE, *options).stdout)
    assert figures["metrics"]["macro_f1"] > 0.7
    (answer,), _ = assess("device,operation\nSouth-Mill,open\n", "--model", folder)
    assert (answer["provisional"], answer["model"]["version"]) == ("dangerous", figures["version"])
