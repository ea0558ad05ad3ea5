"""Reports as single HTML pages that need no script, font or network. Each extends `page.html`."""

from pathlib import Path
from typing import Any

import jinja2

from gridwarden.events.errors import InputError


def write_page(template: str, path: Path, /, **values: Any) -> None:
    """`template` is a path from this folder."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(**values)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot write the report to {path}: {error.strerror}") from error
