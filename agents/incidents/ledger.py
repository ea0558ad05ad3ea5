"""Every open episode, and the latest that are over, so that no alert counts twice."""

from collections.abc import Collection, Mapping

import numpy as np

from gridwarden.agents.incidents.census import Census
from gridwarden.agents.subjects import Subjects

UNSEEN, RAISED, OVER = range(3)
KEPT_OVER = 1_000_000
COLUMNS = {
    "state": "u1",
    "severity": "u1",
    "kind": "u1",  # only of meters, whose episodes may move to another case
    "case": "i4",
    "meter": "i4",
    "place": "i4",
    "onset": "i8",
}


class Ledger:
    def __init__(self) -> None:
        self.episodes = Subjects(**{name: np.dtype(kind) for name, kind in COLUMNS.items()})

    def rows_of(self, cases: Collection[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.episodes["case"], list(cases), kind="sort"))

    def forget_oldest(self, census: Census) -> None:
        over = np.flatnonzero(self.episodes["state"] == OVER)
        if 2 * len(over) >= 3 * KEPT_OVER:
            kept = np.ones(len(self.episodes), bool)
            kept[over[:-KEPT_OVER]] = False
            self.episodes.keep(kept)
        self.episodes["meter"][:] = census.forget_meters(self.episodes["meter"])
        self.episodes["place"][:] = census.forget_places(self.episodes["place"])

    def state(self) -> dict[str, np.ndarray]:
        return {f"episode_{name}": array for name, array in self.episodes.state().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        own = {n.removeprefix("episode_"): a for n, a in state.items() if n.startswith("episode_")}
        self.episodes.restore(own)
