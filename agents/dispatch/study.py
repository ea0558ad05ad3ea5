"""A file of commands, judged at once against a grid as its own file gives it."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError, create_model

from gridwarden.agents.dispatch.assessor import Assessor, flaw_of, steps_of
from gridwarden.events.base import Identifier, Time, describe
from gridwarden.events.columns import to_dicts
from gridwarden.events.dispatch import Assessment, Command, Step
from gridwarden.events.errors import InputError
from gridwarden.grid.sheets import UNKNOWN_STATE, check_in_order, sweep_in_order, unanswerable
from gridwarden.grid.state import State
from gridwarden.streams.files import FileOptions, read_events

_Row = create_model(
    "Row",
    __base__=Step,
    command_id=(Identifier | None, None),
    grid_id=(Identifier | None, None),
    time=(Time | None, None),
    steps=(str | None, None),
)


class Asked(NamedTuple):
    command: Command
    flaw: str | None
    """Why it cannot be judged on any state."""


def read_commands(
    path: str, options: FileOptions, grid_name: str, now: datetime
) -> tuple[list[Asked], list[str]]:
    """Every row in the file's order, even an unreadable one, and what was assumed."""
    file = read_events(path, _Row, options)
    rows = dict(zip(file.lines.tolist(), to_dicts(file.table), strict=True))
    if not any({"device", "operation"} <= row.keys() or "steps" in row for row in rows.values()):
        cause = "".join(f" Line {bad.position}: {bad.detail}." for bad in file.rejections[:1])
        raise InputError(
            f"{path} has no row with a device and an operation.{cause} "
            "Name their columns with --map COLUMN=device and --map COLUMN=operation."
        )
    grids = Counter(row["grid_id"] for row in rows.values() if "grid_id" in row)
    if len(grids) > 1 and grid_name not in grids:
        names = ", ".join(islice(grids, 5))
        raise InputError(f"{path} is for several grids ({names}); choose one with --grid-id")
    grid_id = next(iter(grids)) if len(grids) == 1 else grid_name
    flaws = {bad.position: bad.detail for bad in file.rejections}
    asked = []
    for line in sorted({*rows, *flaws}):
        row, flaw = rows.get(line, {}), flaws.get(line)
        known = {"command_id": f"{Path(path).name[-100:]}:{line}", "grid_id": grid_id, "time": now}
        known |= {name: row[name] for name in known if name in row}
        command = Command.model_validate(known)
        try:
            steps = json.loads(row.get("steps", "null"))
            command = Command.model_validate(row | known | {"steps": steps})
        except (ValueError, RecursionError) as error:
            flaw = describe(error) if isinstance(error, ValidationError) else f"steps: {error}"
        if command.grid_id != grid_id:
            flaw = f"it is for the grid {command.grid_id!r}, not {grid_id!r}"
        asked.append(Asked(command, f"line {line}: {flaw}" if flaw else flaw_of(command)))
    return asked, file.notes


def each_alone(assessor: Assessor, state: State, asked: list[Asked]) -> Iterator[Assessment]:
    for one in asked:
        yield from as_sheet(assessor, state, [one])


def as_sheet(assessor: Assessor, state: State, asked: list[Asked]) -> Iterator[Assessment]:
    """One answer for each command. A better order, if any, is the whole sheet's."""
    steps = [step for each in asked for step in ([Step()] if each.flaw else steps_of(each.command))]
    checked = check_in_order(state, steps, assessor.limits)
    swept, first = sweep_in_order(checked, assessor.limits), 0
    for command, flaw in asked:
        part = slice(first, first + (1 if flaw else len(steps_of(command))))
        own, first = checked[part], part.stop
        if flaw and own != [UNKNOWN_STATE]:
            own = [unanswerable("impossible", flaw)]
        draft = assessor.draft(command, own, command.time, version=1)
        yield draft.assessment(swept._replace(findings=swept.findings[part]))
