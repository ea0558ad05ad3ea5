"""Every feature through every interface, at a small size, a usual one and ten times that.

The worker has benchmarks of its own. `papers`, `learning` and `starters` are left out, because they
need public data. `adaptation` takes minutes, and runs only if --only names it.
"""

import argparse
import os
import secrets
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.interfaces import cases
from benchmarks.interfaces.costs import GRIDWARDEN, Case, Cost, outgrows, run
from benchmarks.interfaces.inputs import Files
from benchmarks.interfaces.sites import Deployment, Desk
from benchmarks.meters import Bench

START_UP, KEEPING_UP = "start-up", "keeping up"
_PUBLISHERS = "publish CSV", "publish JSON Lines", "POST JSON"
_ROUNDS, _WORKER_METERS, _WORKER_READINGS = 9, 10_000, 1_000_000
_LEAST_MEGABYTES = 5
_WATCH_IMPORTS = """
import atexit, builtins, sys
asked, load = {}, builtins.__import__
def watched(name, scope=None, *rest, **named):
    if "gridwarden" in (scope or {}).get("__name__", "") and "gridwarden" not in name:
        asked[name] = None
    return load(name, scope, *rest, **named)
builtins.__import__ = watched
atexit.register(lambda: print("import", ", ".join(name for name in asked if sys.modules.get(name))))
from gridwarden.cli.app import main
main()
"""
Measured = tuple[Case, list[Cost]]


def _print(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _headings(*names: str) -> None:
    print()
    _print(*names)
    _print("---", *["--:"] * (len(names) - 1))


def _figures(values: Iterable[float | None], scale: float = 1) -> str:
    scaled = [value * scale for value in values if value is not None]
    return " / ".join(f"{value:,.0f}" if value >= 10 else f"{value:.2g}" for value in scaled)


def _growth(sizes: Sequence[int], values: Sequence[float], need: str, least: float = 0) -> str:
    if len(values) < 3:
        return ""
    ratio = max(values[-1], least) / max(values[-2], least)
    return f"**{ratio:.1f} !**" if outgrows(sizes, values, need, least) else f"{ratio:.1f}"


def _report(case: Case, costs: list[Cost]) -> None:
    seconds, megabytes, latencies, redis_seconds, redis_megabytes = zip(*costs, strict=True)
    _print(
        case.name,
        f"{_figures(case.sizes)} {case.unit}",
        _figures(seconds, 1000),
        _growth(case.sizes, seconds, case.time),
        _figures(map(np.median, latencies), 1000),
        _figures((np.percentile(each, 99) for each in latencies if len(each) > 1), 1000),
        _figures(megabytes),
        _growth(case.sizes, megabytes, case.memory, _LEAST_MEGABYTES),
        _figures(redis_seconds, 1000),
        _figures(redis_megabytes),
    )


def _on_deployments(desk: Desk, chosen: list[Case]) -> Iterator[Measured]:
    by_size = []
    for meters in cases.METERS if chosen else ():
        with ExitStack() as stack:
            live = Deployment(stack, desk, meters)
            by_size.append([case.measure(live, meters) for case in chosen])
    return zip(chosen, map(list, zip(*by_size, strict=True)), strict=True)


def _libraries(command: list[str]) -> str:
    """A statement that imports what the command's own modules ask for, and no more."""
    return run([sys.executable, "-P", "-c", _WATCH_IMPORTS, *command])[1][-1].decode()


def _start_up(desk: Desk) -> None:
    _headings("Least CPU, ms", "Command", "Imports alone", "Ratio", "Target")
    files = Files(desk.folder, cases.READINGS[0], desk.seed)
    replay = [word.format_map(files) for word in cases.SMALL_REPLAY.split()]
    for name, command, imports, target in [
        ("--help, against Typer", ["--help"], "import typer", 5),
        ("A small replay, against its libraries", replay, _libraries(replay), 2),
    ]:
        sides = [*GRIDWARDEN, *command], [sys.executable, "-P", "-c", imports]
        ours, least = np.min([[run(side)[0].seconds for side in sides] for _ in range(_ROUNDS)], 0)
        _print(name, f"{ours * 1000:.0f}", f"{least * 1000:.0f}", f"{ours / least:.2f}", target)


def _keeping_up(desk: Desk, measured: dict[str, Measured]) -> None:
    with ExitStack() as stack:
        bench = Bench(stack, _WORKER_METERS, desk.seed)
        bench.cost("JSON", 10 * _WORKER_METERS)
        worker = bench.cost("JSON", _WORKER_READINGS)[0]
    _headings("CPU for each reading", "Readings at once", "µs", "To a worker's on JSON", "Target")
    _print("A worker", "", f"{worker:.2f}", "", "")
    for case, costs in map(measured.__getitem__, _PUBLISHERS):
        first = 1 if case.name.startswith("POST") else -1
        for size, cost in zip(case.sizes[first:], costs[first:], strict=True):
            each = cost.seconds / size * 1e6
            _print(case.name, f"{size:,}", f"{each:.2f}", f"{each / worker:.2f}", 1)


def main(only: list[str], seed: int) -> None:
    def wanted(name: str) -> bool:
        return not only or any(part.lower() in name.lower() for part in only)

    def among(group: list[Case]) -> list[Case]:
        compared = _PUBLISHERS if wanted(KEEPING_UP) else ()
        return [case for case in group if wanted(case.name) or case.name in compared]

    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"Seed {seed}. Each cell has a figure for each size.")
    print("Growth is over the last tenfold step; `!` marks more than the job needs.")
    with ExitStack() as stack, threadpool_limits(1):
        desk = Desk(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), seed)
        _headings(
            *("What", "Sizes", "CPU, ms", "Growth", "Latency p50, ms", "p99"),
            *("Peak MB", "Growth", "Redis CPU, ms", "Redis MB"),
        )
        measured, extra = {}, cases.ON_REQUEST if only else []
        for case in among(cases.COMMANDS + extra + cases.SENDING + cases.ESTIMATORS):
            measured[case.name] = case, [case.measure(desk, size) for size in case.sizes]
            _report(*measured[case.name])
        for case, costs in _on_deployments(desk, among(cases.LIVE)):
            _report(case, costs)
        if wanted(START_UP):
            _start_up(desk)
        if wanted(KEEPING_UP):
            _keeping_up(desk, measured)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="NAME",
        help=f"rows whose names hold one of these, '{START_UP}' or '{KEEPING_UP}'",
    )
    parser.add_argument("--seed", type=int, default=secrets.randbelow(2**31))
    main(**vars(parser.parse_args()))
