"""Where in its input a shard took up a version of a model, so that a replay can do the same."""

from pydantic import Field

from gridwarden.events.base import Event, Identifier, Time

MOST_HELD = 20_000


class Adoption(Event):
    """Logs are named `TOPIC/PARTITION`, and positions are those of the origin columns."""

    job: Identifier
    shard: int = Field(ge=0)
    shards: int = Field(ge=1)
    model: Identifier
    version: str
    digest: str = Field(pattern=r"^[0-9a-f]{1,64}$")
    time: Time
    """By the worker's clock."""
    reached: dict[str, int]
    """By log, the position below which the shard had received all of its events."""
    held: dict[str, list[int]] = Field(default_factory=dict)
    """By log, up to `MOST_HELD` of those events that it had not yet scored."""
