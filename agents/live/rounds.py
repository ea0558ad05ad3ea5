"""Find out, across workers, how far a job has come, and so what a shard may release and tick."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from gridwarden.agents.live.holding import EVERYTHING
from gridwarden.agents.live.layout import Layout
from gridwarden.agents.live.shard import Shard
from gridwarden.agents.processor import Tick
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import Log, Source, log_name
from gridwarden.streams.store.shards import ShardStore, unread

_LOOKS = 10
# The first tick after a subject's last event notes it; only the second can find it silent.
_TICKS_AFTER_A_CHANGE = 2


class Round(NamedTuple):
    """Steps that are safe once the shard has read its logs up to `ends`."""

    ends: Mapping[Log, int] = {}
    release: tuple[int, int] | None = None
    tick: Tick | None = None
    caught_up: bool = False


class Rounds:
    def __init__(
        self,
        layout: Layout,
        number: int,
        shard: Shard,
        source: Source,
        store: ShardStore,
        settings: Settings,
    ) -> None:
        self._logs, self._inbox = layout.logs(*layout.job.streams), layout.inbox(number)
        self._shard, self._source, self._store, self._wait = (
            shard,
            source,
            store,
            settings.reorder_wait,
        )
        self._sharded = layout.job.sharded
        self._pulse: Tick | None = None
        self._ripe_tick: Tick | None = None
        self._ticks_owed, self._pulse_is_stale = 0, True

    def note_events(self) -> None:
        self._ticks_owed, self._pulse_is_stale = _TICKS_AFTER_A_CHANGE, True

    async def next(self) -> Round:
        arrived_before = self._shard.holding.arrivals
        # Taking it goes through all of the shard's subjects.
        stale, self._pulse_is_stale = self._pulse_is_stale or self._ticks_owed > 0, False
        if stale and (pulse := self._shard.processor.pulse()) and pulse != self._pulse:
            await self._store.share_pulse(pulse)
            self._pulse = pulse
        shards = await self._store.survey() if self._sharded else ()
        pulses = [each for each in (*(shard.pulse for shard in shards), self._pulse) if each]
        newest = Tick(*max(map(tuple, pulses))) if pulses else None
        await asyncio.sleep(self._wait)
        if not (self._shard.holding or newest != self._ripe_tick or self._ticks_owed):
            return Round()

        sent_before = await self._everyone_has_read_up_to()
        # Shards forward before they commit, so their forwards are all below this end.
        inbox_end = await self._source.ends([self._inbox])
        release = (arrived_before, sent_before) if self._shard.holding else None
        if sent_before < EVERYTHING:
            # While any shard lags, a subject that seems silent may only be unread.
            return Round(inbox_end, release)
        # A tick waits a round, so that all events sent before it have been released.
        tick = self._ripe_tick if self._ticks_owed else None
        self._ticks_owed = max(self._ticks_owed - 1, 0)
        if newest != self._ripe_tick:
            self._ripe_tick, self._ticks_owed = newest, _TICKS_AFTER_A_CHANGE
        return Round(inbox_end, release, tick, caught_up=True)

    async def _everyone_has_read_up_to(self) -> int:
        """A Kafka timestamp, or EVERYTHING if all that is in the topics now has been read."""
        ends = {log_name(log): end for log, end in (await self._source.ends(self._logs)).items()}
        for _ in range(_LOOKS):
            shards = await self._store.survey()
            if not (behind := unread(ends, shards)):
                return EVERYTHING
            await asyncio.sleep(self._wait / _LOOKS)
        sent = {name: time for shard in shards for name, time in shard.progress.sent.items()}
        return min(sent.get(name, 0) for name in behind) - int(self._wait * 1000)
