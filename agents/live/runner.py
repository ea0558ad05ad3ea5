"""Runs one shard: recover, then fetch, decide, forward, commit and relay, in that order."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import numpy as np
from aiokafka import AIOKafkaProducer
from redis.asyncio import Redis

from gridwarden.agents.jobs import Factory
from gridwarden.agents.live.journal import FINISH, READ, RELEASE, TICK, Journal, Step
from gridwarden.agents.live.layout import Layout
from gridwarden.agents.live.rounds import EVERYTHING, Round, Rounds
from gridwarden.agents.live.shard import Effects, Shard
from gridwarden.agents.live.slow_jobs import SlowJobs
from gridwarden.events.outputs import Alert, ModelVersion, stable_id
from gridwarden.streams import sink
from gridwarden.streams.outages import log
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import Fetched, Log, Source, aiokafka_options, log_name
from gridwarden.streams.store import snapshots
from gridwarden.streams.store.shards import Progress, ShardStore, Stored
from gridwarden.streams.topics import TOPOLOGY

# Past this, held events are used as they stand, and the rule for late events takes over.
_MOST_HELD = 500_000
# A snapshot is due once re-reading would cost more than writing it, or by age.
_STATE_BYTES_PER_EVENT = 25
_STATE_BYTES_PER_STEP = 20_000
_LEAST_EVENTS, _LEAST_STEPS = 2_000, 1_000
_SNAPSHOT_AGES = 1, 3600
_STEP_INDEX = "next_step"


@dataclass(frozen=True)
class Shared:
    """What all of a worker's runners have in common."""

    settings: Settings
    redis: Redis
    one_snapshot: asyncio.Lock
    """A snapshot is a copy of a shard's memory, so a worker holds one at a time."""
    pool: ProcessPoolExecutor


Decide = Callable[[Callable[[], None]], Awaitable[None]]
"""Has the job's Faust agent carry out a piece of work, and waits until it has."""


