"""Files in any order give the batches of a sorted, clean one."""

import io
import os
import random
import sys
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.cli import loading
from gridwarden.cli.loading import open_feed
from gridwarden.cli.options import Inputs
from gridwarden.events.columns import Rejection, to_dicts
from gridwarden.streams.files import reader, sorting

START = datetime(2024, 1, 10, tzinfo=UTC)
ROWS = [
    {
        "meter_id": f"0{meter}",
        "time": START + timedelta(hours=12 * step),
        "ua": 200 + step + meter / 4,
    }
    for step in range(15)
    for meter in range(4)
]
ORDERS = {
    "by time": ROWS,
    "newest first": ROWS[::-1],
    "meter after meter": sorted(ROWS, key=lambda row: row["meter_id"]),
    "shuffled": random.Random(0).sample(ROWS, len(ROWS)),
}


@pytest.fixture(autouse=True, scope="module")
def small_buffers():
    limits = {"_RUN_ROWS": 8, "_PAGE_ROWS": 3, "_ROUND_ROWS": 5, "_MOST_RUNS": 3}
    with (
        patch.multiple(sorting, _BYTES_IN_MEMORY=1000, **limits),
        patch.object(reader, "PIECE_BYTES", 150),
        patch.object(loading, "_BULK_EVENTS", 7),
    ):
        yield


def as_csv(rows):
    """Month first, which only the later days show."""
    cells = (f"{row['meter_id']},{row['time']:%m/%d/%Y %R},{row['ua']}\n" for row in rows)
    return "meter,time,ua\n" + "".join(cells)


def totals(feed):
    counts = feed.accounts.counts["readings"]
    return counts.read, counts.rejected


def readings_of(feed):
    rows = [row for batch in feed if "readings" in batch for row in to_dicts(batch["readings"])]
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    return sorted(rows, key=lambda row: (row["time"], row["meter_id"]))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("way", ["one file", "three files", "standard input", "pipe"])
def test_any_order_gives_the_same_readings(tmp_path, monkeypatch, order, way):
    rows, paths = ORDERS[order], ["-"]
    if way == "standard input":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(as_csv(rows).encode())))
    elif way == "pipe":
        outlet, inlet = os.pipe()
        with open(inlet, "w") as pipe:
            pipe.write(as_csv(rows))
        paths = [f"/dev/fd/{outlet}"]
    else:
        paths = [str(tmp_path / name) for name in ("a" if way == "one file" else "abc")]
        for number, path in enumerate(paths):
            (tmp_path / path).write_text(as_csv(rows[number :: len(paths)]))
    with open_feed(Inputs(readings=paths, nominal_voltage=230)) as feed:
        assert readings_of(feed) == readings_of(feed) == ROWS
        assert totals(feed) == (len(ROWS), 0)
        assert sum(batch.rows for batch in feed) == feed.total
        assert len(next(iter(feed))["topology"]) == 4


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=25), min_size=1, max_size=3))
def test_rows_of_one_time_keep_the_order_of_files_and_lines(tmp_path_factory, files):
    paths, expected = [], []
    for number, days in enumerate(files):
        rows = [(day, 100 * number + line) for line, day in enumerate(days)]
        paths.append(tmp_path_factory.getbasetemp() / f"ties-{number}")
        paths[-1].write_text("time,ua\n" + "".join(f"2024-01-1{day},{ua}\n" for day, ua in rows))
        expected += rows
    with open_feed(Inputs(readings=list(map(str, paths)))) as feed:
        found = [ua for batch in feed if batch for ua in batch["readings"]["ua"].to_pylist()]
    assert found == [ua for _, ua in sorted(expected)]


def test_streams_are_cut_at_the_same_times(tmp_path):
    (tmp_path / "r").write_text(as_csv(ORDERS["shuffled"]))
    (tmp_path / "w").write_text(as_csv(ROWS[::-5]).replace("meter", "region"))
    with open_feed(Inputs(readings=[str(tmp_path / "r")], weather=[str(tmp_path / "w")])) as feed:
        times = [[t for table in b.values() for t in table["time"].to_pylist()] for b in feed if b]
    assert sum(map(len, times)) == 72
    assert len(times) > 5
    assert all(max(times[at - 1]) < min(times[at]) for at in range(1, len(times)))


def test_registers_meet_across_files_and_are_rejected_together(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    head = "meter,time,register,value\n"
    (tmp_path / "u").write_text(
        head + "M,2024-01-11,Ua,231\nM,2024-01-10,Ua,230\nM,2024-01-10,Ua,9\n"
    )
    (tmp_path / "i").write_text(head + "M,2024-01-10,Ia,5\nM,2024-01-10,1.8.0,77\n")
    (tmp_path / "wide").write_text("meter,time,ua\nN,2024-01-10,229\n")
    with open_feed(Inputs(readings=["u", "i", "wide"])) as feed:
        _, batch = feed
        batch.reject("readings", [Rejection(0, "too_late", "why")])
    assert list(to_dicts(batch["readings"].drop_columns("time"))) == [
        {"meter_id": "M", "ua": 230, "ia": 5},
        {"meter_id": "N", "ua": 229},
        {"meter_id": "M", "ua": 231},
    ]
    assert totals(feed) == (6, 4)
    told = capsys.readouterr().err
    for rejection in (
        "i, line 3: ignored",
        "u, line 4: conflict",
        "u, line 3: too",
        "i, line 2: too",
    ):
        assert rejection in told


def test_a_file_that_is_read_again_reports_each_rejection_once(tmp_path, capsys):
    (tmp_path / "r").write_text(as_csv(ROWS).replace("\n", "\n01,soon,1\n", 1))
    with open_feed(Inputs(readings=[str(tmp_path / "r")])) as feed:
        assert totals(feed) == (61, 1)
    assert capsys.readouterr().err.count("line 2: malformed") == 1
