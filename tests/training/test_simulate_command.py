import pytest
from pyarrow import csv, parquet
from typer.testing import CliRunner

from gridwarden.agents.meters.processor import MeterProcessor
from gridwarden.cli.commands.simulate import commands
from gridwarden.events.errors import InputError
from gridwarden.models.bundle import load_bundle

pytest.importorskip("opendssdirect")


def run(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


def test_one_run_writes_readings_registrations_and_a_model(tmp_path):
    readings, topology, model = (tmp_path / name for name in ("r.parquet", "t.csv", "model"))
    result = run("--feeders", 10, "--readings", readings, "--topology", topology, "--model", model)
    assert "threshold rule" in result.stdout
    bundle, written = load_bundle(model), parquet.read_table(readings)
    assert sum(part["readings"] for part in bundle.card["splits"].values()) == len(written)
    registered = csv.read_csv(topology)["meter_id"].to_pylist()
    assert set(written["meter_id"].to_pylist()) == set(registered)
    verdicts = MeterProcessor(bundle).process({"readings": written}).verdicts
    assert len(list(verdicts)) == len(written)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name something to write"),
        (["--readings", "r.txt"], "must end in .csv or .parquet"),
        (["--readings", "absent/r.csv"], "there is no folder absent"),
        (["--readings", "r.csv", "--topology", "./r.csv"], "a file each"),
        (["--model", "model", "--feeders", 3], "at least 10 feeders"),
    ],
)
def test_mistakes_are_refused_before_the_long_run(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        run(*arguments)
    assert list(tmp_path.iterdir()) == []
