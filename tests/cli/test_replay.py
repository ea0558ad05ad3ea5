import csv
import io
import json
import os
import pty
import subprocess
import sys
from contextlib import chdir
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gridwarden.agents.replay import replay
from gridwarden.cli.accounts import Accounts
from gridwarden.cli.app import main
from gridwarden.cli.loading import open_feed
from gridwarden.cli.options import Inputs
from gridwarden.streams.settings import Settings
from gridwarden.training.dispatch.demo import GRID_FILE
from tests.builders import PHASE_LOST, START, STEP, as_json, healthy, reading, series, volts

GRIDWARDEN = [sys.executable, "-m", "gridwarden.cli"]


def run(*arguments, input=b"", cwd=".", env=()):
    """The command in this process, which has already imported and compiled what it needs."""
    streams = {name: io.TextIOWrapper(io.BytesIO(), "utf-8") for name in ("stdout", "stderr")}
    argv, stdin = ["gridwarden", *map(str, arguments)], io.TextIOWrapper(io.BytesIO(input))
    with (
        patch.multiple(sys, argv=argv, stdin=stdin, **streams),
        patch.dict(os.environ, env),
        chdir(cwd),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    written = (stream.detach().getvalue() for stream in streams.values())
    return subprocess.CompletedProcess(argv, ended.value.code, *written)


def lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.parametrize("options", [["--nominal-voltage", 240], []])
def test_the_real_transformer_has_its_two_episodes_and_no_false_ones(public_data, options):
    file = public_data / "transformer-telemetry" / "readings.csv"
    alerts = lines(run("replay", "--readings", file, *options))
    assert [(a["kind"], a["state"], a["time"]) for a in alerts if a["kind"] != "undervoltage"] == [
        ("supply_loss", "raised", "2019-07-01T11:37:00Z"),
        ("supply_loss", "cleared", "2019-07-01T14:51:00Z"),
        ("phase_loss", "raised", "2019-07-16T06:30:00Z"),
        ("phase_loss", "cleared", "2019-07-16T07:55:00Z"),
    ]
    assert alerts[0]["evidence"]["nominal_voltage_assumed"] == (not options)


def test_the_publishers_own_file_replays_with_no_options(public_data):
    file = public_data / "transformer-telemetry" / "CurrentVoltage.csv"
    result = run("replay", "--readings", file)
    raised = [(a["kind"], a["time"][:16]) for a in lines(result) if a["state"] == "raised"]
    # Its very first row, two days before the next, is all zeros.
    assert [each for each in raised if each[0] != "undervoltage" and each[1] > "2019-06-26"] == [
        ("supply_loss", "2019-07-01T11:37"),
        ("phase_loss", "2019-07-16T06:20"),
    ]
    assert f"readings: {len(file.read_text().splitlines()) - 1:,} read" in result.stderr.decode()


def test_every_row_is_accounted_for_in_any_order(tmp_path):
    rows = [
        *series({}, PHASE_LOST, {})[::-1],
        reading(0),
        reading(0, ua=1),
        reading(0, time="soon"),
    ]
    result = run("replay", "--readings", write_csv(tmp_path / "export.csv", rows))
    assert [alert["state"] for alert in lines(result)] == ["raised", "cleared"]
    told = result.stderr.decode()
    assert "export.csv, line 6: conflict" in told
    assert "export.csv, line 7: malformed" in told
    assert "readings: 6 read, 3 used, 1 repeated, 2 rejected (1 malformed, 1 conflict)" in told


def test_a_terminal_gets_the_first_rejections_of_each_kind_and_a_file_gets_all(capsys):
    for on_terminal, shown in ((True, 5), (False, 40)):
        accounts = Accounts()
        with patch.object(sys.stderr, "isatty", return_value=on_terminal):
            for line, reason in enumerate(["conflict"] * 40 + ["malformed"]):
                accounts.reject("readings", "r.csv", f"line {line}", reason, "why")
        told = capsys.readouterr().err
        assert (told.count(": conflict: why"), told.count("2> rejected.txt")) == (
            shown,
            on_terminal,
        )
        assert "r.csv, line 40: malformed: why" in told
        assert accounts.counts["readings"].losses() == "41 rejected (40 conflict, 1 malformed)"


@pytest.mark.parametrize("zone", ["+01:00", "Europe/Berlin"])
def test_a_range_narrows_files(tmp_path, zone):
    file = write_csv(tmp_path / "r.csv", series(PHASE_LOST, {}, {}, PHASE_LOST, {}, {}))
    since, until = (f"{START + n * STEP + timedelta(hours=1):%FT%R}" for n in (2, 4))
    result = run(
        "replay", "--readings", file, "--since", since, "--until", until, "--timezone", zone
    )
    assert [datetime.fromisoformat(alert["time"]) for alert in lines(result)] == [START + 3 * STEP]
    assert b"2 read, 2 used, 0 repeated, 0 rejected; 4 more outside the range" in result.stderr


def test_a_recording_of_format_1_replays():
    """Released recordings must open in every later version, so never write this one anew."""
    result = run("replay", "--recording", Path(__file__).with_name("recording-format-1"))
    alerts = {(a["subject"], a["kind"], a["time"]) for a in lines(result) if a["state"] == "raised"}
    assert alerts >= {
        ("M-1", "phase_loss", "2026-03-02T08:30:00Z"),
        ("M-2", "overvoltage", "2026-03-02T08:15:00Z"),
    }
    told = result.stderr.decode()
    assert "readings: 8 read, 6 used, 0 repeated, 2 rejected (1 malformed, 1 conflict)" in told
    for stream in ("topology", "regions", "faults", "weather", "equipment", "grids", "commands"):
        assert f"{stream}: 1 read, 1 used" in told
    assert "not kept" not in told


def test_verdicts_from_standard_input():
    given = b"\n".join(map(as_json, series({}, PHASE_LOST)))
    verdicts = lines(run("replay", "--readings", "-", "--verdicts", input=given))
    assert [verdict["label"] for verdict in verdicts] == ["normal", "phase_loss"]


def test_a_topology_file_outranks_the_options(tmp_path):
    rows = [row for meter in "AB" for row in series(*[volts(120)] * 2, meter=meter)]
    registry = write_csv(tmp_path / "meters.csv", [{"meter_id": "A", "nominal_voltage": 120}])
    files = ["--readings", write_csv(tmp_path / "readings.csv", rows), "--topology", registry]
    (alert,) = lines(run("replay", *files, "--nominal-voltage", 230))
    assert (alert["subject"], alert["kind"]) == ("B", "undervoltage")


def test_a_terminal_gets_a_table_in_which_ids_stay_text(tmp_path):
    file = write_csv(tmp_path / "r.csv", series({}, PHASE_LOST, meter="[red]x\x1b[2J:smile:"))
    screen, terminal = pty.openpty()
    subprocess.run([*GRIDWARDEN, "replay", "--readings", file], stdout=terminal, check=True)
    shown = os.read(screen, 10_000).decode()
    assert "Severity" in shown
    assert r"[red]x\x1b[2J:smile:" in shown


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([], {}, "name a file"),
        (["--readings", "absent.csv"], {}, "absent.csv"),
        (["--readings", "empty.csv"], {}, "empty.csv"),
        (["--readings", "r.csv", "--nominal-voltage", "0"], {}, "nominal_voltage"),
        (["--readings", "r.csv", "--wiring", "star"], {}, "four_wire"),
        (["--readings", "r.csv", "--since", "2036-01-01"], {}, "no events in the range"),
        (["--readings", "r.csv", "--recording", "."], {}, "only --labels"),
        (["--readings", "r.parquet", "--output", "r.parquet"], {}, "would overwrite"),
        (["--recording", "."], {}, "not a recording"),
        (["--readings", "r.csv", "--map", "ua"], {}, "COLUMN=FIELD"),
        (["--readings", "r.csv", "--model", "."], {}, "model.json"),
        (["--readings", "r.csv"], {"GRIDWARDEN_LATENESS": "long"}, "lateness"),
        (["--readings", "r.csv"], {"GRIDWARDEN_CONFIG": "r.csv"}, "not valid TOML"),
    ],
)
def test_unusable_input_exits_2_with_one_line(tmp_path, arguments, variables, message):
    write_csv(tmp_path / "r.csv", series(*healthy(2)))
    (tmp_path / "empty.csv").write_text("time,ua\n")
    result = run("replay", *arguments, cwd=tmp_path, env=os.environ | variables)
    assert (result.returncode, result.stdout) == (2, b"")
    assert message in result.stderr.decode().splitlines()[-1]


