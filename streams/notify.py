"""Tell webhooks and Alertmanagers of incidents. Each target reads the history at its own pace."""

import asyncio
import json
import logging
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
from redis.asyncio import Redis

from gridwarden.events.incidents import PRIORITIES, Incident, IncidentState
from gridwarden.events.outputs import stable_id
from gridwarden.streams.closing import cancel_until_done
from gridwarden.streams.outages import log
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.history import History, IncidentQuery
from gridwarden.streams.topics import Topics

TIMEOUT_SECONDS, FIRST_PAUSE, LONGEST_PAUSE, REFRESH_SECONDS = 10.0, 1.0, 60.0, 30.0
_AT_ONCE = 100
_RECENT = timedelta(minutes=10)
_FIRES_FOR = timedelta(minutes=5)
_NEVER_ACCEPTED = 400, 413, 415, 422
_POSITION = ""  # no incident has this id


async def notify(settings: Settings, redis: Redis) -> None:
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL, and they hold tokens
    own = settings.incidents
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(kind(settings, redis, number, str(url.get_secret_value())).run())
            for kind, urls in ((Webhook, own.webhooks), (Alertmanager, own.alertmanagers))
            for number, url in enumerate(urls, 1)
        ]
        try:
            await asyncio.Event().wait()
        finally:
            for task in tasks:
                cancel_until_done(task)  # the group would cancel only once


class UndeliveredError(Exception):
    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Target(ABC):
    """Redis keeps its place in the feed, and what it was last told of each incident."""

    def __init__(self, settings: Settings, redis: Redis, number: int, url: str) -> None:
        self._settings, self._redis, self._url = settings, redis, httpx.URL(url)
        self._history, self._name = History(redis, settings), f"{type(self).__name__} {number}"
        self._key = f"{{{settings.prefix}:notify}}:{stable_id(type(self).__name__, url)}"
        self._client = httpx.AsyncClient(timeout=None)
        self._failures, self._refresh_at = 0, 0.0

    async def run(self) -> None:
        async with self._client:
            while True:
                try:
                    await self._catch_up()
                except UndeliveredError as error:
                    if not self._failures:
                        log.warning("Cannot notify %s (%s). Retrying.", self._name, error)
                    pause = FIRST_PAUSE * 2 ** min(self._failures, 20) * random.uniform(0.8, 1.2)
                    self._failures += 1
                    await asyncio.sleep(min(max(pause, error.retry_after), LONGEST_PAUSE))

    @abstractmethod
    def _gist(self, incident: Incident) -> str:
        """What the target is told about again when it changes."""

    @abstractmethod
    async def _tell(self, incidents: Sequence[Incident], told: Sequence[str | None]) -> None: ...

    async def _refresh(self) -> float:
        """Repeat whatever needs it, and say in how many seconds it next does."""
        return math.inf

    async def _catch_up(self) -> None:
        # While the history is being rebuilt, it shows incidents as they were long ago.
        if not await self._history.has_all_incidents():
            await asyncio.sleep(FIRST_PAUSE)
            return
        if time.monotonic() >= self._refresh_at:
            self._refresh_at = time.monotonic() + await self._refresh()
        position: Any = await self._redis.hget(self._key, _POSITION) or b""
        wait = max(self._refresh_at - time.monotonic(), 0)
        news = await self._history.follow(
            position.decode(), ["incident"], limit=_AT_ONCE, wait=wait
        )
        overgrown = await self._redis.hlen(self._key) > 4 * self._settings.incidents.kept_incidents
        if (news.gap or overgrown) and await self._history.has_all_incidents():
            await self._go_through_all(from_scratch=not position)
        elif news.gap:
            return
        await self._offer([Incident.model_validate_json(entry.json) for entry in news.entries])
        async with self._redis.pipeline() as save:
            save.hset(self._key, _POSITION, news.position)
            save.expire(self._key, timedelta(self._settings.incidents.kept_days))
            await save.execute()

    async def _go_through_all(self, from_scratch: bool) -> None:
        """A new target, or one whose record was lost, hears nothing of what is long over."""
        fields: Any = await self._redis.hkeys(self._key)
        gone, long_ago = (
            {each.decode() for each in fields} - {_POSITION},
            datetime.now(UTC) - _RECENT,
        )
        async for incidents in self._history.all_incidents(IncidentQuery(limit=_AT_ONCE)):
            gone -= {incident.id for incident in incidents}
            over = [i for i in incidents if from_scratch and not i.active and i.time < long_ago]
            for incident in filter(self._matters, over):
                await self._remember(incident)
            await self._offer(incidents)
        if gone:
            await self._redis.hdel(self._key, *gone)

    async def _offer(self, incidents: Sequence[Incident]) -> None:
        if incidents:
            told: Any = await self._redis.hmget(self._key, [incident.id for incident in incidents])
            await self._tell(incidents, [gist and gist.decode() for gist in told])

    async def _remember(self, incident: Incident) -> None:
        await self._redis.hset(self._key, incident.id, self._gist(incident))

    def _matters(self, incident: Incident) -> bool:
        least = self._settings.incidents.notify_from
        return PRIORITIES.index(incident.priority) >= PRIORITIES.index(least)

    async def _post(self, url: httpx.URL, body: str, headers: dict[str, str]) -> None:
        """Neither an error's text nor an answer's is passed on: they may repeat the URL."""
        headers = {"content-type": "application/json", **headers}
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                self._client.stream("POST", url, content=body, headers=headers) as answer,
            ):
                status, pause = answer.status_code, answer.headers.get("retry-after", "")
        except (httpx.HTTPError, TimeoutError) as error:
            raise UndeliveredError(type(error).__name__) from None
        if status in _NEVER_ACCEPTED:
            log.error("%s refused a notification with status %d.", self._name, status)
        elif not httpx.codes.is_success(status):
            raise UndeliveredError(f"status {status}", float(pause) if pause.isdecimal() else 0)
        elif self._failures:
            log.warning("%s is back.", self._name)
        self._failures = 0


