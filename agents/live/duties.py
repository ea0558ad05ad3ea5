"""Work beside the shards that one worker at a time does, under a lease like theirs."""

from collections.abc import Awaitable, Callable

from redis.asyncio import Redis

from gridwarden.agents.live.watch import watch
from gridwarden.streams.notify import notify
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.history_archive import archive

Duty = Callable[[Settings, Redis], Awaitable[None]]
"""Runs until it is cancelled, and is started again after an error. A paused worker may overlap
with its successor, so it must be safe to run twice."""

DUTIES: dict[str, Duty] = {
    "watch": watch,
    "archive": archive,
    "notify": notify,
}
