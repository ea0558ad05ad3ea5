"""Arrays as checksummed chunks of a Redis list, written and read without blocking for long."""

import zlib
from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel
from redis.asyncio import Redis

_CHUNK_BYTES = 2**20
# A snapshot that its writer never got to adopt removes itself.
_UNADOPTED_SECONDS = 600


class DamagedSnapshotError(Exception):
    pass


class Manifest(BaseModel):
    key: str
    arrays: dict[str, tuple[str, int]]
    """Each array's NumPy type code and length. A structured type is kept as its size alone."""
    chunks: int = 0
    checksum: int = 0


def _chunks(arrays: Mapping[str, np.ndarray]) -> list[memoryview]:
    views = [array.view(np.uint8).data for array in arrays.values()]
    return [
        view[start : start + _CHUNK_BYTES]
        for view in views
        for start in range(0, len(view), _CHUNK_BYTES)
    ]


def copied(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """NumPy copies structured arrays field by field; as opaque items they are one `memcpy`."""
    return {name: array.view(array.dtype.str).copy() for name, array in arrays.items()}


async def write(redis: Redis, key: str, arrays: Mapping[str, np.ndarray]) -> Manifest:
    manifest = Manifest(key=key, arrays={k: (a.dtype.str, len(a)) for k, a in arrays.items()})
    small = sum(array.nbytes for array in arrays.values()) <= _CHUNK_BYTES
    chunks = _chunks(arrays)
    for group in [chunks] if small else [[chunk] for chunk in chunks]:
        for chunk in group:
            manifest.checksum = zlib.crc32(chunk, manifest.checksum)
        async with redis.pipeline(transaction=False) as both:
            both.rpush(key, *group)
            both.expire(key, _UNADOPTED_SECONDS)
            await both.execute()
    manifest.chunks = len(chunks)
    return manifest


async def read(redis: Redis, manifest: Manifest) -> dict[str, np.ndarray]:
    arrays = {name: np.empty(length, code) for name, (code, length) in manifest.arrays.items()}
    checksum = 0
    for index, chunk in enumerate(_chunks(arrays)):
        stored = await redis.lindex(manifest.key, index)
        if not isinstance(stored, bytes) or len(stored) != len(chunk):
            raise DamagedSnapshotError(f"chunk {index} is missing or cut short")
        chunk[:] = stored
        checksum = zlib.crc32(stored, checksum)
    if checksum != manifest.checksum:
        raise DamagedSnapshotError("its checksum is wrong")
    return arrays
