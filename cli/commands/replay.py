"""`gridwarden replay` and `record`."""

import math
import signal
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Annotated, Any

import typer

from gridwarden.cli.history.sources import Since, Sources, Until, span_of
from gridwarden.cli.options import Kafka, Models, Prefix, Redis, grouped
from gridwarden.events.errors import InputError

commands = typer.Typer()


@commands.command()
@grouped
def replay(
    sources: Sources,
    verdicts: Annotated[
        bool, typer.Option("--verdicts", help="Give each event's verdict instead of alerts.")
    ] = False,
    incidents: Annotated[
        bool, typer.Option("--incidents", help="Give incidents instead of alerts.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write them as Parquet.")
    ] = None,
    speed: Annotated[
        float | None, typer.Option(metavar="TIMES", help="Pace it: 60 plays a minute each second.")
    ] = None,
    learn: Annotated[
        bool, typer.Option("--learn", help="Learn from the labels on the way, as workers do.")
    ] = False,
    save_models: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", file_okay=False, help="Keep what --learn promoted."),
    ] = None,
    models: Models = None,
) -> None:
    """Run files, a recording or a range of the topics through the processors.

    Nothing live is changed, and files need no Kafka or Redis.
    """
    from gridwarden.agents.replay import Replay
    from gridwarden.agents.replay.cutting import Pace
    from gridwarden.cli.history.opening import open_history
    from gridwarden.cli.history.replaying import (
        check_output,
        models_in,
        report_learning,
        settings_for,
    )
    from gridwarden.cli.printing import progress_bar, show, tell

    if verdicts and incidents:
        raise InputError("give only one of --verdicts and --incidents")
    if speed is not None and not 0.001 <= speed < math.inf:
        raise InputError(f"--speed takes a number from 0.001 up, not {speed:g}")
    if save_models and not learn:
        raise InputError("--save-models needs --learn")
    check_output("--output", output, ".parquet", sources)
    check_output("--save-models", save_models, "", sources)
    wanted = "verdicts" if verdicts else "incidents" if incidents else "alerts"
    settings, raised = settings_for(sources, models), Counter[str]()
    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar())
        history = stack.enter_context(open_history(sources, settings, progress))
        write = stack.enter_context(_parquet(output, wanted)) if output else show
        run = Replay(
            history.streams,
            settings,
            learn=learn,
            incidents=incidents,
            served=None if learn else history.served(models_in(models or ())),
            cutter=Pace(speed) if speed else None,
        )
        for results in history.play(run, progress):
            write(getattr(results, wanted))
            raised.update(alert.kind for alert in results.alerts if alert.state == "raised")
    for name, counts in history.counts.items():
        unread = name == "labels" and not learn
        tell("labels: left aside without --learn" if unread else f"{name}: {counts}")
    episodes = ", ".join(f"{count:,} {kind}" for kind, count in raised.most_common())
    tell(f"episodes: {episodes or 'none'}")
    if learn:
        report_learning(run, save_models)


def _parquet(path: Path, wanted: str) -> Any:
    from gridwarden.cli.history.parquet import parquet_output
    from gridwarden.events.dispatch import Assessment
    from gridwarden.events.incidents import Incident
    from gridwarden.events.outputs import Alert, Verdict

    kinds: dict[str, list[Any]] = {
        "alerts": [Alert],
        "incidents": [Incident],
        "verdicts": [Verdict, Assessment],
    }
    return parquet_output(path, kinds[wanted])


@commands.command()
def record(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="A new or empty folder.")],
    since: Since = None,
    until: Until = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on with what comes, until stopped.")
    ] = False,
    kafka: Kafka = None,
    redis: Redis = None,
    prefix: Prefix = None,
) -> None:
    """Save the input topics as Parquet for `replay`, with the model versions that served."""
    from gridwarden.cli.history import recordings
    from gridwarden.cli.printing import progress_bar, tell
    from gridwarden.streams.settings import load_settings

    if follow and until:
        raise InputError("give only one of --follow and --until")
    settings, stop = load_settings(kafka=kafka, redis=redis, prefix=prefix), Event()

    def finish(number: int, _frame: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, finish)
    if follow:
        tell(f"Recording into {folder}. Ctrl-C stops.")
    with progress_bar() as progress:
        writer = recordings.record(settings, folder, span_of(since, until), progress, follow, stop)
    manifest = writer.manifest
    for name, rows in sorted(writer.rows.items()):
        tell(f"{name}: {rows:,} recorded")
    missing = ", ".join(manifest.missing_versions)
    tell(f"model versions: {manifest.versions:,} kept" + (missing and f"; not found: {missing}"))
    for loss in manifest.losses:
        tell(loss)
    if not manifest.complete:
        tell("Stopped before the topics' ends. What was read can be replayed.")
        raise typer.Exit(1)
