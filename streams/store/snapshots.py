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
    next_step: int
    """The first of the journal that it does not include."""
    chunks: int = 0
    checksum: int = 0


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


def allocate(manifest: Manifest) -> dict[str, np.ndarray]:
    try:
        kinds = [(name, np.dtype(code), size) for name, (code, size) in manifest.arrays.items()]
        # A damaged manifest must not get to ask for any amount of memory.
        needed = sum(-(-kind.itemsize * size // _CHUNK_BYTES) for _, kind, size in kinds)
        if needed != manifest.chunks or any(kind.hasobject for _, kind, _ in kinds):
            raise ValueError("its arrays do not fit its chunks")
        return {name: np.empty(size, kind) for name, kind, size in kinds}
    except (TypeError, ValueError, SyntaxError) as error:
        raise DamagedSnapshotError(f"its manifest is wrong: {error}") from None


async def read(redis: Redis, manifest: Manifest) -> dict[str, np.ndarray]:
    arrays, checksum = allocate(manifest), 0
    for index, chunk in enumerate(chunks(arrays)):
        stored = await redis.lindex(manifest.key, index)
        if not isinstance(stored, bytes) or len(stored) != len(chunk):
            raise DamagedSnapshotError(f"chunk {index} is missing or cut short")
        chunk[:] = stored
        checksum = zlib.crc32(stored, checksum)
    if checksum != manifest.checksum:
        raise DamagedSnapshotError("its checksum is wrong")
    return arrays
