"""Makes a shard's effects last: forward, commit, relay, in that order."""

import asyncio
from collections.abc import Mapping, Sequence

from aiokafka import AIOKafkaProducer

from gridwarden.agents.live.journal import Step
from gridwarden.agents.live.layout import Layout
from gridwarden.agents.live.shard import Effects
from gridwarden.events.outputs import Alert
from gridwarden.streams import sink
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import aiokafka_options
from gridwarden.streams.store.shards import Progress, ShardStore

Unsent = tuple[bytes, list[sink.Message]]
"""An entry of the outbox."""


class Committer:
    def __init__(self, settings: Settings, layout: Layout, store: ShardStore) -> None:
        self._layout, self._store = layout, store
        self.producer = AIOKafkaProducer(
            acks="all", max_batch_size=512 * 1024, **aiokafka_options(settings)
        )

    async def commit(
        self, effects: Effects, progress: Progress, steps: Mapping[int, Step]
    ) -> Unsent:
        await asyncio.gather(*map(self._forward, effects.forwards, effects.forwards.values()))
        topics = self._layout.topics
        messages = [sink.to_message(topics, output) for output in effects.outputs]
        episodes = {
            output.episode: None if output.state == "cleared" else message.value
            for output, message in zip(effects.outputs, messages, strict=True)
            if isinstance(output, Alert)
        }
        messages += [sink.to_stream(topics, *event) for event in effects.sent]
        entry = await self._store.commit(progress, steps, episodes, effects.views, messages)
        return entry, messages

    async def relay(self, entry: bytes, messages: Sequence[sink.Message]) -> None:
        if messages:
            await sink.publish(self.producer, messages)
            await self._store.mark_sent(entry)

    async def _forward(self, shard: int, values: Sequence[bytes]) -> None:
        # One at a time: the receiver drops whatever lies behind the furthest that it has seen.
        topic = self._layout.inbox(shard).topic
        for value in values:
            await self.producer.send_and_wait(topic, value, partition=shard)
