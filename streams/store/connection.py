"""The one way to reach Redis."""

import re
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis, Sentinel
from redis.asyncio.connection import SSLConnection, parse_url
from redis.exceptions import RedisError

from gridwarden.events.errors import InputError
from gridwarden.streams.settings import Settings

TIMEOUT_SECONDS = 10


def _timeouts(seconds: float) -> dict[str, Any]:
    return {"socket_timeout": seconds, "socket_connect_timeout": seconds}


def _from_url(url: str, seconds: float) -> Redis:
    """redis-py would take a part of a password for the host, or ignore what it cannot read."""
    parts = urlsplit(url)
    past_host = parts.path + parts.query + parts.fragment
    if parts.scheme != "unix" and ("@" in past_host or not re.fullmatch(r"/?\d*", parts.path)):
        raise ValueError
    redis: Redis = Redis.from_url(url, **_timeouts(seconds))
    redis.connection_pool.make_connection()  # opens nothing, but refuses an unknown option
    return redis


def connect(settings: Settings) -> Redis:
    try:
        direct = _from_url(settings.redis, TIMEOUT_SECONDS)
        if not settings.redis_sentinels:
            return direct
        options: dict[str, Any] = dict(parse_url(settings.redis))
        tls = options.pop("connection_class", None) is SSLConnection
        options.pop("port", None)
        # The primary's name keeps its case, which a URL's host does not.
        name = urlsplit(settings.redis).netloc.rpartition("@")[2].partition(":")[0]
        del options["host"]
        sentinel = Sentinel([])
        # A dead Sentinel must not use up the time that the others have to answer in.
        sentinel.sentinels = [
            _from_url(url if "://" in url else f"redis://{url}", 1)
            for url in settings.redis_sentinels
        ]
        primary: Redis = sentinel.master_for(name, ssl=tls, **_timeouts(TIMEOUT_SECONDS) | options)
        return primary
    except (ValueError, KeyError, TypeError, RedisError):
        # The parser's own words may quote a part of the password.
        raise InputError(
            "invalid setting redis or redis_sentinels: expected redis://, rediss:// or unix:// "
            "with [USER:PASSWORD@]HOST[:PORT][/DB], a password's signs percent-encoded, and after "
            "a ? only redis-py's options, such as ssl_ca_certs with rediss://"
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
