"""Share shards among the workers that are alive.

A lease only says who should run a shard. The fence on commits keeps results right even while two
workers both believe that they do.
"""

import json
import secrets
import socket
import zlib
from collections.abc import Collection, Mapping

from redis.asyncio import Redis

# KEYS: workers by expiry, owners by shard, each worker's jobs.
# ARGV: worker, lease in ms, its jobs as {name: [shards, turn]}, the shards that it still runs.
_RENEW = """
local workers, owners, offers, me = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', workers, '-inf', now)) do
  redis.call('ZREM', workers, gone)
  redis.call('HDEL', offers, gone)
end
redis.call('ZADD', workers, now + ARGV[2], me)
redis.call('HSET', offers, me, ARGV[3])

local offered, running, mine = {}, cjson.decode(ARGV[4]), {}
for _, name in ipairs(redis.call('ZRANGE', workers, 0, -1)) do
  offered[name] = cjson.decode(redis.call('HGET', offers, name) or '{}')
end
for job, size in pairs(offered[me]) do
  local shards, able, rank = size[1], 0, 0
  for name, jobs in pairs(offered) do
    if jobs[job] then
      able = able + 1
      if name < me then rank = rank + 1 end
    end
  end
  local room = math.floor(shards / able) + ((rank + size[2]) % able < shards % able and 1 or 0)
  local free = {}
  for number = 0, shards - 1 do
    local shard = job .. ':' .. number
    local owner = redis.call('HGET', owners, shard)
    if owner == me and room > 0 then
      table.insert(mine, shard)
      room = room - 1
    elseif owner == me then
      -- Its successor should find the snapshot that stopping writes.
      if not running[shard] then redis.call('HDEL', owners, shard) end
    elseif not offered[owner] then table.insert(free, shard) end
  end
  for i = 1, math.min(#free, room) do
    redis.call('HSET', owners, free[i], me)
    table.insert(mine, free[i])
  end
end
return mine
"""


def workers_key(prefix: str) -> str:
    return f"{{{prefix}}}:workers"


def owners_key(prefix: str) -> str:
    return f"{{{prefix}}}:owners"


class Leases:
    def __init__(self, redis: Redis, prefix: str, seconds: float) -> None:
        self._redis, self._renew = redis, redis.register_script(_RENEW)
        self._keys = [workers_key(prefix), owners_key(prefix), f"{{{prefix}}}:offers"]
        self._worker = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._milliseconds = int(seconds * 1000)

    async def renew(self, jobs: Mapping[str, int], running: Collection[str]) -> set[str]:
        """This worker's fair share of each job's shards, as `JOB:NUMBER`.

        It keeps what it has and takes only what nobody holds. A shard beyond its share is left
        out, and passed on once it is no longer `running`.
        """
        # The turn spreads the jobs that have one shard over the workers.
        offer = {job: (shards, zlib.crc32(job.encode())) for job, shards in jobs.items()}
        described = json.dumps(offer), json.dumps(dict.fromkeys(running, True))
        mine = await self._renew(self._keys, [self._worker, self._milliseconds, *described])
        return {name.decode() for name in mine}

    async def leave(self) -> None:
        await self._redis.zrem(self._keys[0], self._worker)
        await self._redis.hdel(self._keys[2], self._worker)
