"""Each device's recent event times: what is new, late, repeated or from a clock that jumped."""

import numpy as np

from gridwarden.agents.kernels import LOOKAHEAD, kernel, prefetch
from gridwarden.events.base import from_microseconds
from gridwarden.events.columns import Rejection

SLOTS = 8
SECOND = 1_000_000
LATENESS = 6 * 3600.0
"""The default number of seconds by which an event may trail its device's newest."""
LEAP = 30 * 86_400 * SECOND
_MOST_WITNESSES = 3

IN_ORDER, CLOCK_RETURNED, LATE, REPEAT, CONFLICT, TOO_LATE = range(6)
"""Events are used up to and including `LATE`."""

TIMELINE = np.dtype(
    [
        ("newest", "i8"),
        ("times", "i8", SLOTS),  # in no order; zero marks an empty slot
        ("digests", "u4", SLOTS),
        ("before_jump", "i8"),  # the ends of a gap longer than the allowance
        ("after_jump", "i8"),
        ("witnesses", "u1"),  # events in a row that fell inside that gap
    ],
    align=True,
)
ADMISSION = np.dtype(
    [
        ("status", "u1"),
        ("slot", "u1"),
        ("earlier", "u1"),  # one bit for each slot that lies in the window before this event
        ("following", "i8"),  # for an event out of order, the time of the next or the newest
    ],
    align=True,
)


@kernel
def _note_jump(device: np.void, time: int) -> None:
    """A leap of a month is remembered over the lesser gaps that follow it."""
    leapt = device["before_jump"] and device["after_jump"] - device["before_jump"] > LEAP
    if not leapt or time - device["newest"] > LEAP:
        device["before_jump"], device["after_jump"] = device["newest"], time


@kernel
def _clock_returned(device: np.void, time: int) -> bool:
    """Whether an event that seems too late shows that the device's clock had run ahead.

    A long gap and a wrong clock look alike, so a jump is used but stays revocable: by as many
    events inside the gap as came after it, up to three.
    """
    previous = after = 0
    for slot_time in device["times"]:
        after += slot_time >= device["after_jump"]
        if slot_time < device["newest"]:
            previous = max(previous, slot_time)
    if previous and previous < time:
        return True
    # A device's very first event has no gap before it that could be measured.
    latest = device["after_jump"] - (0 if device["before_jump"] else LEAP)
    inside = device["before_jump"] < time < latest
    device["witnesses"] = device["witnesses"] + 1 if inside else 0
    return inside and device["witnesses"] >= min(after, _MOST_WITNESSES)


@kernel
def _place_out_of_order(device: np.void, time: int, digest: int, allowance: int) -> tuple[int, int]:
    oldest = following = newest = device["newest"]
    for slot in range(SLOTS):
        slot_time = device["times"][slot]
        if slot_time == time:
            return (REPEAT if device["digests"][slot] == digest else CONFLICT), time
        oldest = min(oldest, slot_time)
        if slot_time > time:
            following = min(following, slot_time)
    if newest - time <= allowance:
        # Behind the oldest slot a new event cannot be told from a repeat.
        return (LATE, following) if time > oldest else (TOO_LATE, newest)
    if not _clock_returned(device, time):
        return TOO_LATE, newest
    for slot in range(SLOTS):
        if device["times"][slot] > time:
            device["times"][slot] = 0
    device["newest"] = time
    device["before_jump"] = device["after_jump"] = device["witnesses"] = 0
    return CLOCK_RETURNED, newest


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
            if time - device["newest"] > allowance:
                _note_jump(device, time)
            device["newest"], device["witnesses"] = time, 0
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
