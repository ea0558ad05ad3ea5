"""A dispatch forest for each grid, so that learning one grid changes no opinion on another."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gridwarden.events.dispatch import GRID, RISKS
from gridwarden.models.bundle import Bundle
from gridwarden.models.features import Feature
from gridwarden.models.online.forests.challenger import RIVER, challenge
from gridwarden.models.online.forests.lessons import (
    LEAVES,
    REGROWN,
    Learned,
    Lesson,
    refit_leaves,
    regrow,
    reordered,
)
from gridwarden.models.online.student import Examples, Student
from gridwarden.models.trees.caution import DANGEROUS, cautious_weights, confusion, macro_f1
from gridwarden.models.trees.routed import RoutedForests
from gridwarden.models.trees.scorer import ForestScorer

MOST_GRIDS = 32
_FEWEST_NEW_ROWS = 30
_WINDOW = 6000
_STALE_WEIGHT = 0.25


class GridForestStudent(Student):
    """Each candidate is the serving model, with new forests for the grids that have new labels."""

    def propose(self, base: Bundle, examples: Examples) -> dict[str, Bundle]:
        if not set(examples.classes) <= set(RISKS):
            return {}
        start, serving = _Forests(base), _Forests(examples.serving or base)
        risks = np.array([RISKS.index(name) for name in examples.classes])[examples.y]
        weights = np.where(examples.fresh, 1, _STALE_WEIGHT)
        ranked = replace(examples, classes=RISKS, y=risks, weights=weights)
        candidates: dict[str, _Forests] = {}
        for grid, rows in _rows_by_grid(examples):
            own = ranked.take(rows[-_WINDOW:])
            lesson = Lesson.of(own, start.features)
            new = own.fresh & (np.arange(len(own)) > serving.last_learned(grid, lesson))
            if new.sum() < _FEWEST_NEW_ROWS or not serving.has_room_for(grid):
                continue
            for method, forest in _better(start.of(grid), serving.of(grid), lesson, own.fresh, new):
                candidates.setdefault(method, _Forests(serving.bundle)).put(grid, forest, lesson)
        return {method: each.bundled(examples.classes) for method, each in candidates.items()}


def _rows_by_grid(examples: Examples) -> Iterator[tuple[str, np.ndarray]]:
    for feature, codes in zip(examples.features, examples.X.T, strict=True):
        if feature.name == GRID:
            for code, grid in enumerate(feature.categories or ()):
                yield grid, np.flatnonzero(codes == code)


def _better(
    base: ForestScorer, serving: ForestScorer, lesson: Lesson, fresh: np.ndarray, new: np.ndarray
) -> Iterator[tuple[str, ForestScorer]]:
    """The forests that beat `serving` on the rows that are new to it, each held out of them.

    A trial sees only the grids that get labels while it runs. This keeps a worse forest for a
    quiet grid from being promoted along with a better one for a busy grid.
    """
    to_beat = confusion(lesson.y[new], serving.probabilities(lesson.X[new]).argmax(axis=1))
    # The trial demands the serving recall. Matching a lucky estimate would raise that bar for good.
    caught, dangerous = to_beat[DANGEROUS, DANGEROUS] + 1, to_beat[DANGEROUS].sum() + 2
    recall = (caught - np.sqrt(caught * (1 - caught / dangerous))) / dangerous
    methods: dict[str, Callable[[Lesson], Learned]] = {
        LEAVES: partial(refit_leaves, base),
        REGROWN: regrow,
        RIVER: challenge,
    }
    for method, learn in methods.items():
        forest, shares = learn(lesson)
        # River's shares are from before each row, and its first guesses say little of its last.
        fair = fresh & (fresh.cumsum() > fresh.sum() // 2 * (method == RIVER))
        weights = cautious_weights(shares[fair], lesson.y[fair], recall)
        counts = confusion(lesson.y[new], (shares[new] * weights).argmax(axis=1))
        if macro_f1(counts) > macro_f1(to_beat):
            yield method, forest.with_weights(weights)


class _Forests:
    """A dispatch bundle taken apart. Forests come and go with their classes in RISKS' order."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, scorer, own = bundle, bundle.scorer, {}
        self.features = tuple(feature for feature in bundle.features if feature.name != GRID)
        if isinstance(scorer, RoutedForests):
            own = dict(zip(bundle.features[-1].categories or (), scorer.own, strict=True))
            scorer = scorer.common
        assert isinstance(scorer, ForestScorer)
        self._common = reordered(scorer, bundle.classes, RISKS)
        self._own = {grid: reordered(each, bundle.classes, RISKS) for grid, each in own.items()}
        self._marks: dict[str, str] = dict(bundle.card.get("last_learned", {}))

    def of(self, grid: str) -> ForestScorer:
        return self._own.get(grid, self._common)

    def has_room_for(self, grid: str) -> bool:
        return grid in self._own or len(self._own) < MOST_GRIDS

    def last_learned(self, grid: str, lesson: Lesson) -> int:
        """The position of the last row that the grid's forest has seen, or -1."""
        rows = reversed(range(len(lesson.y)))
        return next((at for at in rows if _mark(lesson, at) == self._marks.get(grid)), -1)

    def put(self, grid: str, forest: ForestScorer, lesson: Lesson) -> None:
        if self.has_room_for(grid):
            self._own[grid], self._marks[grid] = forest, _mark(lesson, -1)

    def bundled(self, classes: tuple[str, ...]) -> Bundle:
        common, *own = (reordered(f, RISKS, classes) for f in (self._common, *self._own.values()))
        return replace(
            self.bundle,
            classes=classes,
            features=(*self.features, Feature(GRID, tuple(self._own))),
            scorer=RoutedForests(common, own),
            calibration=None,
            card=self.bundle.card | {"last_learned": self._marks},
        )


def _mark(lesson: Lesson, row: int) -> str:
    return hashlib.blake2b(lesson.X[row].tobytes(), digest_size=8).hexdigest()
