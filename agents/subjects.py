"""Give each subject a row, and keep its state in arrays."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.events.columns import text_buffers

_ROW_BITS = 32
_ROW_MASK = (1 << _ROW_BITS) - 1


def grown(array: np.ndarray, length: int) -> np.ndarray:
    """The array, or a longer zero-filled copy. Pages that are never written take no memory."""
    if length <= len(array):
        return array
    larger = np.zeros(max(length, 2 * len(array)), array.dtype)
    larger[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    return larger


@kernel
def _hashes(offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    """31 bits of FNV-1a, unrelated to the hash that chose the shard."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    for i in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for byte in text[offsets[i] : offsets[i + 1]]:
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[i] = (value * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33)
    return hashes


@kernel
def _find_or_add(
    slots: np.ndarray,
    starts: np.ndarray,
    names: np.ndarray,
    count: int,
    offsets: np.ndarray,
    text: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Linear probing. A slot holds the hash and the row plus one; names settle equal hashes."""
    hashes = _hashes(offsets, text)
    wrap, last = len(slots) - 1, len(hashes) - 1
    rows = np.empty(len(hashes), np.int32)
    for i in range(len(hashes)):
        # A lookup is three dependent loads, each asked for a stage earlier than the next.
        prefetch(slots, hashes[min(i + 3 * LOOKAHEAD, last)] & wrap)
        prefetch(starts, slots[hashes[min(i + 2 * LOOKAHEAD, last)] & wrap] & _ROW_MASK)
        likely = slots[hashes[min(i + LOOKAHEAD, last)] & wrap] & _ROW_MASK
        prefetch(names, starts[max(likely - 1, 0)])

        begin, size = offsets[i], offsets[i + 1] - offsets[i]
        slot = hashes[i] & wrap
        while slots[slot]:
            row = (slots[slot] & _ROW_MASK) - 1
            if slots[slot] >> _ROW_BITS == hashes[i] and starts[row + 1] - starts[row] == size:
                same, start = 0, starts[row]
                while same < size and names[start + same] == text[begin + same]:
                    same += 1
                if same == size:
                    break
            slot = (slot + 1) & wrap
        if not slots[slot]:
            for k in range(size):
                names[starts[count] + k] = text[begin + k]
            starts[count + 1] = starts[count] + size
            count += 1
            slots[slot] = hashes[i] << _ROW_BITS | count
        rows[i] = (slots[slot] & _ROW_MASK) - 1
    return rows, count


class Subjects:
    """Rows in order of first appearance, in one zero-filled array for each kind of state."""

    def __init__(self, **dtypes: np.dtype) -> None:
        self._arrays = {name: np.zeros(1, dtype) for name, dtype in dtypes.items()}
        self._starts = np.zeros(1, np.int64)
        self._names = np.zeros(1, np.uint8)
        self._slots = np.zeros(1, np.int64)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name][: self._count]

    def rows(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        offsets, text = text_buffers(ids)
        most = self._count + len(ids)
        self._starts = grown(self._starts, most + 1)
        self._names = grown(self._names, self._starts[self._count] + offsets[-1] - offsets[0])
        if 2 * most > len(self._slots):
            self._reindex(most)
        rows, self._count = _find_or_add(
            self._slots, self._starts, self._names, self._count, offsets, text
        )
        for name, array in self._arrays.items():
            self._arrays[name] = grown(array, self._count)
        return rows

    def name(self, row: int) -> str:
        return self._names[self._starts[row] : self._starts[row + 1]].tobytes().decode()

    def state(self) -> dict[str, np.ndarray]:
        return {name: self[name] for name in self._arrays} | {
            "name_starts": self._starts[: self._count + 1],
            "names": self._names[: self._starts[self._count]],
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._arrays = {name: state[name].view(old.dtype) for name, old in self._arrays.items()}
        self._starts, self._names = state["name_starts"], state["names"]
        self._count = len(self._starts) - 1
        self._reindex(self._count)

    def _reindex(self, capacity: int) -> None:
        self._slots = np.zeros(1 << (2 * capacity).bit_length(), np.int64)
        offsets, text = self._starts[: self._count + 1].astype(np.int32), self._names.view()
        # With the types of Arrow's buffers, the kernel needs no second compilation.
        offsets.flags.writeable = text.flags.writeable = False
        _find_or_add(self._slots, self._starts, self._names, 0, offsets, text)
