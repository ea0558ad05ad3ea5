"""How the pipeline is doing, as any process can read it from Redis."""

from collections.abc import Iterable

from pydantic import BaseModel
from redis.asyncio import Redis

from gridwarden.streams.store.leases import owners_key, workers_key

LATENCY_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


class ShardStatus(BaseModel):
    """Counts run from the shard's first commit. Times are seconds since 1970."""

    job: str
    shard: int
    reported: float = 0
    """When its owner last wrote this, which it does every second or two."""
    events: dict[str, int] = {}
    """By stream."""
    alerts: int = 0
    dead_letters: dict[str, int] = {}
    """By reason."""
    lag: int = 0
    """Records in its partitions that it has not read."""
    lag_seconds: float = 0
    last_event: float | None = None
    """When it last read a record of its streams."""
    heard: dict[str, float] = {}
    """The same for each stream."""
    latency_counts: list[int] = [0] * (len(LATENCY_BUCKETS) + 1)
    """Records by the time from Kafka's timestamp to the commit; the last is for any longer."""
    latency_sum: float = 0
    snapshot: float | None = None
    """When its snapshot was written."""
    owner: str | None = None
    """The living worker that holds its lease."""


class Status(BaseModel):
    now: float
    """By Redis's clock. The shards' times are by their workers'."""
    workers: list[str]
    shards: list[ShardStatus]


async def read_status(redis: Redis, prefix: str) -> Status:
    async with redis.pipeline(transaction=False) as asked:
        asked.time()
        asked.zrange(workers_key(prefix), 0, -1, withscores=True)
        asked.hgetall(owners_key(prefix))
        asked.hgetall(status_key(prefix))
        (seconds, microseconds), leases, owners, reports = await asked.execute()
    now = seconds + microseconds / 1e6
    workers = sorted(name.decode() for name, expiry in leases if expiry > now * 1000)
    shards = []
    for name, report in sorted(reports.items()):
        shard, owner = ShardStatus.model_validate_json(report), owners.get(name, b"").decode()
        shard.owner = owner if owner in workers else None
        shards.append(shard)
    return Status(now=now, workers=workers, shards=shards)


async def write_status(redis: Redis, prefix: str, shards: Iterable[ShardStatus]) -> None:
    if reports := {f"{each.job}:{each.shard}": each.model_dump_json() for each in shards}:
        await redis.hset(status_key(prefix), mapping=reports)  # type: ignore[arg-type]


async def last_status(redis: Redis, prefix: str, blank: ShardStatus) -> ShardStatus:
    report = await redis.hget(status_key(prefix), f"{blank.job}:{blank.shard}")
    return ShardStatus.model_validate_json(report) if report else blank


def status_key(prefix: str) -> str:
    return f"{{{prefix}}}:status"
