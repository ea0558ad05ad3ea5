"""The `console` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from gridwarden.cli.options import Kafka, Prefix, Redis

commands = typer.Typer()


@commands.command()
def console(
    host: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1. Beyond loopback needs users."),
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 8080.")] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM chain.")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its private key, if that is kept apart.")
    ] = None,
    kafka: Kafka = None,
    redis: Redis = None,
    prefix: Prefix = None,
) -> None:
    """Serve the web page, the HTTP API and the metrics."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from gridwarden.streams.logs import start_logging
    from gridwarden.streams.settings import load_settings

    options = {"host": host, "port": port, "certificate": certificate, "key": key}
    given = {name: value for name, value in options.items() if value is not None}
    settings = load_settings(kafka=kafka, redis=redis, prefix=prefix, console=given)
    start_logging(settings)
    from gridwarden.console.server import serve

    serve(settings)
