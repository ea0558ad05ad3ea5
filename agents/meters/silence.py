"""Meters that stop reporting while the rest of the feed goes on."""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.agents.meters.kinds import CLEARED, RAISED, SUPPLY_LOSS
from gridwarden.agents.timeline import LATE, LEAP, SECOND

_MISSED_CADENCES = 3.5
_LEAST_SILENCE = 120 * SECOND
_GAPS_TO_LEARN = 3
# A gap that nearly counts as silence already breaks a run, so an outage of the feed breaks most.
_RUN_BREAK = 0.7
_MISSED_DELIVERIES = 1.5
_SAMPLE = 1024
# The feed's time is what a tenth of the meters have reached, which a few wrong clocks cannot move.
_LEADING_SHARE = 10
_MINUTE = 60 * SECOND

CADENCE = np.dtype(
    [
        ("newest", "i8"),
        ("run_start", "i8"),
        ("heard_at", "i8"),  # by the feed's time; zero if heard since the last tick
        ("silent_since", "i8"),
        ("delivery_start", "i8"),  # the first reading since the last tick
        ("delivery", "f4"),  # how much time arrives at once, from a meter that sends in bulk
        ("cadence", "f4"),
        ("gaps", "u1"),
        ("without_supply", "?"),
        ("kept_up", "?"),  # its last delivery reached the feed's time
    ],
    align=True,
)
FEED = np.dtype([("now", "i8"), ("minute", "i8"), ("meters", "i8"), ("heard", "i8")], align=True)

# One silence is (next reading, meter's row, state, last report, onset, time).
Silences = list[tuple[int, int, int, int, int, int]]


@kernel
def _limit(meter: np.void) -> int:
    return max(int(_MISSED_CADENCES * meter["cadence"]) // SECOND * SECOND, _LEAST_SILENCE)


@kernel
def pulse(meters: np.ndarray) -> tuple[int, int]:
    """The feed's time and the start of its unbroken run; zeros if no meter has reported."""
    # One reading after a jump says nothing of the time, since its clock may be wrong.
    runs = [
        (meter["newest"], meter["run_start"])
        for meter in meters[:: len(meters) // _SAMPLE + 1]
        if meter["newest"] > meter["run_start"] and not meter["silent_since"]
    ]
    reached = [newest for newest, _ in runs]
    if not reached:
        return 0, 0
    reached.sort()
    now = reached[-1 - len(reached) // _LEADING_SHARE]
    starts = [start for newest, start in runs if newest >= now]
    starts.sort()
    return now, starts[(len(starts) - 1) // 2]


@kernel
def sweep(meters: np.ndarray, feed: np.void, now: int, unbroken_since: int, i: int) -> Silences:
    """Raise the meters that have been quiet too long, before reading `i` of the batch."""
    out = [(0, 0, 0, 0, 0, 0) for _ in range(0)]
    for row in range(len(meters)):
        meter = meters[row]
        if not meter["heard_at"]:
            # A meter whose clock is behind, or that is sending its backlog, is not silent.
            meter["heard_at"] = max(meter["newest"], feed["now"])
            span = meter["newest"] - meter["delivery_start"]
            meter["delivery"], meter["kept_up"] = max(span, 0.9 * meter["delivery"]), False
            continue
        quiet, limit = now - max(meter["heard_at"], unbroken_since), _limit(meter)
        if quiet <= limit:
            meter["kept_up"] |= now >= meter["newest"]
        elif (
            meter["gaps"] == _GAPS_TO_LEARN
            and not (meter["silent_since"] or meter["without_supply"])
            and not (meter["kept_up"] and quiet <= _MISSED_DELIVERIES * meter["delivery"])
        ):
            meter["silent_since"] = onset = meter["newest"] + limit
            out.append((i, row, RAISED, meter["newest"], onset, onset))
    feed["now"] = now
    return out


@kernel
def hear(
    meters: np.ndarray,
    feed: np.void,
    rows: np.ndarray,
    times: np.ndarray,
    admissions: np.ndarray,
    judgements: np.ndarray,
    tick_each_minute: bool,
) -> Silences:
    """Note who reported. Where the readings are the whole feed in order, they make the ticks."""
    out = [(0, 0, 0, 0, 0, 0) for _ in range(0)]
    for i in range(len(rows)):
        prefetch(meters, rows[min(i + LOOKAHEAD, len(rows) - 1)])
        row, time = rows[i] + 0, times[i]  # + 0 widens the row to 64 bits
        meter = meters[row]
        if tick_each_minute:
            # One clock far ahead must not stop the ticks, nor many make one of each reading.
            feed["heard"] += 1
            if time + LEAP < feed["minute"] * _MINUTE and feed["heard"] > feed["meters"]:
                feed["minute"] = feed["heard"] = 0
            if time // _MINUTE > feed["minute"]:
                feed["minute"] = time // _MINUTE
                now, unbroken_since = pulse(meters[: feed["meters"]])
                out.extend(sweep(meters[: feed["meters"]], feed, now, unbroken_since, i))
            # The rows beyond belong to meters that a smaller batch would not have shown yet.
            feed["meters"] = max(feed["meters"], row + 1)
        late = admissions[i]["status"] >= LATE
        if meter["heard_at"] or not meter["newest"]:
            meter["heard_at"], meter["delivery_start"] = 0, meter["newest"] if late else time
        if late:
            continue
        if meter["silent_since"]:
            out.append((i, row, CLEARED, meter["newest"], meter["silent_since"], time))
            meter["silent_since"] = 0
        gap = time - meter["newest"]
        if not meter["newest"] or gap < 0:
            meter["run_start"] = time
        else:
            if not meter["gaps"]:
                meter["cadence"] = gap
            if gap > _RUN_BREAK * _limit(meter) or not meter["gaps"]:
                meter["run_start"] = time
            # Quick to rise and slow to fall, so a burst of event-driven readings does not set it.
            if gap > meter["cadence"]:
                meter["cadence"] = min(gap, 2 * meter["cadence"])
            else:
                meter["cadence"] -= (meter["cadence"] - gap) / 16
            meter["gaps"] = min(meter["gaps"] + 1, _GAPS_TO_LEARN)
        meter["newest"], meter["without_supply"] = time, judgements[i]["label"] == SUPPLY_LOSS
    return out
