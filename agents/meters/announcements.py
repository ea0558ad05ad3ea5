"""Meters' own events, which open and clear the same episodes as their readings."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from gridwarden.agents.kernels import kernel
from gridwarden.agents.meters.kinds import (
    CLEARED,
    NORMAL,
    OVERVOLTAGE,
    RAISED,
    SUPPLY_LOSS,
    UNDERVOLTAGE,
    UNKNOWN,
)
from gridwarden.agents.meters.tracks import (
    VOLTAGE_TRACK,
    Transitions,
    as_array,
    emit,
)
from gridwarden.agents.timeline import IN_ORDER, LEAP, REPEAT, SECOND, TOO_LATE
from gridwarden.events.columns import contiguous
from gridwarden.events.meter_events import STANDARD_CODES

ANNOUNCEMENT = np.dtype([("kind", "u1"), ("ends", "?"), ("phases", "u1")])
"""`kind` is NORMAL for a code that is ignored, and UNKNOWN for one that has no meaning."""
_LONGEST_INTERVAL = 3600 * SECOND
_PHASES = {"": 7, "_a": 1, "_b": 2, "_c": 4}
_MEANINGS = {
    "": (UNKNOWN, False, 0),
    "ignored": (NORMAL, False, 0),
    "last_gasp": (SUPPLY_LOSS, False, 7),
    "restored": (SUPPLY_LOSS, True, 7),
    **{
        name + end + phase: (kind, bool(end), bits)
        for name, kind in (("sag", UNDERVOLTAGE), ("swell", OVERVOLTAGE))
        for end in ("", "_end")
        for phase, bits in _PHASES.items()
    },
}


class Codes:
    """The user's exact codes come first, then the standard ones, then the user's patterns."""

    def __init__(self, own: Mapping[str, str]) -> None:
        self._exact = STANDARD_CODES | dict(own)
        self._patterns = [(code, meaning) for code, meaning in own.items() if "*" in code]

    def meaning(self, code: str) -> str:
        code = code.strip()
        matches = (meaning for pattern, meaning in self._patterns if fnmatchcase(code, pattern))
        return self._exact.get(code) or self._exact.get(code.lower()) or next(matches, "")

    def read(self, codes: pa.ChunkedArray) -> np.ndarray:
        distinct = contiguous(codes).dictionary_encode()
        meanings = [_MEANINGS[self.meaning(code)] for code in distinct.dictionary.to_pylist()]
        return np.array(meanings, ANNOUNCEMENT)[distinct.indices.to_numpy()]


@kernel
def _begin_announced(out: Transitions, i: int, meter: np.void, time: int, said: np.void) -> int:
    track, kind = meter["tracks"][VOLTAGE_TRACK], said["kind"] + 0
    if track["kind"] >= kind:
        meter["said_phases"] |= said["phases"] * (track["kind"] == kind)
        return REPEAT if (track["kind"], track["onset"]) == (kind, time) else IN_ORDER
    if 0 <= track["end"] - time < LEAP and (time < track["end"] or time == track["onset"]):
        # It precedes by up to an interval the first reading that showed the fault.
        if track["last_kind"] < kind or time < track["onset"] - _LONGEST_INTERVAL:
            return TOO_LATE
        return REPEAT if time == track["onset"] else IN_ORDER
    if track["kind"]:
        emit(out, i, track, CLEARED, max(time, track["onset"]))
    track["kind"], track["gross"], track["onset"] = kind, kind == SUPPLY_LOSS, time
    track["points"] = track["suspect_readings"] = track["phases"] = 0
    meter["said_phases"] = said["phases"]
    emit(out, i, track, RAISED, time)
    if meter["said_kind"] == kind and 0 <= meter["said_over"] - time < LEAP:
        emit(out, i, track, CLEARED, meter["said_over"])
    return IN_ORDER


@kernel
def _end_announced(out: Transitions, i: int, meter: np.void, time: int, said: np.void) -> int:
    track = meter["tracks"][VOLTAGE_TRACK]
    if track["kind"] != said["kind"]:
        if (track["last_kind"], track["end"]) == (said["kind"], time):
            return REPEAT
        meter["said_over"], meter["said_kind"] = time, said["kind"]
    # A fault that a later reading has shown is not over.
    elif time >= max(track["onset"], track["shown_at"]):
        meter["said_phases"] &= ~said["phases"]
        track["phases"] &= ~said["phases"]
        if not meter["said_phases"] | track["phases"]:
            emit(out, i, track, CLEARED, time)
    return IN_ORDER


@kernel
def hear(
    episodes: np.ndarray,
    count: int,
    watches: np.ndarray,
    cadences: np.ndarray,
    rows: np.ndarray,
    times: np.ndarray,
    announcements: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, int]:
    out = [(0, 0, 0, 0, 0, 0) for _ in range(0)]
    statuses = np.zeros(len(rows), np.uint8)
    for i in range(len(rows)):
        said, watch, cadence = announcements[i], watches[rows[i]], cadences[rows[i]]
        if not NORMAL < said["kind"] < UNKNOWN:
            continue
        if not watch["episodes"]:
            watch["episodes"], count = count, count + 1
        meter = episodes[watch["episodes"]]
        if said["ends"]:
            statuses[i] = _end_announced(out, i, meter, times[i], said)
        else:
            statuses[i] = _begin_announced(out, i, meter, times[i], said)
        opened, watch["busy"] = meter["tracks"][VOLTAGE_TRACK]["kind"], True
        if said["kind"] == SUPPLY_LOSS or not cadence["newest"]:
            cadence["without_supply"], cadence["heard_at"] = opened == SUPPLY_LOSS, 0
            cadence["delivery_start"] = cadence["newest"]
    return as_array(out, rows), statuses, count
