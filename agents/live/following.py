"""Wall-clock ticks for a job that follows others, each once they have dealt with all before it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from redis.asyncio import Redis

from gridwarden.agents.live.layout import Layout
from gridwarden.agents.live.rounds import Round
from gridwarden.agents.processor import Processor, Tick
from gridwarden.streams.source import Log, Source, log_name
from gridwarden.streams.store.shards import Surveyed, survey, unread

_LOOK_SECONDS, _ROUND_SECONDS = 0.05, 1


class Following:
    def __init__(self, layout: Layout, processor: Processor, source: Source, redis: Redis) -> None:
        self._layout, self._processor = layout, processor
        self._source, self._redis = source, redis
        self._news, self._ticked = asyncio.Event(), False

    def note_events(self) -> None:
        self._news.set()

    async def next(self) -> Round:
        await asyncio.sleep(self._layout.job.interval if self._ticked else _LOOK_SECONDS)
        self._ticked = False
        self._news.clear()
        due = self._processor.due()
        wait = _ROUND_SECONDS if due is None else due / 1e6 - time.time()
        if wait > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), min(wait, _ROUND_SECONDS))
            return Round()
        now, self._ticked = time.time_ns() // 1000, True
        with suppress(TimeoutError):
            async with asyncio.timeout(self._layout.job.patience):
                await asyncio.gather(*map(self._wait_for, self._layout.followed))
        ends = await self._source.ends(self._layout.own_logs(0))
        return Round(ends, tick=Tick(now, 0))

    async def _wait_for(self, other: Layout) -> None:
        """Until what is in a job's topics now has been read, forwarded, released and relayed."""

        async def until(passed: Callable[[list[Surveyed]], bool]) -> list[Surveyed]:
            prefix, job = other.topics.prefix, other.job.name
            while not passed(shards := await survey(self._redis, prefix, job, other.shards)):  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_SECONDS)
            return shards

        async def read(logs: Sequence[Log]) -> list[Surveyed]:
            ends = {log_name(log): end for log, end in (await self._source.ends(logs)).items()}
            return await until(lambda shards: not unread(ends, shards))

        await read(other.logs(*other.job.streams))
        held = await read([other.inbox(number) for number in range(other.shards)])
        released = await until(
            lambda shards: all(
                now.progress.released >= then.progress.arrivals
                for now, then in zip(shards, held, strict=True)
            )
        )
        await until(
            lambda shards: all(
                not now.unsent or now.commits != then.commits
                for now, then in zip(shards, released, strict=True)
            )
        )
