"""Open a file by what it holds, whatever its name says."""

import bz2
import csv
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import webencodings

from gridwarden.events.errors import InputError
from gridwarden.streams.files.delimited import read_delimited
from gridwarden.streams.files.json_lines import read_json_lines
from gridwarden.streams.files.names import Vocabulary
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.sheet import Sheet, cell_text

_DECOMPRESSORS = {
    rb"\x1f\x8b": gzip.decompress,
    rb"BZh\d1AY": bz2.decompress,
    rb"\xfd7zXZ": lzma.decompress,
    rb"\x28\xb5\x2f\xfd": lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
    rb"\x04\x22\x4d\x18": lambda data: pa.input_stream(pa.py_buffer(data), "lz4").read(),
}
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError)
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_BLOCK = 1 << 16


def open_sheet(path: str | Path, options: FileOptions, vocabulary: Vocabulary | None) -> Sheet:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as file:
            stream, start = file, file.read(_BLOCK)
            if re.match(b"|".join([*_DECOMPRESSORS, _ZIP]), start):
                stream = io.BytesIO(_unpack(start + file.read()))
                start = stream.read(_BLOCK)
            if start.startswith(_PARQUET):
                return _read_parquet(start + stream.read())
            if start.startswith((_ZIP, _OLD_EXCEL)):
                return _read_workbook(start + stream.read(), options, vocabulary)
            data = _as_utf8(start, stream, options.encoding)
    except InputError:
        raise
    except (*_DAMAGE, zipfile.BadZipFile) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error
    if re.match(rb'\s*\[\s*[{\]]|\s*\{\s*\n\s*"', data):
        raise InputError("is one JSON document. Write it as JSON Lines, one object on each line.")
    if re.match(rb'\s*\{|[^\r\n]*[\r\n]+\{ ?"', data):
        return read_json_lines(data)
    return read_delimited(data, vocabulary, plain_numbers=options.decimal != ",")


def _unpack(data: bytes) -> bytes:
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, data):
            return decompress(data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            return data
        if len(names) != 1:
            raise InputError(f"is an archive of {len(names)} files. Unpack it and name one.")
        return archive.read(names[0])


def _as_utf8(start: bytes, rest: BinaryIO, encoding: str | None) -> bytes:
    blocks = chain([start], iter(partial(rest.read, _BLOCK), b""))
    text = io.BytesIO()
    try:
        text.writelines(
            map(str.encode, webencodings.iter_decode(blocks, encoding or "utf-8", "strict")[0])
        )
    except LookupError as error:
        raise InputError(
            f"--encoding {encoding} is not known. Use a name such as gbk or windows-1252."
        ) from error
    except UnicodeDecodeError as error:
        line = (text.getvalue() + error.object[: error.start]).count(b"\n") + 1
        raise InputError(
            f"line {line} is not {error.encoding} text. Name the file's encoding with "
            "--encoding, such as gbk or windows-1252."
        ) from error
    return text.getvalue()


def _read_parquet(data: bytes) -> Sheet:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(pa.py_buffer(data)).read().flatten()
    return Sheet(table, np.arange(1, table.num_rows + 1))


def _read_workbook(data: bytes, options: FileOptions, vocabulary: Vocabulary | None) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        pages = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        sheets = {
            page.name: rows for page in pages if (rows := page.to_python(skip_empty_area=False))
        }
    except CalamineError as error:
        raise InputError(f"cannot be read as a workbook: {error}") from error
    chosen = [name for name in sheets if options.sheet in (None, name)]
    if vocabulary and len(chosen) > 1:
        chosen = [
            name
            for name in chosen
            if any(
                len(vocabulary.recognise(list(map(cell_text, row)))) > 1
                for row in sheets[name][:100]
            )
        ]
    if not sheets:
        raise InputError("is empty.")
    if len(chosen) != 1:
        raise InputError(f"has the worksheets {', '.join(sheets)}. Choose one with --sheet-name.")
    # As text, a worksheet shares the handling of titles, units and blank rows.
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        [re.sub(r"[\r\n]+", " ", cell_text(cell)) for cell in row] for row in sheets[chosen[0]]
    )
    sheet = read_delimited(text.getvalue().encode(), vocabulary, separators="\t")
    sheet.point_is_usual = sheet.typed = True
    if len(sheets) > 1:
        sheet.notes.append(f"Only the worksheet {chosen[0]} was read.")
    return sheet
