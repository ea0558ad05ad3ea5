"""The one way to reach Redis."""

from redis.asyncio import Redis

from gridwarden.events.errors import InputError
from gridwarden.streams.settings import Settings

TIMEOUT_SECONDS = 10


def connect(settings: Settings) -> Redis:
    try:
        return Redis.from_url(
            settings.redis, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
        )
    except ValueError as error:
        raise InputError(f"invalid setting redis: {error}") from None


def address(redis: Redis) -> str:
    """Where it is, without its password."""
    place = redis.get_connection_kwargs()
    return str(place.get("path") or f"{place.get('host')}:{place.get('port', 6379)}")


def views_key(prefix: str, job: str) -> str:
    """The hash of documents that a job with one shard keeps for others to read."""
    return f"{{{prefix}:{job}:0}}:views"
