"""Kafka and Redis as the routes use them: with an answer or a refusal within seconds."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from redis import RedisError

from gridwarden.agents.learning.catalog import job_name
from gridwarden.console.documents import Heartbeat, now
from gridwarden.console.lanes import KAFKA_SECONDS, Lane
from gridwarden.console.metrics import Traffic
from gridwarden.console.streaming import Seats
from gridwarden.console.users import Users
from gridwarden.events.errors import UnreachableError
from gridwarden.events.learning import TASKS
from gridwarden.streams.cluster import Cluster
from gridwarden.streams.outages import Outage
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import address, connect, views_key
from gridwarden.streams.store.history import History
from gridwarden.streams.store.status import ShardStatus, Status, read_status

Answer = TypeVar("Answer")
REDIS_SECONDS = 3
_LOOK_SECONDS = 2
_SILENT_SECONDS, _BEHIND_SECONDS = 15, 30


def is_served(shard: ShardStatus, status: Status) -> bool:
    return shard.owner is not None and status.now - shard.reported < _SILENT_SECONDS


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.users = settings, Users(settings.console.users)
        self.redis, self.traffic = connect(settings), Traffic()
        self.history = History(self.redis, settings)
        self.subscribers, self.exports = Seats(200, "streams of events"), Seats(4, "exports")
        self.traffic.subscribers.set_function(lambda: self.subscribers.taken)
        self.status: Status | None = None
        """As of the last look. None while Redis is away."""
        self._history_reached: float | None = None
        self.kafka_answers: bool | None = None
        """None before the first look."""
        self.stopping = False
        self._cluster = Cluster(settings)
        self._redis_outage = Outage(f"Redis at {address(self.redis)}")
        self._redis_turns = asyncio.Semaphore(32)
        self._lanes: dict[str, Lane] = {}

    async def ask(self, reader: Callable[..., Awaitable[Answer]], *arguments: Any) -> Answer:
        """Call something that uses Redis."""
        try:
            async with asyncio.timeout(REDIS_SECONDS), self._redis_turns:
                answer = await reader(*arguments)
        except (RedisError, OSError) as error:
            self._redis_outage.failed(str(error) or "no answer")
            raise UnreachableError("Redis does not answer") from None
        self._redis_outage.worked()
        return answer

    async def read(self, reader: Callable[..., Awaitable[Answer]], *arguments: Any) -> Answer:
        """Call a reader whose first arguments are Redis and the prefix."""
        return await self.ask(reader, self.redis, self.settings.prefix, *arguments)

    async def view(self, job: str, *names: str) -> list[bytes | None]:
        """These of a job's views, as one commit left them."""
        return await self.read(lambda redis, prefix: redis.hmget(views_key(prefix, job), names))

    async def views(self, job: str, kind: str) -> dict[str, bytes]:
        """A job's views `KIND:NAME`, by name."""

        async def scan(redis: Any, prefix: str) -> dict[str, bytes]:
            found = redis.hscan_iter(views_key(prefix, job), f"{kind}:*", 1000)
            return {name.decode().partition(":")[2]: view async for name, view in found}

        return await self.read(scan)

    def require_kafka(self) -> None:
        if self.kafka_answers is False:
            raise UnreachableError("Kafka does not answer")

    def lane(self, stream: str) -> Lane:
        self.require_kafka()
        if stream not in self._lanes:
            self._lanes[stream] = Lane(self.settings, stream)
        return self._lanes[stream]

    async def look_at_redis(self) -> None:
        try:
            self._history_reached = await self.ask(self.history.reached)
            self.status = await self.read(read_status)
        except UnreachableError:
            self.status = None
        if self.status and not self.settings.learning.enabled:
            # The learners' last reports stay behind when learning is switched off.
            learners = set(map(job_name, TASKS))
            self.status.shards = [each for each in self.status.shards if each.job not in learners]

    async def look_at_kafka(self) -> None:
        """It asks twice, since publishers are turned away for as long as the answer is no."""
        for _ in range(2):
            with suppress(UnreachableError):
                await asyncio.to_thread(self._cluster.metadata, KAFKA_SECONDS - 1)
                self._cluster.outage.worked()
                self.kafka_answers = True
                return
        self.kafka_answers = False

    async def keep(self, look: Callable[[], Awaitable[None]]) -> None:
        while True:
            await look()
            await asyncio.sleep(_LOOK_SECONDS)

    def heartbeat(self) -> Heartbeat:
        status = self.status or Status(now=0, workers=[], shards=[])
        unserved = [shard for shard in status.shards if not is_served(shard, status)]
        lag = max((shard.lag_seconds for shard in status.shards), default=0)
        reached = self._history_reached if self.status else None
        history_lag = reached and max(status.now - reached, 0)
        problems = ["Kafka does not answer."] if self.kafka_answers is False else []
        if self.status is None:
            problems.append("Redis does not answer.")
        elif not status.workers:
            problems.append("No worker is running.")
        elif unserved:
            jobs = ", ".join(sorted({shard.job for shard in unserved}))
            problems.append(f"No worker is serving some of: {jobs}.")
        elif lag > _BEHIND_SECONDS:
            problems.append(f"The workers are {lag:,.0f} s behind.")
        elif history_lag is None:
            problems.append("Alerts and incidents have yet to be read from Kafka.")
        elif history_lag > _SILENT_SECONDS:
            problems.append(f"The stored alerts and incidents are {history_lag:,.0f} s behind.")
        return Heartbeat(
            now=now(),
            kafka=bool(self.kafka_answers),
            redis=self.status is not None,
            workers=len(status.workers),
            unserved=len(unserved),
            lag_seconds=lag,
            history_lag_seconds=history_lag,
            problems=problems,
        )
