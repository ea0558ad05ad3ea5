"""aiokafka's consumer, made to ask its brokers no more often than is useful.

Each request costs a few tenths of a millisecond of CPU, news or not, and a worker has a consumer
for each shard. There is no option for any of this, which is why aiokafka's version is pinned.
"""

import asyncio
import time
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.client import ConnectionGroup
from aiokafka.protocol.fetch import FetchRequest

# A broker answers as soon as it has records, so a long wait delays nothing but a seek. The mock
# sits the wait out, which is why it grows only with the silence.
_LEAST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS, _WAIT_PER_SILENCE = 0.02, 0.5, 0.25
_LONGEST_WAIT_PER_INTERVAL = 3


class PacedConsumer(AIOKafkaConsumer):
    """`interval` is the seconds that it rests for, so that records gather into batches."""

    def __init__(self, interval: float, **options: Any) -> None:
        # Its planning is woken by whatever matters, and by default five times a second as well.
        super().__init__(consumer_timeout_ms=2_000, **options)
        self._interval, self._heard, self._rests_until = interval, 0.0, 0.0
        self._waiter: asyncio.Future[None] | None = None
        self._longest_wait = max(_LONGEST_WAIT_SECONDS, _LONGEST_WAIT_PER_INTERVAL * interval)
        self._woken = False
        self.only: Sequence[TopicPartition] = ()
        """If there are any, a fetch names just these, since each log that it names costs CPU."""
        self.states: dict[TopicPartition, Any] = {}
        """Each log's `position`, and its last stable offset `lso` as of the last fetch."""

    async def start(self) -> None:
        await super().start()
        self._plan_freely, self._send_freely = (
            self._fetcher._get_actions_per_node,
            self._client.send,
        )
        self._fetcher._get_actions_per_node, self._client.send = self._plan, self._send

    def assign(self, partitions: Sequence[TopicPartition]) -> None:
        super().assign(partitions)
        assignment = self._subscription.subscription.assignment
        self.states = {log: assignment.state_value(log) for log in partitions}

    def rest(self) -> None:
        self._rests_until = self._heard + self._interval

    def wake(self) -> None:
        """End the wait of `take`, or of the next one."""
        self._woken = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self, logs: Sequence[TopicPartition], patience: float) -> dict[Any, list[Any]]:
        """What has been fetched of these logs. If nothing has, it waits once for news."""
        if patience and not self._woken and self._fetcher._records.keys().isdisjoint(logs):
            self._waiter = self._fetcher._create_fetch_waiter()
            timer = asyncio.get_running_loop().call_later(patience, self.wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        self._woken = False
        if batches := await self.getmany(*logs) if logs else {}:
            self._heard = time.monotonic()
        return batches

    def _plan(self, assignment: Any) -> Any:
        now = time.monotonic()
        if now < self._rests_until:
            return [], {}, self._rests_until - now, False, []
        wait = min((now - self._heard) * _WAIT_PER_SILENCE, self._longest_wait)
        self._fetcher._fetch_max_wait_ms = int(
            1000 * max(wait, self._interval, _LEAST_WAIT_SECONDS)
        )
        if self.only:
            assignment = SimpleNamespace(tps=self.only, state_value=assignment.state_value)
        return self._plan_freely(assignment)

    def _send(self, node: int, request: Any, group: Any = None) -> Any:
        """A connection answers in order, so fetches get one on which nothing else waits."""
        fetching = isinstance(request, FetchRequest)
        group = ConnectionGroup.COORDINATION if fetching else ConnectionGroup.DEFAULT
        return self._send_freely(node, request, group=group)
