"""Local times, with the hour that daylight saving skips and the one that it repeats."""

import re
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import TIMESTAMP, Rejection, microseconds
from gridwarden.events.errors import InputError
from gridwarden.streams.files.sheet import distinct
from gridwarden.streams.files.times import DAY, Times

_WATCHED = 1000


def zone_name(written: str) -> str:
    """An IANA name or an offset, as Arrow spells it."""
    offset = re.fullmatch(r"(?i)(?:utc|gmt)?([-+])(0?\d|1[0-4])(?::?([0-5]\d))?", written)
    if offset:
        return f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
    try:
        return ZoneInfo("UTC" if written.lower() == "utc" else written).key
    except (KeyError, ValueError, OSError) as error:
        raise InputError(
            f"--timezone {written} is not known. Use a name such as Europe/Berlin, or +08:00."
        ) from error


class Localiser:
    """Moves a file's zoneless times to UTC, piece by piece.

    A time of the repeated hour waits for the end of the file, whose order of rows places it.
    """

    def __init__(self, zone: str, repeated_hour: str | None) -> None:
        self._zone, self._repeated_hour = zone, repeated_hour
        self._watched = pa.nulls(0, pa.string())
        self._latest = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._forward = self._backward = 0

    def place(
        self, times: Times, subjects: pa.ChunkedArray | None
    ) -> tuple[pa.ChunkedArray, list[Rejection], np.ndarray]:
        """The instants, the rows whose time was skipped, and a mask of those that must wait.

        The waiting rows keep their times as written, for `settle`.
        """
        written = microseconds(times.values.fill_null(0))
        known = np.asarray(times.values.is_valid())
        local = times.zoneless & known
        first, second, skipped = self._instants(written)
        skipped &= local
        waiting = local & ~skipped & (first != second)
        self._follow(written, subjects, local & ~waiting)
        problem = f"does not exist in {self._zone}, whose clocks went forward"
        instants = pa.array(np.where(local & ~waiting, first, written), TIMESTAMP, mask=~known)
        return pa.chunked_array([instants]), _rejections(written, skipped, problem), waiting

    def settle(
        self, written: pa.ChunkedArray, subjects: pa.ChunkedArray | None
    ) -> tuple[pa.Array, list[Rejection]]:
        """The instants of all the waiting rows, which are given in the file's order."""
        walls = microseconds(written)
        passes = self._passes(walls, subjects)
        if self._repeated_hour:
            passes[passes == 0] = 1 if self._repeated_hour == "first" else 2
        first, second, _ = self._instants(walls)
        problem = f"came twice in {self._zone}; pass --repeated-hour first or second"
        instants = pa.array(np.where(passes == 2, second, first), TIMESTAMP)
        return instants, _rejections(walls, passes == 0, problem)

    def _instants(self, written: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        encoded = pc.dictionary_encode(pa.array(written, pa.timestamp("us")))
        walls, rows = encoded.dictionary, np.asarray(encoded.indices)
        early, late = (
            pc.assume_timezone(walls, self._zone, ambiguous=side, nonexistent=side)
            for side in ("earliest", "latest")
        )
        skipped = microseconds(pc.local_timestamp(early)) != microseconds(walls)
        return microseconds(early)[rows], microseconds(late)[rows], skipped[rows]

    def _follow(
        self, walls: np.ndarray, subjects: pa.ChunkedArray | None, plain: np.ndarray
    ) -> None:
        """Count the steps forward and back in time that the file's first subjects take."""
        owners = np.zeros(len(walls), np.int64)
        if subjects is not None:
            if len(self._watched) < _WATCHED:
                both = pa.chunked_array([self._watched, *subjects.chunks])
                self._watched = both.unique()[:_WATCHED]
            found = pc.index_in(subjects, self._watched)
            owners, plain = np.asarray(found.fill_null(0)), plain & np.asarray(found.is_valid())
        owners, walls = (
            np.concatenate([before, now[plain]])
            for before, now in zip(self._latest, (owners, walls), strict=True)
        )
        order = np.argsort(owners.astype(np.int16), kind="stable")
        owners, walls = owners[order], walls[order]
        last = np.diff(owners, append=-1) != 0
        steps = np.diff(walls)[~last[:-1]]
        self._forward += int((steps > 0).sum())
        self._backward += int((steps < 0).sum())
        self._latest = owners[last], walls[last]

    def _passes(self, walls: np.ndarray, subjects: pa.ChunkedArray | None) -> np.ndarray:
        """Which pass of the repeated hour each row is in: 1, 2, or 0 if the order does not say."""
        passes = np.zeros(len(walls), np.int8)
        if 4 * min(self._forward, self._backward) >= max(self._forward, self._backward):
            return passes
        oldest_first = np.arange(len(walls))[:: 1 if self._forward > self._backward else -1]
        groups = walls[oldest_first] // DAY
        if subjects is not None:
            groups += np.asarray(distinct(subjects)[1])[oldest_first].astype(np.int64) * 2**20
        by_group = np.argsort(groups, kind="stable")
        for rows in np.split(oldest_first[by_group], np.flatnonzero(np.diff(groups[by_group])) + 1):
            steps = np.diff(walls[rows])
            turns = np.flatnonzero(steps < 0)
            paired = len(rows) % 2 == 0 and not steps[::2].any() and (steps[1::2] > 0).all()
            if len(turns) == 1:
                passes[rows] = 1 + (np.arange(len(rows)) > turns[0])
            elif paired and subjects is not None:
                # One device's hourly rows, or its rows sorted by local time, come in pairs.
                passes[rows] = 1 + np.arange(len(rows)) % 2
        return passes


def localise(
    times: Times, zone: str, repeated_hour: str | None
) -> tuple[pa.ChunkedArray, list[Rejection]]:
    """Move a whole column to UTC, and reject by row the times that name no one instant."""
    localiser = Localiser(zone, repeated_hour)
    values, rejections, waiting = localiser.place(times, None)
    if waiting.any():
        settled, unplaced = localiser.settle(values.filter(waiting), None)
        rows = np.flatnonzero(waiting)
        rejections += [bad._replace(position=int(rows[bad.position])) for bad in unplaced]
        values = pa.chunked_array([pc.replace_with_mask(values.chunk(0), waiting, settled)])
    return values, rejections


def _rejections(walls: np.ndarray, where: np.ndarray, problem: str) -> list[Rejection]:
    return [
        Rejection(row, "malformed", f"time: {walls[row].astype('M8[us]').item()} {problem}")
        for row in np.flatnonzero(where).tolist()
    ]
