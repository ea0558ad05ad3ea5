"""Arrays as checksummed chunks of a Redis list, written and read without blocking for long."""

import re
import zlib
from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json
from redis.asyncio import Redis

_CHUNK_BYTES = 2**20
_TYPE_CODE = re.compile(r"[<>|][biufSUV][1-9][0-9]{0,6}")
# A snapshot that its writer never got to adopt removes itself.
_UNADOPTED_SECONDS = 600


class DamagedSnapshotError(Exception):
    pass


class Manifest(BaseModel):
    key: str
    arrays: dict[str, tuple[str, int]]
    """Each array's NumPy type code and length. A structured type is kept as its size alone."""
    next_step: int
    """The first of the journal that it does not include."""
    chunks: int = 0
    checksum: int = 0
    """Of the chunks, and of what this says about them."""

    def first_checksum(self) -> int:
        return zlib.crc32(to_json([self.arrays, self.next_step])) if self.arrays else 0


def chunks(arrays: Mapping[str, np.ndarray]) -> list[memoryview]:
    views = [array.view(np.uint8).data for array in arrays.values()]
    return [
        view[start : start + _CHUNK_BYTES]
        for view in views
        for start in range(0, len(view), _CHUNK_BYTES)
    ]


def copied(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """NumPy copies structured arrays field by field; as opaque items they are one `memcpy`."""
    return {name: array.view(array.dtype.str).copy() for name, array in arrays.items()}


async def write(
    redis: Redis, key: str, arrays: Mapping[str, np.ndarray], next_step: int
) -> Manifest:
    shapes = {name: (array.dtype.str, len(array)) for name, array in arrays.items()}
    manifest = Manifest(key=key, arrays=shapes, next_step=next_step)
    manifest.checksum = manifest.first_checksum()
    small = sum(array.nbytes for array in arrays.values()) <= _CHUNK_BYTES
    pieces = chunks(arrays)
    for group in [pieces] if small else [[piece] for piece in pieces]:
        for chunk in group:
            manifest.checksum = zlib.crc32(chunk, manifest.checksum)
        async with redis.pipeline(transaction=False) as both:
            both.rpush(key, *group)
            both.expire(key, _UNADOPTED_SECONDS)
            await both.execute()
    manifest.chunks = len(pieces)
    return manifest


def stated_bytes(manifest: Manifest) -> int:
    """Compare it with what is there: a damaged manifest may ask for any amount of memory."""
    sizes = []
    for code, length in manifest.arrays.values():
        try:
            kind = np.dtype(code) if _TYPE_CODE.fullmatch(code) else None
        except (TypeError, ValueError):
            kind = None
        if kind is None or length < 0:
            raise DamagedSnapshotError(f"its manifest names {length} items of the type {code!r}")
        sizes.append(kind.itemsize * length)
    if sum(-(-size // _CHUNK_BYTES) for size in sizes) != manifest.chunks:
        raise DamagedSnapshotError("its arrays do not fit its chunks")
    return sum(sizes)


def allocate(manifest: Manifest) -> dict[str, np.ndarray]:
    return {name: np.empty(length, code) for name, (code, length) in manifest.arrays.items()}


async def read(redis: Redis, manifest: Manifest) -> dict[str, np.ndarray]:
    if stated_bytes(manifest) and await redis.llen(manifest.key) != manifest.chunks:
        raise DamagedSnapshotError("chunks are missing")
    arrays, checksum = allocate(manifest), manifest.first_checksum()
    for index, chunk in enumerate(chunks(arrays)):
        stored = await redis.lindex(manifest.key, index)
        if not isinstance(stored, bytes) or len(stored) != len(chunk):
            raise DamagedSnapshotError(f"chunk {index} is missing or cut short")
        chunk[:] = stored
        checksum = zlib.crc32(stored, checksum)
    if checksum != manifest.checksum:
        raise DamagedSnapshotError("its checksum is wrong")
    return arrays
