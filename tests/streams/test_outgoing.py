import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gridwarden.events.errors import InputError
from gridwarden.streams.outgoing import as_json, checked_tables
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import EQUIPMENT, READINGS, TOPOLOGY
from tests.builders import START

SAMPLE = {"event_id": "E-1", "asset_id": "T-1", "time": START}


def sent(stream, events):
    return [json.loads(v) for each in checked_tables(stream, events) for _, v in as_json(*each)]


@pytest.mark.parametrize(
    "events",
    [
        SAMPLE | {"attributes": {"h2": np.int64(18), "ch4": np.float32(2.1), "ok": np.True_}},
        pd.DataFrame([SAMPLE | {"h2": 18.0, "ch4": 2.1, "ok": True, "c2h2": np.nan}]),
        pd.DataFrame([SAMPLE | {"attributes": {"h2": 18, "ch4": 2.1}, "ok": True}]),
    ],
)
def test_attributes_arrive_however_they_are_given(events):
    assert sent(EQUIPMENT, events)[0]["attributes"] == {"h2": "18", "ch4": "2.1", "ok": "true"}


@pytest.mark.parametrize(
    ("stream", "columns", "message"),
    [
        (TOPOLOGY, {"meter_id": ["a"], "nominal_volts": [230]}, "nominal_volts"),
        (READINGS, {"meter_id": ["a", "b"], "time": START, "ua": [1, "x"]}, "column ua"),
    ],
)
def test_a_faulty_data_frame_is_refused(stream, columns, message):
    with pytest.raises(InputError, match=message):
        sent(stream, pd.DataFrame(columns))


def test_topology_takes_changes_of_every_type():
    changes = [{"meter_id": "M-1"}, {"type": "regions", "regions": [{"name": "Hope"}]}]
    assert [change["type"] for change in sent(TOPOLOGY, changes)] == ["meter", "regions"]


def test_the_manual_lists_exactly_the_settings():
    manual = (Path(__file__).parents[2] / "docs" / "running.md").read_text()
    rows = manual.partition("## Settings")[2].splitlines()
    assert {row.split("`")[1] for row in rows if row.startswith("| `")} == {*Settings.model_fields}
