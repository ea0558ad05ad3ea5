"""Records that hold many events as Arrow IPC."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.base import Event
from gridwarden.events.columns import TIMESTAMP, arrow_schema
from gridwarden.events.errors import InputError

STREAM_MAGIC, FILE_MAGIC = b"\xff\xff\xff\xff", b"ARROW1"
KEYED = "gridwarden-keyed"
"""A header by which a producer promises that all of a subject's records share one partition."""
MAX_BYTES = 8 * 2**20
MAX_ROWS = 100_000
_MAX_UNPACKED_BYTES = 64 * 2**20
_FRAME_MAGICS = 0xFD2FB528, 0x184D2204  # Zstandard, LZ4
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


def _declared_bytes(value: bytes) -> int:
    """What compressed buffers unpack to. Each is its length, then a frame, at a multiple of 8."""
    words = np.frombuffer(value, "<u4", len(value) // 8 * 2)
    starts = words[2::2]
    found = ((starts == _FRAME_MAGICS[0]) | (starts == _FRAME_MAGICS[1])).nonzero()[0]
    # Data can look like a frame by chance, but hardly after a length of under a terabyte too.
    return sum(size for size in words.view("<u8")[found].tolist() if size < 2**40)


def _bytes_without_dictionaries(table: pa.Table) -> int:
    return sum(
        len(chunk) * (pc.max(pc.binary_length(chunk.dictionary)).as_py() or 0)
        for index, kind in enumerate(table.schema.types)
        if pa.types.is_dictionary(kind) and _fits(kind, pa.string())
        for chunk in table.column(index).chunks
    )


def _refuse_beyond_limit(size: int) -> None:
    if size > _MAX_UNPACKED_BYTES:
        raise OverflowError(f"it unpacks to {size:,} bytes, and may to {_MAX_UNPACKED_BYTES:,}")


def read(model: type[Event], value: bytes) -> pa.Table:
    """One record's events. Raises OverflowError if it is too large, InputError if malformed."""
    if len(value) > MAX_BYTES:
        raise OverflowError(f"{len(value):,} bytes; an Arrow record may have {MAX_BYTES:,}")
    try:
        _refuse_beyond_limit(_declared_bytes(value))
        table = read_table(value)
        if table.num_rows > MAX_ROWS:
            raise OverflowError(f"{table.num_rows:,} rows; an Arrow record may have {MAX_ROWS:,}")
        # The reader trusts offsets, and a wrong one would send a kernel outside its buffer.
        table.validate(full=True)
        if table.schema.equals(arrow_schema(model)):
            return table
        _refuse_beyond_limit(_bytes_without_dictionaries(table))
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
