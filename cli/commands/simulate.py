"""`gridwarden simulate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

commands = typer.Typer()

# Enough for every class to appear in training, and for two feeders in each held-out split.
FEWEST_FEEDERS_TO_FIT = 10


def _output(help: str) -> Any:
    return typer.Option(help=help, dir_okay=False, show_default=False)


@commands.command()
def simulate(
    readings: Annotated[Path | None, _output("Write labelled readings (.csv or .parquet).")] = None,
    topology: Annotated[
        Path | None, _output("Write the meters' registrations (.csv or .parquet).")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="Fit the meter model into this folder.", file_okay=False)
    ] = None,
    operating_points: Annotated[
        Path | None, _output("Write what demo traffic replays (.npz).")
    ] = None,
    feeders: Annotated[int, typer.Option(min=1, max=10_000, help="Each has six meters.")] = 1000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Simulate faults on generated feeders, and write their readings or fit the meter model."""
    from gridwarden.events.errors import InputError

    table_suffixes = (".csv", ".parquet")
    files = [(readings, table_suffixes), (topology, table_suffixes), (operating_points, (".npz",))]
    if not (readings or topology or model or operating_points):
        raise InputError(
            "name something to write: --readings, --topology, --model or --operating-points"
        )
    if readings and topology and readings.resolve() == topology.resolve():
        raise InputError("--readings and --topology need a file each")
    if (model or operating_points) and feeders < FEWEST_FEEDERS_TO_FIT:
        raise InputError(
            f"--model and --operating-points need at least {FEWEST_FEEDERS_TO_FIT} feeders"
        )
    for path, suffixes in files:
        if path and path.suffix not in suffixes:
            raise InputError(f"{path} must end in {' or '.join(suffixes)}")
        if path and not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {path.parent}")

    from pyarrow import csv, parquet

    from gridwarden.training.meters import simulator
    from gridwarden.training.meters.operating_points import pick_points

    typer.echo(f"Simulating {feeders:,} feeders, about seven a second", err=True)
    simulation = simulator.simulate(feeders, seed)
    for path, table in ((readings, simulation.readings), (topology, simulation.registry)):
        if path:
            with _writing(path):
                (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(table, path)
    if operating_points:
        with _writing(operating_points):
            pick_points(simulation).save(operating_points)
    if model:
        from gridwarden.training.meters.build import build_bundle

        typer.echo("Fitting the model and its peers", err=True)
        bundle = build_bundle(simulation, seed)
        with _writing(model):
            bundle.save(model)
        _print_methods(bundle.card["test"]["methods"])


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    from gridwarden.events.errors import InputError

    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error}") from error
    typer.echo(f"Wrote {path}", err=True)


def _print_methods(methods: dict[str, dict[str, dict[str, float]]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(
        "Method",
        "Verdict",
        "Model alone",
        title="Accuracy and macro-F1 on the test feeders",
        caption="Leaves out leakage at meters without residual current",
    )
    for name, results in methods.items():
        table.add_row(name, *(f"{r['accuracy']:.2%} {r['macro_f1']:.3f}" for r in results.values()))
    Console().print(table)
