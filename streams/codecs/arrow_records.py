"""Records that hold many events as Arrow IPC."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.base import Event
from gridwarden.events.columns import TIMESTAMP, arrow_schema
from gridwarden.events.errors import InputError
from gridwarden.streams.codecs.arrow_sizes import FILE_MAGIC, unpacked_bytes

KEYED = "gridwarden-keyed"
"""A header by which a producer promises that all of a subject's records share one partition."""
MAX_BYTES = 8 * 2**20
MAX_ROWS = 100_000
_MAX_UNPACKED_BYTES = 64 * 2**20
# Under the 1 MB that brokers accept by default.
_WRITTEN_BYTES = 900_000


def _fits(given: pa.DataType, wanted: pa.DataType) -> bool:
    if pa.types.is_dictionary(given):
        return _fits(given.value_type, wanted)
    if pa.types.is_null(given):
        return True
    if wanted == TIMESTAMP:
        return pa.types.is_timestamp(given) and given.tz is not None
    if pa.types.is_floating(wanted):
        kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal
        return any(is_kind(given) for is_kind in kinds)
    return given in (wanted, pa.large_string(), pa.string_view())


def _check_type(given: pa.Field, wanted: pa.Field) -> None:
    if not _fits(given.type, wanted.type):
        raise InputError(f"the column {wanted.name} is {given.type}, not {wanted.type}")


def conform(model: type[Event], table: pa.Table) -> pa.Table:
    """Give a table the model's columns and types. Absent columns are unknown."""
    schema = arrow_schema(model)
    if table.schema.equals(schema, check_metadata=True):
        return table
    columns = []
    for field in schema:
        found = table.schema.get_all_field_indices(field.name)
        if len(found) > 1:
            raise InputError(f"there are {len(found)} columns named {field.name}")
        if not found and model.model_fields[field.name].is_required():
            raise InputError(f"there is no column {field.name}")
        column = table.column(found[0]) if found else pa.nulls(table.num_rows)
        _check_type(field.with_type(column.type), field)
        lossy = pc.CastOptions(field.type, allow_time_truncate=True, allow_float_truncate=True)
        columns.append(column.cast(options=lossy))
    return pa.table(columns, schema=schema)


def read_table(value: bytes) -> pa.Table:
    source = pa.BufferReader(value)
    opener = pa.ipc.open_file if value.startswith(FILE_MAGIC) else pa.ipc.open_stream
    return opener(source, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def _text_lengths(texts: pa.Array) -> np.ndarray:
    if not pa.types.is_string_view(texts.type):
        return np.asarray(pc.binary_length(texts).fill_null(0))
    # Each view is four words, and the first is its length.
    return np.frombuffer(texts.buffers()[1] or b"", "<u4", 4 * len(texts))[::4]


def _shared_text_bytes(table: pa.Table) -> int:
    """Dictionaries and views let any number of rows share one long text."""
    total = 0
    for column in table.columns:
        if pa.types.is_string_view(column.type):
            total += sum(int(_text_lengths(chunk).sum()) for chunk in column.chunks)
        elif pa.types.is_dictionary(column.type) and _is_text(column.type.value_type):
            for chunk in column.chunks:
                lengths = _text_lengths(chunk.dictionary)
                total += max(len(chunk) * int(lengths.max(initial=0)), int(lengths.sum()))
    return total


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _refuse_beyond_limit(size: int) -> None:
    if size > _MAX_UNPACKED_BYTES:
        raise OverflowError(f"it unpacks to {size:,} bytes, and may to {_MAX_UNPACKED_BYTES:,}")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"not readable as Arrow IPC: {error}") from None


def read_within_limits(value: bytes) -> pa.Table:
    """Raises OverflowError if it is too large, InputError if malformed. `validate` it next."""
    if len(value) > MAX_BYTES:
        raise OverflowError(f"{len(value):,} bytes; an Arrow record may have {MAX_BYTES:,}")
    with _reading():
        _refuse_beyond_limit(unpacked_bytes(value))
        table = read_table(value)
    if table.num_rows > MAX_ROWS:
        raise OverflowError(f"{table.num_rows:,} rows; an Arrow record may have {MAX_ROWS:,}")
    return table


def validate(table: pa.Table) -> None:
    """The reader trusts offsets, and a wrong one would send a kernel outside its buffer."""
    with _reading():
        table.validate(full=True)


def read(model: type[Event], value: bytes) -> pa.Table:
    """One record's events. Raises OverflowError if it is too large, InputError if malformed."""
    table, schema = read_within_limits(value), arrow_schema(model)
    if table.schema.equals(schema):
        validate(table)
        return table
    with _reading():
        # Columns that are not used, or cannot be, are never looked into.
        table = table.select([i for i, n in enumerate(table.schema.names) if n in schema.names])
        for field in table.schema:
            _check_type(field, schema.field(field.name))
        table.validate()
        _refuse_beyond_limit(_shared_text_bytes(table))
        validate(table)
        return conform(model, table)


def write_table(table: pa.Table, compression: str | None = None) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue().to_pybytes()


def write(table: pa.Table, compression: str | None = None) -> Iterator[tuple[pa.Table, bytes]]:
    """Cut a table into records that any broker takes, each with the rows that it holds."""
    if table.num_rows > 1 and table.nbytes > _WRITTEN_BYTES:
        rows = max(1, min(table.num_rows // 2, table.num_rows * _WRITTEN_BYTES // table.nbytes - 1))
        for start in range(0, table.num_rows, rows):
            yield from write(table.slice(start, rows), compression)
    else:
        yield table, write_table(table, compression)
