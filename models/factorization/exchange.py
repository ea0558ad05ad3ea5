"""Move a factorization machine's weights to and from River's `FMClassifier`."""

from collections.abc import Sequence

import numpy as np
from river import facto, optim

from gridwarden.models.factorization.scorer import FactorizationScorer
from gridwarden.models.scorer import require


def to_river(
    scorer: FactorizationScorer, names: Sequence[str], rate: float, l2: float
) -> facto.FMClassifier:
    """A River model that predicts and learns as the scorer does, on inputs with these names."""
    model = facto.FMClassifier(
        n_factors=scorer.latents.shape[1],
        weight_optimizer=optim.SGD(rate),
        latent_optimizer=optim.SGD(rate),
        l2_weight=l2,
        l2_latent=l2,
        intercept=scorer.intercept,
        intercept_lr=rate,
    )
    for name, weight, latent in zip(names, scorer.linear, scorer.latents, strict=True):
        model.weights[name], model.latents[name] = float(weight), latent.copy()
    return model


def from_river(
    model: facto.FMClassifier, scorer: FactorizationScorer, names: Sequence[str]
) -> FactorizationScorer:
    """The scorer with River's weights. An input that River has never met gets zeros."""
    foreign = sorted(map(str, set(model.latents) - set(names)))
    require(not foreign, f"the River model has inputs that this one lacks: {foreign[:5]}")
    require(not model.sample_normalization, "River's sample_normalization is not supported")
    linear, latents = np.zeros(len(names)), np.zeros((len(names), model.n_factors))
    for index, name in enumerate(names):
        linear[index], latents[index] = model.weights.get(name, 0), model.latents.get(name, 0)
    return FactorizationScorer.of(scorer.inputs, model.intercept, linear, latents)
