"""Open a file by what it holds, whatever its name says, and give its cells piece by piece."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import webencodings

from gridwarden.events.errors import InputError
from gridwarden.streams.files.conventions import Conventions
from gridwarden.streams.files.delimited import read_delimited
from gridwarden.streams.files.json_lines import read_json_lines
from gridwarden.streams.files.names import Vocabulary
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.sheet import Sheet, cell_text

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": partial(pa.CompressedInputStream, compression="zstd"),
    rb"\x04\x22\x4d\x18": partial(pa.CompressedInputStream, compression="lz4"),
}
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError)
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_BLOCK, _SAMPLE = 1 << 17, 1 << 20
_BYTES_IN_A_ROW = 64
_ENCODINGS = {"ascii": "utf-8", "utf-8": "utf-8", "utf-8-sig": "utf-8", "utf-16": "utf-16"}
_ENCODINGS |= {"utf-16-le": "utf-16le", "utf-16-be": "utf-16be"}
_ENCODINGS |= {"gb18030": "GBK", "cp1252": "windows-1252"}
"""WHATWG's labels by chardet's names."""
_FIGURES = rb"[-\d.,:;/ \t\r\n]{4,}"


class Source:
    """A file that can be read again. What comes through a pipe is first copied to disk."""

    def __init__(self, path: str | Path, options: FileOptions, stack: ExitStack) -> None:
        self._options, self._stack = options, stack
        with _damage():
            if str(path) == "-":
                self._file = self._copied(sys.stdin.buffer)
            else:
                file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
                self._file = file if file.seekable() else self._copied(file)
        self.size = os.fstat(self._file.fileno()).st_size

    def position(self) -> int:
        return os.lseek(self._file.fileno(), 0, os.SEEK_CUR)

    def sheets(
        self, vocabulary: Vocabulary | None, conventions: Conventions, piece_bytes: int
    ) -> Iterator[Sheet]:
        """From the start, and at least one."""
        with _damage(), open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            pieces = self._pieces(file, vocabulary, conventions, piece_bytes)
            for conventions.piece, sheet in enumerate(pieces):
                sheet.conventions = conventions
                yield sheet

    def _pieces(
        self, file: Any, vocabulary: Vocabulary | None, conventions: Conventions, size: int
    ) -> Iterator[Sheet]:
        stream = _unpacked(file)
        start = stream.read(_SAMPLE)
        if start.startswith(_PARQUET):
            yield from _read_parquet(file if stream is file else self._copied(stream, start), size)
        elif start.startswith((_ZIP, _OLD_EXCEL)):
            yield from _read_workbook(start + stream.read(), self._options, vocabulary, size)
        else:
            yield from _read_text(start, stream, self._options, vocabulary, conventions, size)

    def _copied(self, stream: IO[bytes], start: bytes = b"") -> IO[bytes]:
        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.write(start)
        shutil.copyfileobj(stream, copy)
        copy.flush()
        return copy


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, zipfile.BadZipFile) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _unpacked(file: io.BufferedReader) -> Any:
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, file.peek()):
            return decompress(file)
    if not file.peek().startswith(_ZIP):
        return file
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        file.seek(0)
        return file
    if len(names) != 1:
        raise InputError(f"is an archive of {len(names)} files. Unpack it and name one.")
    return archive.open(names[0])


def _read_text(
    start: bytes,
    rest: IO[bytes],
    options: FileOptions,
    vocabulary: Vocabulary | None,
    conventions: Conventions,
    size: int,
) -> Iterator[Sheet]:
    # Among a megabyte of figures and repeats, a few words would count for nothing.
    words = b" ".join(dict.fromkeys(re.split(_FIGURES, start)))
    found = chardet.detect(
        words, max_bytes=_SAMPLE, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = options.encoding or _ENCODINGS.get(found["encoding"] or "", "utf-8")
    blocks = _as_utf8(chain([start], iter(partial(rest.read, _BLOCK), b"")), encoding)
    head = next(blocks, b"")
    if re.match(rb'\s*\[\s*[{\]]|\s*\{\s*\n\s*"', head):
        raise InputError("is one JSON document. Write it as JSON Lines, one object on each line.")
    if re.match(rb'\s*\{|[^\r\n]*[\r\n]+\{ ?"', head):
        sheets = read_json_lines(chain([head], blocks), size, conventions.keys)
    else:
        plain = conventions, options.decimal
        sheets = read_delimited(chain([head], blocks), size, vocabulary, plain=plain)
    for sheet in sheets:
        if not (options.encoding or encoding.startswith("utf")):
            sheet.notes.append(f"The text was read as {encoding}; --encoding changes that.")
            sheet.code_page_is_unknown = encoding == "windows-1252"
        yield sheet


def _as_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    line = 1
    try:
        for text in webencodings.iter_decode(blocks, encoding, "strict")[0]:
            yield (block := text.encode())
            line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    except LookupError as error:
        raise InputError(
            f"--encoding {encoding} is not known. Use a name such as gbk or windows-1252."
        ) from error
    except UnicodeDecodeError as error:
        line += error.object[: error.start].count(b"\n")
        raise InputError(
            f"line {line} is not {error.encoding} text. Name the file's encoding with "
            "--encoding, such as windows-1252 or gbk."
        ) from error


def _read_parquet(file: IO[bytes], size: int) -> Iterator[Sheet]:
    from pyarrow.parquet import ParquetFile

    parquet, line = ParquetFile(file, buffer_size=_BLOCK, pre_buffer=False), 1
    rows = max(min(size // _BYTES_IN_A_ROW, parquet.metadata.num_rows), 1)
    for batch in parquet.iter_batches(rows, use_threads=False):
        yield Sheet(pa.table(batch).flatten(), np.arange(line, line + len(batch)))
        line += len(batch)
    if line == 1:
        yield Sheet(parquet.schema_arrow.empty_table().flatten(), np.arange(0))


def _read_workbook(
    data: bytes, options: FileOptions, vocabulary: Vocabulary | None, size: int
) -> Iterator[Sheet]:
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
    for sheet in read_delimited(iter([text.getvalue().encode()]), size, vocabulary, "\t"):
        sheet.point_is_usual = sheet.typed = True
        if len(sheets) > 1:
            sheet.notes.append(f"Only the worksheet {chosen[0]} was read.")
        yield sheet
