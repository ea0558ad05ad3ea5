"""Share shards among the workers that are alive.

A lease only says who should run a shard. The fence on commits keeps results right even while two
workers both believe that they do.
"""

import secrets
from collections.abc import Sequence

from redis.asyncio import Redis

# KEYS: workers by expiry, owners by shard. ARGV: worker, lease in ms, then every shard's name.
_RENEW = """
local workers, owners, me, lease = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('ZREMRANGEBYSCORE', workers, '-inf', now)
redis.call('ZADD', workers, now + lease, me)

local alive, names, rank = {}, redis.call('ZRANGE', workers, 0, -1), 0
for _, name in ipairs(names) do
  alive[name] = true
  if name < me then rank = rank + 1 end
end
local shards = #ARGV - 2
local share = math.floor(shards / #names) + (rank < shards % #names and 1 or 0)

local mine, free = {}, {}
for i = 3, #ARGV do
  local owner = redis.call('HGET', owners, ARGV[i])
  if owner == me and #mine < share then table.insert(mine, ARGV[i])
  elseif owner == me then redis.call('HDEL', owners, ARGV[i])
  elseif not alive[owner] then table.insert(free, ARGV[i]) end
end
for i = 1, math.min(#free, share - #mine) do
  redis.call('HSET', owners, free[i], me)
  table.insert(mine, free[i])
end
return mine
"""


def owners_key(prefix: str) -> str:
    return f"{{{prefix}}}:owners"


class Leases:
    def __init__(self, redis: Redis, prefix: str, seconds: float) -> None:
        self._redis, self._renew = redis, redis.register_script(_RENEW)
        self._keys = [f"{{{prefix}}}:workers", owners_key(prefix)]
        self._worker, self._milliseconds = secrets.token_hex(8), int(seconds * 1000)

    async def renew(self, shards: Sequence[str]) -> set[str]:
        """This worker's fair share. It keeps what it has, and takes only what nobody holds."""
        mine = await self._renew(self._keys, [self._worker, self._milliseconds, *shards])
        return {name.decode() for name in mine}

    async def leave(self) -> None:
        await self._redis.zrem(self._keys[0], self._worker)
