"""A bundle as the meter processor uses it."""

import numpy as np

from gridwarden.agents.meters.features import FEATURES
from gridwarden.agents.meters.kinds import CLASSES
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import ModelVersion
from gridwarden.models.bayes.scorers import BayesScorer
from gridwarden.models.bundle import Bundle

# For a class that the model never saw. The limits can still insist on it.
_NEVER = -1e9


class MeterModel:
    """Naive Bayes over any of `FEATURES` and any of `CLASSES`, in any order."""

    def __init__(self, bundle: Bundle) -> None:
        names = [feature.name for feature in bundle.features]
        if not isinstance(bundle.scorer, BayesScorer) or bundle.task != "meter":
            raise InputError(f"the model {bundle.name} is for the task {bundle.task}, not meter")
        for what, given, known in ("feature", names, FEATURES), ("class", bundle.classes, CLASSES):
            if foreign := [name for name in given if name not in known]:
                raise InputError(
                    f"the model {bundle.name} cannot judge readings: its {what} {foreign[0]!r} "
                    f"is none of {', '.join(known)}"
                )
        self.version = ModelVersion(name=bundle.name, version=bundle.version)
        self._scorer = bundle.scorer
        self._features = list(map(FEATURES.index, names))
        self._classes = list(map(CLASSES.index, bundle.classes))

    def log_scores(self, features: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """By reading and class. Only those at the positions are filled in."""
        scores = np.zeros((len(features), len(CLASSES)))
        if len(positions):
            own = np.full((len(positions), len(CLASSES)), _NEVER)
            own[:, self._classes] = self._scorer.log_scores(
                features[positions].take(self._features, axis=1)
            )
            scores[positions] = own
        return scores

    def odds(self, features: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """Each feature's log odds for each row's kind against its best rival, or else zeros."""
        rows, targets = np.nonzero(kinds[:, None] == self._classes)
        odds = np.zeros(features.shape)
        if len(rows):
            chosen = rows[:, None], self._features
            odds[chosen] = self._scorer.odds(np.ascontiguousarray(features[chosen]), targets)
        return odds
