"""Topics, codecs, files, Kafka, Redis and the client."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gridwarden.streams.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> Any:
    # Late, so that reading a file does not load a Kafka library.
    if name == "Client":
        from gridwarden.streams.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
