"""Keep, beside a recording, the versions of the models that served."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from redis import RedisError

from gridwarden.agents.jobs import configured
from gridwarden.agents.learning.catalog import job_name
from gridwarden.events.adoptions import Adoption
from gridwarden.events.learning import task_of
from gridwarden.models.bundle import Bundle, unpack_bundle
from gridwarden.streams.outages import log
from gridwarden.streams.recording.folder import MODELS
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect, views_key


class Keeper:
    """Versions come from the settings or from Redis, which is only read."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings, self._folder = settings, folder / MODELS
        self._tried: set[str] = set()
        self._redis_is_away = False
        self.missing: dict[str, Adoption] = {}
        self.kept = 0

    def keep_new(self, adoptions: Iterable[Adoption]) -> None:
        """Call it often, since a learner drops old versions."""
        for adoption in adoptions:
            if adoption.digest not in self._tried:
                self._tried.add(adoption.digest)
                self._keep(adoption)

    def try_again(self) -> None:
        self._redis_is_away = False
        for digest in list(self.missing):
            self._keep(self.missing.pop(digest))

    def _keep(self, adoption: Adoption) -> None:
        own = configured(self._settings, task_of(adoption.model)).get(adoption.model)
        bundle = own if own and own.digest == adoption.digest else self._from_redis(adoption)
        if bundle:
            bundle.save(self._folder / adoption.digest)
            self.kept += 1
        else:
            self.missing[adoption.digest] = adoption

    def _from_redis(self, adoption: Adoption) -> Bundle | None:
        async def read() -> bytes | None:
            key = views_key(self._settings.prefix, job_name(task_of(adoption.model)))
            async with connect(self._settings) as redis:
                return cast(bytes | None, await redis.hget(key, f"bundle:{adoption.digest}"))

        try:
            packed = None if self._redis_is_away else asyncio.run(read())
        except RedisError as error:
            log.warning("Cannot read the models' versions from Redis: %s", error)
            self._redis_is_away, packed = True, None
        return unpack_bundle(packed.decode()) if packed else None
