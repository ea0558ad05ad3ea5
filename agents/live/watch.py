"""System alerts on the pipeline as a whole: a silent feed, growing lag and unserved shards."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import AsyncExitStack
from datetime import timedelta

from aiokafka import AIOKafkaProducer
from redis.asyncio import Redis

from gridwarden.agents.live.notices import cleared, notice
from gridwarden.events.outputs import Alert
from gridwarden.streams import sink
from gridwarden.streams.closing import close_promptly
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import aiokafka_options
from gridwarden.streams.store.status import Status, read_status
from gridwarden.streams.topics import READINGS, Topics

_LOOK_SECONDS = 2
_LOOKS_FOR_A_TREND = 6
_OVER = {
    "feed_silent": "readings are arriving again",
    "lag_growing": "it has caught up",
    "shard_unserved": "all its shards are served again",
}
Trouble = tuple[str, str]
"""A kind, and its subject."""


class Watch:
    """Says what is wrong now, given each status in turn and what was wrong before."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lags: dict[str, deque[int]] = {}
        self._since: float | None = None

    def troubles(self, status: Status, known: set[Trouble]) -> Iterator[tuple[Trouble, str]]:
        settings, now = self._settings, status.now
        self._since = self._since or now
        for job in dict.fromkeys(shard.job for shard in status.shards):
            shards = [shard for shard in status.shards if shard.job == job]
            # After a stop of the whole service, shards need a moment to load.
            trouble = "shard_unserved", job
            since = 0 if trouble in known else self._since
            patience = settings.lag_limit + settings.lease
            idle = [s.shard for s in shards if now - max(s.reported, since) > patience]
            if idle and (settings.learning.enabled or not job.startswith("learn-")):
                yield trouble, f"nothing serves shard {', '.join(map(str, idle))} of {job}"

            lags = self._lags.setdefault(job, deque(maxlen=_LOOKS_FOR_A_TREND))
            lags.append(sum(shard.lag for shard in shards))
            behind, trouble = max(shard.lag_seconds for shard in shards), ("lag_growing", job)
            growing = len(lags) == lags.maxlen and lags[-1] > lags[0]
            if behind > settings.lag_limit * (0.5 if trouble in known else 1) and (
                growing or trouble in known
            ):
                yield trouble, f"{job} is {lags[-1]:,} records and {_span(behind)} behind"

            # Faults and commands may rightly be rare, so only the readings' silence is news.
            heard = max(shard.heard.get(READINGS.name, 0) for shard in shards)
            trouble = "feed_silent", READINGS.name
            looked = min(shard.reported for shard in shards)
            settled = trouble in known or not lags[-1]
            if heard and settled and looked - heard > settings.feed_silence:
                yield trouble, f"no reading has arrived for {_span(looked - heard)}"


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


async def watch(settings: Settings, redis: Redis) -> None:
    """Redis holds each trouble's latest alert before Kafka does, so a successor repeats it."""
    key, topics = f"{{{settings.prefix}}}:troubles", Topics(settings.prefix)
    watching, published = Watch(settings), set[str]()
    async with AsyncExitStack() as stack:
        producer = AIOKafkaProducer(acks="all", **aiokafka_options(settings))
        stack.push_async_callback(close_promptly, producer.stop)  # even if starting fails
        await producer.start()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            stored = [Alert.model_validate_json(text) for text in await redis.hvals(key)]
            if unsent := [alert for alert in stored if alert.id not in published]:
                await sink.publish(producer, [sink.to_message(topics, alert) for alert in unsent])
            published = {alert.id for alert in stored}
            raised = {(a.kind, a.subject): a for a in stored if a.state == "raised"}
            if over := [alert.episode for alert in stored if alert.state == "cleared"]:
                await redis.hdel(key, *over)
            status = await read_status(redis, settings.prefix)
            now = dict(watching.troubles(status, set(raised)))
            news = [notice(*each, status.now, now[each]) for each in now.keys() - raised.keys()]
            news += [cleared(raised[each], _OVER[each[0]]) for each in raised.keys() - now.keys()]
            for alert in news:
                await redis.hset(key, alert.episode, alert.model_dump_json())
