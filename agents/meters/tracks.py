"""The steps of one episode, which begins promptly, ends surely and does not flap."""

import numpy as np

from gridwarden.agents.kernels import kernel
from gridwarden.agents.meters.kinds import (
    BAD_DATA,
    CLEARED,
    NORMAL,
    PHASE_LOSS,
    RAISED,
    SHORT_CIRCUIT,
    UPDATED,
)
from gridwarden.agents.timeline import LEAP, SECOND

PERSIST_READINGS = 3
PERSIST_TIME = 60 * SECOND
# Healthy readings earn points: three calm ones end an episode, or twelve that hug the limit.
_POINTS_TO_CLEAR, CALM_POINTS = 12, 4
# Bad data that comes and goes is one trouble.
_RECURRENCE, _POINTS_IF_RECURRING = 7 * 86_400 * SECOND, 200

# A meter has at most one open episode on each track.
VOLTAGE_TRACK, LEAKAGE_TRACK, DATA_TRACK = range(3)
_TRACK = np.dtype(
    [
        ("onset", "i8"),  # of the open episode, or else of the last one
        ("end", "i8"),
        ("suspect_since", "i8"),
        ("shown_at", "i8"),  # the time of the latest faulty reading
        ("late_onset", "i8"),  # of the last fault that came late
        ("late_end", "i8"),
        ("late_kind", "u1"),
        ("last_kind", "u1"),
        ("suspect_readings", "u1"),
        ("kind", "u1"),  # NORMAL while no episode is open
        ("gross", "?"),
        ("phases", "u1"),
        ("points", "u1"),
    ],
    align=True,
)
EPISODES = np.dtype(
    [
        ("tracks", _TRACK, 3),
        ("said_over", "i8"),  # when the meter last announced the end of what was not open,
        ("said_kind", "u1"),  # and of what
        ("said_phases", "u1"),  # those that it has announced out of the band, and not yet back
    ],
    align=True,
)
"""Kept only for meters that have ever been suspect."""
WATCH = np.dtype([("episodes", "i4"), ("busy", "?")], align=True)
"""A meter's place among the `EPISODES`, from 1, and whether a track is open or suspect now."""

TRANSITION = np.dtype(
    [(name, "i8") for name in ("end", "row", "kind", "state", "gross", "onset", "time")]
)
"""`end` is the position after the event that caused it."""
# While they are collected, they are (event, kind, state, gross, onset, time).
Transitions = list[tuple[int, int, int, int, int, int]]


@kernel
def emit(out: Transitions, i: int, track: np.void, state: int, time: int) -> None:
    out.append((i, np.int64(track["kind"]), state, np.int64(track["gross"]), track["onset"], time))  # type: ignore[arg-type]
    if state == CLEARED:
        track["last_kind"], track["kind"], track["end"] = track["kind"], NORMAL, time


@kernel
def note_fault(
    out: Transitions, i: int, track: np.void, time: int, kind: int, gross: bool, continues: bool
) -> None:
    track["points"], track["shown_at"] = 0, time
    if track["kind"] and (continues or kind == track["kind"]):
        track["suspect_readings"] = 0
        if gross and not track["gross"]:
            track["gross"] = True
            emit(out, i, track, UPDATED, time)
        return
    if not track["suspect_readings"]:
        track["suspect_since"] = time
    track["suspect_readings"] = min(track["suspect_readings"] + 1, PERSIST_READINGS)
    confirmed = gross or (
        track["suspect_readings"] == PERSIST_READINGS
        and time - track["suspect_since"] >= PERSIST_TIME
    )
    if track["kind"] and (confirmed or _is_abrupt(track["kind"])):
        emit(out, i, track, CLEARED, time)
    if confirmed:
        track["onset"] = time if _is_abrupt(kind) else track["suspect_since"]
        track["kind"], track["gross"], track["suspect_readings"] = kind, gross, 0
        emit(out, i, track, RAISED, time)


@kernel
def _is_abrupt(kind: int) -> bool:
    """Such a fault is there or not, so one reading without it ends it."""
    return PHASE_LOSS <= kind <= SHORT_CIRCUIT


@kernel
def note_healthy(out: Transitions, i: int, track: np.void, time: int, points: int) -> None:
    track["suspect_readings"] = 0
    if track["kind"]:
        track["points"] += points
        recurs = track["kind"] == BAD_DATA and 0 < track["onset"] - track["end"] < _RECURRENCE
        needed = _POINTS_IF_RECURRING if recurs else _POINTS_TO_CLEAR
        if track["points"] >= needed or _is_abrupt(track["kind"]):
            emit(out, i, track, CLEARED, time)


@kernel
def note_late_fault(
    out: Transitions, i: int, track: np.void, time: int, kind: int, following: int
) -> None:
    """A gross fault that came late is already over: the readings after it did not show it."""
    if track["onset"] <= following and (
        track["kind"] >= kind or (track["last_kind"] >= kind and time <= track["end"])
    ):
        return
    if track["late_kind"] != kind or following < track["late_onset"] or time > track["late_end"]:
        out.append((i, kind, RAISED, 1, time, time))
        out.append((i, kind, CLEARED, 1, time, following))
        track["late_kind"], track["late_end"] = kind, following
    track["late_onset"] = time


@kernel
def precedes_episode(out: Transitions, i: int, track: np.void, time: int) -> bool:
    """After a clock has returned, older readings say nothing of an episode that began later.

    One that began a leap ahead came from a wrong clock, and is withdrawn once that is beyond doubt.
    """
    if not track["kind"]:
        # The meter's own event may have ended an episode before its readings came.
        return track["onset"] <= time < track["end"]
    if time >= track["onset"]:
        return False
    if track["onset"] - time > LEAP:
        track["points"] += 1
        if track["points"] >= _POINTS_TO_CLEAR:
            emit(out, i, track, CLEARED, track["onset"])
    return True


@kernel
def next_known(track: np.void) -> int:
    """For a reading that precedes an episode, the next time of which anything is known."""
    return track["onset"] if track["kind"] else track["end"]


@kernel
def as_array(out: Transitions, rows: np.ndarray) -> np.ndarray:
    transitions = np.empty(len(out), TRANSITION)
    for at in range(len(out)):
        step = transitions[at]
        i, step["kind"], step["state"], step["gross"], step["onset"], step["time"] = out[at]
        step["end"], step["row"] = i + 1, rows[i]
    return transitions
