"""The options that say which history to replay."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer

from gridwarden.cli.options import Inputs, Kafka, Prefix, Redis
from gridwarden.events.errors import InputError

if TYPE_CHECKING:
    from gridwarden.streams.recording.span import Span


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Recordings and ranges")


Since = Annotated[
    str | None, _option("TIME", "From this event time on, such as 2027-01-02T08:00 (UTC).")
]
Until = Annotated[str | None, _option("TIME", "Up to but not including this event time.")]


@dataclass
class Sources(Inputs):
    """Files, a recording, or with neither a range of the topics."""

    recording: Annotated[Path | None, _option("FOLDER", "What `gridwarden record` saved.")] = None
    since: Since = None
    until: Until = None
    kafka: Kafka = None
    redis: Redis = None
    prefix: Prefix = None


def span_of(since: str | None, until: str | None, zone: str | None = None) -> "Span":
    from gridwarden.streams.recording.span import Span

    return Span(_time("--since", since, zone), _time("--until", until, zone))


def _time(option: str, text: str | None, zone: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{option} takes a time such as 2027-01-02T08:00, not {text!r}") from None
    if time.tzinfo or not zone:
        return time.replace(tzinfo=time.tzinfo or UTC)
    from gridwarden.streams.files.zones import zone_name

    name = zone_name(zone)
    return time.replace(
        tzinfo=datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    )
