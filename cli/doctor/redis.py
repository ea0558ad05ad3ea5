"""Checks that Redis will keep what it is given."""

import time
from collections.abc import AsyncIterator

from redis.asyncio import Redis
from redis.exceptions import AuthenticationError, ResponseError

from gridwarden.cli.doctor.finding import Finding
from gridwarden.streams.store.connection import address

_MOST_SKEW_SECONDS = 5
_FULL_SHARE = 0.7
# One call of each kind that the workers and the console make, on keys that it removes again.
_EXERCISE = """
redis.call('TIME')
local calls = {{'HSET', 'a', 1}, {'ZADD', 1, 'a'}, {'RPUSH', 'a'}, {'XADD', '*', 'a', 1}}
for _, call in ipairs(calls) do
  redis.call(call[1], KEYS[1], unpack(call, 2))
  redis.call('UNLINK', KEYS[1])
end
"""


def refusal(redis: Redis, prefix: str, error: Exception) -> Finding:
    mend = "Start it, or correct `redis`; use rediss:// if it takes TLS."
    if isinstance(error, AuthenticationError):
        mend = "Give `redis` as redis://USER:PASSWORD@HOST."
    elif isinstance(error, ResponseError):
        mend = f"Free memory if it is full, and grant: ACL SETUSER NAME {redis_rights(prefix)}"
    return Finding("fault", f"Redis at {address(redis)} cannot be used: {error}", mend)


def redis_rights(prefix: str) -> str:
    return f"~{{{prefix}}}* ~{{{prefix}:* +@all -@admin -@dangerous +info"


async def check_redis(redis: Redis, prefix: str) -> AsyncIterator[Finding]:
    seconds, _ = await redis.time()
    skew, info = abs(seconds - time.time()), await redis.info()
    yield Finding("ok", f"Redis {info['redis_version']} answers at {address(redis)}.")
    if info.get("role") != "master" or info.get("cluster_enabled"):
        mend = "Name a primary that is not in cluster mode, or its Sentinels in `redis_sentinels`."
        yield Finding("fault", "Redis is a replica, or part of a cluster.", mend)
        return
    if info["maxmemory_policy"] != "noeviction":
        text = f"Redis evicts keys ({info['maxmemory_policy']}), which would lose state."
        yield Finding("fault", text, "CONFIG SET maxmemory-policy noeviction, and in redis.conf.")
    if not info["aof_enabled"]:
        text = "Redis keeps no append-only file, so a restart loses baselines and learned models."
        yield Finding("warning", text, "CONFIG SET appendonly yes, and in redis.conf.")
    elif info["aof_last_write_status"] != "ok":
        yield Finding("fault", "Redis cannot write its append-only file.", "Free its disk.")
    if info["used_memory"] > _FULL_SHARE * (info["maxmemory"] or float("inf")):
        text = f"Redis uses {info['used_memory_human']} of {info['maxmemory_human']}."
        yield Finding("warning", text, "Raise maxmemory: a new snapshot needs room beside the old.")
    if skew > _MOST_SKEW_SECONDS:
        text = f"Redis's clock and this machine's are {skew:.0f} s apart."
        yield Finding("warning", text, "Synchronise them, or lags and ages will be misreported.")
    for tag in prefix, f"{prefix}:doctor":
        await redis.register_script(_EXERCISE)([f"{{{tag}}}:doctor"])
    yield Finding("ok", "Redis lets this user write and run scripts.")
