"""Recognise the table that a model was trained from, by digests of what the model sees of it."""

import hashlib
from typing import Self

import numpy as np
from pydantic import BaseModel

# Single rows recur by chance in a table of few categories; runs of this many do not.
RUN = 8
SAMPLED_RUNS = 32


class Fingerprint(BaseModel):
    whole: str
    runs: list[str]

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        starts = np.unique(np.linspace(0, max(len(rows) - RUN, 0), SAMPLED_RUNS).astype(int))
        return cls(whole=_digest(rows), runs=[_digest(rows[at : at + RUN]) for at in starts])

    def is_of(self, rows: np.ndarray) -> bool:
        return self.whole == _digest(rows)

    def overlaps(self, rows: np.ndarray) -> bool:
        """Whether these rows hold much of the table, as an edited or extended copy does."""
        wanted = set(self.runs)
        found = {run for at in range(len(rows)) if (run := _digest(rows[at : at + RUN])) in wanted}
        return len(found) > len(wanted) / 4


def _digest(rows: np.ndarray) -> str:
    return hashlib.blake2b(rows.tobytes(), digest_size=8).hexdigest()
