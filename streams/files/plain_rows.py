"""The rows that machines write, split in half of Arrow's time.

Such a row has no quotation marks, and each of its measurements is blank or a bare decimal. A piece
with any other row is left to Arrow.
"""

import numpy as np
import pyarrow as pa
from numba import njit

_FEED, _RETURN, _MINUS, _ZERO, _NINE = b"\n\r-09"
_MOST_DIGITS = 18
_POWERS = 10.0 ** np.arange(_MOST_DIGITS + 1)
# Unsigned indices spare numba the check for negative ones.
_ONE, _TEN = np.uint64(1), np.uint64(10)


@njit(cache=True, error_model="numpy")
def _split(
    data: np.ndarray,
    separator: int,
    mark: int,
    is_number: np.ndarray,
    numbers: np.ndarray,
    spans: np.ndarray,
) -> bool:
    """Fill a row of `numbers` or of `spans` for each column. The data ends with a line feed."""
    at, last = np.uint64(0), len(is_number) - 1
    for row in range(numbers.shape[1]):
        number = text = np.uint64(0)
        for column in range(last + 1):
            start = at
            if is_number[column]:
                negative = data[at] == _MINUS
                at += np.uint64(negative)
                first, value, decimals = at, np.uint64(0), np.uint64(0)
                while _ZERO <= data[at] <= _NINE:
                    value = value * _TEN + np.uint64(data[at] - _ZERO)
                    at += _ONE
                digits = at - first
                if data[at] == mark:
                    at += _ONE
                    while _ZERO <= data[at] <= _NINE:
                        value = value * _TEN + np.uint64(data[at] - _ZERO)
                        at, decimals = at + _ONE, decimals + _ONE
                if at == start:
                    numbers[number, row] = np.nan
                elif 0 < digits + decimals <= _MOST_DIGITS:
                    size = np.int64(value) / _POWERS[decimals]
                    numbers[number, row] = -size if negative else size
                else:
                    return False
                number += _ONE
            else:
                while data[at] != separator and (data[at] > _RETURN or data[at] < _FEED):
                    at += _ONE
                spans[text, row, 0], spans[text, row, 1] = start, at
                text += _ONE
            if column == last:
                at += np.uint64(data[at] == _RETURN)
            if data[at] != (_FEED if column == last else separator):
                return False
            at += _ONE
    return True


@njit(cache=True)
def _gather(data: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The offsets and bytes of each run of equal cells, and each row's run."""
    offsets, runs = np.zeros(len(spans) + 1, np.int32), np.empty(len(spans), np.int32)
    text = np.empty((spans[:, 1] - spans[:, 0]).sum(), np.uint8)
    count, before, end = 0, np.uint64(0), np.uint64(0)
    for row in range(len(spans)):
        start, size = np.uint64(spans[row, 0]), np.uint64(spans[row, 1] - spans[row, 0])
        unlike = np.uint8(row == 0 or size != end - before)
        if not unlike:
            for at in range(size):
                unlike |= data[start + at] ^ text[before + at]
        if unlike:
            for at in range(size):
                text[end + at] = data[start + at]
            count, before, end = count + 1, end, end + size
            offsets[count] = end
        runs[row] = count - 1
    return offsets[: count + 1], text[:end], runs


def split_plain(
    body: bytes, separator: str, mark: str, types: list[pa.DataType]
) -> list[pa.Array] | None:
    """Columns of these types, or None. Blank cells are null."""
    data = np.frombuffer(body if body.endswith(b"\n") else body + b"\n", np.uint8)
    rows = np.count_nonzero(data == _FEED)
    is_number = np.array([kind == pa.float32() for kind in types])
    if rows * len(types) > len(data) or separator == mark:
        return None
    numbers = np.empty((is_number.sum(), rows), np.float32)
    spans = np.empty((len(types) - len(numbers), rows, 2), np.uint32)
    if not _split(data, ord(separator), ord(mark), is_number, numbers, spans):
        return None
    columns, each_number, each_span = [], iter(numbers), iter(spans)
    for kind in types:
        if kind == pa.float32():
            values = next(each_number)
            columns.append(_array(kind, values == values, values))
            continue
        offsets, text, runs = _gather(data, next(each_span))
        cells = _array(pa.string(), np.diff(offsets) > 0, offsets, text)
        try:
            cells = cells.cast(kind)
        except pa.ArrowInvalid:
            return None
        columns.append(cells if len(cells) == rows else cells.take(runs))
    return columns


def _array(kind: pa.DataType, known: np.ndarray, *buffers: np.ndarray) -> pa.Array:
    bits = np.packbits(known, bitorder="little")
    return pa.Array.from_buffers(kind, len(known), list(map(pa.py_buffer, (bits, *buffers))))
