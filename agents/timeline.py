"""Each device's recent event times: what is new, late, repeated or from a clock that jumped."""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.events.base import from_microseconds
from gridwarden.events.columns import Rejection

SLOTS = 8
SECOND = 1_000_000
LATENESS = 6 * 3600.0
"""The default number of seconds by which an event may trail its device's newest."""
_LEAP = 30 * 86_400 * SECOND
_JUMP_IN_CADENCES = 4

IN_ORDER, CLOCK_RETURNED, LATE, REPEAT, CONFLICT, TOO_LATE = range(6)
"""Events are used up to and including `LATE`."""

TIMELINE = np.dtype(
    [
        ("newest", "i8"),
        ("times", "i8", SLOTS),  # in no order; zero marks an empty slot
        ("digests", "u4", SLOTS),
        ("before_leap", "i8"),
        ("after_leap", "i8"),
    ],
    align=True,
)
ADMISSION = np.dtype(
    [
        ("status", "u1"),
        ("slot", "u1"),
        ("earlier", "u1"),  # one bit for each slot that lies in the window before this event
        ("following", "i8"),  # the time of the next event, for one that is not in order
    ],
    align=True,
)


@kernel
def _newest_was_a_jump(device: np.void, time: int, allowance: int) -> bool:
    """Whether an event at `time` shows that the device's clock ran ahead and is right again.

    A long gap and a wrong clock look alike until the next event, so a jump is used but stays
    revocable: by the very next event or, if it leapt a month, by any later one.
    """
    before, after = device["before_leap"], device["after_leap"]
    if 0 < time - before < after - time:
        return True
    count, oldest, previous = 0, device["newest"], 0
    for slot_time in device["times"]:
        if 0 < slot_time < device["newest"]:
            count += 1
            oldest, previous = min(oldest, slot_time), max(previous, slot_time)
    if count == 0:
        return device["newest"] - time > _LEAP
    plausible = allowance if count == 1 else _JUMP_IN_CADENCES * (previous - oldest) // (count - 1)
    return 0 < time - previous < device["newest"] - time and (
        device["newest"] - previous > min(plausible, allowance)
    )


@kernel
def _place_out_of_order(device: np.void, time: int, digest: int, allowance: int) -> tuple[int, int]:
    oldest = following = device["newest"]
    for slot in range(SLOTS):
        slot_time = device["times"][slot]
        if slot_time == time:
            return (REPEAT if device["digests"][slot] == digest else CONFLICT), time
        oldest = min(oldest, slot_time)
        if slot_time > time:
            following = min(following, slot_time)
    if _newest_was_a_jump(device, time, allowance):
        for slot in range(SLOTS):
            if device["times"][slot] > time:
                device["times"][slot] = 0
        device["newest"], device["before_leap"], device["after_leap"] = time, 0, 0
        return CLOCK_RETURNED, following
    # Behind the oldest slot a new event cannot be told from a repeat.
    if time < oldest or device["newest"] - time > allowance:
        return TOO_LATE, device["newest"]
    return LATE, following


@kernel
def admit(
    timelines: np.ndarray,
    rows: np.ndarray,
    times: np.ndarray,
    digests: np.ndarray,
    allowance: int,
    span: int,
) -> np.ndarray:
    """Give each event a status and, if it is used, the slot of its device's oldest event."""
    admissions = np.empty(len(rows), ADMISSION)
    for i in range(len(rows)):
        prefetch(timelines, rows[min(i + LOOKAHEAD, len(rows) - 1)])
        device, time, admission = timelines[rows[i]], times[i], admissions[i]
        status = IN_ORDER
        if time > device["newest"]:
            if device["newest"] and time - device["newest"] > _LEAP:
                device["before_leap"], device["after_leap"] = device["newest"], time
            device["newest"] = time
        else:
            status, admission["following"] = _place_out_of_order(
                device, time, digests[i], allowance
            )
        admission["status"] = status
        if status > LATE:
            continue
        # Packing the slot under the time finds the oldest without a branch.
        oldest, earlier = np.iinfo(np.int64).max, 0
        for slot in range(SLOTS):
            slot_time = device["times"][slot]
            oldest = min(oldest, slot_time * SLOTS + slot)
            earlier |= ((slot_time <= time) & (time - slot_time <= span)) << slot
        slot = oldest & (SLOTS - 1)
        device["times"][slot], device["digests"][slot] = time, digests[i]
        admission["slot"], admission["earlier"] = slot, earlier
    return admissions


def rejections(admissions: np.ndarray, allowance: int) -> list[Rejection]:
    found = []
    for position in np.flatnonzero(admissions["status"] >= CONFLICT).tolist():
        time = from_microseconds(admissions["following"][position]).isoformat()
        if admissions["status"][position] == CONFLICT:
            detail = f"the device already has different values for {time}; the first ones count"
            found.append(Rejection(position, "conflict", detail))
        else:
            detail = (
                f"the device has reached {time}; an event may trail that by "
                f"{allowance / SECOND:g} s and by fewer than {SLOTS} events"
            )
            found.append(Rejection(position, "too_late", detail))
    return found