class Webhook(Target):
    def _gist(self, incident: Incident) -> str:
        where, cause = incident.location, incident.cause and incident.cause.label
        standing = incident.state, incident.active, incident.priority, incident.occurrences
        return stable_id(*standing, incident.kind, where.level, where.name, cause)

    async def _tell(self, incidents: Sequence[Incident], told: Sequence[str | None]) -> None:
        for incident, gist in zip(incidents, told, strict=True):
            if gist != self._gist(incident) and (gist or self._matters(incident)):
                headers = {
                    "ce-specversion": "1.0",
                    "ce-id": f"{incident.id}-{incident.revision}",
                    "ce-source": f"/{Topics(self._settings.prefix).incidents}",
                    "ce-type": "gridwarden.incident",
                    "ce-subject": incident.id,
                    "ce-time": incident.time.isoformat(),
                }
                await self._post(self._url, incident.model_dump_json(), headers)
                await self._remember(incident)


class Alertmanager(Target):
    """Labels identify an alert there, and it resolves unless it is sent again."""

    _FIRING: tuple[IncidentState, ...] = ("unacknowledged", "acknowledged")

    def _gist(self, incident: Incident) -> str:
        """Its labels, while it fires."""
        if incident.state not in self._FIRING or not self._matters(incident):
            return ""
        labels = {
            "alertname": "GridwardenIncident",
            "deployment": self._settings.prefix,
            "incident": incident.id,
            "source": incident.source,
            "severity": incident.priority,
            "region": incident.location.region,
        }
        return json.dumps({name: value for name, value in labels.items() if value})

    async def _refresh(self) -> float:
        query = IncidentQuery(state=list(self._FIRING), limit=_AT_ONCE)
        async for incidents in self._history.all_incidents(query):
            await self._offer(incidents)
        return REFRESH_SECONDS

    async def _tell(self, incidents: Sequence[Incident], told: Sequence[str | None]) -> None:
        now, alerts = datetime.now(UTC), []
        gists: dict[Any, str] = {}
        for incident, before in zip(incidents, told, strict=True):
            labels = self._gist(incident)
            if before and before != labels:
                alerts.append(_alert(incident, before, now, now))
            if labels:
                alerts.append(_alert(incident, labels, now, now + _FIRES_FOR))
            if labels != (before or ""):
                gists[incident.id] = labels
        if alerts:
            path = self._url.path.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
            await self._post(self._url.copy_with(path=path), json.dumps(alerts), {})
        if gists:
            await self._redis.hset(self._key, mapping=gists)


def _alert(incident: Incident, labels: str, now: datetime, end: datetime) -> dict[str, Any]:
    annotations = {
        "summary": incident.title,
        "description": incident.summary,
        "kind": incident.kind,
        "state": incident.state,
        "location": incident.location.name,
        "cause": incident.cause and incident.cause.label,
    }
    return {
        "labels": json.loads(labels),
        "annotations": {name: value for name, value in annotations.items() if value},
        # A meter's clock may be ahead, and an alert that ends before it starts is refused.
        "startsAt": min(incident.onset, now).isoformat(),
        "endsAt": end.isoformat(),
    }
