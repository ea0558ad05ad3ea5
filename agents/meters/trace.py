"""A meter's latest measurements in ten bytes each, for its baseline and for plots of its alerts."""

from typing import Any

import numpy as np

from gridwarden.agents.kernels import kernel
from gridwarden.agents.meters.values import FIELDS, I_RESIDUAL, IA, UA
from gridwarden.agents.timeline import SLOTS

TRACED = (*FIELDS[UA : IA + 3], FIELDS[I_RESIDUAL])
# A code is sixteen octaves of a magnitude plus a floor, as a float holds them. Zero is unknown.
TRACE = np.dtype([("volts", "u2", 3), ("amperes", "u1", 4)])
_VOLTS = np.float32(1), 11, 0xFFFF
_AMPERES = np.float32(0.5), 19, 0xFF
_RESIDUAL = np.float32(2**-8), 19, 0xFF
_FILTER = 1 << 16


@kernel
def _code(value: float, floor: Any, shift: int, most: int) -> int:
    bits = np.float32(abs(value) + floor).view(np.int32) - np.float32(floor).view(np.int32)
    return min((int(bits) + (3 << shift - 1)) >> shift, most) if value == value else 0


def _decoded(floor: np.float32, shift: int, most: int, digits: int) -> np.ndarray:
    """What each code stands for, to the digits that it can vouch for."""
    values = ((np.arange(most, dtype="i4") << shift) + floor.view("i4")).view("f4") - floor
    scale = 10.0 ** (digits - np.digitize(values, 10.0 ** np.arange(-2, 5)) + 2)
    return np.concatenate([[np.nan], np.round(values * scale) / scale])


_VOLTS_OF, _RESIDUAL_OF = _decoded(*_VOLTS, digits=4), _decoded(*_RESIDUAL, digits=2)
_AMPERES_OF = _decoded(*_AMPERES, digits=3)
# Python floats, made once, with None for the unknown.
_SHOWN = [
    np.array([None, *table[1:].tolist()], object)
    for table in (_VOLTS_OF, _AMPERES_OF, _RESIDUAL_OF)
]


@kernel
def write(trace: np.void, values: np.ndarray, i: int) -> None:
    for phase in range(3):
        trace["volts"][phase] = _code(values[UA + phase, i], *_VOLTS)
        trace["amperes"][phase] = _code(values[IA + phase, i], *_AMPERES)
    trace["amperes"][3] = _code(values[I_RESIDUAL, i], *_RESIDUAL)


@kernel
def amperes(trace: np.void, phase: int) -> float:
    return _AMPERES_OF[trace["amperes"][phase]]


@kernel
def residual(trace: np.void) -> float:
    return _RESIDUAL_OF[trace["amperes"][3]]


@kernel
def highest_amperes(trace: np.void) -> float:
    code = max(trace["amperes"][0], trace["amperes"][1], trace["amperes"][2])
    return _AMPERES_OF[max(code, 1)]


@kernel
def rewind(
    times: np.ndarray,
    traces: np.ndarray,
    meters: np.ndarray,
    rows: np.ndarray,
    admissions: np.ndarray,
    replaced: np.ndarray,
    wanted: np.ndarray,
    ends: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The slots of the `wanted` among `meters`, as they were before the readings at `ends`.

    `times` and `traces` are those meters' slots after the batch, which is undone from its end.
    `meters` and `ends` are sorted.
    """
    then_times = np.empty((len(wanted), SLOTS), np.int64)
    then_traces = np.empty((len(wanted), SLOTS), TRACE)
    maybe = np.zeros(_FILTER, np.bool_)
    for row in meters:
        maybe[row & _FILTER - 1] = True
    i = len(rows)
    for k in range(len(wanted) - 1, -1, -1):
        while i > ends[k]:
            i -= 1
            if maybe[rows[i] & _FILTER - 1] and admissions[i]["slot"] < SLOTS:
                at, slot = np.searchsorted(meters, rows[i]), admissions[i]["slot"]
                if at < len(meters) and meters[at] == rows[i]:
                    times[at, slot], traces[at, slot] = admissions[i]["replaced"], replaced[i]
        for slot in range(SLOTS):
            then_times[k, slot] = abs(times[wanted[k], slot])
            then_traces[k, slot] = traces[wanted[k], slot]
    return then_times, then_traces


def shown(traces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Traces by window and slot as values by window, field and slot; and the known fields."""
    volts, currents = (traces[name].transpose(0, 2, 1) for name in ("volts", "amperes"))
    codes = volts, currents[:, :3], currents[:, 3:]
    values = np.hstack([table[part] for table, part in zip(_SHOWN, codes, strict=True)])
    return values, np.hstack([volts.any(axis=2), currents.any(axis=2)])
