"""Riverside, a small invented grid, with a shift's worth of telling commands.

A meshed 110 kV network feeds three 20 kV feeders, which two open ties can join.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from gridwarden.events.dispatch import Command, GridChange
from gridwarden.grid.importing import grid_change

__all__ = ["GRID_FILE", "GRID_ID", "STEPS", "events", "grid_change"]

GRID_FILE = Path(__file__).with_name("riverside.json")
GRID_ID = "riverside"

_CLOSE_TIE = {"device": "Dairy-Heath", "operation": "close", "parallel_approved": True}
_OPEN_FEEDER = {"device": "Glebe-Heath", "operation": "open"}
_SCRIPT: list[dict[str, Any]] = [
    {"device": "East transformer", "operation": "tap", "tap": -2},
    {"device": "Elm-Ferry", "operation": "open"},
    {"steps": [_OPEN_FEEDER, _CLOSE_TIE]},
    {"device": "East-Mill", "operation": "open"},
    {"steps": [_CLOSE_TIE, _OPEN_FEEDER]},
    {"type": "device", "device": "Dairy-Heath", "tagged": True},
    {"device": "Quarry disconnector", "operation": "open", "cuts_load_mw": 0.3},
    {"type": "device", "device": "Dairy-Heath", "tagged": False},
]
STEPS = len(_SCRIPT)


@cache
def _loading() -> GridChange:
    return grid_change(GRID_FILE, GRID_ID)[0]


def events(time: datetime, step: int) -> Iterator[GridChange | Command]:
    """What happens at `time`, the demo's step of this number from 0. Changes come first.

    The script repeats, and each round's commands replace those of the last.
    """
    if step == 0:
        yield _loading().model_copy(update={"time": time})
    line = step % len(_SCRIPT)
    fields = _SCRIPT[line] | {"grid_id": GRID_ID, "time": time}
    if "type" in fields:
        yield GridChange.model_validate(fields)
    else:
        yield GridChange(type="power", grid_id=GRID_ID, time=time)
        name = f"{'S' if 'steps' in fields else 'C'}-{line + 1}"
        yield Command.model_validate(fields | {"command_id": name})
