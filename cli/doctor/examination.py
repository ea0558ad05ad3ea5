"""All the checks, in order."""

import asyncio
from collections.abc import Iterator

from redis.exceptions import RedisError

from gridwarden.agents.jobs import JOBS, configured
from gridwarden.cli.doctor.finding import Finding
from gridwarden.cli.doctor.kafka import check_kafka
from gridwarden.cli.doctor.redis import check_redis, refusal
from gridwarden.events.errors import GridwardenError, InputError
from gridwarden.events.learning import TASKS
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.shards import (
    FORMAT_VERSION,
    check_format,
    stored_head,
    survey,
)
from gridwarden.streams.store.status import Status, read_status


async def examine(settings: Settings) -> list[Finding]:
    """It changes nothing that lasts."""
    findings = [_models(settings)]
    status, offsets, sizes = None, dict[str, int](), dict[str, int]()
    async with connect(settings) as redis:
        try:
            findings += [finding async for finding in check_redis(redis, settings.prefix)]
            status = await read_status(redis, settings.prefix)
            findings += _workers(status)
            for job in JOBS:
                version, shards = await stored_head(redis, settings.prefix, job.name)
                check_format(version or FORMAT_VERSION, "Redis holds state")
                sizes[job.name] = shards
                for shard in await survey(redis, settings.prefix, job.name, shards):
                    for name, at in shard.progress.offsets.items():
                        offsets[name] = min(at, offsets.get(name, at))
        except GridwardenError as error:
            findings.append(Finding("fault", str(error)))
        except (RedisError, OSError) as error:
            findings.append(refusal(redis, settings.prefix, error))
    return findings + await asyncio.to_thread(list, check_kafka(settings, status, offsets, sizes))


def _models(settings: Settings) -> Finding:
    try:
        count = sum(len(configured(settings, task)) for task in TASKS)
    except InputError as error:
        return Finding("fault", str(error), "Correct the setting `models`.")
    return Finding("ok", f"All {count} models load.")


def _workers(status: Status) -> Iterator[Finding]:
    idle = [f"{shard.job}:{shard.shard}" for shard in status.shards if not shard.owner]
    if not status.workers:
        yield Finding("warning", "No worker is running.", "Start `gridwarden worker`.")
    elif idle:
        mend = "Start a worker without --stream, or one with their streams."
        yield Finding("warning", f"No worker serves {', '.join(idle)}.", mend)
    else:
        yield Finding("ok", f"Workers running: {len(status.workers)}.")
