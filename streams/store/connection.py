"""The one way to reach Redis."""

from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis, Sentinel
from redis.asyncio.connection import SSLConnection, parse_url

from gridwarden.events.errors import InputError
from gridwarden.streams.settings import Settings

TIMEOUT_SECONDS = 10


def _timeouts(seconds: float) -> dict[str, Any]:
    return {"socket_timeout": seconds, "socket_connect_timeout": seconds}


def connect(settings: Settings) -> Redis:
    try:
        if not settings.redis_sentinels:
            return Redis.from_url(settings.redis, **_timeouts(TIMEOUT_SECONDS))
        options: dict[str, Any] = dict(parse_url(settings.redis))
        tls = options.pop("connection_class", None) is SSLConnection
        options.pop("port", None)
        # The primary's name keeps its case, which a URL's host does not.
        name = urlsplit(settings.redis).netloc.rpartition("@")[2].partition(":")[0]
        del options["host"]
        sentinel = Sentinel([])
        # A dead Sentinel must not use up the time that the others have to answer in.
        sentinel.sentinels = [
            Redis.from_url(url if "://" in url else f"redis://{url}", **_timeouts(1))
            for url in settings.redis_sentinels
        ]
        primary: Redis = sentinel.master_for(name, ssl=tls, **_timeouts(TIMEOUT_SECONDS) | options)
        return primary
    except (ValueError, KeyError):
        # The parser's own words may quote a part of the password.
        raise InputError(
            "invalid setting redis: expected redis://, rediss:// or unix:// with "
            "[USER:PASSWORD@]HOST[:PORT][/DB], and a password's signs percent-encoded"
        ) from None


def address(redis: Redis) -> str:
    """Where it is, without its password."""
    if name := getattr(redis.connection_pool, "service_name", None):
        return f"the Sentinels' {name}"
    place = redis.get_connection_kwargs()
    return str(place.get("path") or f"{place.get('host')}:{place.get('port', 6379)}")


def shard_tag(prefix: str, job: str, shard: int) -> str:
    """One hash tag for each shard lets a script reach all of its keys on a cluster."""
    return f"{{{prefix}:{job}:{shard}}}"


def views_key(prefix: str, job: str) -> str:
    """The hash of documents that a job with one shard keeps for others to read."""
    return f"{shard_tag(prefix, job, 0)}:views"
