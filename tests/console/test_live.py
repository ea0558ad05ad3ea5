"""The console in front of a real worker."""

import asyncio
from contextlib import ExitStack
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gridwarden.cli.stack import local_worker
from gridwarden.console.backend import Backend
from gridwarden.streams.settings import Settings
from gridwarden.training.dispatch import demo
from tests.console.site import NOW, Site, news
from tests.live.service import eventually

CLOSE_TIE = {"device": "Dairy-Heath", "operation": "close", "parallel_approved": True}
OPEN_FEEDER = {"device": "Glebe-Heath", "operation": "open"}


@pytest.fixture(scope="module")
def live(servers, tmp_path_factory):
    with ExitStack() as stack:
        site = Site(stack, tmp_path_factory.mktemp("live"), **servers)
        assert site.http.get("/api/pipeline").json()["problems"] == ["No worker is running."]
        stack.enter_context(local_worker(site.settings | {"reorder_wait": 0.2}))
        grid = demo.grid_change(demo.GRID_FILE, demo.GRID_ID)[0]
        post(site, "grids", [grid.model_dump(mode="json")])
        eventually(lambda: get(site, "grids") and not get(site, "pipeline")["problems"])
        yield site


def get(site, path, **query):
    return site.http.get(f"/api/{path}", params=query).raise_for_status().json()


def post(site, path, body):
    return site.http.post(f"/api/{path}", json=body).raise_for_status().json()


def test_each_command_gets_its_own_final_assessment(live):
    def assess(**fields):
        command = {"grid_id": demo.GRID_ID, "command_id": "C-1", "time": NOW.isoformat()} | fields
        post(live, "assess?wait=0", command)
        return eventually(lambda: (a := post(live, "assess", command)).get("final") and a)

    sound = assess(steps=[CLOSE_TIE, OPEN_FEEDER])
    assert sound["verdict"] in ("safe", "risky")
    assert assess(steps=[OPEN_FEEDER, CLOSE_TIE])["verdict"] == "dangerous"
    (sheet,) = get(live, "assessments", grid_id=demo.GRID_ID)
    assert sheet["proposed_order"] == [2, 1]
    assert post(live, "assess?wait=30", {"grid_id": "unknown"})["verdict"] == "cannot_assess"


def test_the_drawing_follows_confirmed_changes(live):
    def drawn():
        grid = get(live, f"grids/{demo.GRID_ID}")
        parts = {part["name"]: part for part in grid["branches"]}
        return grid["version"], parts["Glebe-Heath"], [b["supplied"] for b in grid["buses"]]

    version, line, supplied = drawn()
    assert (line["closed"], line["marks"], all(supplied)) == ([True, True], [], True)
    assert line["loading"] > 0
    change = {"type": "device", "grid_id": demo.GRID_ID, "device": "Glebe-Heath"}
    post(live, "grids", [change | {"closed": False, "tagged": True}])
    eventually(lambda: drawn()[0] > version)
    _, line, supplied = drawn()
    assert (line["closed"], line["marks"], all(supplied)) == ([False, False], ["tagged"], False)
    post(live, "grids", [change | {"closed": True, "tagged": False}])


def test_regions_come_with_their_outline_and_risk(live):
    square = [[[0, 0], [1, 0], [1, 1], [0, 0]]]
    regions = [{"name": "Hope", "outline": square}, {"name": "Kent"}]
    post(live, "regions", [{"regions": regions, "edges": [["Hope", "Kent"]]}])
    post(live, "weather", [{"region": "Hope", "time": NOW.isoformat()}])
    hope, kent = eventually(lambda: (found := get(live, "regions")) and found[0]["risk"] and found)
    assert (hope["outline"], hope["neighbours"], kent["risk"]) == (square, ["Kent"], None)
    assert 0 < hope["risk"]["probability"] < 1


def test_readings_become_an_incident_that_can_be_acknowledged_and_is_counted(live):
    healthy = {"meter_id": "M-1", "ua": 231, "ub": 229, "uc": 230, "ia": 9, "ib": 8, "ic": 9}
    readings = [
        healthy | {"time": (NOW + timedelta(minutes=15 * (n - 16))).isoformat()} for n in range(16)
    ]
    readings[12:] = [reading | {"uc": 0, "ic": 0} for reading in readings[12:]]
    with live.events(kinds="incident") as events:
        post(live, "readings", readings)
        while (incident := news(events, 1)[0][2])["source"] != "meter":
            pass
    path = f"incidents/{incident['id']}"
    assert eventually(lambda: get(live, f"{path}/alerts")["items"])[0]["kind"] == "phase_loss"
    latest = eventually(lambda: live.http.get("/api/meters/M-1").json().get("uc"))
    assert latest == [230] * 4 + [0] * 4
    for action in "correct", "confirm":
        typo = {"action": action, "task": "meter", "label": "no such fault"}
        assert "phase_loss" in live.http.post(f"/api/{path}/actions", json=typo).json()["detail"]
    corrected = post(live, f"{path}/actions", typo | {"label": "Lost neutral"})
    assert corrected["label"] == "lost_neutral"
    post(live, f"{path}/actions", {"action": "acknowledge"})
    eventually(lambda: get(live, path)["acknowledged_by"] == "local")

    def total(name, **labels):
        families = text_string_to_metric_families(live.http.get("/metrics").text)
        samples = [each for family in families for each in family.samples if each.name == name]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    eventually(lambda: total("gridwarden_events_total", stream="readings") == 16)
    assert total("gridwarden_http_events_total", stream="readings") == 16
    assert total("gridwarden_latency_seconds_count", processor="meters") > 0
    assert total("gridwarden_model_info", model="meter") == 1


def test_a_stalled_history_is_a_problem(live):
    backend = Backend(Settings(**live.settings))

    async def problems_after(seconds):
        await backend.look_at_redis()
        await backend.redis.aclose()
        backend.status.now += seconds
        for shard in backend.status.shards:
            shard.reported = backend.status.now
        return backend.heartbeat().problems

    eventually(lambda: get(live, "pipeline")["history_lag_seconds"] < 5)
    assert "stored alerts and incidents are" in asyncio.run(problems_after(60))[0]


def test_a_decision_gets_the_learners_ruling(live):
    eventually(lambda: "cause" in [card["name"] for card in get(live, "models")])

    def roll_back(model):
        return live.http.post("/api/models/rollback", json={"model": model})

    # It has only ever had one version.
    assert eventually(lambda: (a := roll_back("cause")).status_code != 202 and a).status_code == 409
    assert roll_back("equipment/cable").status_code == 404
    assert "traceback" not in live.log.read_text()
