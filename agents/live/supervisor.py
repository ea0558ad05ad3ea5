"""Keeps a runner going for each shard, and a task for each duty, that this worker has leased."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import mode
from aiokafka.errors import KafkaError
from redis.exceptions import RedisError

from gridwarden.agents.jobs import JOBS, Factory, Job
from gridwarden.agents.live.duties import DUTIES
from gridwarden.agents.live.health import answering_probes
from gridwarden.agents.live.layout import Layout, followed_by, topics_of
from gridwarden.agents.live.runner import Decide, Runner, Shared
from gridwarden.agents.live.serving import Serving
from gridwarden.agents.live.slow_jobs import Pools
from gridwarden.agents.live.turns import Turns
from gridwarden.events.errors import GridwardenError, UnreachableError
from gridwarden.streams.closing import cancel_until_done
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.outages import Outage, log
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import RewoundError
from gridwarden.streams.store import glimpses
from gridwarden.streams.store.connection import address, connect
from gridwarden.streams.store.leases import Leases
from gridwarden.streams.store.shards import FencedError, stored_head
from gridwarden.streams.store.status import write_status
from gridwarden.streams.topics import Topics

_RETRY_SECONDS, _AFTER_FAULT_SECONDS = 1, 30
_LAYOUT_SECONDS, _KAFKA_SECONDS = 2, 3
# Whoever deleted a topic may be about to make it again, with settings of their own.
_REMAKE_AFTER_SECONDS = 30
_DRAIN_SECONDS = 10


@dataclass
class _Leased:
    layout: Layout | None
    """None for a duty."""
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    """Until then it is only loaded, because its owner has fallen silent."""
    task: asyncio.Task[None] = field(init=False)
    runner: Runner | None = None

    def end(self) -> None:
        """A serving shard finishes its batch and leaves a snapshot, if it can do so in time."""
        if not self.stop.is_set():
            self.stop.set()
            patience = _DRAIN_SECONDS if self.runner and self.runner.serving else 0
            asyncio.get_running_loop().call_later(patience, cancel_until_done, self.task)


class Supervisor(mode.Service):
    def __init__(self, settings: Settings, jobs: dict[Job, tuple[Factory, Decide]]) -> None:
        super().__init__()
        self._settings, self._jobs, redis = settings, jobs, connect(settings)
        self._redis_outage = Outage(f"Redis at {address(redis)}")
        serving = Serving(settings, redis, jobs)
        self._shared = Shared(
            settings, redis, Cluster(settings), serving, Pools(), asyncio.Lock(), {}, Turns()
        )
        self._leases = Leases(redis, settings.prefix, settings.lease)
        everything = not settings.streams or "alerts" in settings.streams
        self._duties = {
            name: duty for name, duty in DUTIES.items() if everything or name == "watch"
        }
        self._sizes: dict[str, int] = {}
        self._layouts: dict[str, Layout] = {}
        self._running: dict[str, _Leased] = {}
        self._renewed, self._stopping = 0.0, False
        self._stack = AsyncExitStack()
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def on_start(self) -> None:
        await self._stack.enter_async_context(answering_probes(self._settings, self._problems))
        self._leases.prolong_while_busy(partial(connect, self._settings))
        self._loops = [self._spawn(self._watch_topics()), self._spawn(self._hold_leases())]

    async def on_stop(self) -> None:
        self._stopping = True  # the leases are held while the shards drain
        for leased in self._running.values():
            leased.end()
        if tasks := [leased.task for leased in self._running.values()]:
            await asyncio.wait(tasks, timeout=_DRAIN_SECONDS + 1)
        for loop in self._loops:
            cancel_until_done(loop)
        await asyncio.wait(self._loops, timeout=_KAFKA_SECONDS)
        self._shared.pools.close()
        with suppress(RedisError, OSError, TimeoutError):
            await asyncio.wait_for(self._leases.leave(), _KAFKA_SECONDS)
        await self._shared.redis.aclose()
        await self._stack.aclose()

    def _problems(self) -> list[str]:
        """Why this worker is not ready."""
        if self._stopping or not self._layouts:
            return ["it is stopping" if self._stopping else "it has not reached Kafka and Redis"]
        if time.monotonic() - self._renewed > self._settings.lease:
            return ["it cannot renew its leases in Redis"]
        return [
            f"{name} is loading"
            for name, leased in self._running.items()
            if leased.layout and leased.granted.is_set()
            if not (leased.runner and leased.runner.serving)
        ]

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self.failure.done():
                self.failure.set_exception(error)

        task = asyncio.create_task(coroutine)
        task.add_done_callback(report)
        return task

    async def _watch_topics(self) -> None:
        settings, cluster, topics = (
            self._settings,
            self._shared.cluster,
            Topics(self._settings.prefix),
        )
        names = list(dict.fromkeys(topics_of(self._jobs, topics) + topics.all()))
        sharded = {j for job in self._jobs for j in (job, *followed_by(job)) if j.sharded}
        all_there = float("-inf")
        while True:
            try:
                if not self._sizes:  # tells whether this is the mock
                    await asyncio.to_thread(cluster.metadata, _KAFKA_SECONDS)
                found = await asyncio.to_thread(cluster.describe, names, _KAFKA_SECONDS)
                cluster.outage.worked()
                redis = self._shared.redis
                stored = {
                    j.name: (await stored_head(redis, settings.prefix, j.name))[1] for j in sharded
                }
                if len(found) == len(names):
                    all_there = time.monotonic()
                elif time.monotonic() - all_there > _REMAKE_AFTER_SECONDS:
                    await asyncio.to_thread(self._create, names, stored)
                    continue
            except UnreachableError:
                await asyncio.sleep(_RETRY_SECONDS / 10)
                continue
            except (RedisError, OSError) as error:
                self._redis_outage.failed(error)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self._layouts = {
                job.name: Layout.of(job, topics, found, stored)
                for job in self._jobs
                if found.keys() >= set(topics_of([job], topics))
            }
            self._sizes |= {name: layout.shards for name, layout in self._layouts.items()}
            await asyncio.sleep(_LAYOUT_SECONDS)

    def _create(self, names: list[str], stored: dict[str, int]) -> None:
        """A new deployment has as many meter shards as its readings have partitions."""
        cluster, topics = self._shared.cluster, Topics(self._settings.prefix)
        inboxes = {topics.inbox(job.name): job for job in JOBS}
        others = [name for name in names if name not in inboxes]
        counts = cluster.ensure(dict.fromkeys(others, self._settings.partitions), _KAFKA_SECONDS)
        wanted = {
            name: (stored.get(job.name) or counts[topics.of(job.streams[0])]) if job.sharded else 1
            for name, job in inboxes.items()
            if name in names
        }
        cluster.ensure(wanted, _KAFKA_SECONDS)

    async def _hold_leases(self) -> None:
        redis, prefix = self._shared.redis, self._settings.prefix
        while True:
            # A worker that has never reached Kafka must not take a share.
            if not self._sizes:
                await asyncio.sleep(0.05)
                continue
            try:
                await self._shared.serving.refresh()
                offered = self._sizes | dict.fromkeys(self._duties, 1)
                mine = await self._leases.renew(offered, self._running)
                self._renewed = time.monotonic()
                self._keep_running(set() if self._stopping else mine)
                runners = [leased.runner for leased in self._running.values() if leased.runner]
                await write_status(redis, prefix, [r.status() for r in runners if r.serving])
                await glimpses.answer(redis, prefix, (r.glimpse for r in runners if r.serving))
            except (RedisError, OSError) as error:
                self._redis_outage.failed(error)
            else:
                self._redis_outage.worked()
            await asyncio.sleep(self._leases.interval)

    def _keep_running(self, mine: set[str]) -> None:
        inherited = set() if self._stopping else self._leases.inherited
        for name, leased in list(self._running.items()):
            wanted = name in mine or (name in inherited and not leased.granted.is_set())
            if leased.task.done():
                del self._running[name]
            elif not wanted or leased.layout != self._layouts.get(name.partition(":")[0]):
                leased.end()
        for name in (mine | inherited) - self._running.keys():
            job, _, number = name.partition(":")
            leased = _Leased(self._layouts.get(job))
            work: Callable[[int], Awaitable[None]]
            if job in self._duties and name in mine:
                work = partial(self._do_duty, job)
            elif leased.layout:
                work = partial(self._run_shard, leased, leased.layout, int(number))
            else:
                continue  # one of its topics is gone, or there is nothing to load
            leased.task = self._spawn(self._persist(name, leased, work))
            self._running[name] = leased
        for name in mine & self._running.keys():
            self._running[name].granted.set()

    async def _do_duty(self, name: str, _failures: int) -> None:
        await self._duties[name](self._settings, self._shared.redis)

    async def _run_shard(self, leased: _Leased, layout: Layout, number: int, failures: int) -> None:
        leased.runner = Runner(self._shared, layout, number, *self._jobs[layout.job])
        try:
            await leased.runner.run(leased.stop, leased.granted, failures)
        finally:
            leased.runner = None
        if not leased.stop.is_set():
            # A topic was rewound. The next runner should know whether it is a new one.
            await asyncio.sleep(2 * _LAYOUT_SECONDS)

    async def _persist(
        self, name: str, leased: _Leased, work: Callable[[int], Awaitable[None]]
    ) -> None:
        failures, failed_at = 0, 0.0
        while not leased.stop.is_set():
            pause = _RETRY_SECONDS
            try:
                await work(failures if time.monotonic() - failed_at < 600 else (failures := 0))
                pause = 0
            except* (FencedError, RewoundError):
                log.info("Reloading %s, which Redis or Kafka holds otherwise.", name)
            except* RedisError as errors:
                self._redis_outage.failed(errors.exceptions[0])
            except* (KafkaError, OSError) as errors:
                self._shared.cluster.outage.failed(errors.exceptions[0])
            except* GridwardenError:
                raise
            except* Exception:
                # A fault in one processor must not take the other jobs down with it.
                log.exception("%s failed, and will try again.", name)
                failures, failed_at = failures + 1, time.monotonic()
                pause = _AFTER_FAULT_SECONDS if failures > 3 else pause
            with suppress(TimeoutError):
                await asyncio.wait_for(leased.stop.wait(), pause)
