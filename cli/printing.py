"""Results on standard output, as JSON Lines or, on a terminal, a table; the rest on stderr."""

import logging
import sys
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from gridwarden.events.dispatch import Assessment
from gridwarden.events.outputs import Alert, DeadLetter, Output, Verdict

if TYPE_CHECKING:
    from rich.console import Console


_HEADINGS: dict[type[Output], dict[str, int]] = {
    Alert: {"Time (UTC)": 19, "State": 7, "Severity": 8, "Kind": 13, "Subject": 12, "Evidence": 0},
    Verdict: {"Time (UTC)": 19, "Subject": 12, "Verdict": 13, "Chance": 6, "Evidence": 0},
    Assessment: {"Time (UTC)": 19, "Command": 10, "Step": 22, "Verdict": 13, "Reasons": 0},
    DeadLetter: {"Topic": 20, "Position": 14, "Reason": 9, "Detail": 0},
}
_STYLES = {"critical": "bold red", "high": "red", "medium": "yellow", "low": "cyan"}
_STYLES |= {"dangerous": "bold red", "risky": "yellow", "safe": "green"}


def inert(text: str) -> str:
    """Text from events must not move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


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
def _table_of(kind: type[Output]) -> "Console":
    """The terminal, with the headings printed before the first row."""
    from rich.console import Console

    console = Console()
    _print_row(console, _HEADINGS[kind], _HEADINGS[kind].values(), "bold")
    return console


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
