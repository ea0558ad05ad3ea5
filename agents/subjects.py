"""Give each subject a row, and keep its state in arrays."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.events.columns import text_buffers

# A name is known by 96 bits of hash, so a lookup is one load. Among a hundred million names the
# chance that any two share them is under one in a trillion.
_SLOT = np.dtype([("hash", "u8"), ("check", "u4"), ("row_plus_one", "i4")])


def grown(array: np.ndarray, length: int) -> np.ndarray:
    """The array, or a longer zero-filled copy. Pages that are never written take no memory."""
    if length <= len(array):
        return array
    larger = np.zeros(max(length, 2 * len(array)), array.dtype)
    larger[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    return larger


def taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, padding and all. NumPy would copy structured items field by field."""
    return np.asarray(array.view(array.dtype.str)[rows].view(array.dtype))


@kernel
def _hashed(offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    """Two hashes of each name, unrelated to each other and to the one that chose the shard."""
    wanted = np.empty(len(offsets) - 1, _SLOT)
    for i in range(len(wanted)):
        first, second = np.uint64(0xCBF29CE484222325), np.uint64(0x2545F4914F6CDD1D)
        for byte in text[offsets[i] : offsets[i + 1]]:
            first = (first ^ np.uint64(byte)) * np.uint64(0x9E3779B97F4A7C15)
            first ^= first >> np.uint64(32)
            second = (second + np.uint64(byte) + np.uint64(1)) * np.uint64(0xD6E8FEB86659FD93)
        wanted[i]["hash"], wanted[i]["check"] = first, second >> np.uint64(32)
    return wanted


@kernel
def _find_or_add(
    slots: np.ndarray,
    starts: np.ndarray,
    names: np.ndarray,
    count: int,
    offsets: np.ndarray,
    text: np.ndarray,
    limit: int,
) -> tuple[np.ndarray, int]:
    """Linear probing. New names are appended to `names`, up to `limit` in all."""
    wanted = _hashed(offsets, text)
    wrap, last = len(slots) - 1, len(wanted) - 1
    rows = np.empty(len(wanted), np.int32)
    for i in range(len(wanted)):
        prefetch(slots, np.int64(wanted[min(i + 2 * LOOKAHEAD, last)]["hash"]) & wrap)
        value, check = wanted[i]["hash"], wanted[i]["check"]
        at = np.int64(value) & wrap
        while slots[at]["row_plus_one"] and (slots[at]["hash"], slots[at]["check"]) != (
            value,
            check,
        ):
            at = (at + 1) & wrap
        if not slots[at]["row_plus_one"] and count < limit:
            size = offsets[i + 1] - offsets[i]
            for k in range(size):
                names[starts[count] + k] = text[offsets[i] + k]
            starts[count + 1] = starts[count] + size
            count += 1
            slots[at]["hash"], slots[at]["check"], slots[at]["row_plus_one"] = value, check, count
        rows[i] = slots[at]["row_plus_one"] - 1
    return rows, count


class Subjects:
    """Rows in order of first appearance, in one zero-filled array for each kind of state."""

    def __init__(self, **dtypes: np.dtype) -> None:
        self._arrays = {name: np.zeros(1, dtype) for name, dtype in dtypes.items()}
        self._starts = np.zeros(1, np.int64)
        self._names = np.zeros(1, np.uint8)
        self._slots = np.zeros(1, _SLOT)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name][: self._count]

    def rows(self, ids: pa.Array | pa.ChunkedArray, limit: int = 2**31 - 1) -> np.ndarray:
        """A new subject gets -1 once there are `limit`."""
        offsets, text = text_buffers(ids)
        most = max(min(self._count + len(ids), limit), self._count)
        self._starts = grown(self._starts, most + 1)
        self._names = grown(self._names, self._starts[self._count] + offsets[-1] - offsets[0])
        if 3 * most > 2 * len(self._slots):
            self._reindex(most)
        rows, self._count = _find_or_add(
            self._slots, self._starts, self._names, self._count, offsets, text, limit
        )
        for name, array in self._arrays.items():
            self._arrays[name] = grown(array, self._count)
        return rows

    def names(self, rows: np.ndarray) -> list[str]:
        return list(self._all_names().take(rows).to_pylist())

    def blank(self, rows: np.ndarray, but: str) -> None:
        """Return these rows to their first state, in all arrays but one."""
        for name, array in self._arrays.items():
            if name != but:
                array.view(np.uint8).reshape(len(array), array.itemsize)[rows] = 0

    def keep(self, kept: np.ndarray) -> None:
        """Drop the unmarked rows. The others close up."""
        offsets, text = text_buffers(self._all_names().filter(kept).cast(pa.string()))
        names = {"name_starts": offsets.astype(np.int64), "names": text[: offsets[-1]].copy()}
        self.restore({name: taken(self[name], kept) for name in self._arrays} | names)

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

    def _all_names(self) -> pa.Array:
        buffers = map(pa.py_buffer, (self._starts, self._names))
        return pa.LargeStringArray.from_buffers(self._count, *buffers)

    def _reindex(self, capacity: int) -> None:
        self._slots = np.zeros(1 << (3 * capacity // 2).bit_length(), _SLOT)
        offsets, text = self._starts[: self._count + 1].astype(np.int32), self._names.view()
        # With the types of Arrow's buffers, the kernel needs no second compilation.
        offsets.flags.writeable = text.flags.writeable = False
        _find_or_add(self._slots, self._starts, self._names, 0, offsets, text, self._count)
