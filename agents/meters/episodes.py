"""From judged readings to episodes that begin promptly, end surely and do not flap."""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.meters.features import HIGHEST, LOWEST, RESIDUAL
from gridwarden.agents.meters.history import Description
from gridwarden.agents.meters.kinds import (
    BAD_DATA,
    CLEARED,
    LEAKAGE,
    LOST_NEUTRAL,
    NORMAL,
    OVERVOLTAGE,
    PHASE_LOSS,
    RAISED,
    SHORT_CIRCUIT,
    SUPPLY_LOSS,
    UNDERVOLTAGE,
    UNKNOWN,
    UPDATED,
)
from gridwarden.agents.subjects import grown, taken
from gridwarden.agents.timeline import IN_ORDER, LATE, LEAP, REPEAT, SECOND, TOO_LATE

PERSIST_READINGS = 3
PERSIST_TIME = 60 * SECOND
# Healthy readings earn points: three calm ones end an episode, or twelve that hug the limit.
_POINTS_TO_CLEAR = 12
_CALM_POINTS = 4
# Bad data that comes and goes is one trouble.
_RECURRENCE, _POINTS_IF_RECURRING = 7 * 86_400 * SECOND, 200
_LONGEST_INTERVAL = 3600 * SECOND
# A dead line's induced or back-fed voltage wanders, so these faults last well past their limits.
_SUPPLY_BACK_PU, _PHASE_BACK_PU = 0.5, 0.8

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
_EPISODES = np.dtype(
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
"""A meter's place among the `_EPISODES`, from 1, and whether a track is open or suspect now."""

TRANSITION = np.dtype(
    [(name, "i8") for name in ("end", "row", "kind", "state", "gross", "onset", "time")]
)
"""`end` is the position after the event that caused it."""
BEHIND = np.dtype([("onset", "i8"), ("kind", "u1"), ("alerted", "?")], align=True)
"""The episode that a faulty reading belongs to, and whether the reading raised or updated it."""
# While they are collected, they are (event, kind, state, gross, onset, time).
Transitions = list[tuple[int, int, int, int, int, int]]


@kernel
def _emit(out: Transitions, i: int, track: np.void, state: int, time: int) -> None:
    out.append((i, np.int64(track["kind"]), state, np.int64(track["gross"]), track["onset"], time))  # type: ignore[arg-type]
    if state == CLEARED:
        track["last_kind"], track["kind"], track["end"] = track["kind"], NORMAL, time


@kernel
def _fault(
    out: Transitions, i: int, track: np.void, time: int, kind: int, gross: bool, continues: bool
) -> None:
    track["points"], track["shown_at"] = 0, time
    if track["kind"] and (continues or kind == track["kind"]):
        track["suspect_readings"] = 0
        if gross and not track["gross"]:
            track["gross"] = True
            _emit(out, i, track, UPDATED, time)
        return
    if not track["suspect_readings"]:
        track["suspect_since"] = time
    track["suspect_readings"] = min(track["suspect_readings"] + 1, PERSIST_READINGS)
    confirmed = gross or (
        track["suspect_readings"] == PERSIST_READINGS
        and time - track["suspect_since"] >= PERSIST_TIME
    )
    if track["kind"] and (confirmed or _is_abrupt(track["kind"])):
        _emit(out, i, track, CLEARED, time)
    if confirmed:
        track["onset"] = time if _is_abrupt(kind) else track["suspect_since"]
        track["kind"], track["gross"], track["suspect_readings"] = kind, gross, 0
        _emit(out, i, track, RAISED, time)


@kernel
def _is_abrupt(kind: int) -> bool:
    """Such a fault is there or not, so one reading without it ends it."""
    return PHASE_LOSS <= kind <= SHORT_CIRCUIT


@kernel
def _healthy(out: Transitions, i: int, track: np.void, time: int, points: int) -> None:
    track["suspect_readings"] = 0
    if track["kind"]:
        track["points"] += points
        recurs = track["kind"] == BAD_DATA and 0 < track["onset"] - track["end"] < _RECURRENCE
        needed = _POINTS_IF_RECURRING if recurs else _POINTS_TO_CLEAR
        if track["points"] >= needed or _is_abrupt(track["kind"]):
            _emit(out, i, track, CLEARED, time)


@kernel
def _late_fault(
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
def _precedes_episode(out: Transitions, i: int, track: np.void, time: int) -> bool:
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
            _emit(out, i, track, CLEARED, track["onset"])
    return True


@kernel
def _next_known(track: np.void) -> int:
    """For a reading that precedes an episode, the next time of which anything is known."""
    return track["onset"] if track["kind"] else track["end"]


@kernel
def _as_array(out: Transitions, rows: np.ndarray) -> np.ndarray:
    transitions = np.empty(len(out), TRANSITION)
    for at in range(len(out)):
        step = transitions[at]
        i, step["kind"], step["state"], step["gross"], step["onset"], step["time"] = out[at]
        step["end"], step["row"] = i + 1, rows[i]
    return transitions


@kernel
def _continues(opened: int, admitted: int, reading: np.ndarray) -> bool:
    """Whether a reading with a lesser fault is still the open one."""
    if opened == SUPPLY_LOSS:
        return reading[HIGHEST] < _SUPPLY_BACK_PU
    if opened == PHASE_LOSS and reading[LOWEST] < _PHASE_BACK_PU < reading[HIGHEST]:
        return True
    # A lost neutral shows as either band's violation, as the loads shift.
    return opened == LOST_NEUTRAL or admitted >> opened & 1 == 1


@kernel
def _follow(
    episodes: np.ndarray,
    count: int,
    watches: np.ndarray,
    rows: np.ndarray,
    times: np.ndarray,
    admissions: np.ndarray,
    judgements: np.ndarray,
    expectations: np.ndarray,
    phases: np.ndarray,
    features: np.ndarray,
    problems: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, int]:
    """`episodes` has `count` places in use and one to spare for each reading."""
    behind = np.zeros(len(rows), BEHIND)
    out = [(0, 0, 0, 0, 0, 0) for _ in range(0)]
    for i in range(len(rows)):
        prefetch(watches, rows[min(i + LOOKAHEAD, len(rows) - 1)])
        judged, time, status = judgements[i], times[i], admissions[i]["status"]
        label = judged["label"] + 0  # widened to 64 bits
        watch = watches[rows[i]]
        if status > LATE or not (watch["busy"] or problems[i] or NORMAL < label < UNKNOWN):
            continue
        if not watch["episodes"]:
            watch["episodes"], count = count, count + 1
        tracks = episodes[watch["episodes"]]["tracks"]
        voltage, leakage, data = tracks[VOLTAGE_TRACK], tracks[LEAKAGE_TRACK], tracks[DATA_TRACK]
        voltage_fault = UNDERVOLTAGE <= label <= SHORT_CIRCUIT
        # The graver voltage faults drive residual current themselves, or stop it.
        leakage_shows = not (voltage_fault and label > OVERVOLTAGE)

        late, emitted = status == LATE, len(out)
        if problems[i]:
            _fault(out, i, data, time, BAD_DATA, True, True)
        elif not late and not _precedes_episode(out, i, data, time):
            _healthy(out, i, data, time, 1)

        if expectations[i]["frozen"]:
            watch["busy"] = True
            continue  # it tells nothing new of the supply
        if late or _precedes_episode(out, i, voltage, time):
            if judged["gross"]:
                following = admissions[i]["following"] if late else _next_known(voltage)
                _late_fault(out, i, voltage, time, label, following)
        else:
            known, opened = phases[i]["known"], voltage["kind"]
            # A phase that went unmeasured is not a phase that recovered.
            unseen = voltage["phases"] & expectations[i]["phases"] & ~known
            sees_fault = not unseen or (opened == SUPPLY_LOSS and label != PHASE_LOSS)
            if voltage_fault:
                continues = label < opened and (
                    not sees_fault or _continues(opened, judged["admitted"], features[i])
                )
                _fault(out, i, voltage, time, label, judged["gross"], bool(continues))
                if voltage["kind"] != opened:
                    episodes[watch["episodes"]]["said_phases"] = 0
                if not continues:
                    voltage["phases"] = phases[i]["low"] | phases[i]["high"]
            elif known and (not opened or (sees_fault and time > voltage["onset"])):
                _healthy(out, i, voltage, time, _CALM_POINTS if judged["calm"] else 1)

        if late or _precedes_episode(out, i, leakage, time):
            if leakage_shows and judged["gross_leak"]:
                following = admissions[i]["following"] if late else _next_known(leakage)
                _late_fault(out, i, leakage, time, LEAKAGE, following)
        elif leakage_shows and judged["leaking"]:
            _fault(out, i, leakage, time, LEAKAGE, judged["gross_leak"], True)
        elif leakage_shows and not np.isnan(features[i, RESIDUAL]):
            near_limit = judged["admitted"] >> LEAKAGE & 1
            _healthy(out, i, leakage, time, 1 if near_limit else _CALM_POINTS)

        shown = voltage if voltage_fault else leakage
        if NORMAL < label < UNKNOWN and shown["kind"] and time >= shown["onset"]:
            behind[i]["kind"], behind[i]["onset"] = shown["kind"], shown["onset"]
        for at in range(emitted, len(out)):
            _, kind, state, _, onset, _ = out[at]
            if state != CLEARED and kind != BAD_DATA and not behind[i]["alerted"]:
                behind[i]["kind"], behind[i]["onset"], behind[i]["alerted"] = kind, onset, True

        watch["busy"] = False
        for track in range(len(tracks)):
            if tracks[track]["kind"] or tracks[track]["suspect_readings"]:
                watch["busy"] = True
    return _as_array(out, rows), behind, count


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
        _emit(out, i, track, CLEARED, max(time, track["onset"]))
    track["kind"], track["gross"], track["onset"] = kind, kind == SUPPLY_LOSS, time
    track["points"] = track["suspect_readings"] = track["phases"] = 0
    meter["said_phases"] = said["phases"]
    _emit(out, i, track, RAISED, time)
    if meter["said_kind"] == kind and 0 <= meter["said_over"] - time < LEAP:
        _emit(out, i, track, CLEARED, meter["said_over"])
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
            _emit(out, i, track, CLEARED, time)
    return IN_ORDER


@kernel
def _hear(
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
    return _as_array(out, rows), statuses, count


class Episodes:
    def __init__(self) -> None:
        self.restore(np.zeros(1, _EPISODES))

    def restore(self, kept: np.ndarray) -> None:
        self._kept = kept.view(_EPISODES)
        self._count = len(self._kept)

    def state(self) -> np.ndarray:
        return self._kept[: self._count]

    def follow(
        self, watches: np.ndarray, seen: Description, judgements: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The readings' transitions, and what each reading is behind."""
        self._kept = grown(self._kept, self._count + len(seen.rows))
        placed = seen.rows, seen.times, seen.admissions
        transitions, behind, self._count = _follow(
            self._kept,
            self._count,
            watches,
            *placed,
            judgements,
            seen.expectations,
            seen.phases,
            seen.features,
            seen.problems,
        )
        return transitions, behind

    def hear(
        self,
        watches: np.ndarray,
        cadences: np.ndarray,
        rows: np.ndarray,
        times: np.ndarray,
        announcements: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The transitions of meters' events, and each event's status."""
        self._kept = grown(self._kept, self._count + len(rows))
        transitions, statuses, self._count = _hear(
            self._kept, self._count, watches, cadences, rows, times, announcements
        )
        return transitions, statuses

    def tracks(self, watches: np.ndarray) -> np.ndarray:
        return np.asarray(self._kept["tracks"][watches["episodes"]])

    def reclaim(self, watches: np.ndarray, worthwhile: float) -> None:
        """Drop the places that no meter has any more, if they are that share of all."""
        watched = np.flatnonzero(watches["episodes"])
        if len(watched) + 1 < (1 - worthwhile) * self._count:
            self.restore(taken(self._kept, np.append(0, watches["episodes"][watched])))
            watches["episodes"][watched] = np.arange(1, self._count)

    def close_all(self) -> None:
        self._kept["tracks"]["kind"][: self._count] = NORMAL

    def open(self, watch: np.void, kind: int, onset: int, gross: bool) -> None:
        if not watch["episodes"]:
            watch["episodes"], self._count = self._count, self._count + 1
            self._kept = grown(self._kept, self._count)
        number = {LEAKAGE: LEAKAGE_TRACK, BAD_DATA: DATA_TRACK}.get(kind, VOLTAGE_TRACK)
        track = self._kept["tracks"][watch["episodes"], number]
        track["kind"], track["onset"], track["gross"], watch["busy"] = kind, onset, gross, True