@pytest.mark.parametrize(("earthed", "verdict"), [(True, "dangerous"), (False, "safe")])
def test_flags_in_files_reach_the_interlocks(tmp_path, earthed, verdict):
    tie = {"grid_id": "north", "device": "Dairy-Heath"}
    change = {"type": "device", **tie, "earthed": earthed}
    (tmp_path / "changes.jsonl").write_bytes(as_json({"meter_id": "M"}) + b"\n" + as_json(change))
    close = {"command_id": "C-1", **tie, "time": START, "operation": "close"}
    rows = [close | {"parallel_approved": "TRUE"}, close | {"parallel_approved": "perhaps"}]
    files = ["--topology", "changes.jsonl", "--commands", write_csv(tmp_path / "c.csv", rows)]
    result = run("replay", "--grid", GRID_FILE, *files, "--verdicts", cwd=tmp_path)
    assert lines(result)[-1]["verdict"] == verdict
    assert b"line 3: malformed: parallel_approved" in result.stderr


def test_samples_without_assets_or_times_are_judged_each_alone(tmp_path):
    healthy_oil = {"H2": 12, "CH4": 5, "C2H6": 2.5, "C2H4": 1.5, "C2H2": 0}
    arcing = {"H2": 270, "CH4": 65, "C2H6": 14, "C2H4": 110, "C2H2": 150}
    file = write_csv(tmp_path / "lab.csv", [healthy_oil, arcing])
    first, second = lines(run("replay", "--equipment", file, "--verdicts"))
    assert "discharge" in second["label"]
    (alert,) = lines(run("replay", "--equipment", file))
    assert alert["subject"] == second["subject"] != first["subject"]


