"""Simulated files, each written once for each size."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import files, streams
from gridwarden.grid.importing import read_state
from gridwarden.grid.simulation import any_step, operable
from gridwarden.training.dispatch.demo import GRID_FILE, GRID_ID
from gridwarden.training.meters.traffic import Utility

START, STEP = datetime(2027, 1, 1, tzinfo=UTC), timedelta(minutes=15)
_MOST_METERS, _LEAST_STEPS = 10_000, 20
Rows = list[dict[str, Any]]


def _meters(readings: int) -> int:
    return min(_MOST_METERS, readings // _LEAST_STEPS)


def events(stream: str, size: int, seed: int) -> Rows:
    return list(islice(streams.events(stream, seed), size))


def _labelled(stream: str, attribute: str, *classes: str) -> Callable[[int, int], Rows]:
    """With the attributes as columns, and a class that follows loosely from one of them."""

    def rows(size: int, seed: int) -> Rows:
        flat = [event.pop("attributes") | event for event in events(stream, size, seed)]
        noise = np.random.default_rng(seed).lognormal(0, 0.2, size)
        ranks = (noise * [row[attribute] for row in flat]).argsort().argsort() / size
        # Cubed, so that the later classes are rare.
        labels = np.take(classes, (ranks**3 * len(classes)).astype(int)).tolist()
        return [row | {"label": label} for row, label in zip(flat, labels, strict=True)]

    return rows


_causes = _labelled("faults", "customers", "vegetation", "equipment", "storm")


def labels(size: int, seed: int) -> Rows:
    return [
        {"task": "cause", "by": "crew", "event_id": row["fault_id"]}
        | {"time": row["time"], "label": row["label"]}
        for row in _causes(size, seed)
    ]


def _faulty_readings(size: int, seed: int) -> pa.Table:
    utility = Utility(_meters(size), seed, fault_share=0.2)
    return pa.concat_tables(
        utility.readings(START + step * STEP).append_column("label", utility.labels())
        for step in range(size // _meters(size))
    )


def _meter_events(size: int, seed: int) -> Rows:
    """Each meter loses its supply, and has it back."""
    meters = np.random.default_rng(seed).permutation(size // 2)
    return [
        {"meter_id": f"M-{meter}", "time": START + step * STEP, "code": code}
        for step, code in enumerate(("3.26.0.85", "3.26.0.216"))
        for meter in meters
    ]


def _commands(size: int, seed: int) -> Rows:
    state, rng = read_state(GRID_FILE)[0], np.random.default_rng(seed)
    devices = operable(state)
    return [
        {"command_id": f"C-{number}", "grid_id": GRID_ID, "time": START + number * STEP}
        | any_step(state, devices[at], rng).model_dump(exclude={"steps"})
        for number, at in enumerate(rng.integers(len(devices), size=size))
    ]


_TABLES: dict[str, Callable[[int, int], pa.Table | Rows]] = {
    "storm": _faulty_readings,
    "registry": lambda size, seed: Utility(size, seed).registry().drop_columns(["type", "time"]),
    "meter_events": _meter_events,
    "faults": _causes,
    "labels": labels,
    "weather": _labelled("weather", "gust_max_kmh", "0", "1"),
    "equipment": _labelled("equipment", "c2h4", "normal", "thermal", "arcing"),
    "commands": _commands,
}
_FORMS = {"readings": files.CLEAN, "lines": "JSON Lines"}


class Files(dict[str, Path]):
    """For `str.format_map`: `{faults}` is a file of that many faults."""

    def __init__(self, folder: Path, size: int, seed: int) -> None:
        super().__init__(grid=GRID_FILE, size=size, seed=seed)
        self._folder = folder

    def __missing__(self, name: str) -> Path:
        size, seed = self["size"], self["seed"]
        path = self._folder / f"{size}-{name}"
        if path.exists():
            return path
        if name in _FORMS:
            files.write(path, _FORMS[name], _meters(size), size, seed)
        else:
            table = _TABLES[name](size, seed)
            table = pa.Table.from_pylist(table) if isinstance(table, list) else table
            pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
        return path
