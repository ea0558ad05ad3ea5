"""Runs one shard: recover, then fetch, decide, forward, commit and relay, in that order."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import numpy as np
from redis.asyncio import Redis

from gridwarden.agents.jobs import Factory
from gridwarden.agents.live import notices
from gridwarden.agents.live.committing import Committer
from gridwarden.agents.live.following import Following
from gridwarden.agents.live.holding import EVERYTHING
from gridwarden.agents.live.journal import ADOPT, FINISH, REGROUP, RELEASE, TICK, Journal, Step
from gridwarden.agents.live.layout import Layout
from gridwarden.agents.live.pacing import Pacing
from gridwarden.agents.live.recovery import Recovery
from gridwarden.agents.live.rounds import Round, Rounds
from gridwarden.agents.live.saving import Unsaved
from gridwarden.agents.live.serving import Serving
from gridwarden.agents.live.shard import Effects, Shard
from gridwarden.agents.live.slow_jobs import Pools, SlowJobs
from gridwarden.agents.live.tally import Tally
from gridwarden.agents.live.turns import Turns
from gridwarden.events.outputs import Alert
from gridwarden.streams.closing import cancel_until_done, close_promptly
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.merging import MergingSource
from gridwarden.streams.outages import log
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import Fetched, Log, RewoundError, Source, log_name
from gridwarden.streams.store import snapshots
from gridwarden.streams.store.shards import FencedError, Progress, ShardStore, Stored, unread
from gridwarden.streams.store.status import ShardStatus, last_status
from gridwarden.streams.topics import ADOPTIONS

# Pacing leaves held what was sent within `reorder_wait`. If even that is more than this, the events
# are used as they stand, and the rule for late events takes over.
_MOST_HELD = 1_000_000
# Producers learn of new partitions within five minutes, by default.
_REGROUP_SECONDS = 330
_CAREFUL_SECONDS, _FENCE_SECONDS = 30, 2.5
_MANY_RECORDS = 2_000


@dataclass(frozen=True)
class Shared:
    """What all of a worker's runners have in common."""

    settings: Settings
    redis: Redis
    cluster: Cluster
    serving: Serving
    pools: Pools
    one_snapshot: asyncio.Lock
    """A snapshot is a copy of a shard's memory, so a worker holds one at a time."""
    rereading: dict[str, float]
    """By shard, the seconds that rebuilding it from its snapshot would take."""
    turns: Turns


T = TypeVar("T")
Decide = Callable[[Callable[[], None]], Awaitable[None]]
"""Has the job's Faust agent carry out a piece of work, and waits until it has."""
Coming = dict[Callable[[], Coroutine[None, None, Round]], "asyncio.Task[Round]"]


