"""A broker, Redis and workers on this machine's loopback, for the demo, tests and benchmarks."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from confluent_kafka import Producer

from gridwarden.cli.redis_server import redis_server
from gridwarden.events.errors import GridwardenError, InputError

Process = AbstractContextManager[subprocess.Popen[bytes]]
_STOP_SECONDS = 15


@contextmanager
def mock_kafka() -> Iterator[str]:
    """librdkafka's mock cluster: the real protocol, but only 5 MiB a partition, in memory."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    try:
        yield f"{broker.host}:{broker.port}"
    finally:
        del host


@contextmanager
def running(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    # In its own session it is spared Ctrl-C, so that the parts stop in order.
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_until(ready: Callable[[], object], process: subprocess.Popen[bytes], name: str) -> None:
    while not ready():
        if process.poll() is not None:
            raise GridwardenError(f"{name} stopped with status {process.returncode}")
        time.sleep(0.05)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def local_redis(port: int | None = None) -> Iterator[str]:
    """A Redis that keeps nothing."""
    port = port or free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory(prefix="gridwarden-") as folder,
        running([redis_server(), *options], cwd=folder, stdout=subprocess.DEVNULL) as server,
    ):
        wait_until(lambda: _listening(port), server, "Redis")
        yield f"redis://127.0.0.1:{port}"


def _gridwarden(arguments: Sequence[str], settings: dict[str, Any], options: Any) -> Process:
    variables = {
        f"GRIDWARDEN_{name.upper()}": json.dumps(value) if isinstance(value, dict) else str(value)
        for name, value in settings.items()
    }
    command = [sys.executable, "-P", "-m", "gridwarden.cli", *arguments]
    return running(command, env=os.environ | variables, **options)


def local_worker(settings: dict[str, Any], **options: Any) -> Process:
    return _gridwarden(["worker"], settings, options)


@contextmanager
def local_console(
    settings: dict[str, Any], port: int | None = None, **options: Any
) -> Iterator[str]:
    """A console's address, once it listens. A setting that is a table may be a dict."""
    port = port or free_port()
    if _listening(port):
        raise InputError(f"port {port} is in use; choose another with --port")
    arguments = "console", "--host", "127.0.0.1", "--port", str(port)
    with _gridwarden(arguments, settings, options) as console:
        wait_until(lambda: _listening(port), console, "The console")
        yield f"http://127.0.0.1:{port}"
