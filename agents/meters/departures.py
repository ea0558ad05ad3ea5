"""Meters that were removed or have long said nothing: their alerts end and their state is freed."""

from collections.abc import Mapping

import numpy as np

from gridwarden.agents.meters import kinds
from gridwarden.agents.meters.alerts import build
from gridwarden.agents.meters.episodes import Episodes
from gridwarden.agents.meters.history import MeterHistory
from gridwarden.agents.meters.tracks import TRANSITION
from gridwarden.agents.timeline import SECOND
from gridwarden.events.outputs import Alert, ModelVersion

_DAY = 86_400 * SECOND
_PERIOD = 7 * _DAY
# Moving every row is worth it for this share of them.
_WORTH_RECLAIMING = 1 / 16
_REMOVAL = np.dtype([("time", "i8"), ("row", "i8")])
_CHORES = np.dtype([("period", "i8"), ("freed", "?")], align=True)


class Departures:
    """`patience` is the microseconds for which a meter may say nothing."""

    def __init__(self, history: MeterHistory, episodes: Episodes, patience: int) -> None:
        self._history, self._meters, self._episodes = history, history.meters, episodes
        self._patience = patience
        self._removals, self._chores = np.zeros(0, _REMOVAL), np.zeros(1, _CHORES)

    def expect(self, rows: np.ndarray, times: np.ndarray) -> None:
        added = np.rec.fromarrays([times, rows], dtype=_REMOVAL)
        removals = np.concatenate([self._removals, added])
        self._removals = removals[removals["time"].argsort(kind="stable")]

    def due(self) -> int:
        """The event time at which there is next something to do."""
        return int(
            self._removals["time"][:1].min(initial=(self._chores["period"][0] + 1) * _PERIOD)
        )

    def remove_due(self, now: int, model: ModelVersion) -> list[Alert]:
        due, self._removals = np.split(
            self._removals, [self._removals["time"].searchsorted(now, "right")]
        )
        # One that has reported since is a new meter by now, and its readings end its episodes.
        due = due[self._meters["timeline"]["newest"][due["row"]] < due["time"]]
        return self.remove(due["row"], due["time"], model)

    def remove(self, rows: np.ndarray, times: np.ndarray, model: ModelVersion) -> list[Alert]:
        return self._forget(rows, times, model, "the meter was removed")

    def period_ends(self, now: int) -> bool:
        ended, self._chores["period"] = now // _PERIOD != self._chores["period"][0], now // _PERIOD
        return bool(ended)

    def forget_silent(self, now: int, unbroken_since: int, model: ModelVersion) -> list[Alert]:
        if now - unbroken_since < _DAY:  # the feed may have been down, or its clocks wrong
            return []
        cadences = self._meters["cadence"]
        quiet = (cadences["heard_at"] > 0) & (cadences["heard_at"] < now - self._patience)
        rows = np.flatnonzero(quiet & self._has_state())
        summary = f"the meter has said nothing for {self._patience / _DAY:g} days, and is forgotten"
        return self._forget(rows, cadences["newest"][rows] + self._patience, model, summary)

    @property
    def has_freed(self) -> bool:
        return bool(self._chores["freed"][0])

    def reclaim(self, now: int, short_of_room: bool) -> np.ndarray:
        """Drop what is no longer needed, if that is worth it. Marks the rows that were kept."""
        meters, registry = self._meters, self._history.registry
        kept = self._has_state() | registry.fold(meters["first_change"], now - self._patience, now)
        kept[self._removals["row"]] = True
        self._chores["freed"] = False
        if kept.all() or (not short_of_room and kept.mean() > 1 - _WORTH_RECLAIMING):
            kept[:] = True
        else:
            meters.keep(kept)
            self._removals["row"] = np.cumsum(kept)[self._removals["row"]] - 1
        registry.reclaim(meters["first_change"], _WORTH_RECLAIMING)
        self._episodes.reclaim(meters["watch"], _WORTH_RECLAIMING)
        return kept

    def state(self) -> dict[str, np.ndarray]:
        return {"removals": self._removals, "chores": self._chores}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._removals, self._chores = (
            state["removals"].view(_REMOVAL),
            state["chores"].view(_CHORES),
        )

    def _has_state(self) -> np.ndarray:
        meters = self._meters
        marks = meters["timeline"]["newest"], meters["watch"]["episodes"]
        return np.logical_or(np.logical_or(*marks), meters["cadence"]["silent_since"])

    def _forget(
        self, rows: np.ndarray, times: np.ndarray, model: ModelVersion, summary: str
    ) -> list[Alert]:
        if not len(rows):
            return []
        firsts = np.sort(np.unique(rows, return_index=True)[1])
        rows, times = (
            rows[firsts],
            np.maximum(times, self._meters["timeline"]["newest"][rows])[firsts],
        )
        tracks = self._episodes.tracks(self._meters["watch"][rows])
        silent_since = self._meters["cadence"]["silent_since"][rows]
        opened = np.column_stack([tracks["kind"], (silent_since > 0) * kinds.SILENT])
        at = np.nonzero(opened)
        ends = np.zeros(len(at[0]), TRANSITION)
        ends["row"], ends["kind"], ends["state"] = rows[at[0]], opened[at], kinds.CLEARED
        ends["gross"] = np.column_stack([tracks["gross"], np.zeros(len(rows), bool)])[at]
        ends["onset"] = np.column_stack([tracks["onset"], silent_since])[at]
        ends["time"] = np.maximum(times[at[0]], ends["onset"])
        alerts = build(self._history, model, ends, ((1.0, {"summary": summary}) for _ in ends))
        self._meters.blank(rows, but="first_change")
        self._chores["freed"] = True
        return alerts
