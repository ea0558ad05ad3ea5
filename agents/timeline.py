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
_WITNESSES = 3

IN_ORDER, CLOCK_RETURNED, LATE, REPEAT, CONFLICT, TOO_LATE = range(6)
"""Events are used up to and including `LATE`."""

TIMELINE = np.dtype(
    [
        ("newest", "i8"),
        ("times", "i8", SLOTS),  # in no order; zero marks an empty slot, and so does a minus sign
        ("digests", "u4", SLOTS),
        ("before_gap", "i8"),  # the ends of a stretch in which no event has been seen,
        ("after_gap", "i8"),
        ("filled", "i8"),  # but for this one
        ("witnesses", "u1"),  # events in a row that were a leap behind
    ],
    align=True,
)
ADMISSION = np.dtype(
    [
        ("status", "u1"),
        ("slot", "u1"),  # SLOTS if it takes none
        ("earlier", "u1"),  # one bit for each slot that lies in the window before this event
        ("following", "i8"),  # for an event out of order, the time of the next or the newest
        ("replaced", "i8"),  # the time that the slot held
    ],
    align=True,
)


@kernel
def _note_gap(device: np.void, time: int) -> None:
    """A leap of a month is remembered over the lesser gaps that follow it."""
    leapt = device["before_gap"] and device["after_gap"] - device["before_gap"] > LEAP
    if not leapt or time - device["newest"] > LEAP:
        device["before_gap"], device["after_gap"], device["filled"] = device["newest"], time, 0


@kernel
def _fill_gap(device: np.void, time: int, following: int, allowance: int) -> tuple[int, int]:
    """An event inside a gap is new, however late it is, and the gap closes in on it.

    A backlog that comes oldest first looks the same as a clock that had run ahead. Both take the
    device's time back, so that their events are judged in order.
    """
    filled = device["filled"]
    rising = time > filled if filled else 2 * time <= device["before_gap"] + device["after_gap"]
    if rising and device["newest"] - time > allowance:
        return CLOCK_RETURNED, device["newest"]
    if filled and rising:
        device["before_gap"] = filled
    elif filled:
        device["after_gap"] = filled
    device["filled"] = time
    return LATE, min(following, device["after_gap"])


@kernel
def _place_out_of_order(device: np.void, time: int, digest: int, allowance: int) -> tuple[int, int]:
    oldest = following = newest = device["newest"]
    previous = 0
    for slot in range(SLOTS):
        slot_time = device["times"][slot]
        if slot_time == time:
            return (REPEAT if device["digests"][slot] == digest else CONFLICT), time
        oldest = min(oldest, slot_time)
        if slot_time > time:
            following = min(following, slot_time)
        if slot_time < newest:
            previous = max(previous, slot_time)
    if 0 < device["before_gap"] < time < device["after_gap"] and time != device["filled"]:
        return _fill_gap(device, time, following, allowance)
    if newest - time <= allowance:
        # Behind the oldest slot a new event cannot be told from a repeat.
        return (LATE, following) if time > oldest else (TOO_LATE, newest)
    # A clock may have been wrong from the device's very first event.
    device["witnesses"] = device["witnesses"] + 1 if newest - time > LEAP else 0
    if 0 < previous < time or device["witnesses"] >= (_WITNESSES if previous else 1):
        return CLOCK_RETURNED, newest
    return TOO_LATE, newest


@kernel
def _return_clock(device: np.void, time: int) -> None:
    for slot in range(SLOTS):
        if device["times"][slot] > time:
            device["times"][slot] *= -1
    device["newest"] = time
    device["before_gap"] = device["after_gap"] = device["filled"] = device["witnesses"] = 0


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
        if time <= device["newest"]:
            status, admission["following"] = _place_out_of_order(
                device, time, digests[i], allowance
            )
            if status == CLOCK_RETURNED:
                _return_clock(device, time)
        admission["status"], admission["slot"] = status, SLOTS
        if status > LATE:
            continue
        # Packing the slot under the time finds the oldest without a branch.
        oldest, earlier = np.iinfo(np.int64).max, 0
        for slot in range(SLOTS):
            slot_time = device["times"][slot]
            oldest = min(oldest, slot_time * SLOTS + slot)
            earlier |= ((slot_time <= time) & (time - slot_time <= span)) << slot
        slot = oldest & (SLOTS - 1)
        replaced, admission["earlier"] = device["times"][slot], earlier
        if status == IN_ORDER:
            # The window alone can place the events of a gap that is shorter than itself.
            if time - device["newest"] > min(allowance, device["newest"] - replaced):
                _note_gap(device, time)
            device["newest"], device["witnesses"] = time, 0
        if time > replaced:
            device["times"][slot], device["digests"][slot] = time, digests[i]
            admission["slot"], admission["replaced"] = slot, replaced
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
