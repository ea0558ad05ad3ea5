"""The labelled cases as arrays, for students and for trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from gridwarden.agents.learning.cases import Case
from gridwarden.agents.learning.syllabus import class_names
from gridwarden.agents.learning.vocabulary import Vocabulary
from gridwarden.models.bundle import Bundle
from gridwarden.models.features import Feature
from gridwarden.models.online.student import Examples
from gridwarden.models.online.trial import Answers


@dataclass(frozen=True)
class Labelled:
    """The cases that have a class, by their positions in the ledger."""

    positions: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    known: np.ndarray
    """When each label was given."""
    fresh: np.ndarray

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(*(getattr(self, each.name)[rows] for each in fields(self)))


class Ledger:
    """A position counts from the first case ever labelled; `first` is that of `cases[0]`."""

    def __init__(
        self,
        cases: Sequence[Case],
        vocabulary: Vocabulary,
        eras: Mapping[str, list[str]],
        first: int,
    ) -> None:
        self._cases, self._vocabulary, self._eras, self.first = cases, vocabulary, eras, first
        self.classes: tuple[str, ...] = ()
        self.remembered: dict[str, tuple[int, Answers]] = {}
        """By digest, a bundle's answers from some position on. Each case is scored only once."""

    @property
    def end(self) -> int:
        return self.first + len(self._cases)

    def between(self, start: int, end: int | None = None) -> Sequence[Case]:
        return self._cases[max(start - self.first, 0) : None if end is None else end - self.first]

    def labelled(self, start: int) -> Labelled:
        start, eras = max(start, self.first), self._eras
        class_at = {name: at for at, name in enumerate(self.classes)}
        groups: dict[str, int] = {}
        rows = [
            (
                position,
                class_at[truth.label],
                groups.setdefault(truth.target, position) if truth.target else position,
                truth.time,
                case.era is None or eras.get(case.subject, [case.era])[-1] == case.era,
            )
            for position, case in enumerate(self.between(start), start)
            if (truth := case.truth) and truth.label in class_at
        ]
        *columns, fresh = np.array(rows, np.int64).reshape(-1, 5).T
        return Labelled(*columns, fresh.astype(bool))  # type: ignore[call-arg]

    def examples(self, labelled: Labelled, features: Sequence[Feature]) -> Examples:
        """Under these features, with the new categories appended."""
        stored = self._stored(labelled.positions)
        wider = self._vocabulary.widened(features, stored.X)
        return replace(
            stored, features=wider, X=stored.matrix(wider), y=labelled.y, fresh=labelled.fresh
        )

    def answers(
        self, bundle: Bundle, digest: str, positions: np.ndarray, remember: bool
    ) -> Answers:
        if not remember:
            return self._score(bundle, positions)
        start, known = self.remembered.get(digest, (self.end, None))
        if known is None or positions[0] < start or start < self.first:
            start = int(positions[0])
            known = self._score(bundle, np.arange(start, self.end))
        elif start + len(known.verdicts) < self.end:
            more = self._score(bundle, np.arange(start + len(known.verdicts), self.end))
            known = Answers(*map(np.concatenate, zip(known, more, strict=True)))
        self.remembered[digest] = start, known
        return known.take(positions - start)

    def _score(self, bundle: Bundle, positions: np.ndarray) -> Answers:
        verdicts, own = bundle.classify(self._stored(positions).matrix(bundle.features))
        class_at = {name.lower(): at for at, name in enumerate(self.classes)}
        places = np.array([class_at.get(name.lower(), -1) for name in class_names(bundle)])
        probabilities = np.zeros((len(positions), len(self.classes)))
        probabilities[:, places[places >= 0]] = own[:, places >= 0]
        return Answers(places[verdicts], probabilities)

    def _stored(self, positions: np.ndarray) -> Examples:
        cases = [self._cases[at] for at in (positions - self.first).tolist()]
        return Examples(
            self._vocabulary.features,
            self.classes,
            self._vocabulary.matrix([case.values for case in cases]),
            np.zeros(len(cases), np.int64),
            np.array([case.weight for case in cases], float),
            np.array([case.time for case in cases], np.int64),
            np.ones(len(cases), bool),
        )
