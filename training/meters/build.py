"""From a simulation to the meter bundle and its card."""

import hashlib

from gridwarden.agents.meters.features import FEATURES
from gridwarden.agents.meters.kinds import CLASSES
from gridwarden.models.bundle import Bundle
from gridwarden.models.features import Feature
from gridwarden.training.meters.dataset import SPLITS, describe, split
from gridwarden.training.meters.evaluation import assess, breakdown, figures
from gridwarden.training.meters.fitting import Recipe, Trainer
from gridwarden.training.meters.simulator import Simulation
from gridwarden.training.meters.thresholds import threshold_rule

NOISES = (0.003, 0.01, 0.03, 0.1)


def build_bundle(simulation: Simulation, seed: int) -> Bundle:
    """Fit on the training feeders, choose the noise on the validation ones, report on the rest."""
    parts = {name: split(simulation, name) for name in SPLITS}
    trainer = Trainer(parts["training"], seed)
    validation, test = describe(parts["validation"]), describe(parts["test"])
    candidates = {noise: trainer.fit(Recipe(noise=noise)) for noise in NOISES}
    trials = {noise: assess(scorer, validation)["verdict"] for noise, scorer in candidates.items()}
    recipe = Recipe(noise=max(trials, key=lambda noise: trials[noise]["macro_f1"]))
    scorer = candidates[recipe.noise]

    plain = recipe._replace(attribute_weights=False, instance_weights=None)
    peers = {
        "attribute and lazy weights": recipe._replace(instance_weights="lazy"),
        "attribute weights": recipe._replace(instance_weights=None),
        "eager weights": plain._replace(instance_weights="eager"),
        "lazy weights": plain._replace(instance_weights="lazy"),
        "plain naive Bayes": plain,
        "attribute and eager weights, uncorrected": recipe._replace(corrections=0),
        "plain naive Bayes, uncorrected": plain._replace(corrections=0),
    }
    card = {
        "data": "Simulated on OpenDSS. No reading from a real meter was used.",
        "figures": "They leave out leakage at meters without residual current, but for "
        "`all_readings` and `leakage`. `verdict` is the model within the hard limits.",
        "seed": seed,
        "splits": {
            name: {"meters": len(part.registry), "readings": len(part.readings)}
            for name, part in parts.items()
        },
        "recipe": recipe._asdict(),
        "attribute_weights": dict(
            zip(FEATURES, scorer.attribute_weights.round(3).tolist(), strict=True)
        ),
        "validation_by_noise": {str(noise): trial for noise, trial in trials.items()},
        "test": {
            "methods": {
                "attribute and eager weights": assess(scorer, test),
                **{name: assess(trainer.fit(peer), test) for name, peer in peers.items()},
                "threshold rule": {"verdict": figures(test, threshold_rule(test.seen.features))},
            },
            **breakdown(scorer, parts["test"]),
        },
    }
    return Bundle(
        task="meter",
        name="meter",
        version=hashlib.sha256(scorer.terms.tobytes()).hexdigest()[:8],
        classes=CLASSES,
        features=tuple(map(Feature, FEATURES)),
        scorer=scorer,
        card=card,
    )
