"""Ids, names and keywords, which are kept as text."""

from typing import Any, Literal, get_args, get_origin

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import Rejection
from gridwarden.streams.files.sheet import Sheet, as_text, bytes_of, check_letters, matches, quoted

_FORMULA = r'^="(.*)"$'
_ROUNDED = r"^[1-9]([.,]\d{1,5})?E\+\d\d$"


def read_text(sheet: Sheet, index: int, annotation: Any) -> tuple[pa.ChunkedArray, list[Rejection]]:
    """A field's cells, without what a spreadsheet has put around them."""
    check_letters(sheet, index)
    text = as_text(sheet.table.column(index))
    letters = bytes_of(text)
    if (letters == ord("=")).any():
        text = pc.replace_substring_regex(text, _FORMULA, r"\1")
    if keywords := pa.array(_keywords(annotation), pa.string()):
        text = pc.coalesce(keywords.take(pc.index_in(_loose(text), _loose(keywords))), text)
    rounded = (
        np.flatnonzero(matches(text, _ROUNDED)).tolist() if (letters == ord("+")).any() else []
    )
    name, why = sheet.table.column_names[index], "has been rounded by a spreadsheet"
    return text, [Rejection(at, "malformed", f"{name}: {quoted(text, at)} {why}") for at in rounded]


def _keywords(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for part in get_args(annotation) for word in _keywords(part)]


def _loose(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.replace_substring_regex(pc.utf8_lower(text), "[- ]", "_")
