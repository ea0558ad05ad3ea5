"""The readings and episodes around a case, as the geometry of a small drawing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.agents.arrivals import HOUR
from gridwarden.agents.meters import values
from gridwarden.agents.processor import Batch
from gridwarden.events.columns import microseconds
from gridwarden.training.backtest.ledger import SIDES, STILL_OPEN, Episode
from gridwarden.training.backtest.run import Backtest, Case

WIDTH, HEIGHT = 400, 56
_COLUMNS, _READINGS_AROUND, _MOST_BARS = 80, 8, 20
_PANELS = {"V": ("ua", "ub", "uc"), "A": ("ia", "ib", "ic"), "A residual": ("i_residual",)}


class Panel(NamedTuple):
    unit: str
    low: float
    high: float
    paths: dict[str, str]


@dataclass
class Plot:
    """Keeps the least and greatest value in each column, so that no spike is lost."""

    case: Case
    start: int
    end: int
    cadence: int
    bars: dict[str, list[Episode]]
    _lows: np.ndarray = field(default_factory=lambda: _unknown(len(values.FIELDS)))
    _highs: np.ndarray = field(default_factory=lambda: _unknown(len(values.FIELDS)))
    _times: np.ndarray = field(default_factory=lambda: _unknown(1)[:, 0])

    def x(self, time: float) -> float:
        return round(min(max((time - self.start) / (self.end - self.start), 0), 1) * WIDTH, 1)

    def add(self, times: np.ndarray, measured: np.ndarray) -> None:
        inside = (times >= self.start) & (times <= self.end)
        shares = (times[inside] - self.start) / (self.end - self.start + 1)
        columns = (shares * _COLUMNS).astype(int)
        np.fmin.at(self._lows, columns, measured[inside])
        np.fmax.at(self._highs, columns, measured[inside])
        np.fmin.at(self._times, columns, times[inside])

    def panels(self) -> list[Panel]:
        panels = []
        leaks = any(episode.kind == "leakage" for bars in self.bars.values() for episode in bars)
        for unit, names in _PANELS.items():
            at = [values.FIELDS.index(name) for name in names]
            if np.isnan(self._lows[:, at]).all() or (names == ("i_residual",) and not leaks):
                continue
            low, high = np.nanmin(self._lows[:, at]), np.nanmax(self._highs[:, at])
            high = high if high > low else low + 1
            paths = {name: self._path(i, low, high) for name, i in zip(names, at, strict=True)}
            panels.append(Panel(unit, low, high, paths))
        return panels

    def _path(self, at: int, low: float, high: float) -> str:
        """The line breaks where readings are missing."""
        longest = 3 * max(self.cadence, (self.end - self.start) / _COLUMNS)
        steps, previous, end = [], -np.inf, 0
        for column in np.flatnonzero(~np.isnan(self._lows[:, at])):
            time, extremes = self._times[column], (self._lows[column, at], self._highs[column, at])
            y, other = (round(HEIGHT * (high - value) / (high - low)) for value in extremes)
            # Entering a column at its nearer extreme keeps a step from looking like a spike.
            y, end = (y, other) if abs(y - end) <= abs(other - end) else (other, y)
            x = round(self.x(time))
            steps.append(f"M{x} {y}h0" if time - previous > longest else f"L{x} {y}")
            steps.append(f"V{end}" if end != y else "")
            previous = time
        return "".join(steps)


def _unknown(fields: int) -> np.ndarray:
    return np.full((_COLUMNS, fields), np.nan)


def plots_of(backtest: Backtest, cases: Sequence[Case], batches: Iterable[Batch]) -> list[Plot]:
    """Reads the history once more, unless no case is a meter's."""
    plots = [_framed(backtest, case) for case in cases]
    by_meter = defaultdict(list)
    for plot in plots:
        if plot.case.episodes[0].source == "meter":
            by_meter[plot.case.episodes[0].subject].append(plot)
    names = pa.array(by_meter, pa.string())
    for batch in batches if by_meter else ():
        if not batch.get("readings"):
            continue
        which = pc.index_in(batch["readings"]["meter_id"], names)
        readings, which = batch["readings"].filter(which.is_valid()), which.drop_null().to_numpy()
        if not readings:
            continue
        times, measured = microseconds(readings["time"]), values.screen(readings)[0].T
        for number, own in enumerate(by_meter.values()):
            for plot in own:
                if plot.start <= times[-1] and plot.end >= times[0]:
                    plot.add(times[which == number], measured[which == number])
    return plots


def _framed(backtest: Backtest, case: Case) -> Plot:
    first, last, cadence = case.episodes[0], backtest.end, HOUR // 4
    if first.source == "meter":
        watched = backtest.rule.watched(first.subject)
        last, cadence = watched.last, watched.cadence or cadence
    onset = min(episode.onset for episode in case.episodes)
    end = max(onset, *(last if e.cleared >= STILL_OPEN - 1 else e.cleared for e in case.episodes))
    margin = max((end - onset) // 2, _READINGS_AROUND * cadence)
    start, end = onset - margin, end + margin
    bars = {side: backtest.ledger.during(first, side, start, end, _MOST_BARS) for side in SIDES}
    for episode in case.episodes:
        if episode not in bars[episode.side]:
            bars[episode.side].append(episode)
    return Plot(case, start, end, cadence, bars)
