"""The one reader of users' files: CSV, TSV, JSON Lines, Parquet and xlsx."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gridwarden.streams.files.options import FileOptions

if TYPE_CHECKING:
    from gridwarden.streams.files.reader import EventFile, read_events, read_table

__all__ = ["EventFile", "FileOptions", "read_events", "read_table"]


def __getattr__(name: str) -> Any:
    # Commands need FileOptions at start-up, long before they need pyarrow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.reader"), name)
