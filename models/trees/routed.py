"""Several forests in one model, each answering for its own subject."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from gridwarden.models.features import Feature
from gridwarden.models.scorer import Reason, Scorer, checked_array, require
from gridwarden.models.trees.scorer import ForestScorer, floored_log


class RoutedForests(Scorer):
    """The last column names a row's forest, as a position in `own`. Other rows get `common`."""

    kind = "routed-forests"

    def __init__(self, common: ForestScorer, own: Sequence[ForestScorer]) -> None:
        require(
            all((f.n_features, f.n_classes) == (common.n_features, common.n_classes) for f in own),
            "the forests differ in their features or classes",
        )
        self.common, self.own = common, tuple(own)
        self.n_features, self.n_classes = common.n_features + 1, common.n_classes

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        count = checked_array(arrays, "forests", np.int64, (1,))[0]
        require(count > 0, "there is no forest")
        parts: dict[str, dict[str, np.ndarray]] = {}
        for key, array in arrays.items():
            number, _, name = key.partition("-")
            parts.setdefault(number, {})[name] = array
        common, *own = (ForestScorer(parts.get(str(number), {})) for number in range(count))
        return cls(common, own)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"forests": np.array([len(self.own) + 1], np.int64)} | {
            f"{number}-{name}": array
            for number, forest in enumerate((self.common, *self.own))
            for name, array in forest.to_arrays().items()
        }

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        require(X.shape[1:] == (self.n_features,), f"rows need {self.n_features} values")
        codes, shares = np.nan_to_num(X[:, -1], nan=-1), np.empty((len(X), self.n_classes))
        for code in set(codes.tolist()):
            rows = codes == code
            shares[rows] = self._forest(code).probabilities(X[rows, :-1])
        return shares

    def log_scores(self, X: np.ndarray) -> np.ndarray:
        return floored_log(self.probabilities(X))

    def explain(self, row: np.ndarray, target: int, features: Sequence[Feature]) -> list[Reason]:
        return self._forest(row[-1]).explain(row[:-1], target, features[:-1])

    def _forest(self, code: float) -> ForestScorer:
        return self.own[int(code)] if 0 <= code < len(self.own) else self.common
