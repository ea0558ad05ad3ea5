"""Counts what a shard does, for the metrics."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from gridwarden.agents.live.shard import Effects
from gridwarden.events.outputs import Alert, DeadLetter
from gridwarden.streams.source import Fetched
from gridwarden.streams.store.status import LATENCY_BUCKETS, ShardStatus

_TIMED_RECORDS = 8


class Tally:
    def __init__(self, status: ShardStatus) -> None:
        self.status = status
        self._uncommitted: list[tuple[int, int]] = []

    def fetched(self, part: Fetched) -> None:
        """A few evenly spread records stand for the others' latency."""
        step = len(part.records) // _TIMED_RECORDS + 1
        self._uncommitted += [
            (part.records[at].timestamp or 0, min(step, len(part.records) - at))
            for at in range(0, len(part.records), step)
        ]

    def committed(self, effects: Effects) -> None:
        status, now = self.status, time.time()
        for sent, records in self._uncommitted:
            latency = max(now - sent / 1000, 0)
            status.latency_counts[bisect_left(LATENCY_BUCKETS, latency)] += records
            status.latency_sum += latency * records
        self._uncommitted = []
        for stream, count in (+effects.events).items():
            status.events[stream] = status.events.get(stream, 0) + count
            status.last_event = status.heard[stream] = now
        if effects.outputs:
            status.alerts += sum(isinstance(output, Alert) for output in effects.outputs)
            reasons = Counter(o.reason for o in effects.outputs if isinstance(o, DeadLetter))
            status.dead_letters = dict(Counter(status.dead_letters) + reasons)

    def lags(self, behind: Sequence[tuple[int, int | None]]) -> None:
        """For each log with unread records: how many, and the timestamp of the last one read."""
        now, status = time.time(), self.status
        status.lag = sum(count for count, _ in behind)
        # After a quiet spell the last record read is old, but the lag is only as old as it has
        # been seen to be.
        since = now - status.lag_seconds - max(now - status.reported, 0) if status.reported else now
        oldest = min((sent / 1000 if sent else since for _, sent in behind), default=now)
        status.lag_seconds = round(max(now - max(oldest, since), 0), 3)
        status.reported = now
