"""The history's feed as server-sent events.

A subscriber is only a position in the feed, which Redis keeps. Nothing is queued for it, so one
that stalls costs the others nothing, and goes on from where it was.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import datetime

from gridwarden.console.backend import Backend
from gridwarden.console.documents import now
from gridwarden.events.errors import UnreachableError
from gridwarden.streams.store.history import Shelf

HEARTBEAT_SECONDS = 2
_LOOK_SECONDS = 0.05
_ENTRIES_AT_ONCE = 200
_NOWHERE = "unknown"
"""A position that the history answers with a gap."""


def _event(name: str, position: str, data: str) -> str:
    return f"event: {name}\nid: {position}\ndata: {data}\n\n"


class Feed:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._end, self._moved = _NOWHERE, asyncio.Event()
        self._reads: dict[tuple, asyncio.Task[tuple[bytes, str]]] = {}

    async def watch(self) -> None:
        """Wake the subscribers whenever the feed has grown."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            listened_to = self._backend.subscribers.taken and self._backend.status
            if listened_to and (end := await self.end()) != self._end:
                self._moved.set()
                self._end, self._moved = end, asyncio.Event()

    async def end(self) -> str:
        with suppress(UnreachableError):
            return await self._backend.ask(self._backend.history.position)
        return _NOWHERE

    async def events(
        self, position: str, shelves: frozenset[Shelf], until: datetime | None
    ) -> AsyncGenerator[bytes, None]:
        yield b"retry: 1000\n\n"
        next_beat = 0.0
        while not self._backend.stopping and (until is None or now() < until):
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + HEARTBEAT_SECONDS
                beat = self._backend.heartbeat().model_dump_json()
                yield _event("heartbeat", position, beat).encode()
            moved, before = self._moved, position
            news, position = await self._shared_read(position, shelves)
            if news:
                yield news
            if position in (before, self._end):
                with suppress(TimeoutError):
                    await asyncio.wait_for(moved.wait(), next_beat - time.monotonic())

    async def _shared_read(self, position: str, shelves: frozenset[Shelf]) -> tuple[bytes, str]:
        """Subscribers that keep up are at one position, and wake together."""
        key = position, shelves, self._end
        if key not in self._reads:
            self._reads[key] = asyncio.create_task(self._read(position, shelves))
            self._reads[key].add_done_callback(lambda _: self._reads.pop(key))
        return await asyncio.shield(self._reads[key])

    async def _read(self, position: str, shelves: frozenset[Shelf]) -> tuple[bytes, str]:
        try:
            news = await self._backend.ask(
                lambda: self._backend.history.follow(position, shelves, limit=_ENTRIES_AT_ONCE)
            )
        except UnreachableError:
            return b"", position
        events = [_event(entry.shelf, entry.position, entry.json) for entry in news.entries]
        if news.gap:
            events.append(_event("reset", news.position, "{}"))
        return "".join(events).encode(), news.position
