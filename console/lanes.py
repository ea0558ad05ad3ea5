"""Sending to Kafka. Each topic has a lane, so an operator never waits behind telemetry."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
from fastapi import HTTPException

from gridwarden.events.base import Event
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import DeadLetter
from gridwarden.streams.client import Client
from gridwarden.streams.settings import Settings

MOST_WAITING_BYTES = 32 * 2**20
KAFKA_SECONDS = 4
Checked: TypeAlias = pa.Table | list[Event]


def too_busy(detail: str) -> HTTPException:
    return HTTPException(429, f"{detail}; try again shortly", {"Retry-After": "1"})


def impatient_client(settings: Settings) -> Client:
    options: dict[str, Any] = dict(settings, timeout=KAFKA_SECONDS)
    return Client(**options)


class _Parcel(NamedTuple):
    events: Checked
    sent: Future[None]


class Lane:
    """Requests that arrive during one round trip to Kafka share the next."""

    def __init__(self, settings: Settings, stream: str) -> None:
        self._stream, self._client = stream, impatient_client(settings)
        self._thread = ThreadPoolExecutor(1, f"lane-{stream}")
        self._parcels: SimpleQueue[_Parcel] = SimpleQueue()
        self._waiting_bytes = 0

    @contextmanager
    def room(self, size: int) -> Iterator[None]:
        """Counts a request's bytes against the lane's limit for as long as it lasts."""
        if self._waiting_bytes + size > MOST_WAITING_BYTES:
            raise too_busy(f"{self._stream} are coming faster than they can be sent on")
        self._waiting_bytes += size
        try:
            yield
        finally:
            self._waiting_bytes -= size

    async def send(self, events: Checked) -> None:
        """Return once Kafka has them all."""
        parcel = _Parcel(events, Future())
        parcel.sent.set_running_or_notify_cancel()
        self._parcels.put(parcel)
        self._thread.submit(lambda: self._deliver(self._waiting()))
        await asyncio.wrap_future(parcel.sent)

    async def redrive(self, letter: DeadLetter) -> None:
        await asyncio.wrap_future(self._thread.submit(self._client.redrive, letter))

    def _waiting(self) -> list[_Parcel]:
        return [self._parcels.get() for _ in range(self._parcels.qsize())]

    def _deliver(self, parcels: list[_Parcel]) -> None:
        if not parcels:
            return
        parts = [parcel.events for parcel in parcels]
        try:
            if isinstance(parts[0], pa.Table):
                self._client.publish_checked(self._stream, pa.concat_tables(parts))
            else:
                self._client.publish(self._stream, [event for part in parts for event in part])
        except InputError as error:
            # Nothing was sent, and only the request at fault is to be refused.
            if len(parcels) == 1:
                return parcels[0].sent.set_exception(error)
            for parcel in parcels:
                self._deliver([parcel])
        except Exception as error:
            # Those behind would only wait as long again for the same answer.
            for parcel in parcels + self._waiting():
                parcel.sent.set_exception(error)
        else:
            for parcel in parcels:
                parcel.sent.set_result(None)
