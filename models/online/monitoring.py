"""River's metrics and drift detector. River loads slowly, so not before the first label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gridwarden.models.online.trial import Answers

_MOST_ERRORS = 8192


def scores(y: np.ndarray, answers: Answers, classes: Sequence[str]) -> dict[str, Any]:
    """Accuracy, macro-F1, each class's recall and, for two classes, the area under the ROC."""
    from river import metrics

    matrix, auc = metrics.ConfusionMatrix(), None
    cells = np.zeros((len(classes), len(classes) + 1), int)
    np.add.at(cells, (y, answers.verdicts), 1)
    for truth, verdict in np.argwhere(cells).tolist():
        matrix.update(truth, verdict, int(cells[truth, verdict]))
    present = np.unique(y).tolist()
    recalls = {classes[c]: matrix[c][c] / matrix.sum_row[c] for c in present}
    if len(classes) == len(present) == 2:
        auc = round(_area_under_roc(y, answers.probabilities[:, 1]), 4)
    return {
        "accuracy": round(metrics.Accuracy(matrix).get(), 4),
        "macro_f1": round(metrics.MacroF1(matrix).get(), 4),
        "recalls": {name: round(recall, 4) for name, recall in recalls.items()},
        "auc": auc,
    }


def _area_under_roc(y: np.ndarray, chances: np.ndarray) -> float:
    """Exact, where River's is from ten thresholds."""
    no, yes = np.sort(chances[y == 0]), chances[y == 1]
    below = np.searchsorted(no, yes, "left") + np.searchsorted(no, yes, "right")
    return float(below.mean() / 2 / len(no))


class DriftDetector:
    """ADWIN on a model's errors. Its state is `errors`, which a new detector is told again."""

    def __init__(self, errors: Sequence[int] = ()) -> None:
        self.errors = list(errors)
        self._adwin: Any = None

    def update(self, error: bool) -> tuple[float, float] | None:
        """The rates of error before and after a change, if this one reveals it."""
        if len(self.errors) == _MOST_ERRORS:
            self.errors, self._adwin = self.errors[_MOST_ERRORS // 2 :], None
        if self._adwin is None:
            from river.drift import ADWIN

            self._adwin = ADWIN()
            for earlier in self.errors:
                self._adwin.update(earlier)
        self.errors.append(int(error))
        self._adwin.update(int(error))
        if not self._adwin.drift_detected:
            return None
        errors, self.errors, self._adwin = np.array(self.errors), [], None
        before = np.arange(1, len(errors))
        gaps = np.cumsum(errors - errors.mean())[:-1] ** 2 / (before * before[::-1])
        change = before[gaps.argmax()]
        return float(errors[:change].mean()), float(errors[change:].mean())
