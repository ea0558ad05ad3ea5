"""`gridwarden assess`."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from gridwarden.cli.commands.train import Reading, file_options
from gridwarden.cli.options import grouped

commands = typer.Typer()


@commands.command()
@grouped
def assess(
    reading: Reading,
    *,
    grid: Annotated[
        Path, typer.Argument(help="power-grid-model JSON, pandapower JSON or a MATPOWER case.")
    ],
    commands: Annotated[
        str, typer.Argument(help="A device and an operation on each row; - is standard input.")
    ],
    in_order: Annotated[
        bool, typer.Option("--sheet", help="Judge each on the state that the earlier ones leave.")
    ] = False,
    grid_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Which grid this is, if the commands name several."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="A forest that `train dispatch` wrote.")
    ] = None,
) -> None:
    """Say whether dispatch commands are safe on a grid, and why."""
    from gridwarden.agents.dispatch.assessor import Assessor
    from gridwarden.agents.dispatch.study import as_sheet, each_alone, read_commands
    from gridwarden.agents.jobs import served_bundle
    from gridwarden.cli.printing import show, tell
    from gridwarden.grid.importing import read_state
    from gridwarden.models.bundle import load_bundle
    from gridwarden.streams.settings import load_settings

    settings, now = load_settings(), datetime.now(UTC).replace(microsecond=0)
    bundle = load_bundle(model) if model else served_bundle(settings, "dispatch")
    assessor = Assessor(bundle, settings.dispatch)
    name = (grid_id or grid.stem or "grid")[:100]
    asked, notes = read_commands(commands, file_options(reading), name, now)
    state, report = read_state(grid)
    for line in [*(f"{grid}: {line}" for line in report), *(f"{commands}: {n}" for n in notes)]:
        tell(line)
    counts: Counter[str] = Counter()
    proposals = {}
    for answer in (as_sheet if in_order else each_alone)(assessor, state, asked):
        show([answer])
        counts[answer.verdict] += 1
        if answer.proposed_order:
            order = ", ".join(map(str, answer.proposed_order))
            sheet = "The sheet" if in_order else answer.command_id
            proposals[sheet] = f"{sheet} is {answer.proposed_verdict} in the order {order}."
    for line in [", ".join(f"{n:,} {word}" for word, n in counts.items()), *proposals.values()]:
        tell(line)
