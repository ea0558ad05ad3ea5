"""How the history lies in Redis.

A shelf has its documents, compressed, in a hash; one sorted set in which each term of each
document is a member, so that any filter is a few ranges; and a stream in order of arrival, which
is both the feed and the queue for eviction. A document's first term is its class, one combination
of the fields that have few values.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from pydantic_core import to_json
from redis.asyncio import Redis
from zstandard import DICT_TYPE_RAWCONTENT, ZstdCompressionDict, ZstdCompressor, ZstdDecompressor

Shelf = Literal["alert", "incident", "dead_letter"]
SHELVES: tuple[Shelf, ...] = get_args(Shelf)
LAST_TIME = 2**53 - 1  # Lua counts in doubles

# What most documents say, which a short one cannot learn from itself. Stored documents need these
# very bytes, so a change takes a new `_FORMAT`, under whose keys the history is built again.
_FORMAT = 1
_COMMON = (
    b'"partition":,"offset":,"row":null,"reason":"malformed","detail":"","size":,"payload":"'
    b"phase_loss undervoltage overvoltage lost_neutral leakage short_circuit silent bad_data"
    b'"state":"cleared","severity":"medium","summary":"over after 0:15:00",single_phase'
    b'{"id":"","episode":"","source":"meter","kind":"supply_loss","state":"raised",'
    b'"severity":"high","subject":"M-","time":"20:00:00Z","onset":"20","confidence":1.0,'
    b'"evidence":{"summary":"Ua 0 V, Ub 0 V, Uc 0 V against ","reading":{"ua":0.0,"ub":0.0,'
    b'"uc":0.0,"ia":0.0,"ib":0.0,"ic":0.0,"p_kw":0.0,"pf":0.9},"nominal_voltage":[230.0],'
    b'"nominal_voltage_assumed":false,"voltage_limits":[207.0,253.0],"wiring":"four_wire",'
    b'"wiring_assumed":false,"features":{"lowest_voltage_pu":0.0,"highest_voltage_pu":0.0,'
    b'"largest_voltage_step_pu":0.9,"lowest_phase_current_a":0.0,'
    b'"lowest_phase_current_to_baseline":0.0,"other_phases_movement":1.0,'
    b'"three_wire_rise_to_fall":,"three_wire_lowest_to_highest":,"three_wire_common_change":0.0},'
    b'"decided_by":"limits","model_probability":1.0,"strongest_features":{"'
    b'},"transformer":"","feeder":"","region":"","window":{"time":["20:15:00Z","20:30:00Z",'
    b'"20:45:00Z"],"ua":[23,0.0],"ub":[23,0.0],"uc":[23,0.0],"ia":[0.0],"ib":[null],"ic":[0.0]}},'
    b'"model":{"name":"meter","version":""},"topology_version":1}'
)
_DICTIONARY = ZstdCompressionDict(_COMMON, DICT_TYPE_RAWCONTENT)

# Positions are microseconds, so that those of a store that was wiped or set back never recur.
_BEGIN = """
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local function text(number) return string.format('%.0f', number) end
if redis.call('HSETNX', KEYS[1], 'born', text(now)) == 1 then
  redis.call('HSET', KEYS[1], 'position', text(now))
end
"""
_HEAD = _BEGIN + "return redis.call('HGETALL', KEYS[1])"
# A stored value is its position, then what `Document.packed` gives.
# ARGV: shelf, most documents, most bytes, oldest time sent, offsets expected, offsets reached,
# then for each document its key, class, time sent and packed form.
_PUT = (
    _BEGIN
    + """
local head, documents, index, feed, classes, counts = unpack(KEYS)
if ARGV[6] ~= '' then
  if (redis.call('HGET', head, 'offsets') or '{}') ~= ARGV[5] then return false end
  redis.call('HSET', head, 'offsets', ARGV[6])
end
local bytes = tonumber(redis.call('HGET', head, ARGV[1] .. ':bytes') or 0)
local position = math.max(tonumber(redis.call('HGET', head, 'position')), now)

