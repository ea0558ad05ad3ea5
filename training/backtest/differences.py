"""Which alerts appear, vanish or move."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

from gridwarden.events.differences import Change, Difference
from gridwarden.events.outputs import Alert
from gridwarden.training.backtest.ledger import Episode

Pair = tuple[Episode | None, Episode | None]
# Confidence, evidence and version differ between any two models, and move nothing.
_COMPARED = ("kind", "severity", "onset", "time")


def paired(baseline: Sequence[Episode], candidate: Sequence[Episode]) -> list[Pair]:
    """Match one subject's episodes, which are in order of onset, on ever weaker grounds.

    Only a meter has one trouble at a time, so elsewhere another kind needs the same onset.
    """
    grounds: list[Callable[[Episode], Hashable]] = [
        lambda episode: episode.id,
        lambda episode: episode.kind,
        lambda episode: episode.onset,
        lambda episode: episode.source == "meter" or (episode.side, episode.id),
    ]
    pairs: list[Pair] = []
    for key in grounds:
        groups: dict[Hashable, tuple[list[Episode], list[Episode]]] = defaultdict(lambda: ([], []))
        for side, episodes in enumerate((baseline, candidate)):
            for episode in episodes:
                groups[key(episode)][side].append(episode)
        found = [pair for group in groups.values() for pair in _overlapping(*group)]
        taken = {episode for pair in found for episode in pair}
        baseline = [episode for episode in baseline if episode not in taken]
        candidate = [episode for episode in candidate if episode not in taken]
        pairs += found
    return [*pairs, *((each, None) for each in baseline), *((None, each) for each in candidate)]


def _overlapping(one: list[Episode], other: list[Episode]) -> Iterator[tuple[Episode, Episode]]:
    i = j = 0
    while i < len(one) and j < len(other):
        if one[i].onset < other[j].onset >= one[i].cleared:
            i += 1
        elif other[j].onset < one[i].onset >= other[j].cleared:
            j += 1
        else:
            yield one[i], other[j]
            i, j = i + 1, j + 1


def between(baseline: Sequence[Alert], candidate: Sequence[Alert]) -> Iterator[Difference]:
    """The differences in two matched episodes' alerts."""
    steps = (
        zip_longest(*([a for a in alerts if a.state == state] for alerts in (baseline, candidate)))
        for state in ("raised", "updated", "cleared")
    )
    for old, new in chain.from_iterable(steps):
        alert = new or old
        change: Change = "appeared" if new else "vanished"
        moved, summary = [], str(alert.evidence.get("summary", ""))
        if old and new:
            moved = [name for name in _COMPARED if getattr(old, name) != getattr(new, name)]
            if not moved:
                continue
            change = "moved"
            summary = "; ".join(_move(n, getattr(old, n), getattr(new, n)) for n in moved)
        yield Difference(
            **{
                name: getattr(alert, name)
                for name in ("source", "subject", "kind", "state", "time")
            },
            change=change,
            moved=moved,
            summary=summary,
            baseline=old,
            candidate=new,
        )


def _move(name: str, old: Any, new: Any) -> str:
    if isinstance(old, str):
        return f"{name} was {old}"
    return f"{name} {abs(new - old)} {'later' if new > old else 'earlier'}"
