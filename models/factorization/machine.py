"""The factorization machine estimator."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import Tags, check_random_state

from gridwarden.models.base import ScoredClassifier, last_of_each_class
from gridwarden.models.factorization.inputs import UNSCALED, Inputs, robust_scaling
from gridwarden.models.factorization.kernels import DROPPED, NUMERIC
from gridwarden.models.factorization.scorer import FactorizationScorer
from gridwarden.models.factorization.spatial import adjacency_matrix, lu_features
from gridwarden.models.scorer import require

if TYPE_CHECKING:
    from river.facto import FMClassifier

# The paper's threshold is the last.
THRESHOLDS = (0.0, 0.02, 0.05, 0.1)
FEWEST_ROWS_TO_VALIDATE = 500
LATENT_DEVIATION = 0.01
# The automatic rate is the lower of these over the number of rows, and over a row's squared length.
RATE_PER_EPOCH = 25.0
RATE_PER_INPUT = 0.025
# `fit` starts this many times higher, and ends near zero so that the last rows leave no noise.
FIRST_EPOCH_BOOST = 4


class FactorizationMachine(ScoredClassifier):
    """Logistic regression of two classes, with low-rank weights for all pairs of inputs.

    Numbers are standardised and categories are one-hot. An unknown value adds nothing, which for
    a number is the same as its mean. Learning is stochastic gradient descent with an L2 penalty,
    step for step that of River's `FMClassifier`.

    Parameters
    ----------
    n_factors
        The length of each input's latent vector.
    learning_rate
        "auto" takes smaller steps the more rows and inputs there are, and lets them shrink
        during `fit`. A number is used for every step.
    l2
        The penalty on linear weights and latent vectors.
    epochs
        Shuffled passes of `fit`. `partial_fit` makes one pass, in the order given.
    importance_threshold
        Numeric features stay if their share of a Gini tree's gain is above this, and the best
        one always does. The paper uses 0.1; "auto" chooses on the last fifth of the training
        rows, and None keeps them all.
    standardise
        Centre and scale numbers, and limit them to four deviations.
    adjacency, region
        Pairs of neighbouring regions, and the name of the text column that holds a row's region.
        Each row then also gets its region's row of the adjacency matrix's LU factor.
    random_state
        Seeds the latent vectors and the shuffling.

    Attributes
    ----------
    selected_features_
        The names of the features in use.
    feature_importances_, importance_threshold_
        Each numeric feature's Gini importance (NaN if not measured), and the threshold applied.
    learning_rate_
        The rate with which `partial_fit` goes on.

    References
    ----------
    Ran Yi, Wang Runnian, Pan Hongwei, Yu Haimeng and Yuan Peisen, on predicting outages with a
    factorization machine. See `lu_features` for where this departs from it.

    Examples
    --------
    >>> days = {"region": ["coast", "coast", "hills", "hills"] * 100, "wind": [0, 1, 0, 1] * 100}
    >>> model = FactorizationMachine().fit(days, [0, 1, 1, 0] * 100)
    >>> model.predict({"region": ["coast", "hills"], "wind": [1, 1]}).tolist()
    [1, 0]
    """

    scorer_: FactorizationScorer

    def __init__(
        self,
        n_factors: int = 8,
        *,
        learning_rate: float | Literal["auto"] = "auto",
        l2: float = 0.01,
        epochs: int = 20,
        importance_threshold: float | Literal["auto"] | None = "auto",
        standardise: bool = True,
        adjacency: Sequence[tuple[str, str]] | None = None,
        region: str = "region",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_factors = n_factors
        self.learning_rate = learning_rate
        self.l2 = l2
        self.epochs = epochs
        self.importance_threshold = importance_threshold
        self.standardise = standardise
        self.adjacency = adjacency
        self.region = region
        self.random_state = random_state

    @property
    def selected_features_(self) -> list[str]:
        roles = self.scorer_.inputs.roles
        return [f.name for f, role in zip(self.features_, roles, strict=True) if role != DROPPED]

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from each row once. The first call fixes the scaling, selection and categories."""
        if hasattr(self, "scorer_"):
            matrix = self._encode(X)
            positions, scorer = self._positions(y, len(matrix)), self.scorer_
        else:
            matrix, positions = self._start(X, y, classes)
            if self.standardise:
                self._require_variation(matrix, range(matrix.shape[1]), "set standardise=False")
            scorer = self._untrained(self._prepare(matrix, positions), positions)
        self.scorer_ = scorer.learned(matrix, positions, self.learning_rate_, float(self.l2))
        return self

    def to_river(self) -> "FMClassifier":
        """A copy for River, to be fed with `river_inputs`. Its True is `classes_[1]`."""
        from gridwarden.models.factorization.exchange import to_river

        return to_river(self.scorer_, self._input_names(), self.learning_rate_, self.l2)

    def from_river(self, model: "FMClassifier") -> Self:
        """Take over the weights of a River model that was fed with `river_inputs`."""
        from gridwarden.models.factorization.exchange import from_river

        self.scorer_ = from_river(model, self.scorer_, self._input_names())
        return self

    def river_inputs(self, X: Any) -> list[dict[str, float]]:
        """Each row's nonzero inputs by name: scaled, one-hot and spatial."""
        rows = map(self.scorer_.inputs.expand, self._encode(X))
        names = np.array(self._input_names(), dtype=object)
        return [dict(zip(names[active], values.tolist(), strict=True)) for active, values in rows]

    def _input_names(self) -> list[str]:
        return self.scorer_.inputs.names(self.features_)

    def _fit(self, X: np.ndarray, y: np.ndarray) -> FactorizationScorer:
        return self._train(self._prepare(X, y), X, y)

    def _prepare(self, X: np.ndarray, y: np.ndarray) -> Inputs:
        """Settle everything but the weights."""
        self._check_settings()
        region, spatial = self._spatial_features()
        scaling = [robust_scaling(column) if self.standardise else UNSCALED for column in X.T]
        inputs = Inputs.of(self.features_, np.array(scaling, dtype=float), region, spatial)
        if self.learning_rate == "auto":
            sample = X[:: max(1, len(X) // 100)]
            length = np.mean([np.square(inputs.expand(row)[1]).sum() for row in sample])
            self.learning_rate_ = min(RATE_PER_EPOCH / len(X), RATE_PER_INPUT / max(length, 1))
        else:
            self.learning_rate_ = float(self.learning_rate)
        return self._select(inputs, X, y)

    def _spatial_features(self) -> tuple[int | None, np.ndarray]:
        if self.adjacency is None:
            return None, np.zeros((0, 0))
        features = list(self.features_)
        found = [i for i, f in enumerate(features) if f.name == self.region and f.nominal]
        require(bool(found), f"adjacency needs a text column {self.region!r}; name it in `region`")
        edges = [(str(a), str(b)) for a, b in self.adjacency]
        seen, mapped = features[found[0]].categories or (), {end for edge in edges for end in edge}
        require(
            not mapped or not mapped.isdisjoint(seen),
            f"adjacency names none of the regions in column {self.region!r}",
        )
        regions = (*seen, *sorted(mapped.difference(seen)))
        features[found[0]] = replace(features[found[0]], categories=regions)
        self.features_ = tuple(features)
        spatial, _ = lu_features(adjacency_matrix(regions, edges))
        # Elimination with small pivots leaves entries in the hundreds on larger maps.
        return found[0], spatial / np.abs(spatial).max(axis=0) if self.standardise else spatial

    def _select(self, inputs: Inputs, X: np.ndarray, y: np.ndarray) -> Inputs:
        threshold = self.importance_threshold
        if threshold == "auto":
            threshold = self._best_threshold(inputs, X, y)
        self.importance_threshold_ = threshold
        self.feature_importances_ = np.full(X.shape[1], np.nan)
        if threshold is None:
            return inputs
        self.feature_importances_ = self._importances(inputs, X, y)
        return inputs.without(_unimportant(self.feature_importances_, threshold))

    def _best_threshold(self, inputs: Inputs, X: np.ndarray, y: np.ndarray) -> float | None:
        if len(X) < FEWEST_ROWS_TO_VALIDATE or (inputs.roles == NUMERIC).sum() < 2:
            return None
        held = last_of_each_class(y, 0.2)
        importances = self._importances(inputs, X[~held], y[~held])
        # Thresholds that keep the same features need only one trial.
        distinct = {_unimportant(importances, t).sum(): t for t in reversed(THRESHOLDS)}

        def loss(threshold: float) -> float:
            kept = inputs.without(_unimportant(importances, threshold))
            odds = self._train(kept, X[~held], y[~held]).log_scores(X[held])[:, 1]
            return np.logaddexp(0, np.where(y[held], -odds, odds)).mean()

        return min(sorted(distinct.values()), key=loss)

    def _importances(self, inputs: Inputs, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        numeric = inputs.roles == NUMERIC
        importances = np.full(X.shape[1], np.nan)
        if numeric.any():
            tree = DecisionTreeClassifier(random_state=self.random_state).fit(X[:, numeric], y)
            importances[numeric] = tree.feature_importances_
        return importances

    def _untrained(self, inputs: Inputs, y: np.ndarray) -> FactorizationScorer:
        shape = (inputs.count, self.n_factors)
        latents = check_random_state(self.random_state).normal(0, LATENT_DEVIATION, shape)
        prior_odds = np.log((y.sum() + 1) / (len(y) - y.sum() + 1))
        return FactorizationScorer.of(inputs, prior_odds, np.zeros(inputs.count), latents)

    def _train(self, inputs: Inputs, X: np.ndarray, y: np.ndarray) -> FactorizationScorer:
        random = check_random_state(self.random_state)
        scorer = self._untrained(inputs, y)
        for epoch in range(self.epochs):
            rate = self.learning_rate_
            if self.learning_rate == "auto":
                rate *= FIRST_EPOCH_BOOST * (1 - epoch / self.epochs)
            order = random.permutation(len(X))
            scorer = scorer.learned(X.take(order, axis=0), y[order], rate, float(self.l2))
        return scorer

    def _check_settings(self) -> None:
        require(
            len(self.classes_) == 2,
            f"Only binary classification is supported. The labels hold {len(self.classes_)} "
            "classes; an outage model needs two, such as 0 and 1.",
        )
        for name, kind, allowed, wanted in [
            ("n_factors", Integral, lambda v: v >= 0, "a whole number from 0"),
            ("epochs", Integral, lambda v: v >= 1, "a whole number from 1"),
            ("l2", Real, lambda v: v >= 0, "a number from 0"),
            ("learning_rate", Real, lambda v: v > 0, "'auto' or a number above 0"),
            ("importance_threshold", Real, lambda v: 0 <= v < 1, "'auto', None or a share below 1"),
        ]:
            value = getattr(self, name)
            special = value in ("auto", None) and repr(value) in wanted
            require(
                special or (isinstance(value, kind) and allowed(value)),
                f"{name} must be {wanted}, not {value!r}",
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _unimportant(importances: np.ndarray, threshold: float) -> np.ndarray:
    dropped = importances <= threshold
    dropped[np.nan_to_num(importances, nan=-1).argmax()] = False
    return dropped
