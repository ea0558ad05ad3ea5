"""An evaluation as one HTML page that needs no script, font or network."""

from pathlib import Path

import jinja2

from gridwarden.events.errors import InputError
from gridwarden.training.tables.fitting import Evaluation
from gridwarden.training.tables.wording import CLASS_HEADINGS, class_rows, overall_rows


def write_report(evaluation: Evaluation, source: str, path: Path) -> None:
    """`source` names the data that was tested on."""
    template = (Path(__file__).parent / "report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(template).render(
        **vars(evaluation),
        source=source,
        overall=overall_rows(evaluation.metrics),
        class_headings=CLASS_HEADINGS,
        class_rows=class_rows(evaluation.metrics),
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the report to {path}: {error.strerror}") from error
