"""Figures of merit. `truth` and `predicted` hold class positions; intervals are 95%."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.stats import beta
from sklearn.metrics import roc_auc_score

Interval = tuple[float, float]


@dataclass(frozen=True)
class ClassMetrics:
    """Recall is None for a class with no rows, and precision for one never predicted."""

    name: str
    rows: int
    recall: float | None
    recall_interval: Interval
    precision: float | None
    precision_interval: Interval
    f1: float | None


@dataclass(frozen=True)
class ReliabilityBin:
    """Rows of similar confidence, and how often their most probable class was the true one."""

    rows: int
    confidence: float
    accuracy: float
    interval: Interval


@dataclass(frozen=True)
class Metrics:
    """Means of recall cover the classes that have rows; macro-F1 also those predicted."""

    rows: int
    accuracy: float
    accuracy_interval: Interval
    macro_f1: float
    mean_recall: float
    g_mean: float
    majority_recall: float
    minority_recall: float | None
    top_two: float
    auc: float | None
    calibration_error: float
    per_class: list[ClassMetrics]
    confusion: list[list[int]]
    reliability: list[ReliabilityBin]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def headline(self) -> dict[str, float]:
        """The overall figures, rounded for a model card."""
        return {k: round(v, 4) for k, v in vars(self).items() if isinstance(v, int | float)}


def measure(
    truth: np.ndarray,
    probabilities: np.ndarray,
    classes: Sequence[str],
    predicted: np.ndarray | None = None,
) -> Metrics:
    """All figures at once. `predicted` defaults to the most probable class."""
    if predicted is None:
        predicted = probabilities.argmax(axis=1)
    confusion = confusion_matrix(truth, predicted, len(classes))
    per_class = [_class_metrics(name, index, confusion) for index, name in enumerate(classes)]
    by_size = sorted(per_class, key=lambda figures: -figures.rows)
    recalls = np.array([figures.recall for figures in by_size if figures.rows], dtype=float)
    right = int(confusion.trace())
    return Metrics(
        rows=len(truth),
        accuracy=right / len(truth),
        accuracy_interval=proportion_interval(right, len(truth)),
        macro_f1=float(np.mean([figures.f1 for figures in per_class if figures.f1 is not None])),
        mean_recall=float(recalls.mean()),
        g_mean=float(np.prod(recalls ** (1 / len(recalls)))),
        majority_recall=float(recalls[0]),
        minority_recall=float(recalls[1:].mean()) if len(recalls) > 1 else None,
        top_two=top_two_accuracy(truth, probabilities),
        auc=auc(truth, probabilities),
        calibration_error=expected_calibration_error(truth, probabilities),
        per_class=per_class,
        confusion=confusion.tolist(),
        reliability=reliability(truth, probabilities),
    )


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, n_classes: int) -> np.ndarray:
    """Counts, with true classes down and predicted ones across."""
    cells = np.asarray(truth, dtype=np.int64) * n_classes + predicted
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def proportion_interval(hits: int, trials: int) -> Interval:
    """The exact (Clopper-Pearson) interval, which stays honest for a dozen rows."""
    low = beta.ppf(0.025, hits, trials - hits + 1) if hits else 0
    high = beta.ppf(0.975, hits + 1, trials - hits) if hits < trials else 1
    return float(low), float(high)


def top_two_accuracy(truth: np.ndarray, probabilities: np.ndarray) -> float:
    best = np.argsort(-probabilities, axis=1, kind="stable")[:, :2]
    return float((best == truth[:, None]).any(axis=1).mean())


def auc(truth: np.ndarray, probabilities: np.ndarray) -> float | None:
    """The area under the ROC curve, averaged over each class against the rest."""
    present = np.unique(truth)
    if len(present) < 2:
        return None
    return float(np.mean([roc_auc_score(truth == c, probabilities[:, c]) for c in present]))


def reliability(truth: np.ndarray, probabilities: np.ndarray) -> list[ReliabilityBin]:
    """Accuracy by confidence, in those of ten equal bins that hold rows."""
    confidence = probabilities.max(axis=1)
    right = probabilities.argmax(axis=1) == truth
    bin_of = np.minimum(confidence * 10, 9).astype(int)
    bins = []
    for index in np.unique(bin_of):
        inside = bin_of == index
        rows, hits = int(inside.sum()), int(right[inside].sum())
        mean = float(confidence[inside].mean())
        bins.append(ReliabilityBin(rows, mean, hits / rows, proportion_interval(hits, rows)))
    return bins


def expected_calibration_error(truth: np.ndarray, probabilities: np.ndarray) -> float:
    bins = reliability(truth, probabilities)
    return sum(part.rows * abs(part.accuracy - part.confidence) for part in bins) / len(truth)


def _class_metrics(name: str, index: int, confusion: np.ndarray) -> ClassMetrics:
    hits = int(confusion[index, index])
    rows, called = int(confusion[index].sum()), int(confusion[:, index].sum())
    return ClassMetrics(
        name=name,
        rows=rows,
        recall=hits / rows if rows else None,
        recall_interval=proportion_interval(hits, rows),
        precision=hits / called if called else None,
        precision_interval=proportion_interval(hits, called),
        f1=2 * hits / (rows + called) if rows + called else None,
    )
