"""Which partition or shard an id belongs to: the one that Kafka's Java client would choose."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from gridwarden.events.columns import text_buffers

_LOW_32 = 0xFFFFFFFF


@njit(cache=True)
def _murmur2_modulo(offsets: np.ndarray, text: np.ndarray, count: int) -> np.ndarray:
    multiplier = 0x5BD1E995
    partitions = np.empty(len(offsets) - 1, np.int32)
    for i in range(len(partitions)):
        key = text[offsets[i] : offsets[i + 1]]
        value, whole = 0x9747B28C ^ len(key), len(key) & ~3
        for at in range(0, whole, 4):
            word = 0
            for byte in range(4):
                word |= np.int64(key[at + byte]) << 8 * byte  # type: ignore[assignment]
            word = word * multiplier & _LOW_32
            value = (value * multiplier ^ (word ^ word >> 24) * multiplier) & _LOW_32
        if whole < len(key):
            for at in range(whole, len(key)):
                value ^= np.int64(key[at]) << 8 * (at - whole)  # type: ignore[assignment]
            value = value * multiplier & _LOW_32
        value = (value ^ value >> 13) * multiplier & _LOW_32
        partitions[i] = np.uint32((value ^ value >> 15) & 0x7FFFFFFF) % np.uint32(count)
    return partitions


def partitions_of(ids: pa.Array | pa.ChunkedArray, count: int) -> np.ndarray:
    return _murmur2_modulo(*text_buffers(ids), count)


def evident_partitions(values: Sequence[bytes], key: str, count: int) -> np.ndarray:
    """Of JSON records, without decoding them: the partition that each has if it is valid, or -1.

    A valid one has the field `key`. With no escapes and one mention of it, that is the field.
    """
    texts = pa.array(values, pa.binary())
    found = pc.extract_regex(texts, rf'"{key}": ?"(?P<id>[ !#-~]*)"')
    once = pc.equal(pc.count_substring_regex(texts, rf"{key}|\\"), 1)
    evident = pc.and_(found.is_valid(), once).to_numpy(zero_copy_only=False)
    return np.where(evident, partitions_of(found.field("id").cast(pa.string()), count), -1)