def test_a_meter_model_trained_on_a_users_labels_is_served(tmp_path):
    rows = [
        reading(step, f"M-{meter}", **(PHASE_LOST if lost else volts(228 + step % 5)))
        | {"finding": "phase_loss" if lost else "normal"}
        for step in range(40)
        for meter in range(6)
        for lost in [(step + meter) % 10 == 9]
    ]
    file = write_csv(tmp_path / "labelled.csv", rows)
    trained = run("train", "meter", file, "--label", "finding", "--json", cwd=tmp_path)
    assert lines(trained)[0]["metrics"]["accuracy"] == 1
    options = ["--readings", file, "--model", tmp_path / "meter-model", "--verdicts"]
    verdicts = lines(run("replay", *options))
    assert [verdict["label"] for verdict in verdicts] == [row["finding"] for row in rows]
    assert verdicts[0]["model"]["version"] == lines(trained)[0]["version"]


@pytest.mark.parametrize("wanted", [[], ["--verdicts"], ["--incidents"]])
def test_parquet_holds_what_would_have_been_printed(tmp_path, wanted):
    file = write_csv(tmp_path / "r.csv", series({}, PHASE_LOST, {}))
    printed = lines(run("replay", "--readings", file, *wanted))
    assert not lines(run("replay", "--readings", file, *wanted, "--output", tmp_path / "o.parquet"))
    rows = pq.read_table(tmp_path / "o.parquet").to_pylist()
    assert [row["time"] for row in rows] == [datetime.fromisoformat(p["time"]) for p in printed]
    nested = "location" if wanted == ["--incidents"] else "evidence"
    assert [json.loads(row[nested]) for row in rows] == [each[nested] for each in printed] != []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["o.parquet", "r.csv"]


def test_a_terminal_gets_progress_while_a_pipe_gets_only_results(tmp_path):
    file = write_csv(tmp_path / "r.csv", series({}, PHASE_LOST))
    screen, terminal = pty.openpty()
    command = [*GRIDWARDEN, "replay", "--readings", file, "--speed", "1500"]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    assert [alert["kind"] for alert in lines(result)] == ["phase_loss"]
    assert b"Replaying" in os.read(screen, 100_000)


