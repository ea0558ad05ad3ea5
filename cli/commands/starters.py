"""`gridwarden starters`."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def starters(
    data: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The folder of public data sets.")
    ],
    output: Annotated[
        Path, typer.Option(metavar="FOLDER", file_okay=False, help="Gets a folder for each model.")
    ] = Path("starter-models"),
) -> None:
    """Refit the shipped cause, outage and transformer models, and print their figures."""
    import json

    from threadpoolctl import threadpool_limits

    from gridwarden.cli.printing import tell
    from gridwarden.training.equipment.starter import build_transformer
    from gridwarden.training.regions.starters import build_starters

    tell("Fitting and replaying, which takes about a minute.")
    with threadpool_limits(1):
        bundles = [*build_starters(data), build_transformer(data)]
    for bundle in bundles:
        bundle.save(output / bundle.name)
        figures = {name: value for name, value in bundle.card.items() if name.startswith("test")}
        print(json.dumps({"model": bundle.name, "version": bundle.version} | figures))
        tell(f"Wrote the model to {output / bundle.name}")
