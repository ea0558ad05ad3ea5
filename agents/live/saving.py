"""When a shard should write a snapshot."""

import time

# One is due once re-reading would cost more than writing it, or by age.
_STATE_BYTES_PER_EVENT = 25
_STATE_BYTES_PER_STEP = 20_000
_LEAST_EVENTS, _LEAST_STEPS = 2_000, 1_000
YOUNGEST, OLDEST = 1, 3600
# Or once a worker's shards would together keep their next owner waiting, who starts on them
# during the lease. Near peak load that is always so, and the least age bounds what snapshots cost.
_LEAST_REREADING_SECONDS, _SHARE_OF_LEASE, _YOUNGEST_FOR_REREADING = 2, 0.5, 15
# Fetching a record again costs about as much as processing it did.
_WITH_FETCHING = 2
_SECONDS_PER_EVENT_IN_BULK = 2e-6


class Unsaved:
    """`rereading` is shared by a worker's shards."""

    def __init__(self, shard: str, rereading: dict[str, float], lease: float) -> None:
        self._shard, self._rereading = shard, rereading
        self._allowed = max(_LEAST_REREADING_SECONDS, _SHARE_OF_LEASE * lease)
        self.saved(0)

    def saved(self, state_bytes: int) -> None:
        self._events, self._bytes, self._at = 0, state_bytes, time.monotonic()
        self._rereading[self._shard] = 0

    def add(self, events: int, seconds: float, in_bulk: bool = False) -> None:
        if in_bulk:
            seconds = min(seconds, events * _SECONDS_PER_EVENT_IN_BULK)
        self._events += events
        self._rereading[self._shard] += seconds * _WITH_FETCHING

    def insist(self) -> None:
        self._at -= OLDEST

    def is_due(self, steps: int) -> bool:
        age, rereading = time.monotonic() - self._at, self._rereading
        if age < YOUNGEST or not steps:
            return False
        total = sum(rereading.values())
        holds_up = total > self._allowed and rereading[self._shard] >= total / len(rereading)
        return (
            age > OLDEST
            or (holds_up and age > _YOUNGEST_FOR_REREADING)
            or self._events > _LEAST_EVENTS + self._bytes // _STATE_BYTES_PER_EVENT
            or steps > _LEAST_STEPS + self._bytes // _STATE_BYTES_PER_STEP
        )
