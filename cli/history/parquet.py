"""Results as a Parquet file, which appears only once it is whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gridwarden.events.columns import arrow_schema, to_table
from gridwarden.events.errors import InputError
from gridwarden.events.outputs import Output

_ROW_GROUP = 8_192


@contextmanager
def parquet_output(
    path: Path, kinds: Sequence[Any]
) -> Iterator[Callable[[Iterable[Output]], None]]:
    """Has the columns of all `kinds` of result. Nested fields are JSON text."""
    schema = pa.unify_schemas([arrow_schema(kind) for kind in kinds])
    unfinished = path.with_name(f".{path.name}.part")
    waiting: list[Any] = []

    def flush() -> None:
        tables = [to_table(kind, list(run)) for kind, run in groupby(waiting, type)]
        table = pa.concat_tables([schema.empty_table(), *tables], promote_options="default")
        with _writing(path):
            writer.write_table(table)
        waiting.clear()

    def write(results: Iterable[Output]) -> None:
        results = iter(results)
        while more := list(islice(results, _ROW_GROUP - len(waiting))):
            waiting.extend(more)
            if len(waiting) == _ROW_GROUP:
                flush()

    with _writing(path):
        file = unfinished.open("wb")
    try:
        with file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
            yield write
            flush()
        with _writing(path):
            unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
