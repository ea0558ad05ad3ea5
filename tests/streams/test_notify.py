import asyncio
import json
import logging
import secrets
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from gridwarden.cli.stack import local_redis
from gridwarden.streams import notify
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.history import CAUGHT_UP, History
from tests.agents.incidents.room import Room, cleared, meters, out

FEEDER = meters("F1")
_room = Room(FEEDER)
(BEGUN,) = _room.hear(out(FEEDER[:60]))
(GROWN,) = _room.hear(out(FEEDER))
(OVER,) = _room.hear(cleared(out(FEEDER)))
_, MINOR = _room.hear(out(FEEDER[:1], kind="bad_data", severity="low"))


@pytest.fixture(scope="module")
def redis_url():
    with local_redis() as url:
        yield url


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(notify, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(notify, "REFRESH_SECONDS", 0.2)


class Rig:
    """Targets on one loopback server, each a path that gives its `answers` and then 200."""

    def __init__(self):
        self.answers, self.heard, self.release = {}, {}, asyncio.Event()

    async def handle(self, request):
        name = request.path.split("/")[1]
        if name == "stalled":
            await self.release.wait()
        if self.answers.get(name):
            return web.Response(status=self.answers[name].pop(0), text=str(request.url))
        self.queue(name).put_nowait((request, await request.json()))
        return web.Response()

    def queue(self, name):
        return self.heard.setdefault(name, asyncio.Queue())

    async def next(self, name):
        return await asyncio.wait_for(self.queue(name).get(), 60)

    async def catch_up(self):
        offsets = "{}", json.dumps({CAUGHT_UP: 1})
        await self.history.shelves.put("incident", [], self.history.bounds("incident"), offsets)

    @asynccontextmanager
    async def notifying(self):
        task = asyncio.create_task(notify.notify(self.settings, self.redis))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])


@asynccontextmanager
async def rigged(redis_url, **targets):
    rig, app = Rig(), web.Application()
    app.router.add_post("/{path:.*}", rig.handle)
    async with Server(app, host="127.0.0.1", access_log=None) as server:
        urls = {
            kind: " ".join(f"http://ana:SECRET@127.0.0.1:{server.port}/{path}" for path in paths)
            for kind, paths in targets.items()
        }
        rig.settings = Settings(redis=redis_url, prefix=secrets.token_hex(4), incidents=urls)
        async with connect(rig.settings) as rig.redis:
            rig.history = History(rig.redis, rig.settings)
            yield rig
        rig.release.set()


def test_a_webhook_hears_what_matters_through_failures_and_beside_a_stalled_one(redis_url, caplog):
    async def scenario():
        async with rigged(redis_url, webhooks=["stalled", "flaky/SECRET?key=SECRET"]) as rig:
            rig.answers["flaky"] = [503, 429, 302, 401]
            await rig.catch_up()
            await rig.history.add([MINOR, BEGUN])
            async with rig.notifying():
                request, body = await rig.next("flaky")
                assert body == BEGUN.model_dump(mode="json")
                assert request.headers["ce-id"] == f"{BEGUN.id}-1"
                assert request.headers["authorization"].startswith("Basic ")
                await rig.history.add([GROWN])
                await asyncio.sleep(0.3)
            async with rig.notifying():
                await rig.history.add([OVER])
                assert (await rig.next("flaky"))[1]["state"] == "returned"
            assert "SECRET" not in repr(rig.settings) + rig.settings.incidents.model_dump_json()

    caplog.set_level(logging.DEBUG)
    asyncio.run(scenario())
    said = "\n".join(r.getMessage() for r in caplog.records if not r.name.startswith("aiohttp"))
    assert "Cannot notify Webhook 2 (status 503)" in said
    assert "SECRET" not in said


def test_a_refused_notification_does_not_block_the_next(redis_url):
    async def scenario():
        async with rigged(redis_url, webhooks=["picky"]) as rig, rig.notifying():
            rig.answers["picky"] = [400]
            await rig.history.add([BEGUN.model_copy(update={"id": n}) for n in ("a", "b")])
            await rig.catch_up()
            assert (await rig.next("picky"))[1]["id"] in ("a", "b")

    asyncio.run(scenario())


def test_a_rebuild_of_the_history_pages_nobody_about_the_past(redis_url):
    async def scenario():
        async with rigged(redis_url, webhooks=["hook"]) as rig, rig.notifying():
            await rig.history.add([BEGUN])
            await asyncio.sleep(0.3)
            await rig.history.add([OVER, BEGUN.model_copy(update={"id": "open"})])
            await rig.catch_up()
            assert (await rig.next("hook"))[1]["id"] == "open"
            await asyncio.sleep(0.3)
            assert rig.queue("hook").empty()

    asyncio.run(scenario())


def test_alertmanager_is_refreshed_until_the_incident_resolves(redis_url):
    def firing(alert):
        assert alert["startsAt"] <= alert["endsAt"]
        return datetime.fromisoformat(alert["endsAt"]) > datetime.now(UTC)

    async def until_one_resolves(rig):
        while all(map(firing, alerts := (await rig.next("am"))[1])):
            pass
        return [(alert["labels"]["severity"], firing(alert)) for alert in alerts]

    async def scenario():
        async with rigged(redis_url, alertmanagers=["am/"]) as rig, rig.notifying():
            rig.answers["am"] = [500]
            await rig.catch_up()
            await rig.history.add([MINOR, BEGUN.model_copy(update={"priority": "high"})])
            for _ in range(4):
                request, (alert,) = await rig.next("am")
                assert (request.path, firing(alert)) == ("/am/api/v2/alerts", True)
            assert alert["annotations"]["summary"] == BEGUN.title
            await rig.history.add([GROWN])
            assert await until_one_resolves(rig) == [("high", False), ("critical", True)]
            await rig.history.add([OVER])
            assert await until_one_resolves(rig) == [("critical", False)]

    asyncio.run(scenario())
