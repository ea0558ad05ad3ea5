from datetime import datetime

import pytest

from benchmarks.meters import Feed
from benchmarks.peers.__main__ import check
from benchmarks.peers.rig import Script
from benchmarks.peers.rows import RowProcessor
from gridwarden.agents.meters.processor import MeterProcessor
from gridwarden.models.bundle import load_pretrained

ALERT = {"id": "1", "kind": "leakage", "state": "raised", "subject": "M-1", "time": "08:00"}


def test_the_rows_hold_all_that_a_peer_must_remember():
    feed, rows = Feed(meters=60, seed=0, fault_share=0.3), {}
    registry, ours = feed.utility.registry(), MeterProcessor(load_pretrained("meter"))
    ours.process({"topology": registry})
    states = set()
    for readings in feed.bursts(60 * 40, 70):
        meters = readings["meter_id"].unique().to_pylist()
        after, alerts = RowProcessor(registry).advance(meters, [*map(rows.get, meters)], readings)
        rows.update(zip(meters, after, strict=True))
        assert alerts == ours.process({"readings": readings}).alerts
        states |= {alert.state for alert in alerts}
    assert states >= {"raised", "cleared"}


def test_an_alert_is_traced_to_its_reading():
    script = Script(meters=50, steps=3, seed=0, fault_share=0)
    readings = script.records.take([140, 3, 77]).to_pylist()
    alerts = [{"subject": r["meter_id"], "time": datetime.isoformat(r["time"])} for r in readings]
    assert script.positions(alerts).tolist() == [140, 3, 77]


@pytest.mark.parametrize(
    "theirs", [[], [ALERT, ALERT], *([ALERT | {field: "other"}] for field in ALERT)]
)
def test_any_difference_in_alerts_ends_the_benchmark(theirs):
    check("quix", [ALERT], [ALERT])
    with pytest.raises(SystemExit, match="quix"):
        check("quix", theirs, [ALERT])
