"""An evaluation as one HTML page."""

from pathlib import Path

from gridwarden.training.pages import write_page
from gridwarden.training.tables.fitting import Evaluation
from gridwarden.training.tables.wording import CLASS_HEADINGS, class_rows, overall_rows


def write_report(evaluation: Evaluation, source: str, path: Path) -> None:
    """`source` names the data that was tested on."""
    write_page(
        "tables/report.html",
        path,
        **vars(evaluation),
        source=source,
        overall=overall_rows(evaluation.metrics),
        class_headings=CLASS_HEADINGS,
        class_rows=class_rows(evaluation.metrics),
    )
