"""The whole service on one machine, with a simulated utility."""

import itertools
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from threading import Thread

from redis import Redis

from gridwarden.cli.printing import show_live, tell
from gridwarden.cli.stack import local_redis, local_worker, mock_kafka, wait_until
from gridwarden.events.dispatch import Command
from gridwarden.events.errors import GridwardenError
from gridwarden.streams import Client
from gridwarden.streams.settings import load_settings
from gridwarden.streams.store.leases import owners_key
from gridwarden.training.dispatch import demo as riverside
from gridwarden.training.meters.traffic import Utility
from gridwarden.training.regions.traffic import STEP, Territory

_METERS, _REGIONS, _STEPS_PER_COMMAND = 200, 6, 4


def run_demo(duration: float, traffic: bool) -> None:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    tell("Starting a broker, Redis and a worker. The first start also compiles the kernels.")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        kafka, redis = stack.enter_context(mock_kafka()), stack.enter_context(local_redis())
        worker = stack.enter_context(
            local_worker({"kafka": kafka, "redis": redis, "log_level": "warning"})
        )
        store, owners = (
            stack.enter_context(Redis.from_url(redis)),
            owners_key(load_settings().prefix),
        )
        wait_until(lambda: store.exists(owners), worker, "the worker")
        client = stack.enter_context(Client(kafka))
        alerts = client.subscribe(from_start=True)

        print(f"export GRIDWARDEN_KAFKA={kafka}\nexport GRIDWARDEN_REDIS={redis}", flush=True)
        tell("Paste those lines into another terminal to publish and subscribe. Ctrl-C stops.")
        if traffic:
            tell(
                f"Simulating {_METERS} meters, {_REGIONS} regions and a grid, a minute each second."
            )
        printer = Thread(target=show_live, args=[alerts], daemon=True)
        printer.start()
        stack.callback(printer.join, 5)
        stack.callback(client.close)
        steps = _traffic(client) if traffic else itertools.repeat(None)
        end = time.monotonic() + duration
        while (left := end - time.monotonic()) > 0 and printer.is_alive():
            if worker.poll() is not None:
                raise GridwardenError(f"the worker stopped with status {worker.returncode}")
            next(steps)
            time.sleep(min(left, 1))


def _traffic(client: Client) -> Iterator[None]:
    utility, territory = Utility(_METERS, seed=0, fault_share=0.02), Territory(_REGIONS, seed=0)
    client.publish("topology", utility.registry())
    client.publish("topology", territory.map())
    start = datetime.now(UTC).replace(second=0, microsecond=0)
    for step in itertools.count():
        client.publish("readings", utility.readings(start + step * STEP))
        for stream, events in territory.step(start, step).items():
            client.publish(stream, events)
        round_of_commands, pause = divmod(step, _STEPS_PER_COMMAND)
        for event in [] if pause else riverside.events(start + step * STEP, round_of_commands):
            client.publish("commands" if isinstance(event, Command) else "topology", event)
        yield
