"""The order in which a shard took its inputs since its last snapshot.

Kafka orders each partition but not one against another, and releases and ticks depend on when
they came. Recovery repeats these steps, so it rebuilds exactly the memory that was lost.
"""

from collections.abc import Mapping
from typing import Any

from gridwarden.streams.source import Fetched

READ, RELEASE, TICK, FINISH = "read", "release", "tick", "finish"
ADOPT, REGROUP = "adopt", "regroup"
Step = list[Any]
"""[READ, topic, partition, start, end], or the name and arguments of a method of `Shard`."""


class Journal:
    def __init__(self, stored: Mapping[int, Step], snapshot_at: int) -> None:
        self.next_index = max(stored, default=snapshot_at - 1) + 1
        self._snapshot_at = snapshot_at
        self._last: Step = []
        self._uncommitted: dict[int, Step] = {}

    def __len__(self) -> int:
        return self.next_index - self._snapshot_at

    def add(self, step: Step) -> None:
        self._uncommitted[self.next_index] = self._last = step
        self.next_index += 1

    def add_read(self, fetched: Fetched) -> None:
        """Where batches were cut makes no difference, so one step covers a run of them."""
        head = [READ, *fetched.log]
        if self._last[:3] == head and self._last[4] == fetched.start:
            self._last[4] = fetched.end
            self._uncommitted[self.next_index - 1] = self._last
        else:
            self.add([*head, fetched.start, fetched.end])

    def take_uncommitted(self) -> dict[int, Step]:
        steps, self._uncommitted = self._uncommitted, {}
        return steps

    def cut(self) -> int:
        """Mark a snapshot, and return the index of the first step that it will not include."""
        self._last, self._snapshot_at = [], self.next_index
        return self.next_index
