"""One shard's durable state, changed only by the worker that holds its fence.

The fence is a random epoch and the number of commits so far. The epoch stops a worker that was
replaced, or whose Redis was wiped; the number stops one whose last commits Redis has lost.
"""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json
from redis.asyncio import Redis

from gridwarden.events.errors import GridwardenError
from gridwarden.events.outputs import Alert
from gridwarden.streams.cluster import Topic
from gridwarden.streams.sink import Message
from gridwarden.streams.store import snapshots
from gridwarden.streams.store.connection import shard_tag

FORMAT_VERSION = 1
_MESSAGES = TypeAdapter(list[Message])

# KEYS: head, journal, outbox, episodes, views. ARGV: epoch, commits so far, progress, messages,
# the numbers of steps and of episodes, then pairs: (index, step), (episode, alert), (key, view).
# An empty alert or view deletes its field.
_COMMIT = """
local head = redis.call('HMGET', KEYS[1], 'epoch', 'commits')
if head[1] ~= ARGV[1] or head[2] ~= ARGV[2] then return false end
redis.call('HINCRBY', KEYS[1], 'commits', 1)
redis.call('HSET', KEYS[1], 'progress', ARGV[3])
local episodes = 7 + 2 * ARGV[5]
local views = episodes + 2 * ARGV[6]
for i = 7, episodes - 1, 2 do
  redis.call('ZREMRANGEBYSCORE', KEYS[2], ARGV[i], ARGV[i])
  redis.call('ZADD', KEYS[2], ARGV[i], ARGV[i] .. ' ' .. ARGV[i + 1])
end
for i = episodes, #ARGV, 2 do
  local hash = KEYS[i < views and 4 or 5]
  if ARGV[i + 1] == '' then redis.call('HDEL', hash, ARGV[i])
  else redis.call('HSET', hash, ARGV[i], ARGV[i + 1]) end
end
return ARGV[4] ~= '' and redis.call('XADD', KEYS[3], '*', 'messages', ARGV[4]) or ''
"""
# KEYS: head, journal, the spare snapshot. ARGV: epoch, first journal step that is still needed.
_RETIRE = """
if redis.call('HGET', KEYS[1], 'epoch') ~= ARGV[1] then return false end
redis.call('HDEL', KEYS[1], 'spare')
redis.call('UNLINK', KEYS[3])
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', '(' .. ARGV[2])
return 1
"""
# KEYS: head, the new snapshot. ARGV: epoch, commits that it includes, manifest, its chunks, and
# the manifest that becomes the spare.
_ADOPT = """
local head = redis.call('HMGET', KEYS[1], 'epoch', 'commits')
if head[1] ~= ARGV[1] or tonumber(head[2]) < tonumber(ARGV[2])
  or redis.call('LLEN', KEYS[2]) ~= tonumber(ARGV[4]) then return false end
redis.call('HSET', KEYS[1], 'snapshot', ARGV[3], 'spare', ARGV[5])
redis.call('PERSIST', KEYS[2])
return 1
"""


class FencedError(Exception):
    """Redis no longer holds what this worker last committed, so its memory must be reloaded."""


class Progress(BaseModel):
    """By "topic/partition": the next offset to read, and the Kafka timestamp of the last read."""

    offsets: dict[str, int] = {}
    sent: dict[str, int] = {}
    topics: dict[str, Topic] = {}
    """As they were when those offsets were read."""
    arrivals: int = 0
    released: int = 0
    """Of the events that were held to be put in order."""


class Surveyed(NamedTuple):
    progress: Progress
    commits: int
    unsent: int
    pulse: list[int] | None


@dataclass
class Stored:
    progress: Progress
    snapshots: list[snapshots.Manifest]
    """The latest, and then the one before it, if that is still kept."""
    journal: dict[int, list[Any]]
    open_alerts: list[Alert]
    commits: int


async def stored_head(redis: Redis, prefix: str, job: str) -> tuple[int, int]:
    """The format of a job's state, and the number of its shards; zeros if it has none yet."""
    version, shards = await redis.hmget(f"{shard_tag(prefix, job, 0)}:head", ["format", "shards"])
    return int(version or 0), int(shards or 0)


def journal_step(entry: bytes) -> tuple[int, list[Any]]:
    index, step = entry.split(b" ", 1)
    return int(index), json.loads(step)


def outbox_messages(entry: bytes | str) -> list[Message]:
    return _MESSAGES.validate_json(entry)


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise GridwardenError(
            f"{what} in format {version}, and this Gridwarden reads up to {FORMAT_VERSION}. "
            "Upgrade Gridwarden."
        )


async def survey(redis: Redis, prefix: str, job: str, shards: int) -> list[Surveyed]:
    async with redis.pipeline(transaction=False) as asked:
        for tag in (shard_tag(prefix, job, number) for number in range(shards)):
            asked.hmget(f"{tag}:head", ["progress", "commits"])
            asked.xlen(f"{tag}:outbox")
            asked.get(f"{tag}:pulse")
        answers = iter(await asked.execute())
    return [
        Surveyed(
            Progress.model_validate_json(progress or "{}"),
            int(commits or 0),
            unsent,
            json.loads(pulse or "null"),
        )
        for (progress, commits), unsent, pulse in zip(answers, answers, answers, strict=True)
    ]


def unread(ends: Mapping[str, int], shards: Iterable[Surveyed]) -> list[str]:
    """The logs that these shards have not read up to those ends."""
    offsets = {name: at for shard in shards for name, at in shard.progress.offsets.items()}
    return [name for name, end in ends.items() if offsets.get(name, 0) < end]


