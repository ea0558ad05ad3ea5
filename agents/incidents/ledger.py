"""Every open episode, and the latest that are over, so that no alert counts twice."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from gridwarden.agents.subjects import Subjects

UNSEEN, RAISED, OVER = range(3)
KEPT_OVER = 1_000_000
_AT_ONCE = 100_000
COLUMNS = {
    "state": "u1",
    "severity": "u1",
    "kind": "u1",  # only of meters, whose episodes may move to another case
    "case": "i4",
    "meter": "i4",
    "place": "i4",
    "onset": "i8",
}


def _empty() -> Subjects:
    return Subjects(**{name: np.dtype(kind) for name, kind in COLUMNS.items()})


class Ledger:
    def __init__(self) -> None:
        self.episodes = _empty()

    def rows_of(self, cases: Collection[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.episodes["case"], list(cases), kind="sort"))

    def forget_oldest(self) -> None:
        old = self.episodes
        over = np.flatnonzero(old["state"] == OVER)
        if 2 * len(over) < 3 * KEPT_OVER:
            return
        kept, self.episodes = np.delete(np.arange(len(old)), over[:-KEPT_OVER]), _empty()
        for start in range(0, len(kept), _AT_ONCE):
            self.episodes.rows(pa.array(old.names(kept[start : start + _AT_ONCE])))
        for column in COLUMNS:
            self.episodes[column][:] = old[column][kept]

    def state(self) -> dict[str, np.ndarray]:
        return {f"episode_{name}": array for name, array in self.episodes.state().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        own = {n.removeprefix("episode_"): a for n, a in state.items() if n.startswith("episode_")}
        self.episodes.restore(own)
