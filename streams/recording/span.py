"""A range of event time."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from gridwarden.events.base import to_microseconds
from gridwarden.events.columns import microseconds
from gridwarden.events.errors import InputError

END_OF_TIME = 2**62


@dataclass(frozen=True)
class Span:
    """From `since` up to but not including `until`."""

    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise InputError(f"--since {self.since.isoformat()} is not before --until")

    @property
    def start(self) -> int:
        return to_microseconds(self.since) if self.since else 0

    @property
    def end(self) -> int:
        return to_microseconds(self.until) if self.until else END_OF_TIME

    def holds(self, events: pa.Table) -> np.ndarray:
        times = microseconds(events["time"])
        return (times >= self.start) & (times < self.end)