class ShardStore:
    def __init__(self, redis: Redis, prefix: str, job: str, shard: int, shards: int) -> None:
        self._redis, self._shards = redis, shards
        self._prefix, self._job, self._tag = prefix, job, shard_tag(prefix, job, shard)
        self._head, self._journal, self._episodes, self._outbox = (
            f"{self._tag}:{name}" for name in ("head", "journal", "episodes", "outbox")
        )
        self._commit, self._adopt = redis.register_script(_COMMIT), redis.register_script(_ADOPT)
        self._retire = redis.register_script(_RETIRE)
        self._epoch, self.commits = "", 0
        self._latest = self._spare = self._beginning()

    async def claim(self) -> Stored:
        """Fence out every earlier owner, and read what it left."""
        return await self._read(secrets.token_hex(16))

    async def peek(self) -> Stored:
        """Read what the owner has left so far, and let it go on."""
        return await self._read("")

    async def _read(self, epoch: str) -> Stored:
        # Before the epoch, so that an old worker does not fence out the newer one that it meets.
        check_format(int(await self._redis.hget(self._head, "format") or 0), "Redis holds state")
        self._epoch = epoch
        async with self._redis.pipeline(transaction=True) as asked:
            for name, first in ("format", FORMAT_VERSION), ("shards", self._shards), ("commits", 0):
                asked.hsetnx(self._head, name, str(first))
            if epoch:
                asked.hset(self._head, "epoch", epoch)
            asked.hmget(self._head, ["shards", "commits", "progress", "snapshot", "spare"])
            asked.zrange(self._journal, 0, -1)
            asked.hvals(self._episodes)
            *_, (shards, commits, progress, latest, spare), steps, alerts = await asked.execute()
        if int(shards) != self._shards:
            raise GridwardenError(
                f"{self._tag} was stored as one of {int(shards)} shards, not of {self._shards}. "
                "Restore the whole of a backup, or use a new prefix."
            )
        self.commits = int(commits)
        self._latest, self._spare = map(self._manifest, (latest, spare))
        return Stored(
            Progress.model_validate_json(progress or "{}"),
            [self._latest, self._spare] if spare else [self._latest],
            dict(map(journal_step, steps)),
            [Alert.model_validate_json(alert) for alert in sorted(alerts)],
            self.commits,
        )

    async def commit(
        self,
        progress: Progress,
        steps: Mapping[int, Sequence[Any]],
        episodes: Mapping[str, str | None],
        views: Mapping[str, str | None],
        messages: Sequence[Message],
    ) -> bytes:
        """Store all of it or nothing. Returns the id of the messages' outbox entry, if any."""
        arguments: list[bytes | str | int] = [self._epoch, self.commits, progress.model_dump_json()]
        arguments += [to_json(messages) if messages else "", len(steps), len(episodes)]
        arguments += [part for index, step in steps.items() for part in (index, json.dumps(step))]
        arguments += [part or "" for pair in (*episodes.items(), *views.items()) for part in pair]
        keys = [self._head, self._journal, self._outbox, self._episodes, f"{self._tag}:views"]
        entry = await self._commit(keys, arguments)
        if not isinstance(entry, bytes):
            raise FencedError
        self.commits += 1
        return entry

    async def check_fence(self) -> None:
        before = self.commits  # a commit may be under way
        epoch, commits = await self._redis.hmget(self._head, ["epoch", "commits"])
        if epoch != self._epoch.encode() or int(commits or 0) < before:
            raise FencedError

    async def unsent(self) -> list[tuple[bytes, list[Message]]]:
        entries: Any = await self._redis.xrange(self._outbox)
        return [(entry, outbox_messages(fields[b"messages"])) for entry, fields in entries]

    async def mark_sent(self, entry: bytes) -> None:
        await self._redis.xdel(self._outbox, entry)

    async def load_snapshot(self, manifest: snapshots.Manifest) -> dict[str, np.ndarray]:
        return await snapshots.read(self._redis, manifest)

    async def save_snapshot(
        self, arrays: Mapping[str, np.ndarray], commits: int, next_step: int, *, alone: bool = False
    ) -> None:
        """Store a snapshot taken after `commits`. The one before it stays as a spare.

        The old spare goes first, so Redis holds two at most. With `alone`, neither is to be
        trusted, and both go once the new one is in place.
        """
        if not alone:
            await self._drop(self._spare, self._latest.next_step)
        key = f"{self._tag}:snapshot:{secrets.token_hex(8)}"
        new = await snapshots.write(self._redis, key, arrays, next_step)
        spare = "" if alone else self._latest.model_dump_json()
        stored: list[Any] = [self._epoch, commits, new.model_dump_json(), new.chunks, spare]
        if not await self._adopt([self._head, key], stored):
            raise FencedError
        for old in (self._spare, self._latest) if alone else ():
            await self._drop(old, next_step)
        self._latest, self._spare = new, self._latest

    async def _drop(self, snapshot: snapshots.Manifest, first_step: int) -> None:
        if not await self._retire(
            [self._head, self._journal, snapshot.key], [self._epoch, first_step]
        ):
            raise FencedError

    def _beginning(self) -> snapshots.Manifest:
        """Of a shard that has read nothing."""
        return snapshots.Manifest(key=f"{self._tag}:snapshot:none", arrays={}, next_step=0)

    def _manifest(self, text: bytes | None) -> snapshots.Manifest:
        try:
            return snapshots.Manifest.model_validate_json(text) if text else self._beginning()
        except ValidationError:
            return self._beginning().model_copy(update={"checksum": -1})  # reads as damaged

    async def share_pulse(self, pulse: Iterable[int]) -> None:
        await self._redis.set(f"{self._tag}:pulse", json.dumps(list(pulse)))

    async def survey(self) -> list[Surveyed]:
        """Of all the job's shards."""
        return await survey(self._redis, self._prefix, self._job, self._shards)
