"""Copy the alert, incident and dead-letter topics into the history."""

import asyncio
import json
import time
from collections.abc import Mapping
from contextlib import suppress

from pydantic import ValidationError
from redis.asyncio import Redis

from gridwarden.events.base import describe
from gridwarden.events.errors import UnreachableError
from gridwarden.events.findings import BriefAlert
from gridwarden.events.incidents import Incident
from gridwarden.events.outputs import SOURCES, DeadLetter
from gridwarden.streams.cluster import Cluster, Topic
from gridwarden.streams.merging import MergingSource
from gridwarden.streams.outages import log
from gridwarden.streams.settings import Settings
from gridwarden.streams.source import Fetched, Log, RewoundError, log_name
from gridwarden.streams.store.history import AT_ONCE, CAUGHT_UP, REACHED, History, document_of
from gridwarden.streams.store.history_shelves import SHELVES, Document, Shelf
from gridwarden.streams.store.shards import FencedError
from gridwarden.streams.topics import Topics

_KAFKA_SECONDS, _TOPICS_SECONDS, _IDLE_SECONDS, _BATCH_SECONDS = 10, 10, 1, 0.5


async def archive(settings: Settings, redis: Redis) -> None:
    """Offsets are stored with what they cover, so whatever Redis loses is read again."""
    await _Archive(settings, redis).run()


class _Archive:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._settings, self._history = settings, History(redis, settings)
        self._cluster, self._topics = Cluster(settings), Topics(settings.prefix)
        self._models: dict[str, tuple[Shelf, type[BriefAlert | Incident | DeadLetter]]] = {
            self._topics.incidents: ("incident", Incident),
            self._topics.dead_letters: ("dead_letter", DeadLetter),
            **{self._topics.alerts(source): ("alert", BriefAlert) for source in SOURCES},
        }
        self._found: dict[str, Topic] = {}
        self._stored = "{}"

    async def run(self) -> None:
        self._found = await self._describe()
        if len(self._found) < len(self._models):
            await asyncio.sleep(_IDLE_SECONDS)
            return
        self._stored = (await self._history.shelves.head()).get("offsets", "{}")
        logs = [Log(name, n) for name, own in self._found.items() for n in range(own.partitions)]
        # Incidents first: during a rebuild they are what an operator needs.
        first = [part for part in logs if part.topic == self._topics.incidents]
        others = [part for part in logs if part not in first]
        source = MergingSource(self._settings, first, others, strict=False, interval=_BATCH_SECONDS)
        stored = json.loads(self._stored)
        try:
            await source.open({p: stored[self._name(p)] for p in logs if self._name(p) in stored})
            await self._copy(source, {part: source.end_of(part) for part in first})
        except RewoundError:
            await self._put("alert", [], {})
        finally:
            await source.close()

    async def _copy(self, source: MergingSource, incidents: Mapping[Log, int]) -> None:
        """Returns when the topics are no longer those that it began with."""
        aged, described, reached = 0.0, time.monotonic(), 0
        while True:
            asked = int(time.time() * 1000)
            for part in await source.fetch():
                await self._store(part)
                if part.records and part.log not in incidents:
                    reached = max(reached, part.records[-1].timestamp or 0)
            if source.has_read({part: source.end_of(part) for part in source.offsets}):
                reached = asked
            source.take_lost()  # the incidents job reports losses on these topics
            if time.monotonic() - aged > _IDLE_SECONDS:
                mark = {REACHED: reached} | ({CAUGHT_UP: 1} if source.has_read(incidents) else {})
                for shelf in SHELVES:
                    await self._put(shelf, [], json.loads(self._stored) | mark)
                aged = time.monotonic()
            if time.monotonic() - described > _TOPICS_SECONDS:
                if await self._describe() != self._found:
                    return
                described = time.monotonic()

    async def _store(self, part: Fetched) -> None:
        shelf, model = self._models[part.log.topic]
        for start in range(0, len(part.records), AT_ONCE):
            records, documents = part.records[start : start + AT_ONCE], []
            for record in records:
                try:
                    item = model.model_validate_json(value := record.value or b"", strict=True)
                except ValidationError as error:
                    where = log_name(part.log)
                    log.warning("Skipped a foreign record on %s: %s", where, describe(error))
                    continue
                # In JSON a line break is only space, but it would end a server-sent event.
                text = value.decode().replace("\n", " ").replace("\r", " ")
                documents.append(document_of(item, text, record.timestamp or 0))
            reached = {self._name(part.log): records[-1].offset + 1}
            await self._put(shelf, documents, json.loads(self._stored) | reached)

    async def _put(
        self, shelf: Shelf, documents: list[Document], offsets: Mapping[str, int]
    ) -> None:
        change = self._stored, json.dumps(offsets)
        if not await self._history.shelves.put(
            shelf, documents, self._history.bounds(shelf), change
        ):
            raise FencedError
        self._stored = change[1]

    def _name(self, part: Log) -> str:
        """A topic that was made anew is read from its start."""
        return f"{log_name(part)}/{self._found[part.topic].identity}"

    async def _describe(self) -> dict[str, Topic]:
        with suppress(UnreachableError):
            await asyncio.to_thread(self._cluster.metadata, _KAFKA_SECONDS)
            return await asyncio.to_thread(self._cluster.describe, [*self._models], _KAFKA_SECONDS)
        return self._found
