"""A batch's measurements as one matrix, with error codes and impossible values made unknown."""

import numpy as np
import pyarrow as pa

from gridwarden.agents.kernels import kernel
from gridwarden.events.columns import contiguous, measurements
from gridwarden.events.readings import Reading

FIELDS = tuple(measurements(Reading))
UA, IA, PF, I_RESIDUAL, I_NEUTRAL = map(FIELDS.index, ("ua", "ia", "pf", "i_residual", "i_neutral"))

# A reading's problems are one bit for each field, and these.
CLOCK_JUMPED, PHASE_NEVER_LIVE, LEVEL_UNKNOWN = (1 << len(FIELDS) + bit for bit in range(3))

_NAN_BITS = 0x7FC00000
_RANGES = np.array([(mark.low, mark.high) for mark in measurements(Reading).values()], np.float32)
# What registers hold in place of a value, where that falls inside a field's range.
_ERROR_CODES = tuple(np.float32(code) for code in (9999, 32767, 32768, 3276.7, 6553.5))


@kernel
def _screen(values: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    problems = np.zeros(values.shape[1], np.uint16)
    digests = np.zeros(values.shape[1], np.uint32)
    for field in range(len(values)):
        column, low, high = values[field], ranges[field, 0], ranges[field, 1]
        bits = column.view(np.uint32)
        for i in range(len(column)):
            value = column[i]
            known = value == value
            # Every NaN, and both zeros, must give one digest.
            word = np.uint32((bits[i] if value != 0 else 0) if known else 1)
            mixed = np.uint32((digests[i] ^ word) * np.uint32(0x9E3779B1))
            digests[i] = mixed ^ (mixed >> np.uint32(15))
            bad = (value < low) | (value > high)
            for code in _ERROR_CODES:
                bad |= abs(value) == code
            problems[i] |= np.uint16(bad) << field
            column[i] = np.float32(np.nan) if bad else value
    return problems, digests


@kernel
def _blank_unknown(values: np.ndarray, known: np.ndarray) -> None:
    bits = values.view(np.uint32)
    for i in range(len(bits)):
        bits[i] |= (known[i] - 1) & _NAN_BITS


def screen(readings: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values by field and reading, each reading's problems, and a digest of what it said."""
    values = np.empty((len(FIELDS), readings.num_rows), np.float32)
    for row, name in zip(values, FIELDS, strict=True):
        # Arrow's own conversion branches on each null, which takes several times as long.
        array = contiguous(readings[name])
        validity, data = array.buffers()
        row[:] = np.frombuffer(data or b"", np.float32, len(row), 4 * array.offset)
        if array.null_count:
            byte, bit = divmod(array.offset, 8)
            bits = np.frombuffer(validity, np.uint8, offset=byte)
            _blank_unknown(row, np.unpackbits(bits, count=bit + len(row), bitorder="little")[bit:])
    return values, *_screen(values, _RANGES)
