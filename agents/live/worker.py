"""The Faust app: one agent for each job, and a service that runs this worker's shards.

Faust's own Kafka transport is off. It delivers one record at a time, acknowledges records whose
processing failed, and empties channels when it rebalances.
"""

import asyncio
import logging
import signal
from collections.abc import AsyncIterable, Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from typing import Any

import faust
import mode
from aiokafka.errors import KafkaError
from faust.app import BootStrategy
from redis.asyncio import Redis
from redis.exceptions import RedisError

from gridwarden.agents.jobs import JOBS, Factory, Job
from gridwarden.agents.live.layout import Layout
from gridwarden.agents.live.runner import Decide, Runner, Shared
from gridwarden.agents.live.slow_jobs import process_pool
from gridwarden.agents.live.warming import warm
from gridwarden.events.errors import GridwardenError, InputError, UnreachableError
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.outages import Outage, log
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import skip_record_wrappers, tune_memory_for_batches
from gridwarden.streams.store.leases import Leases
from gridwarden.streams.store.shards import FencedError

_RETRY_SECONDS, _AFTER_FAULT_SECONDS = 1, 30
_LAYOUT_SECONDS = 30
_REDIS_SECONDS = 10

Work = tuple[Callable[[], None], "asyncio.Future[None]"]


class _AgentsOnly(BootStrategy):
    enable_kafka = False
    enable_web = False


class _App(faust.App):
    BootStrategy = _AgentsOnly

    async def on_first_start(self) -> None:
        """There are no tables, so no folder is made for them."""

    async def on_start(self) -> None:
        self.finalize()

    async def on_started(self) -> None:
        # Faust would let events flow only after its tables had recovered.
        self.flow_control.resume()
        await self.on_started_init_extra_services()

    async def on_stop(self) -> None:
        """There is no Faust producer to flush."""


def _add_agent(app: faust.App, job: Job) -> Decide:
    channel: Any = app.channel()

    async def agent(pieces: AsyncIterable[Work]) -> None:
        async for work, done in pieces:
            # A runner that was stopped meanwhile has dropped its memory.
            if not done.cancelled():
                try:
                    work()
                except Exception as error:
                    done.set_exception(error)
                else:
                    done.set_result(None)
            del work  # or it keeps a batch and a shard's memory alive while the agent waits

    app.agent(channel, name=job.name, supervisor_strategy=mode.CrashingSupervisor)(agent)

    async def decide(work: Callable[[], None]) -> None:
        done = asyncio.get_running_loop().create_future()
        await channel.put((work, done))
        await done

    return decide


class Shards(mode.Service):
    """Keeps a runner going for each shard that this worker has a lease on."""

    def __init__(self, settings: Settings, jobs: dict[Job, tuple[Factory, Decide]]) -> None:
        super().__init__()
        self._settings, self._jobs = settings, jobs
        try:
            redis = Redis.from_url(
                settings.redis, socket_timeout=_REDIS_SECONDS, socket_connect_timeout=_REDIS_SECONDS
            )
        except ValueError as error:
            raise InputError(f"invalid setting redis: {error}") from None
        place = redis.get_connection_kwargs()
        address = place.get("path") or f"{place.get('host')}:{place.get('port', 6379)}"
        self._redis_outage = Outage(f"Redis at {address}")
        self._shared = Shared(settings, redis, asyncio.Lock(), process_pool())
        self._leases = Leases(redis, settings.prefix, settings.lease)
        self._cluster = Cluster(settings)
        self._layouts: list[Layout] = []
        self._running: dict[str, tuple[Layout, asyncio.Task[None]]] = {}
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def on_start(self) -> None:
        self._duties = [self._spawn(self._watch_topics()), self._spawn(self._hold_leases())]

    async def on_stop(self) -> None:
        tasks = self._duties + [task for _, task in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_REDIS_SECONDS)
        self._shared.pool.shutdown(wait=False, cancel_futures=True)
        with suppress(RedisError, OSError):
            await self._leases.leave()
        await self._shared.redis.aclose()

    def _spawn(self, coroutine: Any) -> asyncio.Task[None]:
        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self.failure.done():
                self.failure.set_exception(error)

        task = asyncio.create_task(coroutine)
        task.add_done_callback(report)
        return task

    async def _watch_topics(self) -> None:
        while True:
            try:
                self._layouts = [
                    await asyncio.to_thread(Layout.ensure, job, self._cluster, self._settings, 3)
                    for job in self._jobs
                ]
            except UnreachableError:
                continue
            self._cluster.outage.worked()
            await asyncio.sleep(_LAYOUT_SECONDS)

    async def _hold_leases(self) -> None:
        while True:
            shards = {
                f"{layout.job.name}:{number}": (layout, number)
                for layout in self._layouts
                for number in range(layout.shards)
            }
            try:
                # A worker that has never reached Kafka must not take a share.
                mine = await self._leases.renew(list(shards)) if shards else set()
                await self._shared.redis.ping()
            except (RedisError, OSError) as error:
                self._redis_outage.failed(error)
            else:
                self._redis_outage.worked()
                self._keep_running({name: shards[name] for name in mine})
            await asyncio.sleep(min(self._settings.lease / 4, 1) if shards else 0.1)

    def _keep_running(self, shards: dict[str, tuple[Layout, int]]) -> None:
        for name, (layout, task) in list(self._running.items()):
            if name not in shards or shards[name][0] != layout:
                task.cancel()
                del self._running[name]
        for name in shards.keys() - self._running.keys():
            self._running[name] = shards[name][0], self._spawn(self._run(*shards[name]))

    async def _run(self, layout: Layout, number: int) -> None:
        while True:
            try:
                await Runner(self._shared, layout, number, *self._jobs[layout.job]).run()
            except* FencedError:
                log.info(
                    "Reloading %s shard %d, which Redis holds otherwise.", layout.job.name, number
                )
            except* RedisError as errors:
                self._redis_outage.failed(errors.exceptions[0])
            except* (KafkaError, OSError) as errors:
                self._cluster.outage.failed(errors.exceptions[0])
            except* (GridwardenError, BrokenExecutor):
                raise
            except* Exception:
                # A fault in one processor must not take the other jobs down with it.
                log.exception("%s shard %d failed, and will try again.", layout.job.name, number)
                await asyncio.sleep(_AFTER_FAULT_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS)


async def serve(settings: Settings) -> None:
    """Run a worker until SIGTERM or SIGINT."""
    # They log each failed connection, and each service that starts or stops.
    for library in ("aiokafka", "faust", "mode", __name__):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    app = _App(settings.prefix, store="memory://", web_enabled=False)
    jobs = {job: (job.prepare(settings), _add_agent(app, job)) for job in JOBS}
    # Compiling while holding leases would let them run out.
    for job, (factory, _) in jobs.items():
        warm(job, factory)
    skip_record_wrappers()
    tune_memory_for_batches()
    shards = Shards(settings, jobs)
    app.service(shards)  # type: ignore[arg-type]

    def stop() -> None:
        if not shards.failure.done():
            shards.failure.set_result(None)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop)
    await app.start()
    try:
        await shards.failure
    except ExceptionGroup as errors:
        raise next(
            (e for e in errors.exceptions if isinstance(e, GridwardenError)), errors
        ) from None
    finally:
        await app.stop()
