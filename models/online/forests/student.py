"""One forest for all subjects, as for a type of equipment."""

from dataclasses import replace

import numpy as np

from gridwarden.models.bundle import Bundle
from gridwarden.models.online.forests.challenger import RIVER, challenge
from gridwarden.models.online.forests.lessons import (
    LEAVES,
    REGROWN,
    Lesson,
    refit_leaves,
    regrow,
    reordered,
)
from gridwarden.models.online.student import Examples, Student
from gridwarden.models.trees.scorer import ForestScorer

_FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS = 5, 2000


class ForestStudent(Student):
    """Proposes refitted leaves, and new trees once it has seen every class that the base knows.

    New trees could never name a class that they have not seen, and no trial would notice.
    """

    def propose(self, base: Bundle, examples: Examples) -> dict[str, Bundle]:
        rows = {name: int((examples.y == at).sum()) for at, name in enumerate(examples.classes)}
        if np.count_nonzero(list(rows.values())) < 2:
            return {}
        redeclared = examples.classes != base.classes
        card = base.card | {"training_rows": rows} if redeclared else base.card
        shared = {"classes": examples.classes, "cost_sensitive": True, "card": card}
        candidates = {}
        if isinstance(base.scorer, ForestScorer):
            forest = reordered(base.scorer, base.classes, examples.classes)
            candidates[LEAVES] = replace(
                base,
                scorer=refit_leaves(forest, Lesson.of(examples, base.features)).forest,
                calibration=None if redeclared else base.calibration,
                **shared,  # type: ignore[arg-type]
            )
        if all(rows.get(name, _FEWEST_OF_A_CLASS) >= _FEWEST_OF_A_CLASS for name in base.classes):
            latest = [
                np.flatnonzero(examples.y == at)[-_MOST_OF_A_CLASS:] for at in range(len(rows))
            ]
            lesson = Lesson.of(examples.take(np.sort(np.concatenate(latest))), examples.features)
            for method, learn in ((REGROWN, regrow), (RIVER, challenge)):
                candidates[method] = replace(
                    base,
                    features=examples.features,
                    scorer=learn(lesson).forest,
                    calibration=None,
                    **shared,  # type: ignore[arg-type]
                )
        return candidates
