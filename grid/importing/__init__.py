"""Read a grid file: power-grid-model JSON, pandapower JSON or a MATPOWER case."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from gridwarden.events.base import describe
from gridwarden.events.dispatch import MOST_NETWORK_LETTERS, GridChange
from gridwarden.events.errors import InputError
from gridwarden.grid.description import Description
from gridwarden.grid.importing.draft import Draft
from gridwarden.grid.network import Network
from gridwarden.grid.state import State

MOST_FILE_BYTES = 512 * 2**20


def read_grid(path: str | Path) -> tuple[Description, list[str]]:
    """The grid, and a report of what was read, assumed and not understood."""
    try:
        with _quietly():
            return _draft(Path(path)).checked()
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)[:500]}") from error
    except Exception as error:
        # The converters meet a damaged file with every kind of exception.
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
        raise InputError(f"{path} cannot be read as a grid ({cause})") from error


def read_state(path: str | Path) -> tuple[State, list[str]]:
    description, report = read_grid(path)
    return State.as_imported(Network(description)), report


def grid_change(
    path: str | Path, grid_id: str, time: datetime | None = None
) -> tuple[GridChange, list[str]]:
    """The event that loads a grid file, and the import's report."""
    description, report = read_grid(path)
    packed = description.pack()
    if len(packed) > MOST_NETWORK_LETTERS:
        raise InputError(
            f"{path} packs into {len(packed):,} bytes, and a record holds "
            f"{MOST_NETWORK_LETTERS:,}. Split the grid, or use `gridwarden assess`."
        )
    try:
        return GridChange(type="grid", grid_id=grid_id, time=time, network=packed), report
    except ValidationError as error:
        raise InputError(describe(error)) from error


def _draft(path: Path) -> Draft:
    if path.stat().st_size > MOST_FILE_BYTES:
        raise InputError(f"a grid file may have {MOST_FILE_BYTES >> 20} MiB")
    if path.suffix.lower() in (".m", ".mat"):
        _need("a MATPOWER case", "pandapower", "matpowercaseframes")
        from gridwarden.grid.importing.from_pandapower import read_matpower

        return read_matpower(path)
    formats = "is not power-grid-model JSON, pandapower JSON or a MATPOWER case (.m, .mat)"
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{formats}: {error}") from error
    if isinstance(document, dict) and document.get("_class") == "pandapowerNet":
        _need("a pandapower network", "pandapower")
        from gridwarden.grid.importing.from_pandapower import read_json

        return read_json(document)
    if isinstance(document, dict) and document.get("type") == "input":
        from gridwarden.grid.importing.from_power_grid_model import convert

        return convert(document)
    raise InputError(formats)


def _need(what: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"reading {what} needs an extra: pip install '.[grids]' in a clone")


@contextmanager
def _quietly() -> Iterator[None]:
    """pandapower's advice to programmers would bury the report."""
    logger = logging.getLogger("pandapower")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
