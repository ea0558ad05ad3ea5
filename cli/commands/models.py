"""See the models of a running service, and steer them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from gridwarden.cli import options

if TYPE_CHECKING:
    from gridwarden.cli.steering import Steering

commands = typer.Typer()
models = typer.Typer(
    help="See the versions that a running service has learned, and choose among them.",
    no_args_is_help=True,
)
commands.add_typer(models, name="models")

Model = Annotated[
    str, typer.Argument(help="meter, cause, outage, dispatch or equipment/TYPE.", metavar="MODEL")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. Default: your login.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the log.")]


def _steering(kafka: str | None, redis: str | None, prefix: str | None) -> "Steering":
    from gridwarden.cli.steering import Steering
    from gridwarden.streams.settings import load_settings

    return Steering(load_settings(kafka=kafka, redis=redis, prefix=prefix))


@models.command("list")
def list_models(redis: options.Redis = None, prefix: options.Prefix = None) -> None:
    """Each model's serving version, its quality and its leading candidate."""
    _steering(None, redis, prefix).overview()


@models.command()
def show(model: Model, redis: options.Redis = None, prefix: options.Prefix = None) -> None:
    """A model's versions and candidates, with who, when and on what evidence."""
    _steering(None, redis, prefix).show(model)


@models.command()
def push(
    bundle: Annotated[
        str,
        typer.Argument(metavar="[TYPE=]BUNDLE", help="A bundle's folder; TYPE is of equipment."),
    ],
    by: By = None,
    reason: Reason = None,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
) -> None:
    """Serve a bundle at once, and learn on from it."""
    _steering(kafka, redis, prefix).push(bundle, by, reason)


@dataclass
class Deciding:
    model: Model
    by: By = None
    reason: Reason = None
    kafka: options.Kafka = None
    redis: options.Redis = None
    prefix: options.Prefix = None

    @property
    def steering(self) -> "Steering":
        return _steering(self.kafka, self.redis, self.prefix)


@models.command()
@options.grouped
def promote(
    on: Deciding,
    version: Annotated[str | None, typer.Argument(help="Default: the leading candidate.")] = None,
) -> None:
    """Serve a candidate, whatever its evidence, or any version that is kept."""
    on.steering.promote(on.model, version, on.by, on.reason)


@models.command()
@options.grouped
def rollback(
    on: Deciding,
    version: Annotated[str | None, typer.Argument(help="Default: the one before.")] = None,
) -> None:
    """Serve an earlier version. Candidates then wait for approval."""
    on.steering.rollback(on.model, version, on.by, on.reason)


@models.command()
@options.grouped
def undo(
    on: Deciding,
    labels_by: Annotated[str | None, typer.Option(metavar="NAME", help="Whose labels.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Those given from then on, with a zone.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="And up to then.")] = None,
) -> None:
    """Take back wrong labels, and leave any version that they had a part in."""
    on.steering.undo(on.model, labels_by, since, until, on.by, on.reason)
