import asyncio
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gridwarden.events.incidents import Action
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.history import AlertQuery, DeadLetterQuery, History, IncidentQuery
from tests.agents.incidents.room import meters
from tests.builders import DEAD, START, STEP, reading
from tests.live.service import eventually

LARGE, BESIDE, SPARED = meters("F1", range(100), 50), meters("F2"), meters("F3")


@pytest.fixture
def webhook():
    """Its URL, and the locations and states that it has been told."""
    heard = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            incident = json.loads(self.rfile.read(int(self.headers["content-length"])))
            heard.add((incident["location"]["name"], incident["state"]))
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/SECRET", heard
        server.shutdown()


def test_trips_become_incidents_that_outlast_a_wipe_and_clear(webhook, service):
    def publish(step, subjects, **values):
        service.client.publish("readings", [reading(step, m.meter_id, **values) for m in subjects])

    def ask(question):
        async def asking():
            settings = Settings(**service.settings)
            async with connect(settings) as redis:
                return await question(History(redis, settings))

        return asyncio.run(asking())

    def shown():
        page = ask(lambda history: history.incidents(IncidentQuery()))
        return {each.location.name: each for each in page.items}

    def stand(**expected):
        eventually(lambda: {n: (i.affected, i.state) for n, i in shown().items()} == expected)

    url, notified = webhook
    for _ in range(2):
        service.start_worker(incidents={"webhooks": [url]})
    service.client.publish(
        "topology", [m.model_copy(update={"nominal_voltage": 230}) for m in LARGE + BESIDE + SPARED]
    )
    publish(0, LARGE + BESIDE + SPARED)
    service.client.publish("faults", {"fault_id": "X-1", "region": "North", "time": START + STEP})
    publish(1, SPARED)
    publish(1, LARGE + BESIDE, **DEAD)
    stand(F1=(5000, "unacknowledged"), F2=(200, "unacknowledged"))
    trip = eventually(lambda: shown()["F1"].cause and shown()["F1"])
    assert (trip.location.level, trip.cause.fault_id) == ("feeder", "X-1")

    by = {"time": datetime.now(UTC), "by": "ana", "action": "acknowledge"}
    actions = [Action(id="A", incident_id=trip.id, **by), Action(id="B", incident_id="?", **by)]
    service.client.publish("actions", actions * 2)
    stand(F1=(5000, "acknowledged"), F2=(200, "unacknowledged"))
    letters = eventually(lambda: ask(lambda h: h.dead_letters(DeadLetterQuery())).items)
    assert letters[0].reason == "unknown_incident"

    before = shown()
    service.redis.delete(*service.redis.keys(f"*{service.prefix}*"))
    eventually(lambda: shown() == before)
    publish(2, LARGE + BESIDE + SPARED)
    stand(F1=(5000, "closed"), F2=(200, "returned"))
    eventually(lambda: ask(History.sizes)["alert"] == 2 * 5200 + 1)
    query = AlertQuery(incident=before["F2"].id, limit=1000)
    assert len(ask(lambda history: history.alerts(query)).items) == 400
    revisions = list(service.client.incidents(from_start=True, timeout=2))
    assert {each.id for each in revisions} == {each.id for each in before.values()}
    assert len({(each.id, each.revision) for each in revisions}) == len(revisions)
    assert len(shown()["F1"].log) == 1
    eventually(lambda: notified >= {("F1", "unacknowledged"), ("F1", "closed"), ("F2", "returned")})
    assert "SECRET" not in service.log.read_text()
    assert "Traceback" not in service.log.read_text()
