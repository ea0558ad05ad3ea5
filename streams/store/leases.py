"""Share shards among the workers that are alive.

A lease only says who should run a shard. The fence on commits keeps results right even while two
workers both believe that they do.
"""

import asyncio
import json
import secrets
import socket
import time
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from threading import Event, Thread

from redis.asyncio import Redis
from redis.exceptions import RedisError

_MISSED_RENEWALS = 3

# KEYS: workers by expiry, owners by shard, each worker's jobs, heirs by shard.
# ARGV: worker, lease in ms, its jobs as {name: [shards, turn]}, the shards that it still runs, and
# the ms of silence after which a worker's shards get heirs.
_RENEW = """
local workers, owners, offers, heirs, me = KEYS[1], KEYS[2], KEYS[3], KEYS[4], ARGV[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', workers, '-inf', now)) do
  redis.call('ZREM', workers, gone)
  redis.call('HDEL', offers, gone)
end
redis.call('ZADD', workers, now + ARGV[2], me)
redis.call('HSET', offers, me, ARGV[3])

local offered, lively, running, mine, inherited = {}, {}, cjson.decode(ARGV[4]), {}, {}
for _, name in ipairs(redis.call('ZRANGE', workers, 0, -1)) do
  offered[name] = cjson.decode(redis.call('HGET', offers, name) or '{}')
end
for _, name in ipairs(redis.call('ZRANGEBYSCORE', workers, now + ARGV[2] - ARGV[5], '+inf')) do
  lively[name] = offered[name]
end
local function share(among, job, shards, turn)
  local able, rank = 0, 0
  for name, jobs in pairs(among) do
    if jobs[job] then
      able = able + 1
      if name < me then rank = rank + 1 end
    end
  end
  return math.floor(shards / able) + ((rank + turn) % able < shards % able and 1 or 0)
end
for job, size in pairs(offered[me]) do
  local room, free, doubtful, before = share(offered, job, unpack(size)), {}, {}, #mine
  for number = 0, size[1] - 1 do
    local shard = job .. ':' .. number
    local owner, heir = redis.call('HGET', owners, shard), redis.call('HGET', heirs, shard)
    if heir and lively[owner] then redis.call('HDEL', heirs, shard) end
    if owner == me and room > 0 then
      table.insert(mine, shard)
      room = room - 1
    elseif owner == me then
      -- Its successor should find the snapshot that stopping writes.
      if not running[shard] then redis.call('HDEL', owners, shard) end
    elseif not offered[owner] then table.insert(free, heir == me and 1 or #free + 1, shard)
    elseif not lively[owner] and (heir == me or not lively[heir]) then
      table.insert(doubtful, heir == me and 1 or #doubtful + 1, shard)
    end
  end
  for i = 1, math.min(#free, room) do
    redis.call('HSET', owners, free[i], me)
    table.insert(mine, free[i])
  end
  for i = 1, math.min(#doubtful, share(lively, job, unpack(size)) - #mine + before) do
    redis.call('HSET', heirs, doubtful[i], me)
    table.insert(inherited, doubtful[i])
  end
end
return {mine, inherited}
"""


# KEYS: workers by expiry. ARGV: worker, lease in ms.
_PROLONG = """
local clock = redis.call('TIME')
redis.call('ZADD', KEYS[1], 'XX', clock[1] * 1000 + math.floor(clock[2] / 1000) + ARGV[2], ARGV[1])
"""
# A worker that has not renewed for this many leases is stuck, not busy.
_BUSY_LEASES = 3


def workers_key(prefix: str) -> str:
    return f"{{{prefix}}}:workers"


def owners_key(prefix: str) -> str:
    return f"{{{prefix}}}:owners"


class Leases:
    def __init__(self, redis: Redis, prefix: str, seconds: float) -> None:
        self._redis, self._renew = redis, redis.register_script(_RENEW)
        self._keys = [workers_key(prefix), owners_key(prefix), f"{{{prefix}}}:offers"]
        self._keys.append(f"{{{prefix}}}:heirs")
        self._worker = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._milliseconds = int(seconds * 1000)
        self.interval = min(seconds / 4, 1)
        """Seconds between renewals."""
        self._renewed, self._left = float("-inf"), Event()
        self.inherited: set[str] = set()
        """As of the last renewal: the shards that it gets if their owner stays silent."""

    async def renew(self, jobs: Mapping[str, int], running: Collection[str]) -> set[str]:
        """This worker's fair share of each job's shards, as `JOB:NUMBER`.

        It keeps what it has and takes only what nobody holds. A shard beyond its share is left
        out, and passed on once it is no longer `running`.
        """
        # The turn spreads the jobs that have one shard over the workers.
        offer = {job: (shards, zlib.crc32(job.encode())) for job, shards in jobs.items()}
        described = json.dumps(offer), json.dumps(dict.fromkeys(running, True))
        silence = int(_MISSED_RENEWALS * self.interval * 1000)
        mine, inherited = await self._renew(
            self._keys, [self._worker, self._milliseconds, *described, silence]
        )
        self.inherited, self._renewed = {name.decode() for name in inherited}, time.monotonic()
        return {name.decode() for name in mine}

    def prolong_while_busy(self, connect: Callable[[], Redis]) -> None:
        """From a thread, when renewals come late because the event loop has much to do.

        Busy workers would otherwise take each other's shards, and be busier still loading them.
        """

        async def prolong() -> None:
            async with connect() as redis:
                while not self._left.wait(self.interval):
                    late = time.monotonic() - self._renewed
                    if 1.5 * self.interval < late < _BUSY_LEASES * self._milliseconds / 1000:
                        with suppress(RedisError, OSError):
                            lease = self._worker, self._milliseconds
                            await redis.eval(_PROLONG, 1, self._keys[0], *lease)

        Thread(target=lambda: asyncio.run(prolong()), daemon=True).start()

    async def leave(self) -> None:
        self._left.set()
        await self._redis.zrem(self._keys[0], self._worker)
        await self._redis.hdel(self._keys[2], self._worker)
