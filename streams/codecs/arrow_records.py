"""Records that hold many events as Arrow IPC."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.base import Event
from gridwarden.events.columns import TIMESTAMP, arrow_schema
from gridwarden.events.errors import InputError

STREAM_MAGIC, FILE_MAGIC = b"\xff\xff\xff\xff", b"ARROW1"
MAX_BYTES = 8 * 2**20
MAX_ROWS = 100_000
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
        if not _fits(column.type, field.type):
            raise InputError(f"the column {field.name} is {column.type}, not {field.type}")
        lossy = pc.CastOptions(field.type, allow_time_truncate=True, allow_float_truncate=True)
        columns.append(column.cast(options=lossy))
    return pa.table(columns, schema=schema)


def read_table(value: bytes) -> pa.Table:
    source = pa.BufferReader(value)
    opener = pa.ipc.open_file if value.startswith(FILE_MAGIC) else pa.ipc.open_stream
    return opener(source, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def read(model: type[Event], value: bytes) -> pa.Table:
    """One record's events. Raises OverflowError if it is too large, InputError if malformed."""
    if len(value) > MAX_BYTES:
        raise OverflowError(f"{len(value):,} bytes; an Arrow record may have {MAX_BYTES:,}")
    try:
        table = read_table(value)
        if table.num_rows > MAX_ROWS:
            raise OverflowError(f"{table.num_rows:,} rows; an Arrow record may have {MAX_ROWS:,}")
        # The reader trusts offsets, and a wrong one would send a kernel outside its buffer.
        table.validate(full=True)
        return conform(model, table)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"not readable as Arrow IPC: {error}") from None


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