class Runner:
    """Any error ends it, memory and all. A new runner then starts from what Redis has."""

    def __init__(
        self, shared: Shared, layout: Layout, number: int, factory: Factory, decide: Decide
    ) -> None:
        job, settings = layout.job, shared.settings
        self._shared, self._layout, self._number, self._decide = shared, layout, number, decide
        self.name = f"{job.name} shard {number}"
        self._shard = Shard(layout, number, factory(False), shared.serving.bundles)
        self._shard.notes.adopted = shared.serving.configured(job)
        self._store = ShardStore(shared.redis, settings.prefix, job.name, number, layout.shards)
        self._answers_for = layout.answers_for(number)
        self._source = (MergingSource if job.follows else Source)(
            settings,
            layout.change_logs(),
            layout.own_logs(number),
            strict=not (job.sharded or job.follows),
            interval=max(job.interval, settings.batch_wait),
        )
        self._committer = Committer(settings, layout, self._store)
        self._rounds = (
            Following(layout, self._shard.processor, self._source, shared.redis)
            if job.follows
            else Rounds(layout, number, self._shard, self._source, self._store, settings)
        )
        self._pacing = Pacing(
            layout, number, self._shard, self._source, self._store, settings.reorder_wait
        )
        self._slow_jobs = SlowJobs(self._shard.processor, shared.pools, self._source.wake)
        self._unsaved = Unsaved(self.name, shared.rereading, settings.lease)
        self._tally = Tally(ShardStatus(job=job.name, shard=number))
        self._progress, self._journal = Progress(), Journal({}, 0)
        self._shown: dict[Log, int] = {}
        self._fence_checked = 0.0
        self._losses: list[Alert] = []
        self._started, self._regroup_seconds = time.monotonic(), _REGROUP_SECONDS
        self.serving, self.glimpse = False, self._shard.processor.glimpse

    async def run(self, stop: asyncio.Event, granted: asyncio.Event, failures: int = 0) -> None:
        """Until `stop`, and then leave a snapshot. After `failures`, look for what caused them.

        Before its lease is `granted`, it loads the shard but changes nothing.
        """
        async with AsyncExitStack() as stack:
            stack.push_async_callback(close_promptly, self._source.close)
            stack.push_async_callback(close_promptly, self._committer.producer.stop)
            stack.callback(self._slow_jobs.cancel)
            stack.callback(self._shared.rereading.pop, self.name, None)
            await self._committer.producer.start()
            self._shard.careful = failures > 1
            await self._take_over(*await self._load(granted))
            self._shard.careful = failures > 0
            self._started, self.serving = time.monotonic(), True
            log.info("Serving %s.", self.name)
            async with asyncio.TaskGroup() as tasks:
                asks = self._next_round, self._pacing.next
                coming: Coming = {ask: self._await(tasks, ask()) for ask in asks}
                stopping = self._await(tasks, stop.wait())
                try:
                    await self._serve(tasks, coming, stop)
                finally:
                    # The group cancels only once, and would then wait for ever.
                    for task in stopping, *coming.values():
                        cancel_until_done(task)
            async with self._shared.one_snapshot:
                if self._journal:
                    await self._save(*await self._copy_state())

    def status(self) -> ShardStatus:
        behind = [
            (unread, self._progress.sent.get(log_name(part)))
            for part in self._layout.own_logs(self._number)
            if (unread := self._source.end_of(part) - self._source.offsets[part]) > 0
        ]
        self._tally.lags(behind)
        return self._tally.status

    async def _load(self, granted: asyncio.Event) -> tuple[Stored, Recovery]:
        early, store, shared = not granted.is_set(), self._store, self._shared
        stored = await (store.peek() if early else self._claim())
        as_found = deepcopy(stored) if early else None
        recovery = Recovery(
            self._layout,
            self._number,
            self._shard,
            self._source,
            store,
            shared.serving,
            shared.turns,
        )
        self._journal = await recovery.run(stored)
        self._unsaved.saved(recovery.snapshot_bytes)
        if self._journal:
            self._unsaved.add(0, time.monotonic() - self._started)
        if early:
            await granted.wait()
            if await self._claim() != as_found:
                raise FencedError
        return stored, recovery

    async def _claim(self) -> Stored:
        stored = await self._store.claim()
        for unsent in await self._store.unsent():
            await self._committer.relay(*unsent)
        return stored

    async def _take_over(self, stored: Stored, recovery: Recovery) -> None:
        shared, layout, self._progress = self._shared, self._layout, stored.progress
        self._tally.status = await last_status(
            shared.redis, layout.topics.prefix, self._tally.status
        )
        self._losses = [alert for alert in stored.open_alerts if alert.source == "system"]
        if recovery.must_save:
            # The journal must be gone before offsets that it does not lead to are stored.
            await self._commit(Effects(outputs=list(recovery.notices)), stored.progress)
            await self._save(*await self._copy_state(), alone=True)
        if not layout.job.follows and any(
            stored.progress.topics.get(part.topic, now).partitions != now.partitions
            for part in layout.logs(*layout.job.streams)
            for now in [layout.found[part.topic]]
        ):
            self._take_steps([[REGROUP, True]])
        elif not self._shard.notes.regrouping and await self._has_backlog_to_merge():
            self._take_steps([[REGROUP, True]])
            self._regroup_seconds = 0
        self._take_steps(self._adoptions())
        self._announce(self._shard.notes.adopted, {})
        if layout.job.follows:
            self._shard.begin()
        await self._commit(self._shard.take_effects())
        if layout.job.follows:
            async with shared.one_snapshot:
                await self._save(*await self._copy_state())

    async def _has_backlog_to_merge(self) -> bool:
        """Whether meters' events are waiting. Read log by log, they would miss their readings."""
        layout, inbox = self._layout, self._layout.inbox(self._number)
        logs = layout.logs(*layout.job.streams[1:]) if layout.job.sharded else []
        ends = {log_name(part): end for part, end in (await self._source.ends(logs)).items()}
        if not any(ends.values()):
            return False
        return bool(unread(ends, await self._store.survey())) or not self._source.has_read(
            await self._source.ends([inbox])
        )

    async def _serve(self, tasks: asyncio.TaskGroup, coming: Coming, stop: asyncio.Event) -> None:
        while not stop.is_set():
            self._pacing.hold_back(self._progress)
            try:
                fetched = await self._source.fetch()
            except RewoundError:
                break
            adoptions, steps = self._adoptions(), []
            if fetched or adoptions:
                many = sum(len(part.records) for part in fetched) > _MANY_RECORDS
                await self._work(partial(self._read, fetched, adoptions), many)
            for ask, task in coming.items():
                if task.done() and self._source.has_read(task.result().ends):
                    steps += self._steps(task.result())
                    coming[ask] = self._await(tasks, ask())
            if steps := steps + self._other_steps():
                await self._work(partial(self._step, steps))
            if (news := self._news()) or fetched or adoptions or steps:
                effects = self._shard.take_effects()
                effects.outputs += news
                await self._commit(effects)
            if not self._shared.one_snapshot.locked() and self._unsaved.is_due(len(self._journal)):
                await self._save_in_background(tasks)
            if self._shard.careful and time.monotonic() - self._started > _CAREFUL_SECONDS:
                self._shard.careful = False
                self._unsaved.insist()

    def _await(self, tasks: asyncio.TaskGroup, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """In the background. Its end interrupts the wait for records."""
        task = tasks.create_task(work)
        task.add_done_callback(self._source.wake)
        return task

    async def _work(self, work: Callable[[], None], heavy: bool = False) -> None:
        async with (
            self._shared.turns.take() if heavy or self._layout.job.sharded else nullcontext()
        ):
            await self._decide(work)

    async def _next_round(self) -> Round:
        coming = await self._rounds.next()
        # An idle shard would not otherwise learn that Redis has lost its commits.
        if time.monotonic() - self._fence_checked > _FENCE_SECONDS:
            await self._store.check_fence()
            self._fence_checked = time.monotonic()
        offsets = {part: self._progress.offsets[log_name(part)] for part in self._answers_for}
        if offsets != self._shown:
            await self._source.show_offsets(offsets)
            self._shown = offsets
        return coming

    def _adoptions(self) -> list[Step]:
        wanted, adopted = self._shared.serving.wanted(self._layout.job), self._shard.notes.adopted
        return [[ADOPT, *version] for version in sorted(wanted.items() - adopted.items())]

    def _steps(self, due: Round) -> list[Step]:
        regrouped = due.caught_up and time.monotonic() - self._started > self._regroup_seconds
        regroup = [False] if regrouped and self._shard.notes.regrouping else None
        steps = [(RELEASE, due.release), (REGROUP, regroup), (TICK, due.tick)]
        return [[kind, *details] for kind, details in steps if details]

    def _other_steps(self) -> list[Step]:
        steps: list[Step] = [[FINISH, *result] for result in self._slow_jobs.take_results()]
        if len(self._shard.holding) > _MOST_HELD:
            steps.append([RELEASE, EVERYTHING, EVERYTHING])
        return steps

    def _news(self) -> list[Alert]:
        """Alerts on the shard's own losses."""
        news = [
            notices.loss("data_lost", *gone, "were deleted before they were read")
            for gone in self._source.take_lost()
        ]
        while self._losses and datetime.now(UTC) - self._losses[0].time > notices.LOSS_STANDS:
            alert = self._losses.pop(0)
            news.append(notices.cleared(alert, f"an hour ago: {alert.evidence['summary']}"))
        return news

    def _read(self, fetched: Sequence[Fetched], adoptions: Sequence[Step]) -> None:
        began, steps = time.thread_time(), len(self._journal)
        self._take_steps(adoptions)
        if adoptions:
            starts = {part.log: part.start for part in reversed(fetched)}
            self._announce([model for _, model, _ in adoptions], starts)
        for part in fetched:
            end = part.end
            if rest := list(self._shard.read(part.log, part.records)):
                end = rest[0].offset
                self._source.put_back(part._replace(start=end, records=rest))
                del part.records[-len(rest) :]
            self._journal.add_read(part._replace(end=end))
            if part.records:
                self._progress.sent[log_name(part.log)] = part.records[-1].timestamp or 0
            if part.log in self._answers_for and part.log != self._layout.inbox(self._number):
                self._tally.fetched(part)
            part.records.clear()  # freeing them costs least while they are still in the cache
        if fetched:
            self._rounds.note_events()
        effects, seconds = self._shard.effects, time.thread_time() - began
        # A run of small batches is one step, and is read again in large ones.
        in_bulk = self._layout.job.sharded and len(self._journal) == steps
        self._unsaved.add(effects.events.total() + effects.forwarded_events, seconds, in_bulk)

    def _step(self, steps: Sequence[Step]) -> None:
        began = time.thread_time()
        self._take_steps(steps)
        if any(kind in (RELEASE, FINISH) for kind, *_ in steps):
            self._rounds.note_events()
        self._unsaved.add(0, time.thread_time() - began)

    def _announce(self, models: Iterable[str], unread_from: Mapping[Log, int]) -> None:
        offsets, now = self._source.offsets | dict(unread_from), datetime.now(UTC)
        for model in models:
            adoption = self._shard.adoption(model, offsets, now)
            self._shard.effects.sent.append((ADOPTIONS.name, adoption))

    def _take_steps(self, steps: Sequence[Step]) -> None:
        for kind, *details in steps:
            self._journal.add([kind, *details])
            getattr(self._shard, kind)(*details)

    async def _commit(self, effects: Effects, progress: Progress | None = None) -> None:
        holding = self._shard.holding
        progress = progress or Progress(
            offsets={log_name(part): offset for part, offset in self._source.offsets.items()},
            sent=self._progress.sent,
            topics=self._layout.found,
            arrivals=holding.arrivals,
            released=holding.released(),
        )
        unsent = await self._committer.commit(effects, progress, self._journal.take_uncommitted())
        self._progress = progress
        self._losses += filter(notices.is_new_loss, effects.outputs)
        self._tally.committed(effects)
        self._slow_jobs.start_outstanding()
        await self._committer.relay(*unsent)

    async def _save_in_background(self, tasks: asyncio.TaskGroup) -> None:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._shared.one_snapshot)
            saving = tasks.create_task(self._save(*await self._copy_state()))
            stack.pop_all()
        saving.add_done_callback(lambda _: self._shared.one_snapshot.release())

    async def _copy_state(self) -> tuple[dict[str, np.ndarray], int, int]:
        state = self._shard.state()
        self._unsaved.saved(sum(array.nbytes for array in state.values()))
        # Only this shard waits for the copy.
        copy = await asyncio.to_thread(snapshots.copied, state)
        return copy, self._store.commits, self._journal.cut()

    async def _save(
        self, state: Mapping[str, np.ndarray], commits: int, next_step: int, alone: bool = False
    ) -> None:
        await self._store.save_snapshot(state, commits, next_step, alone=alone)
        self._tally.status.snapshot = time.time()
