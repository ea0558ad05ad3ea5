"""Events in and alerts out: `publish` and `subscribe`."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from gridwarden.cli.options import Inputs, Kafka, Prefix, grouped
from gridwarden.events.errors import InputError

commands = typer.Typer()


@commands.command()
@grouped
def publish(inputs: Inputs, kafka: Kafka = None, prefix: Prefix = None) -> None:
    """Send files of events to Kafka, in order of time."""
    from gridwarden.cli.loading import open_feed
    from gridwarden.cli.printing import log_to_stderr, progress_bar, tell
    from gridwarden.streams import Client

    log_to_stderr()
    now, sent = datetime.now(UTC).replace(second=0, microsecond=0), 0
    with (
        Client(kafka, prefix=prefix) as client,
        progress_bar() as progress,
        open_feed(inputs, now, progress) as feed,
    ):
        for batch in feed:
            progress("Publishing", sent / max(feed.total, 1))
            for name, table in batch.items():
                client.publish_checked(name, table)
            sent += batch.rows
    for name, counts in feed.accounts.counts.items():
        tell(f"{name}: {counts.used:,} published, {counts.losses()}")


@commands.command()
def subscribe(
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with what Kafka already holds.")
    ] = False,
    verdicts: Annotated[
        bool, typer.Option("--verdicts", help="Follow verdicts and assessments instead.")
    ] = False,
    source: Annotated[
        list[str] | None, typer.Option(help="Only this source, such as meter. May be repeated.")
    ] = None,
    dead_letters: Annotated[
        bool, typer.Option("--dead-letters", help="Follow the unusable records instead.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Stop after this long with none.")
    ] = None,
    kafka: Kafka = None,
    prefix: Prefix = None,
) -> None:
    """Print alerts as they come, each once."""
    from gridwarden.cli.printing import log_to_stderr, show_live
    from gridwarden.streams import Client

    if verdicts + dead_letters + bool(source) > 1:
        raise InputError("give only one of --source, --verdicts and --dead-letters")
    log_to_stderr()
    with Client(kafka, prefix=prefix) as client:
        follow: Any = client.subscribe
        if verdicts or dead_letters:
            follow = client.verdicts if verdicts else client.dead_letters
        only = {"sources": source} if source else {}
        show_live(follow(from_start=from_start, timeout=timeout, **only))