local function term(value, n) return value:sub(1 + 14 * n, 14 + 14 * n) end
local function remove(key, value)
  for n = 1, value:byte(14) do redis.call('ZREM', index, term(value, n) .. key) end
  local class = value:sub(15, 20)
  if redis.call('HINCRBY', counts, class, -1) == 0 then
    redis.call('HDEL', counts, class)
    redis.call('HDEL', classes, class)
  end
  redis.call('HDEL', documents, key)
  bytes = bytes - #value
end

for i = 7, #ARGV, 4 do
  local key, value = ARGV[i], struct.pack('>I8', position + 1) .. ARGV[i + 3]
  local old = redis.call('HGET', documents, key)
  if not old or struct.unpack('>I4', old, 9) < struct.unpack('>I4', value, 9) then
    if old then
      remove(key, old)
      redis.call('XDEL', feed, text((struct.unpack('>I8', old))) .. '-0')
    end
    position, bytes = position + 1, bytes + #value
    redis.call('HSET', documents, key, value)
    for n = 1, value:byte(14) do redis.call('ZADD', index, 0, term(value, n) .. key) end
    if redis.call('HINCRBY', counts, value:sub(15, 20), 1) == 1 then
      redis.call('HSET', classes, value:sub(15, 20), ARGV[i + 1])
    end
    redis.call('XADD', feed, text(position) .. '-0', 'key', key, 'sent', ARGV[i + 2])
    redis.call('HSET', head, 'position', text(position))
  end
end

for _ = 1, 1000 do
  local oldest = redis.call('XRANGE', feed, '-', '+', 'COUNT', 1)[1]
  if not oldest or (redis.call('XLEN', feed) <= tonumber(ARGV[2]) and bytes <= tonumber(ARGV[3])
    and tonumber(oldest[2][4]) >= tonumber(ARGV[4])) then break end
  local value = redis.call('HGET', documents, oldest[2][2])
  if value:byte(13) == 0 then remove(oldest[2][2], value) end
  redis.call('XDEL', feed, oldest[1])
  redis.call('HSET', head, ARGV[1] .. ':evicted', oldest[1]:sub(1, -3))
end
redis.call('HSET', head, ARGV[1] .. ':bytes', text(bytes))
return 1
"""
)
# Merges the terms' ranges, newest first. ARGV: count, lowest place, place to stay under, terms.
# Places are compared as numbers, since Lua orders strings by the server's locale.
_SCAN = """
local documents, index = KEYS[2], KEYS[3]
local function below(term, place)
  local member = redis.call(
    'ZREVRANGEBYLEX', index, '(' .. term .. place, '[' .. term .. ARGV[2], 'LIMIT', 0, 1)[1]
  return member and {term, member:sub(7), struct.unpack('>I8I6I6', member, 7)}
end
local function is_later(a, b)
  for field = 3, 5 do if a[field] ~= b[field] then return a[field] > b[field] end end
