"""The adaptation experiment as tables and as a drawing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gridwarden.models.trees.caution import DANGEROUS, SAFE
from gridwarden.training.learning.dispatch import REAL_COMMANDS, Confusion, Recovery, f1
from gridwarden.training.papers.report import Row, Table

GOAL = 0.9
_STYLES = {
    "Before": ("#222222", "_"),
    "Frozen": ("#D55E00", "x"),
    "Adapting": ("#0072B2", "o"),
    "Real commands alone": ("#56B4E9", "."),
    "With wrong labels": ("#CC79A7", "v"),
    "Retrained": ("#009E73", "s"),
}
_RUNS = {"Real commands alone": "unaided", "With wrong labels": "misled", "Adapting": "adapting"}


def _ends(recovery: Recovery) -> dict[str, Confusion]:
    points = recovery.frozen, recovery.adapting[-1], recovery.unaided[-1], recovery.misled[-1]
    counts = recovery.before, *(point.counts for point in points), recovery.retrained
    return dict(zip(_STYLES, counts, strict=True))


def tables(recoveries: Sequence[Recovery]) -> list[Table]:
    by_change: dict[str, Row] = {}
    for number, each in enumerate(recoveries, 1):
        reached = next((p for p in each.adapting if each.regained(p.counts) >= GOAL), None)
        by_change[str(number)] = {
            "Switched": ", ".join(str(change.device) for change in each.switchings),
            **{name: f1(counts) for name, counts in _ends(each).items()},
            "Regained": f"{each.regained(each.adapting[-1].counts):.0%}",
            f"{GOAL:.0%} after: real, all labels": f"{reached.commands}, {reached.labels:,}"
            if reached
            else "never",
            "Accuracy lost to wrong labels": each.worst_fall,
        }
    tried = sum(each.tried for each in recoveries)
    return [
        Table(
            f"Macro-F1, on {len(recoveries)} costly changes of {tried} drawn", "Change", by_change
        ),
        Table(
            "Over all the changes", "Model", {name: _summary(recoveries, name) for name in _STYLES}
        ),
    ]


def _summary(recoveries: Sequence[Recovery], name: str) -> Row:
    counts = [_ends(each)[name] for each in recoveries]
    # Changes of one grid share the test before them.
    dangerous = np.unique(counts, axis=0).sum(axis=0)[DANGEROUS]
    row: Row = {
        "Mean macro-F1": float(np.mean([f1(each) for each in counts])),
        "Dangerous recall": float(dangerous[DANGEROUS] / max(dangerous.sum(), 1)),
        "Called safe": f"{dangerous[SAFE]} of {dangerous.sum():,}",
    }
    if name not in ("Before", "Frozen"):
        shares = np.array([*map(Recovery.regained, recoveries, counts)])
        row["Mean regained"] = f"{shares.mean():.0%}"
        frozen = np.array([each.frozen.f1 for each in recoveries])
        gains = np.array([f1(each) for each in counts]) - frozen
        best = np.array([f1(each.retrained) for each in recoveries]) - frozen
        row["Of retraining's gain"] = f"{gains.sum() / best.sum():.0%}" if best.sum() > 0 else ""
        row[f"Changes at {GOAL:.0%}"] = f"{(shares >= GOAL).sum()} of {len(shares)}"
    if parts := _seconds(recoveries).get(name):
        row["CPU s"] = f"{sum(parts.values()):.1f}"
    return row


def _seconds(recoveries: Sequence[Recovery]) -> dict[str, dict[str, float]]:
    """The mean for one change."""
    parts = {"Frozen": [], "Adapting": ["simulating", "learning"], "Retrained": ["retraining"]}
    return {
        name: {part: float(np.mean([each.seconds[part] for each in recoveries])) for part in own}
        for name, own in parts.items()
    }


def draw(recoveries: Sequence[Recovery], grid: str, path: Path) -> None:
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    axes = figure.subplot_mosaic("AAABBB;CCCCDD")
    _curves(axes["A"], recoveries, "commands")
    _curves(axes["B"], recoveries, "labels")
    _by_change(axes["C"], recoveries)
    _costs(axes["D"], recoveries)
    for each in axes.values():
        each.spines[["top", "right"]].set_visible(False)
    handles, names = axes["A"].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=len(names), frameon=False)
    title = f"The dispatch model after {len(recoveries)} simulated reconfigurations of {grid}"
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=110)


def _curves(axes: Axes, recoveries: Sequence[Recovery], unit: str) -> None:
    """The mean over the changes, with a faint line for each."""
    x = np.arange(max(getattr(each.adapting[-1], unit) for each in recoveries) + 1)
    means = {name: np.mean([f1(_ends(each)[name]) for each in recoveries]) for name in _STYLES}
    for name in ("Before", "Frozen", "Retrained"):
        axes.axhline(float(means[name]), color=_STYLES[name][0], label=name)
    goal = means["Frozen"] + GOAL * (means["Before"] - means["Frozen"])
    axes.axhline(float(goal), color="grey", linestyle=":", label=f"{GOAL:.0%} of the loss")
    for name, run in _RUNS.items():
        curves, runs = [], [getattr(each, run) for each in recoveries]
        reach = x[: max(getattr(points[-1], unit) for points in runs) + 1]
        for points in runs:
            latest = np.searchsorted([getattr(p, unit) for p in points], reach, "right") - 1
            curves.append(np.array([point.f1 for point in points])[latest])
        if name == "Adapting":
            axes.step(
                reach,
                np.transpose(curves),
                where="post",
                color=_STYLES[name][0],
                alpha=0.18,
                linewidth=1,
            )
        axes.step(
            reach,
            np.mean(curves, axis=0),
            where="post",
            color=_STYLES[name][0],
            linewidth=2.5,
            label=name,
        )
    axes.set(ylabel="Macro-F1 of the serving version", xlim=(0, x[-1]))
    if unit == "commands":
        axes.set(title="By real commands", xlabel="Real commands since the change")
    else:
        axes.axvline(REAL_COMMANDS, color="grey", linewidth=0.8)
        axes.set(
            title="By all labelled commands",
            xlabel=f"Real and simulated commands (grey line: {REAL_COMMANDS})",
        )


def _by_change(axes: Axes, recoveries: Sequence[Recovery]) -> None:
    numbers = np.arange(1, len(recoveries) + 1)
    for name, (colour, marker) in _STYLES.items():
        scores = [f1(_ends(each)[name]) for each in recoveries]
        aside = {"Retrained": 0.15, "With wrong labels": -0.15}.get(name, 0)
        axes.plot(numbers + aside, scores, marker, color=colour, markersize=9)
    title = f"Each change, after {REAL_COMMANDS} real commands"
    axes.set(title=title, xlabel="Change", ylabel="Macro-F1", xticks=numbers)


def _costs(axes: Axes, recoveries: Sequence[Recovery]) -> None:
    for name, parts in _seconds(recoveries).items():
        axes.bar_label(axes.bar(name, 0), ["" if parts else "none"])
        bottom = 0.0
        for part, seconds in parts.items():
            bar = axes.bar(name, seconds, bottom=bottom, color=_STYLES[name][0], edgecolor="white")
            axes.bar_label(bar, [f"{part}\n{seconds:.1f} s"], label_type="center", color="white")
            bottom += seconds
    axes.set(title="CPU time for one change", ylabel="Seconds")
