"""A recording on disk: a manifest, and for each stream a folder of Parquet parts.

A part appears whole or not at all, so a recording can be read however its writer ended.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import AwareDatetime, BaseModel, ValidationError

from gridwarden.events.base import describe
from gridwarden.events.errors import GridwardenError, InputError
from gridwarden.streams.codecs.origins import PARTITION, POSITION, SENT
from gridwarden.streams.topics import ALL_STREAMS

FORMAT_VERSION: Final = 1
MANIFEST, UNUSABLE, MODELS = "recording.json", "unusable", "models"
ORIGINS = pa.schema({PARTITION: pa.int32(), POSITION: pa.int64(), SENT: pa.int64()})
_ORDER = [(name, "ascending") for name in ("time", SENT, POSITION)]
_ROW_GROUP = 32_768
_PART_BYTES = 32 * 2**20


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    prefix: str
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    complete: bool = False
    """The recorder reached the ends of the topics."""
    losses: list[str] = []
    """What Kafka deleted before it was read."""
    versions: int = 0
    missing_versions: list[str] = []
    """Of models: those that served, and that neither the settings nor Redis had."""


def is_event_stream(name: str) -> bool:
    """Changes and adoptions keep Kafka's order instead, and are recorded whatever the range."""
    stream = ALL_STREAMS.get(name)
    return stream is not None and not (stream.change_types or stream.internal)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{folder} is not a recording: {MANIFEST}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format {version}, and this Gridwarden reads up to {FORMAT_VERSION}. "
            "Upgrade Gridwarden."
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from None


class Writer:
    """Rows wait in memory until `flush`, or until there are enough for a part."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.rows: Counter[str] = Counter()
        self._waiting: dict[str, list[pa.Table]] = {}
        self._waiting_bytes, self._flushes = 0, 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise InputError(f"{folder} is not empty; name a new folder for the recording")
        except OSError as error:
            raise InputError(f"cannot record into {folder}: {error.strerror}") from None

    def add(self, name: str, table: pa.Table) -> None:
        if table.num_rows:
            self._waiting.setdefault(name, []).append(table)
            self._waiting_bytes += table.nbytes
            self.rows[name] += table.num_rows
        if self._waiting_bytes > _PART_BYTES:
            self.flush()

    def flush(self) -> None:
        self._flushes += bool(self._waiting)
        # Events go last, so that none is on disk without the changes that were read before it.
        for name in sorted(self._waiting, key=is_event_stream):
            table = pa.concat_tables(self._waiting.pop(name))
            table = table.sort_by(_ORDER) if is_event_stream(name) else table
            with _whole(self.folder / name / f"{self._flushes:08}.parquet") as file:
                pq.write_table(
                    table, file, _ROW_GROUP, compression="zstd", write_page_checksum=True
                )
        self._waiting_bytes = 0
        with _whole(self.folder / MANIFEST) as file:
            file.write(self.manifest.model_dump_json(indent=2).encode() + b"\n")


@contextmanager
def _whole(path: Path) -> Iterator[BinaryIO]:
    # Parquet readers skip names with a leading dot.
    unfinished = path.with_name(f".{path.name}")
    try:
        path.parent.mkdir(exist_ok=True)
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise GridwardenError(f"cannot write {path}: {error.strerror or error}") from None