end
local heads, found = {}, {}
for i = 4, #ARGV do heads[#heads + 1] = below(ARGV[i], ARGV[3]) end
while #heads > 0 and #found < 2 * ARGV[1] do
  local best = 1
  for i = 2, #heads do if is_later(heads[i], heads[best]) then best = i end end
  local term, place = unpack(heads[best])
  found[#found + 1] = place
  found[#found + 1] = redis.call('HGET', documents, place:sub(9))
  local following = below(term, place)
  if following then heads[best] = following else table.remove(heads, best) end
end
return found
"""


def _digest(value: object, size: int) -> bytes:
    return hashlib.blake2b(to_json(value), digest_size=size).digest()


def key_of(identity: str) -> bytes:
    return _digest(identity, 12)


def place_of(time: int) -> bytes:
    """What the places of all documents with this time begin with. Their keys follow."""
    return min(max(time, 0), LAST_TIME).to_bytes(8)


class Document(NamedTuple):
    id: str
    json: str
    terms: Sequence[tuple[Sequence[str], int]]
    """Each with the time that orders it."""
    sent: int
    """Kafka's timestamp, by which it ages."""
    revision: int = 0
    pinned: bool = False
    """It leaves the feed in its turn, but stays on the shelf until it is replaced."""

    def packed(self, packer: ZstdCompressor) -> bytes:
        parts = [self.revision.to_bytes(4), bytes([self.pinned, len(self.terms)])]
        parts += [_digest(term, 6) + place_of(time) for term, time in self.terms]
        return b"".join([*parts, packer.compress(self.json.encode())])


class Bounds(NamedTuple):
    documents: int
    size: int
    oldest_sent: int


class Shelves:
    def __init__(self, redis: Redis, prefix: str) -> None:
        self._redis, tag = redis, f"{{{prefix}:history:{_FORMAT}}}"
        parts = "documents", "index", "feed", "classes", "counts"
        self._keys = {
            shelf: {"head": f"{tag}:head"} | {part: f"{tag}:{shelf}:{part}" for part in parts}
            for shelf in SHELVES
        }
        self._head, self._put, self._scan = map(redis.register_script, (_HEAD, _PUT, _SCAN))
        self._packer = ZstdCompressor(dict_data=_DICTIONARY)
        self._unpacker = ZstdDecompressor(_DICTIONARY)

    def json_in(self, value: bytes) -> str:
        return self._unpacker.decompress(value[14 + 14 * value[13] :]).decode()

    async def head(self) -> dict[str, str]:
        fields = [field.decode() for field in await self._head([self._keys["alert"]["head"]])]
        return dict(zip(fields[::2], fields[1::2], strict=True))

    async def put(
        self,
        shelf: Shelf,
        documents: Sequence[Document],
        bounds: Bounds,
        offsets: tuple[str, str] = ("", ""),
    ) -> bool:
        """Add those that are new, and evict. Refused if the stored offsets are not the first."""
        arguments: list[Any] = [shelf, *bounds, *offsets]
        for each in documents:
            packed = each.packed(self._packer)
            arguments += [key_of(each.id), to_json(each.terms[0][0]), each.sent, packed]
        return bool(await self._put(list(self._keys[shelf].values()), arguments))

    async def get(self, shelf: Shelf, identity: str) -> str | None:
        value: Any = await self._redis.hget(self._keys[shelf]["documents"], key_of(identity))
        return self.json_in(value) if value else None

    async def classes(self, shelf: Shelf) -> dict[tuple[str, ...], int]:
        """How many documents each class has."""
        async with self._redis.pipeline(transaction=True) as read:
            keys = self._keys[shelf]
            read.hgetall(keys["classes"])
            read.hgetall(keys["counts"])
            names, counts = await read.execute()
        return {tuple(json.loads(name)): int(counts[term]) for term, name in names.items()}

    async def scan(
        self, shelf: Shelf, terms: Sequence[Sequence[str]], low: bytes, under: bytes, count: int
    ) -> list[tuple[bytes, bytes]]:
        """The places and stored values of documents with any of these terms, newest first."""
        arguments: list[Any] = [count, low, under, *(_digest(term, 6) for term in terms)]
        found = await self._scan(list(self._keys[shelf].values()), arguments)
        return list(zip(found[::2], found[1::2], strict=True))

    async def arrivals(
        self, shelves: Sequence[Shelf], after: int, count: int, wait: float
    ) -> list[tuple[int, Shelf, str | None]]:
        """In order of position. One that has since been replaced or evicted has no JSON."""
        feeds: Mapping[str, Shelf] = {self._keys[shelf]["feed"]: shelf for shelf in shelves}
        read: Any = await self._redis.xread(
            dict.fromkeys(feeds, f"{after}-0"), count, block=int(wait * 1000) or None
        )
        entries = sorted(
            (int(entry[:-2]), feeds[feed.decode()], fields[b"key"])
            for feed, own in read
            for entry, fields in own
        )[:count]
        values = {}
        for shelf in {shelf for _, shelf, _ in entries}:
            keys = [key for _, own, key in entries if own == shelf]
            stored: Any = await self._redis.hmget(self._keys[shelf]["documents"], keys)
            values[shelf] = iter(stored)
        found: list[tuple[int, Shelf, str | None]] = []
        for position, shelf, _ in entries:
            value = next(values[shelf]) or b""
            current = int.from_bytes(value[:8]) == position
            found.append((position, shelf, self.json_in(value) if current else None))
        return found
