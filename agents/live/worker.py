"""The Faust app: one agent for each job, and a service that runs this worker's shards.

Faust's own Kafka transport is off. It delivers one record at a time, acknowledges records whose
processing failed, and empties channels when it rebalances.
"""

import asyncio
import logging
import signal
from collections.abc import AsyncIterable, Callable
from typing import Any

import faust
import mode
from aiokafka.errors import KafkaError
from faust.app import BootStrategy

from gridwarden.agents.jobs import JOBS, Job
from gridwarden.agents.live.runner import Decide
from gridwarden.agents.live.supervisor import Supervisor
from gridwarden.agents.live.warming import warm
from gridwarden.events.errors import GridwardenError, InputError
from gridwarden.streams.fetching import fetch_in_portions
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import tune_memory_for_batches
from gridwarden.streams.topics import LABELS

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


def _chosen_jobs(settings: Settings) -> list[Job]:
    """A job goes with any of its streams: the learners with `labels`, incidents with `alerts`."""
    read = {job: {s.name.partition(".")[0] for s in job.streams if not s.internal} for job in JOBS}
    known = set().union(*read.values())
    if unknown := set(settings.streams) - known:
        raise InputError(
            f"a worker cannot serve {min(unknown)!r}; it can {', '.join(sorted(known))}"
        )
    return [
        job
        for job, names in read.items()
        if names & set(settings.streams or known)
        and (settings.learning.enabled or LABELS not in job.streams)
    ]


def _unless_from_kafka(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A request that a stopped shard left behind fails with its connection. That is no news."""
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


async def serve(settings: Settings) -> None:
    """Run a worker until SIGTERM or SIGINT."""
    # They log each failed connection, and each service that starts or stops.
    for library in ("aiokafka", "faust", "mode", __name__, Supervisor.__module__):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    asyncio.get_running_loop().set_exception_handler(_unless_from_kafka)
    app = _App(settings.prefix, store="memory://", web_enabled=False)
    jobs = {job: (job.prepare(settings), _add_agent(app, job)) for job in _chosen_jobs(settings)}
    # Compiling while holding leases would let them run out.
    for job, (factory, _) in jobs.items():
        warm(job, factory)
    fetch_in_portions()
    tune_memory_for_batches()
    shards = Supervisor(settings, jobs)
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
