"""`gridwarden papers`."""

import importlib
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


class Paper(StrEnum):
    meter = "meter"
    cause = "cause"
    equipment = "equipment"
    outage = "outage"


@commands.command()
def papers(
    data: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The folder of public data sets.")
    ],
    paper: Annotated[Paper | None, typer.Argument(help="Only this task's paper.")] = None,
) -> None:
    """Rerun the papers' comparisons on public data, and print them as Markdown tables."""
    from threadpoolctl import threadpool_limits

    from gridwarden.events.errors import GridwardenError

    try:
        modules = {
            name: importlib.import_module(f"gridwarden.training.papers.{name}")
            for name in ([paper] if paper else Paper)
        }
    except ModuleNotFoundError as error:
        raise GridwardenError(
            f"the comparisons need {error.name}: pip install '.[papers]' in a clone"
        ) from error
    # On tables this small, more threads only add waiting.
    with threadpool_limits(1):
        for name, module in modules.items():
            print(f"Running the {name} comparison, which may take minutes.", file=sys.stderr)
            for table in module.compare(data):
                print(table.markdown(), end="\n\n", flush=True)
