"""Measure the meter model and its peers on feeders that took no part in fitting."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from sklearn.metrics import confusion_matrix, f1_score, precision_recall_fscore_support

from gridwarden.agents.meters import kinds
from gridwarden.events.topology import WIRINGS
from gridwarden.models.scorer import Scorer
from gridwarden.training.meters.dataset import Examples, describe, without_history
from gridwarden.training.meters.simulator import Simulation

Figures = dict[str, Any]
_CLASSES = list(range(len(kinds.CLASSES)))


def figures(examples: Examples, predicted: np.ndarray, rows: np.ndarray | None = None) -> Figures:
    """Of the observable readings, unless others are named. Macro-F1 is over their classes."""
    rows = examples.observable if rows is None else rows
    labels, predicted = examples.labels[rows], predicted[rows]
    macro_f1 = f1_score(labels, predicted, labels=np.unique(labels), average="macro")
    return {
        "readings": len(labels),
        "accuracy": round(float(np.mean(labels == predicted)), 4),
        "macro_f1": round(float(macro_f1), 4),
    }


def assess(scorer: Scorer, examples: Examples) -> Figures:
    scores = scorer.log_scores(examples.seen.features)
    return {
        "verdict": figures(examples, examples.verdicts(scores)),
        "model_alone": figures(examples, scores.argmax(axis=1)),
    }


def breakdown(scorer: Scorer, simulation: Simulation) -> Figures:
    """The processor's verdicts by class, by kind of meter, and under harder conditions."""

    def judged(simulation: Simulation) -> tuple[Examples, np.ndarray]:
        examples = describe(simulation)
        return examples, examples.verdicts(scorer.log_scores(examples.seen.features))

    examples, verdicts = judged(simulation)
    labels, observable = examples.labels, examples.observable
    sensed = pc.is_valid(simulation.readings["i_residual"]).to_numpy()
    wirings = examples.seen.expectations["wiring"]
    subsets = {
        "all_readings": np.ones_like(observable),
        "faults_only": observable & (labels != kinds.NORMAL),
        **{str(name): observable & (wirings == code) for code, name in enumerate(WIRINGS, 1)},
    }
    unregistered = simulation._replace(registry=simulation.registry.slice(0, 0))
    pair = labels[observable], verdicts[observable]
    by_class = np.transpose(
        precision_recall_fscore_support(*pair, labels=_CLASSES, zero_division=0)
    )
    return {
        "subsets": {
            **{
                name: figures(examples, verdicts, rows)
                for name, rows in subsets.items()
                if rows.any()
            },
            "first_reading": figures(*judged(without_history(simulation))),
            "unregistered": figures(*judged(unregistered)),
        },
        "classes": {
            name: dict(zip(("precision", "recall", "f1", "readings"), row, strict=True))
            for name, row in zip(kinds.CLASSES, by_class.round(4).tolist(), strict=True)
        },
        "confusion": confusion_matrix(*pair, labels=_CLASSES).tolist(),
        "leakage": {
            "with_residual_current": _leakage(labels[sensed], verdicts[sensed]),
            "without_residual_current": _leakage(labels[~sensed], verdicts[~sensed]),
        },
        "labelled_by": {
            entry["values"]: entry["counts"]
            for entry in pc.value_counts(simulation.readings["rule"]).to_pylist()
        },
    }


def _leakage(labels: np.ndarray, verdicts: np.ndarray) -> Figures:
    leaking, called = labels == kinds.LEAKAGE, verdicts == kinds.LEAKAGE
    return {
        "readings": len(labels),
        "leaking": int(leaking.sum()),
        "found": int((leaking & called).sum()),
        "false": int((called & ~leaking).sum()),
    }
