"""The words and number formats that the terminal summary and the HTML report share."""

from gridwarden.training.tables.metrics import Interval, Metrics

CLASS_HEADINGS = ("Class", "Rows", "Recall (95%)", "Precision (95%)", "F1")


def overall_rows(metrics: Metrics) -> list[tuple[str, str, str]]:
    """Each overall figure's name, value and meaning."""
    commonest = max(figures.rows for figures in metrics.per_class) / metrics.rows
    rows = [
        (
            "Accuracy",
            _share(metrics.accuracy, metrics.accuracy_interval),
            f"commonest class: {commonest:.3f}",
        ),
        ("Macro-F1", _share(metrics.macro_f1), "the mean of the classes' F1"),
        ("Mean recall", _share(metrics.mean_recall), "every class counts alike"),
        ("G-mean", _share(metrics.g_mean), "zero if any class is never found"),
        ("Majority recall", _share(metrics.majority_recall), "of the commonest class"),
        ("Minority recall", _share(metrics.minority_recall), "the mean of all other classes"),
        ("AUC", _share(metrics.auc), "0.5 is chance"),
        ("Calibration error", _share(metrics.calibration_error), "confidence against accuracy"),
    ]
    if len(metrics.per_class) > 2:
        rows.insert(-2, ("Top two", _share(metrics.top_two), "the truth is first or second"))
    return rows


def class_rows(metrics: Metrics) -> list[tuple[str, ...]]:
    return [
        (
            figures.name,
            f"{figures.rows:,}",
            _share(figures.recall, figures.recall_interval),
            _share(figures.precision, figures.precision_interval),
            _share(figures.f1),
        )
        for figures in metrics.per_class
    ]


def _share(value: float | None, interval: Interval | None = None) -> str:
    if value is None:
        return "–"
    return f"{value:.3f} ({interval[0]:.3f}–{interval[1]:.3f})" if interval else f"{value:.3f}"
