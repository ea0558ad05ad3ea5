"""Which readings are kept for learning: few enough that it costs the stream next to nothing."""

import numpy as np

from gridwarden.agents.kernels import kernel
from gridwarden.agents.meters.kinds import NORMAL, UNKNOWN
from gridwarden.agents.timeline import LATE, LEAP, SECOND

# A shard of up to this many meters keeps every reading. Beyond, the share falls steeply to these.
_FEW_METERS = 32
_LEAST_HEALTHY_SHARE, _LEAST_FAULTY_SHARE = 1 / 50_000, 1 / 20_000
BURST, _BURST_UNALERTED = 500, 50
_TIME_PER_ALERT = 6 * SECOND

SAMPLER = np.dtype(
    [("meters", "i8"), ("spent", "f8"), ("passed_over", "i8"), ("alerted_at", "i8")], align=True
)


@kernel
def _share(meters: int) -> float:
    return min(_FEW_METERS / max(meters, 1), 1.0) ** 4


@kernel
def choose(
    sampler: np.void,
    rows: np.ndarray,
    times: np.ndarray,
    admissions: np.ndarray,
    judgements: np.ndarray,
    behind: np.ndarray,
    problems: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Positions, and how many readings each stands for.

    Faulty readings draw on an allowance that every reading refills. Most of it is saved for
    those that raise or update an alert, so that a label on an alert finds at least that one.
    That part also refills with time, so that one storm does not use up the next incident's.
    """
    positions, weights, count = np.empty(len(rows), np.int64), np.empty(len(rows)), 0
    meters, spent = sampler["meters"], sampler["spent"]
    share = _share(meters)
    for i in range(len(rows)):
        if rows[i] >= meters:
            meters = rows[i] + 1
            share = _share(meters)
        spent = max(spent - (share + _LEAST_FAULTY_SHARE), 0.0)
        label = judgements[i]["label"]
        if label == NORMAL:
            mixed = np.uint64(times[i] + rows[i]) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
            chance = max(share, _LEAST_HEALTHY_SHARE)
            if np.int64(mixed >> np.uint64(32)) < chance * 2**32 and not problems[i]:
                positions[count], weights[count] = i, 1 / chance
                count += admissions[i]["status"] <= LATE
        elif label != UNKNOWN:
            passed = times[i] - sampler["alerted_at"]
            if behind[i]["alerted"] and not -LEAP < passed <= 0:
                sampler["alerted_at"] = times[i]
                spent = min(spent, max(spent - abs(passed) / _TIME_PER_ALERT, _BURST_UNALERTED))
            if spent + 1 > (BURST if behind[i]["alerted"] else _BURST_UNALERTED):
                sampler["passed_over"] += 1
                continue
            positions[count], weights[count] = i, 1 + sampler["passed_over"]
            count, spent, sampler["passed_over"] = count + 1, spent + 1, 0
    sampler["meters"], sampler["spent"] = meters, spent
    return positions[:count], weights[:count]
