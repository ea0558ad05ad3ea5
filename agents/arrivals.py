"""For the slow streams: how far time has come, and which events were seen before."""

from collections import Counter
from dataclasses import dataclass, field

from gridwarden.agents.timeline import LEAP, SECOND
from gridwarden.events.base import from_microseconds
from gridwarden.events.columns import Rejection

HOUR = 3600 * SECOND
DAY = 24 * HOUR
_EVENTS_TO_TRUST_A_LEAP = 16
REMEMBERED = 50_000
"""At least this many of a stream's latest events are known again by their ids."""


@dataclass(slots=True)
class Clock:
    """Event time, in microseconds.

    A long gap and a wrong clock look alike, so a step beyond the allowance moves `now` only once
    the next event agrees. A leap of a month stays revocable for some events more.
    """

    now: int = 0
    ahead: int = 0
    before_leap: int = 0
    doubt: int = 0

    def admits(self, time: int, allowance: int) -> bool:
        return time >= self.now - allowance or bool(
            self.doubt and self.before_leap - allowance <= time < self.now - LEAP
        )

    def advance(self, time: int, allowance: int) -> bool:
        """Take an event's time. True if it shows that an earlier one had jumped ahead."""
        now, ahead = self.now, self.ahead
        if now - allowance <= time <= now + allowance and not (ahead or self.doubt):
            if time > now:
                self.now = time
            return False
        if not self.admits(time, allowance):
            return False
        if time < now - allowance:
            self.now, self.ahead, self.doubt = max(time, self.before_leap), 0, 0
            return True
        self.doubt = max(self.doubt - 1, 0)
        if ahead or not now:
            now = max(now, min(time, ahead or time))
            if now - self.now > LEAP:
                self.before_leap, self.doubt = self.now, _EVENTS_TO_TRUST_A_LEAP
        self.now = max(now, time) if time <= now + allowance else now
        self.ahead = time if time > self.now else 0
        return ahead - time > allowance


@dataclass(slots=True)
class Arrivals:
    """Digests of one stream's events by id, in two generations so that forgetting is free."""

    recent: dict[str, int] = field(default_factory=dict)
    older: dict[str, int] = field(default_factory=dict)


class Gate:
    """Lets each event of one batch in once, and keeps account of those that it turns away."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self.rejections: dict[str, list[Rejection]] = {}
        self.repeats: Counter[str] = Counter()

    def admits(
        self,
        stream: str,
        position: int,
        arrivals: Arrivals,
        event_id: str,
        digest: int,
        clock: Clock,
        time: int,
    ) -> bool:
        earlier = arrivals.recent.get(event_id, arrivals.older.get(event_id))
        if earlier == digest:
            self.repeats[stream] += 1
        elif earlier is not None:
            detail = f"{event_id} came before with different values; the first ones count"
            self.reject(stream, Rejection(position, "conflict", detail))
        elif not clock.admits(time, self._allowance):
            detail = (
                f"its region or asset has reached {from_microseconds(clock.now).isoformat()}; "
                f"an event may trail that by {self._allowance / SECOND:g} s"
            )
            self.reject(stream, Rejection(position, "too_late", detail))
        else:
            if len(arrivals.recent) == REMEMBERED:
                arrivals.older, arrivals.recent = arrivals.recent, {}
            arrivals.recent[event_id] = digest
            clock.advance(time, self._allowance)
            return True
        return False

    def reject(self, stream: str, rejection: Rejection) -> None:
        self.rejections.setdefault(stream, []).append(rejection)