class Runner:
    """Any error ends it, memory and all. A new runner then starts from what Redis has."""

    def __init__(
        self, shared: Shared, layout: Layout, number: int, factory: Factory, decide: Decide
    ) -> None:
        self._shared, self._layout, self._decide = shared, layout, decide
        changes, self._inbox = layout.job.changes, layout.inbox(number)
        self._topology = layout.logs(changes) if changes else []
        self._shown_logs = [self._inbox, *layout.own_logs(number)]
        self._logs = self._topology + self._shown_logs
        # All shards read the topology, but a group has one offset for each partition.
        if changes is TOPOLOGY and number == 0:
            self._shown_logs = self._logs
        self._name = f"{layout.job.name} shard {number}"
        self._shard = Shard(layout, number, factory(False))
        settings = shared.settings
        self._store = ShardStore(
            shared.redis, settings.prefix, layout.job.name, number, layout.shards
        )
        self._source = Source(settings, self._logs, self._topology, strict=not layout.job.sharded)
        self._producer = AIOKafkaProducer(
            acks="all", max_batch_size=512 * 1024, **aiokafka_options(settings)
        )
        self._rounds = Rounds(
            layout, self._inbox, self._shard, self._source, self._store, settings.reorder_wait
        )
        self._slow_jobs = SlowJobs(self._shard.processor, shared.pool)
        self._progress, self._journal = Progress(), Journal({}, 0)
        self._shown: dict[Log, int] = {}
        self._unsaved_events, self._saved_bytes, self._saved_at = 0, 0, time.monotonic()

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._source.close)
            stack.push_async_callback(self._producer.stop)
            stack.callback(self._slow_jobs.cancel)
            await self._producer.start()
            await self._recover(await self._store.claim())
            log.info("Serving %s.", self._name)
            async with asyncio.TaskGroup() as tasks:
                await self._serve(tasks)

    async def _recover(self, stored: Stored) -> None:
        for entry, messages in await self._store.unsent():
            await self._relay(entry, messages)
        self._progress, steps = stored.progress, stored.journal
        offsets = {
            part: self._progress.offsets[log_name(part)]
            for part in self._logs
            if log_name(part) in self._progress.offsets
        }
        notices, first_step = [], min(steps, default=0)
        if stored.snapshot:
            try:
                state = await self._store.load_snapshot(stored.snapshot)
                self._shard.restore(state)
                first_step = int(state[_STEP_INDEX][0])
                self._saved_bytes = sum(array.nbytes for array in state.values())
            except snapshots.DamagedSnapshotError as error:
                # Registrations can be read again; windows refill by themselves.
                offsets = {part: at for part, at in offsets.items() if part not in self._topology}
                summary = f"the snapshot of {self._name} is damaged ({error}); its windows restart"
                notices.append(_notice("state_lost", self._name, stored.snapshot.key, summary))
        self._journal = Journal(steps, first_step)

        await self._source.open(offsets)
        committed = dict(self._source.offsets)
        if not notices:
            await self._repeat(list(steps.values()))
            notices = self._losses("state_lost", "are gone, so windows lack those events")
        self._source.seek(committed)
        self._shard.processor.reopen(stored.open_alerts)
        await self._commit(Effects(outputs=list(notices)))
        if notices:
            await self._save(*self._copy_state())

    async def _repeat(self, steps: Sequence[Step]) -> None:
        """Rebuild memory. What these steps gave rise to was committed with them."""
        reads = [step[1:] for step in reversed(steps) if step[0] == READ]
        self._source.seek({Log(topic, partition): start for topic, partition, start, _ in reads})
        for kind, *details in steps:
            if kind == READ:
                part = Log(*details[:2])
                async for records in self._source.reread(part, *details[2:]):
                    self._shard.read(part, records)
                    self._unsaved_events += self._shard.take_effects().events
                    await asyncio.sleep(0)  # leases must be renewed meanwhile
            else:
                getattr(self._shard, kind)(*details)
        self._shard.take_effects()

    async def _serve(self, tasks: asyncio.TaskGroup) -> None:
        coming = tasks.create_task(self._next_round())
        while True:
            fetched, due = await self._source.fetch(), Round()
            if coming.done() and self._source.offsets[self._inbox] >= coming.result().inbox_end:
                due = coming.result()
                # An idle shard would not otherwise learn that Redis has lost its commits.
                await self._store.check_fence()
                coming = tasks.create_task(self._next_round())
            steps = self._steps(due)
            if fetched or steps or self._source.lost:
                await self._decide(partial(self._apply, fetched, steps))
                effects = self._shard.take_effects()
                effects.outputs += self._losses("data_lost", "were deleted before they were read")
                await self._commit(effects)
            if self._snapshot_is_due():
                await self._shared.one_snapshot.acquire()
                saving = tasks.create_task(self._save(*self._copy_state()))
                saving.add_done_callback(lambda _: self._shared.one_snapshot.release())

    async def _next_round(self) -> Round:
        coming = await self._rounds.next()
        offsets = {part: self._progress.offsets[log_name(part)] for part in self._shown_logs}
        if offsets != self._shown:
            await self._source.show_offsets(offsets)
            self._shown = offsets
        return coming

    def _steps(self, due: Round) -> list[Step]:
        overfull = len(self._shard.holding) > _MOST_HELD
        release = (EVERYTHING, EVERYTHING) if overfull else due.release
        steps = [(RELEASE, release), (TICK, due.tick)]
        finished = [[FINISH, *result] for result in self._slow_jobs.take_results()]
        return [[kind, *details] for kind, details in steps if details] + finished

    def _apply(self, fetched: Sequence[Fetched], steps: Sequence[Step]) -> None:
        for part in fetched:
            self._journal.add_read(part)
            self._shard.read(part.log, part.records)
            if part.records:
                self._progress.sent[log_name(part.log)] = part.records[-1].timestamp or 0
            part.records.clear()  # freeing them costs least while they are still in the cache
        for kind, *details in steps:
            self._journal.add([kind, *details])
            getattr(self._shard, kind)(*details)
        if fetched or any(kind == RELEASE for kind, *_ in steps):
            self._rounds.note_events()

    async def _commit(self, effects: Effects) -> None:
        await asyncio.gather(*map(self._forward, effects.forwards, effects.forwards.values()))
        messages = [sink.to_message(self._layout.topics, output) for output in effects.outputs]
        episodes = {
            output.episode: None if output.state == "cleared" else message.value
            for output, message in zip(effects.outputs, messages, strict=True)
            if isinstance(output, Alert) and output.source != "system"
        }
        offsets = {log_name(part): offset for part, offset in self._source.offsets.items()}
        progress = Progress(offsets=offsets, sent=self._progress.sent)
        steps = self._journal.take_uncommitted()
        entry = await self._store.commit(progress, steps, episodes, effects.views, messages)
        self._progress = progress
        self._unsaved_events += effects.events
        self._slow_jobs.start_outstanding()
        if messages:
            await self._relay(entry, messages)

    async def _forward(self, shard: int, values: Sequence[bytes]) -> None:
        # One at a time: the receiver drops whatever lies behind the furthest that it has seen.
        for value in values:
            await self._producer.send_and_wait(self._inbox.topic, value, partition=shard)

    async def _relay(self, entry: bytes, messages: Sequence[sink.Message]) -> None:
        await sink.publish(self._producer, messages)
        await self._store.mark_sent(entry)

    def _losses(self, kind: str, consequence: str) -> list[Alert]:
        lost, self._source.lost = self._source.lost, []
        return [
            _notice(
                kind,
                log_name(part),
                (start, end),
                f"offsets {start} to {end - 1} of {log_name(part)} {consequence}",
            )
            for part, start, end in lost
        ]

    def _snapshot_is_due(self) -> bool:
        age, (youngest, oldest) = time.monotonic() - self._saved_at, _SNAPSHOT_AGES
        if age < youngest or not self._journal or self._shared.one_snapshot.locked():
            return False
        return (
            age > oldest
            or self._unsaved_events > _LEAST_EVENTS + self._saved_bytes // _STATE_BYTES_PER_EVENT
            or len(self._journal) > _LEAST_STEPS + self._saved_bytes // _STATE_BYTES_PER_STEP
        )

    def _copy_state(self) -> tuple[dict[str, np.ndarray], int]:
        state = self._shard.state() | {_STEP_INDEX: np.array([self._journal.cut()])}
        self._unsaved_events, self._saved_at = 0, time.monotonic()
        self._saved_bytes = sum(array.nbytes for array in state.values())
        return snapshots.copied(state), self._store.commits

    async def _save(self, state: Mapping[str, np.ndarray], commits: int) -> None:
        await self._store.save_snapshot(state, commits, int(state[_STEP_INDEX][0]))


def _notice(kind: str, subject: str, identity: object, summary: str) -> Alert:
    """A system alert for something that has happened and cannot clear."""
    log.error("%s.", summary[0].upper() + summary[1:])
    episode, now = stable_id(kind, subject, identity), datetime.now(UTC)
    return Alert(
        id=episode,
        episode=episode,
        source="system",
        kind=kind,
        state="raised",
        severity="high",
        subject=subject,
        time=now,
        onset=now,
        confidence=1,
        evidence={"summary": summary},
        model=ModelVersion(name="none", version="0"),
        topology_version=0,
    )
