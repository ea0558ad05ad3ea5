"""Long-running processes: `worker`, `demo` and `traffic`."""

import math
import os
from typing import Annotated

import typer

from gridwarden.cli.options import Kafka, Models, Prefix, Redis

commands = typer.Typer()
Duration = Annotated[
    float | None, typer.Option(min=0, metavar="SECONDS", help="Stop this long after starting.")
]


@commands.command()
def worker(
    kafka: Kafka = None,
    redis: Redis = None,
    prefix: Prefix = None,
    models: Models = None,
    streams: Annotated[
        list[str] | None,
        typer.Option("--stream", metavar="NAME", help="Serve only this one. May be repeated."),
    ] = None,
) -> None:
    """Turn the topics' events into alerts. Start as many as the load needs."""
    # The matrices are small, and idle BLAS threads spin: they doubled the CPU of a sweep.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    import uvloop

    from gridwarden.streams.logs import start_logging
    from gridwarden.streams.settings import load_settings

    settings = load_settings(
        kafka=kafka, redis=redis, prefix=prefix, models=models, streams=streams
    )
    start_logging(settings)
    from gridwarden.agents.live.worker import serve

    uvloop.run(serve(settings))


@commands.command()
def demo(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65_535, metavar="N", help="The console's. Default: a free one."),
    ] = None,
    duration: Duration = None,
    traffic: Annotated[bool, typer.Option(help="Publish a simulated utility's events.")] = True,
    browser: Annotated[bool, typer.Option(help="From a terminal, open the console.")] = True,
) -> None:
    """Run a broker, Redis, a worker, the console and a simulated utility here. Nothing is kept."""
    from gridwarden.cli.demo import run_demo

    run_demo(math.inf if duration is None else duration, traffic, port, browser)


@commands.command()
def traffic(
    # Never from the settings: the brokers there may be production's, whose models would learn.
    kafka: Annotated[str, typer.Option(metavar="HOST:PORT", help="The brokers of a trial.")],
    prefix: Prefix = None,
    duration: Duration = None,
) -> None:
    """Publish the demo's simulated utility, labels included, to a deployment made for trying."""
    from gridwarden.cli.demo import run_traffic

    run_traffic(kafka, prefix, math.inf if duration is None else duration)
