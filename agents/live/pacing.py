"""Keeps a backlog's partitions abreast while events are held, so that few need to be.

Held events wait for the slowest partition. Reading the others further would only add to them.
"""

import asyncio

from gridwarden.agents.live.layout import Layout
from gridwarden.agents.live.rounds import Round
from gridwarden.agents.live.shard import Shard
from gridwarden.streams.source import Source, log_name
from gridwarden.streams.store.shards import Progress, ShardStore, unread

CROWDED = 50_000
"""Held events in any one shard."""
_LOOK_SECONDS = 0.05


class Pacing:
    def __init__(
        self,
        layout: Layout,
        number: int,
        shard: Shard,
        source: Source,
        store: ShardStore,
        reorder_wait: float,
    ) -> None:
        self._logs, self._inbox = layout.logs(*layout.job.streams), layout.inbox(number)
        self._own = [log for log in layout.own_logs(number) if log != self._inbox]
        self._shard, self._source, self._store = shard, source, store
        self._wait = int(reorder_wait * 1000)
        self._unkeyed, self._slowest = 0, float("inf")
        self._concerned = asyncio.Event()

    def hold_back(self, progress: Progress) -> None:
        """The slowest log is never paused, so some shard can always go on."""
        furthest = self._slowest + self._wait // 10
        self._source.paused = {
            log for log in self._own if progress.sent.get(log_name(log), 0) > furthest
        }
        if self._is_concerned():
            self._concerned.set()

    async def next(self) -> Round:
        """A release that is sooner than the usual rounds', once some shard is crowded."""
        while True:
            while not self._is_concerned():
                self._concerned.clear()
                await self._concerned.wait()
            await asyncio.sleep(_LOOK_SECONDS)
            shard = self._shard
            self._unkeyed, arrived_before = shard.unkeyed, shard.holding.arrivals
            self._slowest = await self._slowest_if_crowded()
            if self._source.paused:
                self._source.wake()
            if shard.holding and self._slowest < float("inf"):
                release = arrived_before, int(self._slowest) - self._wait
                return Round(await self._source.ends([self._inbox]), release)

    def _is_concerned(self) -> bool:
        shard, paused = self._shard, bool(self._source.paused)
        return shard.unkeyed != self._unkeyed or paused or len(shard.holding) >= CROWDED

    async def _slowest_if_crowded(self) -> float:
        """The Kafka timestamp that the slowest log with unread records has reached."""
        shards = await self._store.survey()
        if all(each.progress.arrivals - each.progress.released < CROWDED for each in shards):
            return float("inf")
        ends = {log_name(log): end for log, end in (await self._source.ends(self._logs)).items()}
        sent = {name: time for each in shards for name, time in each.progress.sent.items()}
        return min((sent.get(name, 0) for name in unread(ends, shards)), default=float("inf"))
