"""Alerts and incidents as CSV that a spreadsheet opens safely."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import reduce
from typing import Any

from pydantic import BaseModel

ALERT_COLUMNS = (
    "time",
    "onset",
    "source",
    "kind",
    "state",
    "severity",
    "subject",
    "confidence",
    "evidence.summary",
    "evidence.transformer",
    "evidence.feeder",
    "evidence.region",
    "model.name",
    "model.version",
    "episode",
    "id",
)
INCIDENT_COLUMNS = (
    "onset",
    "cleared",
    "title",
    "source",
    "kind",
    "priority",
    "state",
    "location.level",
    "location.name",
    "location.feeder",
    "location.region",
    "affected",
    "still_affected",
    "cause.label",
    "switching.device",
    "acknowledged_by",
    "shelved_until",
    "id",
)
# Where lists are written with semicolons, a spreadsheet starts a cell after each, quoted or not.
_FORMULA = r"(?:^|(?<=[;\t\r\n]))(?=[ \"]{0,64}[=+\-@＝＋－＠])|^(?=\s)"
_LOSES_DIGITS = r"^(?=(?:0\d+|\d{12,}|\d+[eE]\d+)$)"
_NOT_READ_AS_TEXT = re.compile(f"{_FORMULA}|{_LOSES_DIGITS}")


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if value is None or isinstance(value, int | float):
        return value
    return _NOT_READ_AS_TEXT.sub("'", str(value))


def _part(whole: Any, name: str) -> Any:
    return whole.get(name) if isinstance(whole, Mapping) else getattr(whole, name, None)


def header(columns: Sequence[str]) -> bytes:
    """Excel takes a file without the mark for one in the local code page."""
    names = (name.removeprefix("evidence.").replace(".", "_") for name in columns)
    return f"{','.join(names)}\r\n".encode("utf-8-sig")


def rows(columns: Sequence[str], items: Iterable[BaseModel]) -> bytes:
    text, paths = io.StringIO(), [name.split(".") for name in columns]
    csv.writer(text).writerows(
        [_cell(reduce(_part, path, item)) for path in paths] for item in items
    )
    return text.getvalue().encode()
