"""A factorization machine that learns by River's update, and follows the map of regions."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from gridwarden.models.bundle import Bundle
from gridwarden.models.factorization.inputs import Inputs, robust_scaling
from gridwarden.models.factorization.kernels import NOMINAL, NUMERIC, REGION
from gridwarden.models.factorization.scorer import FactorizationScorer
from gridwarden.models.factorization.spatial import adjacency_matrix, lu_features
from gridwarden.models.features import Feature
from gridwarden.models.online.student import Examples, Student

RATE, L2 = 0.001, 0.02
_EPOCHS = 10
# The LU features are a dense square. Regions beyond these are scored by their other features.
MOST_REGIONS = 500

Edges = tuple[tuple[str, str], ...]


class FactorizationStudent(Student):
    def propose(self, base: Bundle, examples: Examples) -> dict[str, Bundle]:
        rates = 2 * RATE * (1 - np.arange(_EPOCHS) / _EPOCHS)
        return {"gradient steps": _descended(base, examples, rates.tolist())}

    def absorb(self, base: Bundle, examples: Examples) -> Bundle:
        return _descended(base, examples, [RATE])


def _descended(base: Bundle, examples: Examples, rates: list[float]) -> Bundle:
    bundle, random = carried_over(base, examples), np.random.default_rng(0)
    scorer, X = bundle.scorer, examples.matrix(bundle.features)
    assert isinstance(scorer, FactorizationScorer)
    for rate in rates:
        # Labels come a day at a time, and in that order the last day would count the most.
        order = random.permutation(len(X))
        scorer = scorer.learned(X[order], examples.y[order], rate, L2)
    return replace(bundle, scorer=scorer)


def carried_over(base: Bundle, examples: Examples) -> Bundle:
    """The machine on the present map, with inputs for new categories and declared attributes.

    A region that it knew keeps its predictions: what its new row of LU features adds or takes
    away is made up for in the region's own weights. So the change shows only in what is learned
    afterwards, which the new neighbours share.
    """
    old = base.scorer
    assert isinstance(old, FactorizationScorer)
    known, features = len(base.features), list(examples.features)
    region = next(iter(np.flatnonzero(old.inputs.roles == REGION).tolist()), None)
    spatial = old.inputs.spatial
    if region is not None:
        features[region], spatial = _mapped(features[region], spatial, examples.neighbours)
    added = [NOMINAL if each.nominal else NUMERIC for each in features[known:]]
    inputs = Inputs(
        np.array([*old.inputs.roles, *added], np.int64),
        np.array([len(each.categories or ()) for each in features], np.int64),
        np.vstack([old.inputs.scaling, *map(robust_scaling, examples.X.T[known:])]),
        spatial,
    )
    weights = np.zeros((inputs.count + 1, old.weights.shape[1]))
    # A latent vector of zeros would still learn, from its products with the others.
    at = {name: index for index, name in enumerate(inputs.names(features))}
    weights[[*(at[name] for name in old.inputs.names(base.features)), -1]] = old.weights
    if region is not None:
        size = len(old.inputs.spatial)
        before, after = (
            np.hstack([np.eye(size, len(each)), each[:size]])
            for each in (old.inputs.spatial, spatial)
        )
        was = old.weights[old.inputs.layout[region, 1] :][: 2 * size]
        now = weights[inputs.layout[region, 1] :][: 2 * len(spatial)]
        now[:size, 1:] += before @ was[:, 1:] - after @ now[:, 1:]
        now[:size, 0] += _log_odds(before, was) - _log_odds(after, now)
    card = base.card
    if "features_used" in card:
        card = card | {"features_used": card["features_used"] + [f.name for f in features[known:]]}
    scorer = FactorizationScorer(inputs, weights)
    return replace(base, features=tuple(features), scorer=scorer, card=card)


def _log_odds(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    linear, latents = weights[:, 0], weights[:, 1:]
    return inputs @ linear + ((inputs @ latents) ** 2 - inputs**2 @ latents**2).sum(axis=1) / 2


def _mapped(
    feature: Feature, spatial: np.ndarray, edges: Edges | None
) -> tuple[Feature, np.ndarray]:
    regions = (feature.categories or ())[: max(MOST_REGIONS, len(spatial))]
    if edges is None:
        wider = np.eye(len(regions))
        wider[: len(spatial), : len(spatial)] = spatial
    else:
        wider = _lu_features(regions, edges)
    return Feature(feature.name, regions), wider


@lru_cache(2)
def _lu_features(regions: tuple[str, ...], edges: Edges) -> np.ndarray:
    spelling = {name.lower(): name for name in regions}
    pairs = [(spelling.get(a.lower()), spelling.get(b.lower())) for a, b in edges]
    spatial, _ = lu_features(adjacency_matrix(regions, [(a, b) for a, b in pairs if a and b]))
    return spatial / np.abs(spatial).max(axis=0, initial=1)
