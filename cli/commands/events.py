"""Events in and alerts out: `publish`, `subscribe` and `replay`."""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from gridwarden.cli.options import Inputs, Kafka, Models, Prefix, grouped
from gridwarden.events.errors import InputError

commands = typer.Typer()


@commands.command()
@grouped
def publish(inputs: Inputs, kafka: Kafka = None, prefix: Prefix = None) -> None:
    """Send files of events to Kafka, in order of time."""
    from gridwarden.agents.replay import in_batches
    from gridwarden.cli.loading import load, tables
    from gridwarden.cli.printing import log_to_stderr, tell
    from gridwarden.streams import Client

    log_to_stderr()
    with Client(kafka, prefix=prefix) as client:
        loaded = load(inputs, datetime.now(UTC).replace(second=0, microsecond=0))
        for batch, _ in in_batches(tables(loaded, inputs)):
            for name, table in batch.items():
                client.publish(name, table)
    for name, each in loaded.items():
        tell(f"{name}: {each.table.num_rows:,} published, {each.rejected:,} rejected")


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


@commands.command()
@grouped
def replay(
    inputs: Inputs,
    verdicts: Annotated[
        bool, typer.Option("--verdicts", help="Print each event's verdict instead of alerts.")
    ] = False,
    models: Models = None,
) -> None:
    """Run files of events through the processors, with no Kafka or Redis."""
    from gridwarden.agents import replay as history
    from gridwarden.cli.loading import load, tables
    from gridwarden.cli.printing import show, tell
    from gridwarden.streams.settings import load_settings

    settings, loaded = load_settings(models=models), load(inputs)
    read = {name: each.table.num_rows + each.rejected for name, each in loaded.items()}
    repeated: Counter[str] = Counter()
    raised: Counter[str] = Counter()
    for outcome in history.replay(tables(loaded, inputs), settings):
        show(outcome.verdicts if verdicts else outcome.alerts)
        for name, rejections in outcome.rejections.items():
            loaded[name].reject(rejections)
        repeated += outcome.repeats
        raised.update(alert.kind for alert in outcome.alerts if alert.state == "raised")
    for name, each in loaded.items():
        used = read[name] - repeated[name] - each.rejected
        tell(
            f"{name}: {read[name]:,} read, {used:,} used, {repeated[name]:,} repeated, "
            f"{each.rejected:,} rejected"
        )
    episodes = ", ".join(f"{count:,} {kind}" for kind, count in raised.most_common())
    tell(f"episodes: {episodes or 'none'}")
