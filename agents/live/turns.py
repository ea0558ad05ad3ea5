"""Keeps a worker responsive while its busy shards have more work than it has time."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_LONG_SECONDS, _BREATH_SECONDS = 0.01, 0.002


class Turns:
    """One piece of heavy work at a time, and a breath after each long one.

    An answer from Kafka or Redis takes several rounds of the event loop to reach whoever waits for
    it. Without this, each of those rounds could hold a batch of every shard.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        async with self._lock:
            began = time.monotonic()
            yield
            if time.monotonic() - began > _LONG_SECONDS:
                await asyncio.sleep(_BREATH_SECONDS)
