"""`gridwarden learning`."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def learning(
    data: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The folder of public data sets.")
    ],
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="bc-hydro-causes, bc-hydro-outages or pge-causes."),
    ] = None,
    validation: Annotated[
        bool, typer.Option("--validation", help="Stop before the test periods, to try settings.")
    ] = False,
) -> None:
    """Measure online learning on public faults and outages, with true and with wrong labels."""
    import json

    from threadpoolctl import threadpool_limits

    from gridwarden.cli.printing import tell
    from gridwarden.events.errors import InputError
    from gridwarden.training.learning.public import SETUPS, experiments

    if unknown := set(only or ()) - SETUPS.keys():
        raise InputError(f"{min(unknown)!r} is not one of {', '.join(SETUPS)}")
    tell("Replaying each history twice, which takes a few minutes.")
    with threadpool_limits(1):
        for figures in experiments(data, only or list(SETUPS), validation):
            print(json.dumps(figures), flush=True)
