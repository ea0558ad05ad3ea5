"""`gridwarden adaptation`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

commands = typer.Typer()


@commands.command()
def adaptation(
    grid: Annotated[
        Path | None, typer.Argument(help="A meshed grid's file, in place of a test case.")
    ] = None,
    case: Annotated[
        Literal["case30", "case39", "case24_ieee_rts", "case118"],
        typer.Option(help="One of pandapower's IEEE test cases."),
    ] = "case30",
    changes: Annotated[int, typer.Option(min=1, max=100, help="How many reconfigurations.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Of reconfigurations and commands.")] = 1,
    output: Annotated[
        Path, typer.Option(metavar="FOLDER", file_okay=False, help="For the drawing and figures.")
    ] = Path("adaptation"),
) -> None:
    """Reconfigure a grid, and draw how frozen, adapting and retrained dispatch models fare."""
    from gridwarden.events.errors import InputError

    if not find_spec("matplotlib") or not (grid or find_spec("pandapower")):
        raise InputError("the experiment needs extras: pip install '.[grids,plots]' in a clone")

    from gridwarden.grid.importing import read_state
    from gridwarden.streams.settings import load_settings
    from gridwarden.training.learning.dispatch import RECOVERIES, Experiment, ieee_case

    limits, name = load_settings().dispatch, grid.name if grid else case
    state = read_state(grid)[0] if grid else ieee_case(case)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {output}: {error.strerror}") from error
    print(f"Training on {name}. Each change then takes a minute or so.", file=sys.stderr)
    found = []
    for recovery in Experiment(name, state, limits, seed).recoveries(changes):
        found.append(recovery)
        (output / "adaptation.json").write_bytes(RECOVERIES.dump_json(found))
        print(f"{len(found)} of {changes} changes are done.", file=sys.stderr)
    if not found:
        print(f"No reconfiguration that was tried costs the model of {name} 10 points of macro-F1.")
        return

    from gridwarden.training.learning.dispatch_report import draw, tables

    draw(found, name, output / "adaptation.png")
    print("\n\n".join(table.markdown() for table in tables(found)))
    print(f"The drawing is {output / 'adaptation.png'}.", file=sys.stderr)
