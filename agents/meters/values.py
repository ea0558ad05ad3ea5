"""A batch's measurements as one matrix, with error codes and impossible values made unknown."""

import numpy as np
import pyarrow as pa

from gridwarden.agents.kernels import kernel
from gridwarden.events.columns import contiguous, measurements
from gridwarden.events.readings import Reading

FIELDS = tuple(measurements(Reading))
UA, IA, P_KW, PF, I_RESIDUAL, I_NEUTRAL = map(
    FIELDS.index, ("ua", "ia", "p_kw", "pf", "i_residual", "i_neutral")
)

# A reading's problems are one bit for each field, and these.
CLOCK_JUMPED, PHASE_NEVER_LIVE, LEVEL_UNKNOWN, VOLTS_SCALED, AMPERES_SCALED, FROZEN = (
    1 << len(FIELDS) + bit for bit in range(6)
)
# The trip current of residual-current devices that guard against shock.
LEAKAGE_AMPERES = np.float32(0.03)

_NAN_BITS = 0x7FC00000
_RANGES = np.array([(mark.low, mark.high) for mark in measurements(Reading).values()], np.float32)
MOST_AMPERES = _RANGES[IA, 1]
# These may be in thousandths, so they are bounded once that is known.
_RANGES[[*range(UA, IA + 3), I_RESIDUAL, I_NEUTRAL]] *= 1000
# What registers hold in place of a value: all ones or all nines, with the point anywhere.
_CODES = [
    code / 10**decimals
    for code in (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**32 - 1, 9999, 99_999, 999_999)
    for decimals in range(4)
]
_LARGE = np.float32(3000)
_ERROR_CODES = np.array([code for code in _CODES if code > _LARGE], np.float32)
# The small ones would pass for a fault as a voltage or a residual current, but are usual otherwise.
_ALARMING_CODES = tuple(map(np.float32, (32.767, 65.535, 327.67, 655.35, 999.9, 999.99)))
_PERCENT, _WRAP = (np.float32(2), np.float32(105)), np.float32(655.36)


@kernel
def _power_factor(value: np.float32) -> np.float32:
    """From a percentage, or from negative hundredths that were read as sixteen unsigned bits."""
    unwrapped = value - _WRAP if _WRAP - np.float32(1.005) <= value < _WRAP else value
    return value / np.float32(100) if _PERCENT[0] <= abs(value) <= _PERCENT[1] else unwrapped


@kernel
def _screen(values: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    problems = np.zeros(values.shape[1], np.uint16)
    digests = np.zeros(values.shape[1], np.uint32)
    for field in range(len(values)):
        column, low, high = values[field], ranges[field, 0], ranges[field, 1]
        bits, large = column.view(np.uint32), False
        for i in range(len(column)):
            value = column[i]
            known = value == value
            # Every NaN, and both zeros, must give one digest.
            word = np.uint32((bits[i] if value != 0 else 0) if known else 1)
            mixed = np.uint32((digests[i] ^ word) * np.uint32(0x9E3779B1))
            digests[i] = mixed ^ (mixed >> np.uint32(15))
            if field == PF:
                value = _power_factor(value)
            bad = (value < low) | (value > high)
            if field < IA or field == I_RESIDUAL:
                for code in _ALARMING_CODES:
                    bad |= abs(value) == code
            large |= abs(value) > _LARGE
            problems[i] |= np.uint16(bad) << field
            column[i] = np.float32(np.nan) if bad else value
        if large:
            for i in range(len(column)):
                if abs(column[i]) > _LARGE and abs(column[i]) in _ERROR_CODES:
                    column[i] = np.nan
                    problems[i] |= 1 << field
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
