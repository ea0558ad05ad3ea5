"""Every shard's state in one zip file, and back. Kafka can rebuild whatever else Redis holds."""

import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat, ValidationError
from pydantic_core import to_json
from redis.asyncio import Redis
from redis.exceptions import RedisError

from gridwarden.events.errors import GridwardenError, InputError
from gridwarden.events.outputs import Alert
from gridwarden.streams.store import snapshots
from gridwarden.streams.store.shards import (
    FORMAT_VERSION,
    Progress,
    check_format,
    journal_step,
    outbox_messages,
)
from gridwarden.streams.store.status import read_status, status_key

_INDEX = "backup.json"
_HASHES = "head", "episodes", "views"
_ATTEMPTS = 5
_PIECE_BYTES = 2**20
MOST_JSON_BYTES = 2**30
"""Of one shard's open episodes, views and journal together."""
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    snapshots.DamagedSnapshotError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    ValueError,
)


class Index(BaseModel):
    format: int = FORMAT_VERSION
    prefix: str
    time: AwareDatetime
    shards: list[Annotated[str, Field(pattern=r"^[a-z-]+:[0-9]+$")]]
    """As `JOB:NUMBER`."""


class _Shard(BaseModel):
    head: dict[str, str]
    episodes: dict[str, str]
    views: dict[str, str]
    journal: list[tuple[str, FiniteFloat]]
    outbox: list[str]

    @property
    def manifest(self) -> snapshots.Manifest | None:
        text = self.head.get("snapshot")
        return snapshots.Manifest.model_validate_json(text) if text else None


async def _stored(redis: Redis, prefix: str) -> list[str]:
    heads = redis.scan_iter(f"{{{prefix}:*:*}}:head", 10_000)
    keys = {key.decode() async for key in heads if await redis.hexists(key, "shards")}
    return sorted(key.removeprefix(f"{{{prefix}:").removesuffix("}:head") for key in keys)


async def _read_shard(redis: Redis, tag: str) -> tuple[_Shard, dict[str, np.ndarray]]:
    """As of one commit. Shards need not agree on when: Kafka holds what passed between them."""
    for _ in range(_ATTEMPTS):
        async with redis.pipeline(transaction=True) as together:
            for name in _HASHES:
                together.hgetall(f"{tag}:{name}")
            together.zrange(f"{tag}:journal", 0, -1, withscores=True)
            together.xrange(f"{tag}:outbox")
            *hashes, journal, outbox = await together.execute()
        unsent = [fields[b"messages"] for _, fields in outbox]
        shard = _Shard(**dict(zip(_HASHES, hashes, strict=True)), journal=journal, outbox=unsent)
        shard.head.pop("spare", None)
        check_format(int(shard.head["format"]), "Redis holds state")
        try:
            return shard, await snapshots.read(redis, shard.manifest) if shard.manifest else {}
        except snapshots.DamagedSnapshotError as error:
            failure = error  # or merely replaced meanwhile
    raise GridwardenError(f"the snapshot of {tag} cannot be read: {failure}")


def _destination(path: Path) -> Path:
    """A link is written through, and a device or pipe is not replaced."""
    if path.name == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"cannot write {path}: a backup must be a regular file")
    return Path(os.path.realpath(path))


async def back_up(redis: Redis, prefix: str, path: Path) -> Index:
    """Workers may go on meanwhile. A file that is there is replaced only by a whole one."""
    whole = _destination(path)
    index = Index(prefix=prefix, time=datetime.now(UTC), shards=await _stored(redis, prefix))
    if not index.shards:
        raise GridwardenError(f"Redis holds no state under the prefix {prefix}")
    part = whole.with_name(f"{whole.name}.{secrets.token_hex(4)}.part")
    try:
        part.touch(0o600)
        with part.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_INDEX, index.model_dump_json(indent=2))
                for number, name in enumerate(index.shards):
                    shard, arrays = await _read_shard(redis, f"{{{prefix}:{name}}}")
                    if len(text := to_json(shard)) > MOST_JSON_BYTES:
                        raise GridwardenError(f"{name} holds more than a backup could restore")
                    archive.writestr(f"{number}.json", text)
                    with archive.open(f"{number}.snapshot", "w", force_zip64=True) as snapshot:
                        snapshot.writelines(snapshots.chunks(arrays))
            file.flush()
            os.fsync(file.fileno())
        part.replace(whole)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            part.unlink()
    return index


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except _UNREADABLE as error:
        cause = "its contents are foreign" if isinstance(error, ValidationError) else error
        raise InputError(f"{path} is not a whole backup: {cause}") from None


