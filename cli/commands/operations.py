"""Looking after a deployment: `doctor`, `backup` and `restore`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from gridwarden.cli.options import Kafka, Models, Prefix, Redis
from gridwarden.events.errors import UnreachableError

commands = typer.Typer()
Archive = Annotated[Path, typer.Argument(metavar="FILE", help="A zip file.")]


@commands.command()
def doctor(
    kafka: Kafka = None, redis: Redis = None, prefix: Prefix = None, models: Models = None
) -> None:
    """Check Kafka, Redis and the models, and say how to mend each fault. Exits 1 on a fault."""
    import asyncio
    import logging

    from gridwarden.cli.doctor.examination import examine
    from gridwarden.streams.logs import inert
    from gridwarden.streams.settings import load_settings

    logging.disable()  # each outage is a finding
    settings = load_settings(kafka=kafka, redis=redis, prefix=prefix, models=models)
    findings = asyncio.run(examine(settings))
    for level, text, mend in findings:
        print(f"{level:8} {inert(text)}" + (f"\n{'':8} Mend: {inert(mend)}" if mend else ""))
    raise typer.Exit(any(finding.level == "fault" for finding in findings))


@commands.command()
def backup(file: Archive, redis: Redis = None, prefix: Prefix = None) -> None:
    """Save what Kafka cannot rebuild: baselines, episodes, learned models. Workers may run."""
    from gridwarden.streams.store.backups import back_up

    index = _with_redis(redis, prefix, lambda store, prefix: back_up(store, prefix, file))
    typer.echo(f"Saved {len(index.shards)} shards to {file}.", err=True)


@commands.command()
def restore(
    file: Archive,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite the state that Redis holds.")
    ] = False,
    redis: Redis = None,
    prefix: Prefix = None,
) -> None:
    """Put a backup into Redis while the workers are stopped. They then catch up from Kafka."""
    from gridwarden.streams.store import backups

    index = _with_redis(
        redis, prefix, lambda store, prefix: backups.restore(store, prefix, file, replace=replace)
    )
    as_of = f"{index.time:%Y-%m-%d %H:%M:%S} UTC"
    typer.echo(f"Restored {len(index.shards)} shards as of {as_of}.", err=True)


def _with_redis(url: str | None, prefix: str | None, work: Callable[..., Awaitable[Any]]) -> Any:
    import asyncio

    from redis.exceptions import RedisError

    from gridwarden.streams.settings import load_settings
    from gridwarden.streams.store.connection import address, connect

    settings = load_settings(redis=url, prefix=prefix)

    async def run() -> Any:
        async with connect(settings) as redis:
            try:
                return await work(redis, settings.prefix)
            except RedisError as error:
                raise UnreachableError(f"cannot use Redis at {address(redis)}: {error}") from None

    return asyncio.run(run())
