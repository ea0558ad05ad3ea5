"""The whole service on one machine, with a simulated utility."""

import itertools
import os
import signal
import sys
import time
import webbrowser
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from threading import Thread
from typing import Any

from redis import Redis

from gridwarden.cli.printing import show_live, tell
from gridwarden.cli.stack import local_console, local_redis, local_worker, mock_kafka, wait_until
from gridwarden.events.errors import GridwardenError
from gridwarden.streams import Client
from gridwarden.streams.settings import load_settings
from gridwarden.streams.store.leases import owners_key
from gridwarden.training.story import METERS, REGIONS, Story

# The simulated meters report each second, and a settings file's pagers must not hear of them.
_SIMULATED_INCIDENTS = {"window": 10, "webhooks": [], "alertmanagers": []}


def run_demo(duration: float, traffic: bool, port: int | None, browser: bool) -> None:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    tell("Starting a broker, Redis, a worker and the console. A first start compiles the kernels.")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        kafka, redis = stack.enter_context(mock_kafka()), stack.enter_context(local_redis())
        settings: dict[str, Any] = {"kafka": kafka, "redis": redis, "log_level": "warning"}
        settings |= {"incidents": _SIMULATED_INCIDENTS} if traffic else {}
        worker = stack.enter_context(local_worker(settings))
        console = stack.enter_context(local_console(settings, port))
        store, owners = (
            stack.enter_context(Redis.from_url(redis)),
            owners_key(load_settings().prefix),
        )
        wait_until(lambda: store.exists(owners), worker, "the worker")
        client = stack.enter_context(Client(kafka))
        alerts = client.subscribe(from_start=True)

        print(f"export GRIDWARDEN_KAFKA={kafka}\nexport GRIDWARDEN_REDIS={redis}", flush=True)
        tell("Paste those lines into another terminal to publish and subscribe. Ctrl-C stops.")
        tell(f"The control room is at {console}")
        if traffic:
            tell(f"Simulating {METERS} meters, {len(REGIONS)} regions and a grid, in real time.")
        if browser and _at_a_desktop():
            Thread(target=webbrowser.open, args=[console], daemon=True).start()
        printer = Thread(target=show_live, args=[alerts], daemon=True)
        printer.start()
        stack.callback(printer.join, 5)
        stack.callback(client.close)

        story, end = Story(), time.monotonic() + duration
        for second in itertools.count():
            began = time.monotonic()
            if began >= end or not printer.is_alive():
                break
            if worker.poll() is not None:
                raise GridwardenError(f"the worker stopped with status {worker.returncode}")
            for stream, events in story.second(second, datetime.now(UTC)) if traffic else ():
                client.publish(stream, events)
            time.sleep(max(min(began + 1, end) - time.monotonic(), 0))


def _at_a_desktop() -> bool:
    """Without a display, a text browser would take over the terminal."""
    display = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(display) and sys.stdout.isatty()
