"""The whole service on one machine, and the simulated utility that it watches."""

import itertools
import math
import os
import re
import shlex
import signal
import sys
import tempfile
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Thread
from typing import Any

from redis import Redis

from gridwarden.cli.printing import show_live, tell
from gridwarden.cli.stack import local_console, local_redis, local_worker, mock_kafka, wait_until
from gridwarden.events.console import Console
from gridwarden.events.errors import GridwardenError
from gridwarden.events.incidents import Incidents
from gridwarden.streams import Client
from gridwarden.streams.settings import Settings, load_settings
from gridwarden.streams.store.leases import owners_key
from gridwarden.training.story import METERS, REGIONS, Story

# How events are judged. Every other setting describes a deployment, which the demo is not.
_JUDGING = {"models", "timezone", "lateness", "meters", "dispatch", "learning"}
# The simulated meters report each second.
_SIMULATED_INCIDENTS = {"window": 10}
_SIMULATING = f"Simulating {METERS} meters, {len(REGIONS)} regions and a grid, in real time."


def run_demo(duration: float, traffic: bool, port: int | None, browser: bool) -> None:
    settings = _judging_settings() | ({"incidents": _SIMULATED_INCIDENTS} if traffic else {})
    tell("Starting a broker, Redis, a worker and the console. A first start compiles the kernels.")
    with _until_stopped(), ExitStack() as stack:
        lines = stack.enter_context(_without_own_settings())
        kafka, redis = stack.enter_context(mock_kafka()), stack.enter_context(local_redis())
        settings |= {"kafka": kafka, "redis": redis, "log_level": "warning"}
        worker = stack.enter_context(local_worker(settings))
        console = stack.enter_context(local_console(settings, port))
        store, owners = (
            stack.enter_context(Redis.from_url(redis)),
            owners_key(load_settings().prefix),
        )
        wait_until(lambda: store.exists(owners), worker, "the worker")
        client = stack.enter_context(Client(kafka))
        alerts = client.subscribe(from_start=True)

        lines += [f"export GRIDWARDEN_KAFKA={kafka}", f"export GRIDWARDEN_REDIS={redis}"]
        print(*lines, sep="\n", flush=True)
        tell("Paste those lines into another terminal to publish and subscribe. Ctrl-C stops.")
        tell(f"The control room is at {console}")
        if traffic:
            tell(_SIMULATING)
        if browser and _at_a_desktop():
            Thread(target=webbrowser.open, args=[console], daemon=True).start()
        printer = Thread(target=show_live, args=[alerts], daemon=True)
        printer.start()
        stack.callback(printer.join, 5)
        stack.callback(client.close)

        for _ in _play_story(client, duration) if traffic else _seconds(duration):
            if not printer.is_alive():
                break
            if worker.poll() is not None:
                raise GridwardenError(f"the worker stopped with status {worker.returncode}")


def run_traffic(kafka: str, prefix: str | None, duration: float) -> None:
    with _until_stopped(), Client(kafka, prefix=prefix) as client:
        tell(_SIMULATING)
        for _ in _play_story(client, duration):
            pass


def _play_story(client: Client, duration: float) -> Iterator[int]:
    """Publish the story in real time, and yield after each second's events."""
    story = Story()
    for second in _seconds(duration):
        for stream, events in story.second(second, datetime.now(UTC)):
            client.publish(stream, events)
        yield second


def _seconds(duration: float) -> Iterator[int]:
    """Count seconds until the end or a signal. Only a second signal cuts one short.

    An interrupt inside a producer's `flush` would surface as a SystemError.
    """
    end = time.monotonic() + duration

    def finish(*_: object) -> None:
        nonlocal end
        end = -math.inf
        _on_stop(signal.default_int_handler)

    _on_stop(finish)
    for second in itertools.count():
        if (began := time.monotonic()) >= end:
            return
        yield second
        time.sleep(max(min(began + 1, end) - time.monotonic(), 0))


def _on_stop(handler: Callable[..., object]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, handler)


def _until_stopped() -> suppress:
    _on_stop(signal.default_int_handler)
    return suppress(KeyboardInterrupt)


def _judging_settings() -> dict[str, Any]:
    # A settings file often names users whose secrets only production's variables hold.
    own = load_settings(
        kafka_username="", kafka_password="", console=Console(), incidents=Incidents()
    )
    settings = own.model_dump(mode="json", include=_JUDGING, exclude_defaults=True)
    return settings | {"models": ",".join(own.models)}


@contextmanager
def _without_own_settings() -> Iterator[list[str]]:
    """Hide the user's settings from this process and its children, for good.

    Yields the lines that do the same for a shell, if it has any.
    """
    settings = re.compile(rf"GRIDWARDEN_(config|{'|'.join(Settings.model_fields)})(__.+)?", re.I)
    variables = sorted(filter(settings.fullmatch, os.environ))
    for name in variables:
        del os.environ[name]
    with tempfile.NamedTemporaryFile(prefix="gridwarden-demo-", suffix=".toml") as empty:
        os.environ["GRIDWARDEN_CONFIG"] = empty.name
        lines = [shlex.join(["unset", *variables])] if variables else []
        if Path("gridwarden.toml").exists():
            lines.append(f"export GRIDWARDEN_CONFIG={shlex.quote(empty.name)}")
        yield lines


def _at_a_desktop() -> bool:
    """Without a display, a text browser would take over the terminal."""
    display = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(display) and sys.stdout.isatty()
