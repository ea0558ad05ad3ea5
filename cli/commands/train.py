"""`gridwarden train` and `gridwarden evaluate`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, make_dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gridwarden.cli.options import Inputs, grouped

if TYPE_CHECKING:
    from gridwarden.streams.files import FileOptions
    from gridwarden.training.tables.fitting import Evaluation, Progress

commands = typer.Typer()

# Those of the shared file options that make sense for a table of free columns.
_READING = ("timezone", "columns", "date_order", "decimal", "encoding", "repeated_hour", "sheet")
Reading: Any = make_dataclass(
    "Reading",
    [(field.name, field.type, None) for field in fields(Inputs) if field.name in _READING],
)
Table = Annotated[
    Path, typer.Argument(help="A table of labelled rows: CSV, JSON Lines, Parquet or xlsx.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]


def _column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help)


@commands.command()
@grouped
def train(
    reading: Reading,
    *,
    task: Annotated[
        Literal["meter", "cause", "equipment", "dispatch", "outage"],
        typer.Argument(help="The question to answer, which chooses the model."),
    ],
    file: Table,
    label: Annotated[
        str | None, _column("The true classes. Without it, dispatch takes FILE as a grid.")
    ] = None,
    simulated: Annotated[
        int, typer.Option("--commands", help="How many commands to simulate on a grid.")
    ] = 6000,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", file_okay=False, help="Default: a new folder, TASK-model."),
    ] = None,
    time: Annotated[
        str | None, _column("Test on the latest rows. Default: the first times found.")
    ] = None,
    group: Annotated[str | None, _column("Instead, test on whole meters, assets or sites.")] = None,
    test_share: Annotated[float, typer.Option(help="The share of rows to test on.")] = 0.2,
    test_from: Annotated[
        datetime | None, typer.Option(metavar="DATE", help="Instead, test from this date on.")
    ] = None,
    drop: Annotated[list[str] | None, _column("Do not learn from it. May be repeated.")] = None,
    nominal: Annotated[
        list[str] | None, _column("Its numbers are categories. May be repeated.")
    ] = None,
    adjacency: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Neighbouring regions: an edge list or GeoJSON."),
    ] = None,
    region: Annotated[str | None, _column("The regions. Default: the column region.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="A setting of the model. May be repeated."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model to a table or a grid of your own, and test it on rows that it has not seen."""
    from gridwarden.events.errors import InputError
    from gridwarden.training.tables.columns import Roles
    from gridwarden.training.tables.files import read_edges, train_from_file
    from gridwarden.training.tables.report import write_report

    options = file_options(reading)
    if (adjacency or region) and task not in ("cause", "outage"):
        raise InputError("--adjacency and --region are for the cause and outage tasks only")
    edges = read_edges(adjacency, options) if adjacency else ()
    chosen = _settings(settings or [])
    with _progress(f"Reading {file.name}") as progress:
        if label is not None:
            trained = train_from_file(
                task,
                file,
                options,
                Roles(label, time, group, tuple(drop or ()), tuple(nominal or ()), region, edges),
                settings=chosen,
                test_share=test_share,
                test_from=test_from,
                progress=progress,
            )
        elif task == "dispatch" and not (time or group or test_from or drop or nominal):
            from gridwarden.streams.settings import load_settings
            from gridwarden.training.dispatch.fitting import train_on_grid

            limits = load_settings().dispatch
            trained = train_on_grid(file, limits, simulated, chosen, test_share, progress)
        else:
            raise InputError("name the column of true classes with --label")
    folder = output or _unused(f"{task}-model", "")
    trained.bundle.save(folder)
    write_report(trained, file.name, folder / "report.html")
    _show(trained, as_json, model=folder, report=folder / "report.html")


@commands.command()
@grouped
def evaluate(
    reading: Reading,
    *,
    model: Annotated[Path, typer.Argument(help="A folder that `train` wrote.")],
    file: Table,
    label: Annotated[str | None, _column("The true classes. Default: as in training.")] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Default: a new file, TASK-report.html."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on labelled rows, and write a report."""
    from gridwarden.events.errors import InputError
    from gridwarden.models.bundle import load_bundle
    from gridwarden.training.tables.files import evaluate_on_file
    from gridwarden.training.tables.report import write_report

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report writes a web page, so {report} must end in .html")
    bundle = load_bundle(model)
    tested = evaluate_on_file(bundle, file, file_options(reading), label)
    report = report or _unused(f"{bundle.task}-report", ".html")
    write_report(tested, file.name, report)
    _show(tested, as_json, report=report)


def file_options(reading: Any) -> "FileOptions":
    from gridwarden.cli import loading

    return loading.file_options(Inputs(**vars(reading)))


def _settings(texts: list[str]) -> dict[str, Any]:
    from ast import literal_eval

    from gridwarden.events.errors import InputError

    settings = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not value:
            raise InputError(f"--set takes NAME=VALUE, not {text!r}")
        settings[name] = {"true": True, "false": False, "none": None}.get(value.lower(), value)
        with suppress(ValueError, SyntaxError, TypeError):
            settings[name] = literal_eval(value)
    return settings


def _unused(stem: str, suffix: str) -> Path:
    paths = (Path(f"{stem}{f'-{number}' if number > 1 else ''}{suffix}") for number in count(1))
    return next(path for path in paths if not path.exists())


@contextmanager
def _progress(first_step: str) -> Iterator["Progress"]:
    """A bar on a terminal, and elsewhere a line for each step."""
    from rich import progress
    from rich.console import Console

    from gridwarden.cli.printing import inert, tell

    console = Console(stderr=True)
    if not console.is_terminal:
        tell(first_step)
        yield lambda step, done, total: tell(f"[{done + 1}/{total}] {step}")
        return
    words = progress.TextColumn("{task.description}", markup=False)
    parts = progress.SpinnerColumn(), progress.BarColumn(20), progress.TimeElapsedColumn(), words
    with progress.Progress(*parts, console=console, transient=True) as bar:
        job = bar.add_task(inert(first_step), total=None)
        yield lambda step, done, total: bar.update(
            job, description=step, completed=done, total=total
        )


def _show(evaluation: "Evaluation", as_json: bool, **written: Path) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from gridwarden.cli.printing import inert, tell
    from gridwarden.training.tables.wording import CLASS_HEADINGS, class_rows, overall_rows

    bundle, metrics = evaluation.bundle, evaluation.metrics
    if as_json:
        facts = {name: value for name, value in vars(evaluation).items() if name != "bundle"}
        print(json.dumps(facts | {"version": bundle.version, "metrics": metrics.to_dict()}))
    else:
        console = Console(markup=False, emoji=False, highlight=False)

        def say(line: str, style: str = "") -> None:
            console.print(inert(line), style=style, soft_wrap=True)

        say(f"Model {bundle.name}, version {bundle.version}", "bold")
        say(f"Tested on {metrics.rows:,} rows: {evaluation.tested_on}.")
        overall = Table(box=box.SIMPLE, show_header=False)
        by_class = Table(*CLASS_HEADINGS, box=box.SIMPLE)
        by_class.columns[0].overflow, by_class.columns[1].justify = "fold", "right"
        for table, rows in ((overall, overall_rows(metrics)), (by_class, class_rows(metrics))):
            for row in rows:
                table.add_row(*map(inert, row))
        console.print(overall, by_class)
        for note in evaluation.notes:
            say(note)
        for warning in evaluation.warnings:
            say(f"Warning: {warning}", "bold yellow")
    for what, path in written.items():
        tell(f"Wrote the {what} to {path}")
