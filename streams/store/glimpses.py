"""A look into a worker's memory on request, such as at a meter's latest readings.

Storing them for every meter would cost more than judging them, so workers store only those that
somebody has just asked for.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from redis.asyncio import Redis

_MOST_WANTED, _KEPT_SECONDS = 200, 10
Glimpse = Callable[[Sequence[str]], Mapping[str, str]]
"""JSON for those of the subjects that a shard knows."""


def _wanted_key(prefix: str) -> str:
    return f"{{{prefix}:glimpses}}"


async def ask(redis: Redis, prefix: str, subject: str) -> bytes | None:
    """The latest answer, if there is one yet. Workers go on answering for some seconds."""
    key = _wanted_key(prefix)
    async with redis.pipeline() as asked:
        asked.zadd(key, {subject: time.time()})
        asked.zremrangebyrank(key, 0, -1 - _MOST_WANTED)
        asked.expire(key, _KEPT_SECONDS)
        asked.get(f"{key}:{subject}")
        return (await asked.execute())[-1]


async def answer(redis: Redis, prefix: str, shards: Iterable[Glimpse]) -> None:
    key = _wanted_key(prefix)
    wanted: Any = await redis.zrange(key, 0, -1)
    if subjects := [subject.decode() for subject in wanted]:
        async with redis.pipeline() as answers:
            for glimpse in shards:
                for subject, text in glimpse(subjects).items():
                    answers.set(f"{key}:{subject}", text, ex=_KEPT_SECONDS)
            await answers.execute()
