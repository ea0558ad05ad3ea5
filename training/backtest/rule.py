"""The plain threshold rule that a back-test is set beside, and how long each meter was watched."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.agents import timeline
from gridwarden.agents.arrivals import DAY
from gridwarden.agents.meters import kinds
from gridwarden.agents.meters.history import MeterHistory
from gridwarden.agents.processor import Batch
from gridwarden.training.backtest.ledger import RULE, Episode, Ledger
from gridwarden.training.meters.thresholds import threshold_rule

_WATCH = np.dtype(
    [("first", "i8"), ("last", "i8"), ("watched", "i8"), ("gaps", "i8"), ("alarm", "i8")]
)


class Watched(NamedTuple):
    """In microseconds. All are zero for a meter without readings."""

    first: int
    last: int
    cadence: int


class Rule:
    """An alarm is a run of readings that break the rule. It has no delay and no hysteresis."""

    def __init__(self, ledger: Ledger, lateness: float) -> None:
        self._ledger, self._history = ledger, MeterHistory(lateness, rule=_WATCH)

    def feed(self, batch: Batch) -> None:
        if batch.get("topology"):
            self._history.register(batch["topology"])
        if not batch.get("readings"):
            return
        seen = self._history.describe(batch["readings"])
        used = np.flatnonzero(seen.admissions["status"] < timeline.LATE)
        used = used[np.argsort(seen.rows[used], kind="stable")]
        rows, times, found = seen.rows[used], seen.times[used], threshold_rule(seen.features)[used]
        watch, firsts = self._history.meters["rule"], np.diff(rows, prepend=-1) != 0
        lasts, broken = np.roll(firsts, -1), found != kinds.NORMAL

        gaps = times - np.where(firsts, watch["last"][rows], np.roll(times, 1))
        counted = (gaps > 0) & (gaps <= DAY)
        np.add.at(watch["watched"], rows[counted], gaps[counted])
        np.add.at(watch["gaps"], rows[counted], 1)
        new = firsts & (watch["first"][rows] == 0)
        watch["first"][rows[new]], watch["last"][rows[lasts]] = times[new], times[lasts]

        was_broken = np.where(firsts, watch["alarm"][rows] > 0, np.roll(broken, 1))
        turns = np.flatnonzero(broken != was_broken)
        names = batch["readings"]["meter_id"].take(used[turns]).to_pylist()
        for i, name in zip(turns.tolist(), names, strict=True):
            time, onset = int(times[i]), int(watch["alarm"][rows[i]])
            named = RULE, str(onset or time), "meter", name
            if onset:
                self._ledger.end([(time, *named)])
            else:
                self._ledger.begin([Episode(*named, kinds.KINDS[found[i]], time, time)])
            watch["alarm"][rows[i]] = 0 if onset else time

    @property
    def meters(self) -> int:
        return int(np.count_nonzero(self._history.meters["rule"]["first"]))

    @property
    def meter_days(self) -> float:
        """The time between each meter's readings, leaving out gaps of over a day."""
        return float(self._history.meters["rule"]["watched"].sum(dtype=float)) / DAY

    def watched(self, meter: str) -> Watched:
        (row,) = self._history.meters.rows(pa.array([meter]))
        first, last, watched, gaps, _ = self._history.meters["rule"][row].item()
        return Watched(first, last, watched // max(gaps, 1))
