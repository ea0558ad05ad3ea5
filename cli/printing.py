"""Results on standard output, as JSON Lines or, on a terminal, a table; the rest on stderr."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from gridwarden.events.differences import Difference
from gridwarden.events.dispatch import Assessment
from gridwarden.events.incidents import Incident
from gridwarden.events.outputs import Alert, DeadLetter, Output, Verdict
from gridwarden.streams.logs import inert

if TYPE_CHECKING:
    from rich.console import Console


_HEADINGS: dict[type[Output], dict[str, int]] = {
    Alert: {"Time (UTC)": 19, "State": 7, "Severity": 8, "Kind": 13, "Subject": 12, "Evidence": 0},
    Verdict: {"Time (UTC)": 19, "Subject": 12, "Verdict": 13, "Chance": 6, "Evidence": 0},
    Assessment: {"Time (UTC)": 19, "Command": 10, "Step": 22, "Verdict": 13, "Reasons": 0},
    Incident: {"Time (UTC)": 19, "State": 7, "Priority": 8, "Affected": 8, "Incident": 0},
    Difference: {"Time (UTC)": 19, "Change": 8, "State": 7, "Kind": 13, "Subject": 12, "Detail": 0},
    DeadLetter: {"Topic": 20, "Position": 14, "Reason": 9, "Detail": 0},
}
_STYLES = {"critical": "bold red", "high": "red", "medium": "yellow", "low": "cyan"}
_STYLES |= {"dangerous": "bold red", "risky": "yellow", "safe": "green"}
_STYLES |= {"appeared": "yellow", "vanished": "cyan", "moved": ""}


def tell(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def log_to_stderr(layout: str = "%(message)s", level: str = "info") -> None:
    logging.basicConfig(format=layout)
    logging.getLogger("gridwarden").setLevel(level.upper())


def _cells(result: Any) -> tuple[list[str], str]:
    if isinstance(result, DeadLetter):
        position = [result.partition, result.offset, *([] if result.row is None else [result.row])]
        return [result.topic, ":".join(map(str, position)), result.reason, result.detail], ""
    time = f"{result.time:%Y-%m-%d %H:%M:%S}"
    if isinstance(result, Difference):
        cells = [time, result.change, result.state, result.kind, result.subject, result.summary]
        return cells, _STYLES[result.change]
    if isinstance(result, Incident):
        state = "active" if result.active else "merged" if result.merged_into else "over"
        cells = [time, state, result.priority, f"{result.affected:,}", result.title]
        return cells, _STYLES[result.priority] if result.active else "green"
    if isinstance(result, Assessment):
        asked = f"{result.operation} {result.device}" if result.device else "sheet"
        cells = [time, result.command_id, asked, result.verdict, " ".join(result.reasons)]
        return cells, _STYLES.get(result.verdict, "")
    summary = str(result.evidence.get("summary", ""))
    if isinstance(result, Verdict):
        chance = result.probabilities.get(result.label)
        shown = "" if chance is None else f"{chance:.0%}"
        return [time, result.subject, result.label, shown, summary], ""
    style = "green" if result.state == "cleared" else _STYLES[result.severity]
    return [time, result.state, result.severity, result.kind, result.subject, summary], style


def _print_row(console: "Console", cells: Iterable[str], widths: Iterable[int], style: str) -> None:
    line = "  ".join(inert(cell).ljust(width) for cell, width in zip(cells, widths, strict=True))
    console.print(line, style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)


@cache
def _terminal() -> "Console":
    from rich.console import Console

    return Console()


@cache
def _table_of(kind: type[Output]) -> "Console":
    """The terminal, with the headings printed before the first row."""
    _print_row(_terminal(), _HEADINGS[kind], _HEADINGS[kind].values(), "bold")
    return _terminal()


Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is."""


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar below all else that is printed, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda doing, share: None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=_terminal() if sys.stdout.isatty() else Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task = bar.add_task("Starting", total=1)

    def update(doing: str, share: float) -> None:
        if share < bar.tasks[task].completed:
            bar.reset(task)
        bar.update(task, description=inert(doing), completed=share)

    with bar:
        yield update


def show(results: Iterable[Output]) -> None:
    on_terminal = sys.stdout.isatty()
    for result in results:
        if on_terminal:
            cells, style = _cells(result)
            _print_row(_table_of(type(result)), cells, _HEADINGS[type(result)].values(), style)
        else:
            sys.stdout.buffer.write(result.model_dump_json().encode() + b"\n")
    sys.stdout.flush()


def show_live(results: Iterable[Output]) -> None:
    """Flush each result, since the next may be hours away."""
    for result in results:
        show([result])
