"""The model versions that the learners serve, loaded once for all of a worker's shards."""

import asyncio
import json
from collections.abc import Iterable

from redis.asyncio import Redis

from gridwarden.agents.jobs import Job, configured
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Task
from gridwarden.models.bundle import Bundle, unpack_bundle
from gridwarden.streams.outages import log
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import views_key

_SPARE_BUNDLES = 8


class Serving:
    def __init__(self, settings: Settings, redis: Redis, jobs: Iterable[Job]) -> None:
        self._settings, self._redis = settings, redis
        named = {task: configured(settings, task) for job in jobs for task in job.tasks}
        self._configured = {
            task: {model: bundle.digest for model, bundle in models.items()}
            for task, models in named.items()
        }
        self._wanted = dict(self._configured)
        self.bundles: dict[str, Bundle] = {
            bundle.digest: bundle for models in named.values() for bundle in models.values()
        }
        self._unreadable: set[str] = set()
        self.recoveries = 0
        """While there are any, bundles that only a journal names must stay."""

    def configured(self, job: Job) -> dict[str, str]:
        """Digests by model."""
        return {m: digest for task in job.tasks for m, digest in self._configured[task].items()}

    def wanted(self, job: Job) -> dict[str, str]:
        return {m: digest for task in job.tasks for m, digest in self._wanted[task].items()}

    async def refresh(self) -> None:
        for task, bases in self._configured.items() if self._settings.learning.enabled else ():
            wanted = dict(bases)
            async for name, text in self._redis.hscan_iter(self._views(task), "serving:*", 1000):
                model, view = name.decode().removeprefix("serving:"), json.loads(text)
                # During a change of settings, the learner may still be on the other side of it.
                if view["base"] == bases.get(model):
                    await self.load(model, view["digest"])
                    wanted[model] = view["digest"]
            if set(wanted.values()) <= self.bundles.keys():
                self._wanted[task] = wanted
        needed = {
            d for m in (*self._configured.values(), *self._wanted.values()) for d in m.values()
        }
        spare = [digest for digest in self.bundles if digest not in needed]
        for digest in [] if self.recoveries else spare[:-_SPARE_BUNDLES]:
            del self.bundles[digest]

    async def load(self, model: str, digest: str) -> None:
        """Put a version among `bundles`, if Redis still has it."""
        if digest in self.bundles or digest in self._unreadable:
            return
        packed = await self._redis.hget(self._views(model.partition("/")[0]), f"bundle:{digest}")
        try:
            if isinstance(packed, bytes):
                self.bundles[digest] = await asyncio.to_thread(unpack_bundle, packed.decode())
        except (InputError, UnicodeError) as error:
            self._unreadable.add(digest)
            log.error("The %s model stays as it is: %s.", model, error)

    def _views(self, task: Task | str) -> str:
        return views_key(self._settings.prefix, f"learn-{task}")
