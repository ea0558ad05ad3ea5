"""From judged readings and meters' events to each meter's episodes."""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.meters import announcements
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
    SHORT_CIRCUIT,
    SUPPLY_LOSS,
    UNDERVOLTAGE,
    UNKNOWN,
)
from gridwarden.agents.meters.tracks import (
    CALM_POINTS,
    DATA_TRACK,
    EPISODES,
    LEAKAGE_TRACK,
    VOLTAGE_TRACK,
    as_array,
    next_known,
    note_fault,
    note_healthy,
    note_late_fault,
    precedes_episode,
)
from gridwarden.agents.subjects import grown, taken
from gridwarden.agents.timeline import LATE

# A dead line's induced or back-fed voltage wanders, so these faults last well past their limits.
_SUPPLY_BACK_PU, _PHASE_BACK_PU = 0.5, 0.8
BEHIND = np.dtype([("onset", "i8"), ("kind", "u1"), ("alerted", "?")], align=True)
"""The episode that a faulty reading belongs to, and whether the reading raised or updated it."""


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
            note_fault(out, i, data, time, BAD_DATA, True, True)
        elif not late and not precedes_episode(out, i, data, time):
            note_healthy(out, i, data, time, 1)

        if expectations[i]["frozen"]:
            watch["busy"] = True
            continue  # it tells nothing new of the supply
        if late or precedes_episode(out, i, voltage, time):
            if judged["gross"]:
                following = admissions[i]["following"] if late else next_known(voltage)
                note_late_fault(out, i, voltage, time, label, following)
        else:
            known, opened = phases[i]["known"], voltage["kind"]
            # A phase that went unmeasured is not a phase that recovered.
            unseen = voltage["phases"] & expectations[i]["phases"] & ~known
            sees_fault = not unseen or (opened == SUPPLY_LOSS and label != PHASE_LOSS)
            if voltage_fault:
                continues = label < opened and (
                    not sees_fault or _continues(opened, judged["admitted"], features[i])
                )
                note_fault(out, i, voltage, time, label, judged["gross"], bool(continues))
                if voltage["kind"] != opened:
                    episodes[watch["episodes"]]["said_phases"] = 0
                if not continues:
                    voltage["phases"] = phases[i]["low"] | phases[i]["high"]
            elif known and (not opened or (sees_fault and time > voltage["onset"])):
                note_healthy(out, i, voltage, time, CALM_POINTS if judged["calm"] else 1)

        if late or precedes_episode(out, i, leakage, time):
            if leakage_shows and judged["gross_leak"]:
                following = admissions[i]["following"] if late else next_known(leakage)
                note_late_fault(out, i, leakage, time, LEAKAGE, following)
        elif leakage_shows and judged["leaking"]:
            note_fault(out, i, leakage, time, LEAKAGE, judged["gross_leak"], True)
        elif leakage_shows and not np.isnan(features[i, RESIDUAL]):
            near_limit = judged["admitted"] >> LEAKAGE & 1
            note_healthy(out, i, leakage, time, 1 if near_limit else CALM_POINTS)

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
    return as_array(out, rows), behind, count


class Episodes:
    def __init__(self) -> None:
        self.restore(np.zeros(1, EPISODES))

    def restore(self, kept: np.ndarray) -> None:
        self._kept = kept.view(EPISODES)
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
        said: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The transitions of meters' events, and each event's status."""
        self._kept = grown(self._kept, self._count + len(rows))
        transitions, statuses, self._count = announcements.hear(
            self._kept, self._count, watches, cadences, rows, times, said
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