def _pieces(archive: zipfile.ZipFile, name: str, most_bytes: int) -> Iterator[bytes]:
    member = archive.getinfo(name)
    # zipfile stops at a member's declared size, but unpacks only deflate step by step.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{name} has a compression that backups do not use")
    if member.file_size > most_bytes:
        raise zipfile.BadZipFile(f"{name} unpacks to over {most_bytes:,} bytes")
    with archive.open(member) as file:
        yield from iter(partial(file.read, _PIECE_BYTES), b"")


def _checked_shard(archive: zipfile.ZipFile, number: int) -> _Shard:
    text = b"".join(_pieces(archive, f"{number}.json", MOST_JSON_BYTES))
    shard = _Shard.model_validate_json(text)
    Progress.model_validate_json(shard.head.get("progress", "{}"))
    for entry, _ in shard.journal:
        journal_step(entry.encode())
    for alert in shard.episodes.values():
        Alert.model_validate_json(alert)
    for messages in shard.outbox:
        outbox_messages(messages)
    if not all(shard.head[name].isdecimal() for name in ("format", "shards", "commits")):
        raise ValueError(f"the head of {number}.json is wrong")
    if manifest := shard.manifest:
        missing, checksum = snapshots.stated_bytes(manifest), manifest.first_checksum()
        for piece in _pieces(archive, f"{number}.snapshot", missing):
            missing, checksum = missing - len(piece), zlib.crc32(piece, checksum)
        if missing or checksum != manifest.checksum:
            raise ValueError(f"{number}.snapshot is damaged")
    return shard


async def restore(redis: Redis, prefix: str, path: Path, *, replace: bool = False) -> Index:
    """The whole file is checked before anything in Redis changes."""
    with ExitStack() as stack:
        with _reading(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            index = Index.model_validate_json(b"".join(_pieces(archive, _INDEX, _PIECE_BYTES)))
            check_format(index.format, f"{path} is a backup")
            if index.prefix != prefix:
                raise InputError(f"{path} is of the prefix {index.prefix}, not {prefix}")
            shards = [_checked_shard(archive, number) for number in range(len(index.shards))]
        if (await read_status(redis, prefix)).workers:
            raise GridwardenError("stop the workers before restoring, and start them after")
        if (present := await _stored(redis, prefix)) and not replace:
            raise GridwardenError("Redis already holds state; --replace overwrites it")
        try:
            for name in set(present) - set(index.shards):
                await _write_shard(redis, f"{{{prefix}:{name}}}", None, {})
                await redis.hdel(status_key(prefix), name)  # or it would stay unserved for good
            for number, (name, shard) in enumerate(zip(index.shards, shards, strict=True)):
                arrays = _arrays(archive, number, shard.manifest) if shard.manifest else {}
                await _write_shard(redis, f"{{{prefix}:{name}}}", shard, arrays)
        except RedisError as error:
            raise GridwardenError(
                f"Redis failed, and may hold a part of the backup: {error} "
                "Restore it again with --replace before any worker starts."
            ) from None
    return index


def _arrays(
    archive: zipfile.ZipFile, number: int, manifest: snapshots.Manifest
) -> dict[str, np.ndarray]:
    arrays = snapshots.allocate(manifest)
    with archive.open(f"{number}.snapshot") as snapshot:
        for chunk in snapshots.chunks(arrays):
            chunk[:] = snapshot.read(len(chunk))
    return arrays


async def _write_shard(
    redis: Redis, tag: str, shard: _Shard | None, arrays: dict[str, np.ndarray]
) -> None:
    key = f"{tag}:snapshot:{secrets.token_hex(8)}"
    old = [name async for name in redis.scan_iter(f"{tag}:*", 10_000)]
    if shard and shard.manifest:
        written = await snapshots.write(redis, key, arrays, shard.manifest.next_step)
        shard.head["snapshot"] = written.model_dump_json()
    async with redis.pipeline(transaction=True) as together:
        together.unlink(f"{tag}:head", *old)
        if shard:
            together.persist(key)
            shard.head["epoch"] = secrets.token_hex(16)  # fences out a worker that was only paused
            for name in _HASHES:
                fields: dict[Any, Any] = getattr(shard, name)
                if fields:
                    together.hset(f"{tag}:{name}", mapping=fields)
            if shard.journal:
                together.zadd(f"{tag}:journal", dict(shard.journal))
            for messages in shard.outbox:
                together.xadd(f"{tag}:outbox", {"messages": messages})
        await together.execute()
