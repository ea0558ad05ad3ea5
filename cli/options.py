"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

import typer

Kafka = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Brokers, with commas between. Or GRIDWARDEN_KAFKA."),
]
Redis = Annotated[str | None, typer.Option(metavar="URL", help="Redis. Or GRIDWARDEN_REDIS.")]
Prefix = Annotated[
    str | None, typer.Option(metavar="NAME", help="What topics and keys start with.")
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        metavar="[TYPE=]BUNDLE",
        help="Use this instead of its task's shipped model; TYPE is of equipment. May be repeated.",
    ),
]


def _stream(what: str) -> Any:
    return typer.Option(metavar="FILE", help=f"{what} May be repeated.", rich_help_panel="Streams")


def _file(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Reading the files")


@dataclass
class Inputs:
    """Files of events, and what they do not say themselves."""

    readings: Annotated[list[str] | None, _stream("Meter readings; - is standard input.")] = None
    faults: Annotated[list[str] | None, _stream("Faults, as they tripped.")] = None
    weather: Annotated[list[str] | None, _stream("Weather forecasts by region.")] = None
    equipment: Annotated[list[str] | None, _stream("Samples of assets' condition.")] = None
    meter_events: Annotated[list[str] | None, _stream("IEC 61968-9 events of meters.")] = None
    commands: Annotated[list[str] | None, _stream("Dispatch commands and sheets.")] = None
    labels: Annotated[list[str] | None, _stream("What turned out to be true.")] = None
    topology: Annotated[
        list[str] | None, _stream("A table of meters, or JSON Lines of any topology changes.")
    ] = None
    regions: Annotated[list[str] | None, _stream("An edge list, a table or GeoJSON.")] = None
    grid: Annotated[
        list[str] | None, _stream("A grid file, as ID=FILE unless the file is named for its id.")
    ] = None
    nominal_voltage: Annotated[
        float | None, _file("VOLTS", "Register the readings' meters at this voltage.")
    ] = None
    wiring: Annotated[
        str | None, _file("WIRING", "And as four_wire, three_wire, single_phase or split_phase.")
    ] = None
    meter_id: Annotated[
        str | None, _file("ID", "The meter, if no column names it. Default: the file's name.")
    ] = None
    timezone: Annotated[str | None, _file("ZONE", "For times without one. Default: UTC.")] = None
    columns: Annotated[
        list[str] | None, _file("COLUMN=FIELD", "Read a column as a field, or =ignore.", "--map")
    ] = None
    date_order: Annotated[str | None, _file("dmy|mdy|ymd", "For dates like 01/02/2024.")] = None
    decimal: Annotated[str | None, _file(".|,", "For numbers like 1,234.")] = None
    encoding: Annotated[str | None, _file("NAME", "Such as windows-1252.")] = None
    repeated_hour: Annotated[
        str | None, _file("first|second", "For a local time that happened twice.")
    ] = None
    sheet: Annotated[str | None, _file("NAME", "The worksheet.", "--sheet-name")] = None
    label_task: Annotated[
        str | None, _file("TASK", "Of --labels without a task column, such as cause.")
    ] = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options as its first parameter."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @wraps(command)
    def with_group(**options: Any) -> None:
        command(first.annotation(**{name: options.pop(name) for name in shared}), **options)

    parameters = [*shared.values(), *own]
    with_group.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_group.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_group