def test_readings_load_nothing_that_they_do_not_need(tmp_path):
    file = write_csv(tmp_path / "r.csv", series({}, PHASE_LOST))
    command = [sys.executable, "-X", "importtime", *GRIDWARDEN[1:], "replay", "--readings", file]
    result = subprocess.run(command, capture_output=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert "gridwarden.agents.meters.processor" in loaded
    heavy = {"sklearn", "river", "redis", "confluent_kafka", "aiokafka", "faust"}
    assert not loaded & (heavy | {"gridwarden.grid", "gridwarden.agents.regions"})


def test_what_is_learned_serves_later_events_and_can_be_saved(tmp_path):
    """At this utility, large faults come from animals and small ones from equipment."""
    faults, labels = [], []
    for n in range(400):
        time, large = START + n * 16 * STEP, n % 3 == 0
        faults.append(
            {"fault_id": f"F-{n}", "time": time, "region": "R", "customers": 2000 if large else 1}
        )
        found = {"task": "cause", "event_id": f"F-{n}", "time": time + STEP}
        labels.append(found | {"label": "bird_animal" if large else "equipment"})
    labels += [labels[0] | {"event_id": "F-unknown"}, labels[0] | {"task": "meter"}]
    files = ["--faults", write_csv(tmp_path / "f.csv", faults), "--verdicts"]
    given = ["--labels", write_csv(tmp_path / "l.csv", labels)]

    def right(result):
        pairs = list(zip(lines(result), labels, strict=False))[-90:]
        return sum(verdict["label"] == label["label"] for verdict, label in pairs)

    learning = run("replay", *files, *given, "--learn", "--save-models", tmp_path / "models")
    assert right(run("replay", *files, *given)) < 70
    assert (
        right(learning) == right(run("replay", *files, "--model", tmp_path / "models/cause")) == 90
    )
    assert b"l.csv, line 402: unknown_event" in learning.stderr
    assert b"labels: 402 read, 400 used, 0 repeated, 2 rejected" in learning.stderr


def test_a_change_does_not_reach_back_to_a_sheet_that_was_replaced(tmp_path):
    tie = {"device": "Dairy-Heath", "operation": "close", "parallel_approved": True}
    tap = {"device": "East transformer", "operation": "tap", "tap": -1}
    named = [("S-1", 0, tie), ("S-2", 0, tie), ("S-1", 1, tap)]
    sheets = [
        {"command_id": name, "grid_id": "g", "time": START + at * STEP, "steps": [step]}
        for name, at, step in named
    ]
    tag = {"type": "device", "grid_id": "g", "time": START + 2 * STEP, "tagged": True}
    changes = [tag | {"device": device} for device in ("Dairy-Heath", "no such device")]
    for name, rows in (("sheets.jsonl", sheets), ("changes.jsonl", changes)):
        (tmp_path / name).write_bytes(b"\n".join(map(as_json, rows)))
    files = ["--grid", GRID_FILE, "--commands", "sheets.jsonl", "--topology", "changes.jsonl"]
    result = run(
        "replay",
        *files,
        cwd=tmp_path,
        env=os.environ | {"GRIDWARDEN_DISPATCH__STALE_AFTER": "PT9H"},
    )
    assert [(a["subject"], a["kind"]) for a in lines(result)] == [("S-2", "verdict_worsened")]
    assert b"changes.jsonl, line 2: unusable_change" in result.stderr

    verdicts = lines(run("replay", *files, "--verdicts", cwd=tmp_path))
    assert [each["time"] for each in verdicts] == sorted(each["time"] for each in verdicts)

    with (
        chdir(tmp_path),
        open_feed(
            Inputs(grid=[str(GRID_FILE)], commands=["sheets.jsonl"], topology=["changes.jsonl"])
        ) as feed,
    ):
        sent = [(name, table) for batch in feed for name, table in batch.items()]
    assert [name for name, _ in sent] == ["grids", "commands", "grids"], "as `publish` sends them"
    whole = {name: pa.concat_tables(t for n, t in sent if n == name) for name, _ in sent}
    found = replay(whole, Settings(dispatch={"stale_after": "PT9H"}))
    assert [alert.subject for results in found for alert in results.alerts] == ["S-2"]
