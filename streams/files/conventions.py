"""What holds for a whole file, though the file is read in pieces."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from gridwarden.events.errors import InputError

Result = TypeVar("Result")


class _ReconsiderError(Exception):
    """Earlier pieces were read in a way that this one shows to be wrong."""


class Conventions:
    """The evidence of every piece so far, and the choices that rest on it.

    Each piece is read by the best choice so far. Should new evidence change a choice that was
    relied on, the reading starts again with all the evidence, so the result never depends on
    where the pieces were cut.
    """

    def __init__(self) -> None:
        self.piece = 0
        self.keys: dict[str, None] = {}
        """Those that JSON Lines have used, in order."""
        self._facts: defaultdict[Hashable, set[Any]] = defaultdict(set)
        self._tallies: dict[Hashable, tuple[int, np.ndarray]] = {}
        self._examples: dict[Hashable, Any] = {}
        self._choices: dict[Hashable, Any] = {}
        self._doubts: dict[Hashable, str | None] = {}

    def settled(self, read: Callable[[], Result]) -> Result:
        """Call `read` until its choices hold, and refuse a file that leaves one in doubt."""
        while True:
            try:
                result = read()
            except _ReconsiderError:
                self._choices.clear()
                self._doubts.clear()
                continue
            for doubt in filter(None, self._doubts.values()):
                raise InputError(doubt)
            return result

    def seen(self, topic: Hashable, facts: Iterable[Any] = ()) -> set[Any]:
        """Add facts, and give all that are known."""
        self._facts[topic].update(facts)
        return set(self._facts[topic])

    def ever(self, topic: Hashable, now: object) -> bool:
        return True in self.seen(topic, [bool(now)])

    def tally(self, topic: Hashable, *counts: int) -> np.ndarray:
        """Totals in which each piece counts once, however often it is read."""
        piece, totals = self._tallies.get(topic, (-1, np.zeros(len(counts), np.int64)))
        if piece < self.piece:
            self._tallies[topic] = self.piece, totals + counts
        return self._tallies[topic][1]

    def example(self, topic: Hashable, found: Any = None) -> Any:
        """The first that was found."""
        return self._examples.setdefault(topic, found) if found else self._examples.get(topic)

    def choose(self, topic: Hashable, choice: Result, matters: object = True) -> Result:
        """`matters` says whether this piece would be read otherwise under another choice."""
        if self._choices.get(topic, choice) != choice:
            raise _ReconsiderError
        if matters:
            self._choices[topic] = choice
        return choice

    def forget_unless(self, topic: Hashable, choice: bool) -> None:
        """Drop all facts if this choice has changed, for some were gathered because of it."""
        if self._choices.get(topic, choice) != choice:
            self._facts.clear()
            self._examples.clear()

    def doubt(self, topic: Hashable, message: str | None) -> None:
        """Say what to refuse the file with, unless a later piece lifts the doubt with None."""
        self._doubts[topic] = message
