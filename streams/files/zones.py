"""Local times, with the hour that daylight saving skips and the one that it repeats."""

import re
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import TIMESTAMP, Rejection
from gridwarden.events.errors import InputError
from gridwarden.streams.files.sheet import distinct
from gridwarden.streams.files.times import DAY, Times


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


def localise(
    times: Times, zone: str, subjects: pa.ChunkedArray | None, repeated_hour: str | None
) -> tuple[pa.ChunkedArray, list[Rejection]]:
    """Move zoneless times to UTC, and reject by row those that name no one instant."""
    written = np.asarray(times.values.cast(pa.int64()).fill_null(0))
    known = np.asarray(times.values.is_valid())
    walls, rows = np.unique(written, return_inverse=True)
    wall_times = pa.array(walls, pa.timestamp("us"))
    early, late = (
        pc.assume_timezone(wall_times, zone, ambiguous=side, nonexistent=side)
        for side in ("earliest", "latest")
    )
    local = times.zoneless & known
    skipped = local & np.asarray(pc.not_equal(pc.local_timestamp(early), wall_times))[rows]
    first, second = (np.asarray(side.cast(pa.int64()))[rows] for side in (early, late))
    repeated = local & ~skipped & (first != second)

    passes = np.zeros(len(written), np.int8)
    if repeated.any():
        passes = _passes(written, subjects, local & ~repeated, np.flatnonzero(repeated))
    if repeated_hour:
        passes[passes == 0] = 1 if repeated_hour == "first" else 2
    problems = {
        f"does not exist in {zone}, whose clocks went forward": skipped,
        f"came twice in {zone}; pass --repeated-hour first or second": repeated & (passes == 0),
    }
    rejections = [
        Rejection(row, "malformed", f"time: {written[row].astype('M8[us]').item()} {problem}")
        for problem, where in problems.items()
        for row in np.flatnonzero(where).tolist()
    ]
    instants = np.select([~local, passes == 2], [written, second], first)
    return pa.chunked_array([pa.array(instants, TIMESTAMP, mask=~known)]), rejections


def _passes(
    walls: np.ndarray, subjects: pa.ChunkedArray | None, plain: np.ndarray, repeated: np.ndarray
) -> np.ndarray:
    """Tell from the rows' order which pass of the repeated hour each is in: 1, 2, or 0 if open."""
    owners = (
        np.zeros(len(walls), np.int64) if subjects is None else np.asarray(distinct(subjects)[1])
    )
    order = np.flatnonzero(plain)
    order = order[np.argsort(owners[order], kind="stable")]
    steps = np.sign(np.diff(walls[order]))[np.diff(owners[order]) == 0]
    forward, backward = int((steps > 0).sum()), int((steps < 0).sum())
    passes = np.zeros(len(walls), np.int8)
    if 4 * min(forward, backward) >= max(forward, backward):
        return passes  # The file shows no order of time.
    if backward > forward:
        repeated = repeated[::-1]
    nights = walls[repeated] // DAY
    groups = owners[repeated].astype(np.int64) * 2**20 + nights
    by_group = np.argsort(groups, kind="stable")
    for rows in np.split(repeated[by_group], np.flatnonzero(np.diff(groups[by_group])) + 1):
        steps = np.diff(walls[rows])
        turns = np.flatnonzero(steps < 0)
        paired = len(rows) % 2 == 0 and not steps[::2].any() and (steps[1::2] > 0).all()
        if len(turns) == 1:
            passes[rows] = 1 + (np.arange(len(rows)) > turns[0])
        elif paired and subjects is not None:
            # One device's hourly rows, or its rows sorted by local time, come in pairs.
            passes[rows] = 1 + np.arange(len(rows)) % 2
    return passes
