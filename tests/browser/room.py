"""A control room as an operator meets it: real processes, reached by Kafka and the browser."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect
from redis import Redis

from gridwarden.cli.stack import free_port, local_console, local_worker, wait_until
from gridwarden.events.incidents import Incident, Location
from gridwarden.streams import Client
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.history import History
from gridwarden.streams.store.leases import owners_key

TOKENS = {
    role: f"{role}-token-of-the-browser-tests" for role in ("operator", "viewer", "publisher")
}


def now():
    return datetime.now(UTC)


def row(page, text):
    return page.locator("a.row", has_text=text)


def incident(number, priority, level="meter"):
    onset = now() - timedelta(seconds=number)
    return Incident(
        id=f"{number:032x}",
        revision=1,
        time=onset,
        title=f"Trouble at M-{number}",
        source="meter",
        kind="leakage",
        priority=priority,
        state="unacknowledged",
        active=True,
        onset=onset,
        last_onset=onset,
        location=Location(level=level, name=f"M-{number}"),
        affected=1,
        still_affected=1,
    )


class Room:
    def __init__(self, stack, settings):
        self._stack, self._settings, self._port = stack, settings, free_port()
        self._console = stack.enter_context(ExitStack())
        self.publish = stack.enter_context(Client(**settings)).publish

    def start_worker(self):
        """Returns once it serves, which after a fresh install means compiling."""
        worker = self._stack.enter_context(local_worker(self._settings))
        with Redis.from_url(self._settings["redis"]) as redis:
            owners = owners_key(self._settings["prefix"])
            wait_until(lambda: redis.exists(owners), worker, "the worker")

    def start_console(self, **console):
        settings = self._settings | {"console": console}
        self.url = self._console.enter_context(local_console(settings, self._port))

    def stop_console(self):
        self._console.close()

    def sign_in(self, page, role="operator", view="incidents"):
        page.goto(f"{self.url}/#/{view}")
        page.get_by_label("Access token").fill(TOKENS[role])
        page.keyboard.press("Enter")
        expect(page.locator(".freshness")).to_have_text("Live")

    def trip(self, feeder, meters=12):
        """Cut off a feeder of its own region, and report the fault."""
        time, region = now(), f"{feeder} region"
        places = {f"{feeder}/M-{at}": f"{feeder}/T-{at % 3}" for at in range(meters)}
        shared = {"feeder": feeder, "region": region, "nominal_voltage": 230}
        self.publish("topology", {"type": "regions", "regions": [{"name": region}]})
        self.publish(
            "topology", [{"meter_id": m, "transformer": t, **shared} for m, t in places.items()]
        )
        readings = [
            {"meter_id": meter, "time": time - timedelta(seconds=ago)}
            | dict.fromkeys(("ua", "ub", "uc"), 230 * bool(ago))
            | dict.fromkeys(("ia", "ib", "ic"), 5 * bool(ago))
            for ago in range(4, -1, -1)
            for meter in places
        ]
        self.publish("readings", readings)
        self.publish("faults", {"fault_id": f"F-{feeder}", "time": time, "region": region})

    def store(self, items):
        async def add():
            settings = Settings(**self._settings)
            async with connect(settings) as redis:
                await History(redis, settings).add(items)

        # Playwright already runs an event loop in this thread.
        with ThreadPoolExecutor() as pool:
            pool.submit(asyncio.run, add()).result()
