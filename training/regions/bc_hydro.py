"""BC Hydro's public faults and outages, as the events that a replay of its files would give."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from gridwarden.agents.attributes import AttributeColumns
from gridwarden.events.base import Event
from gridwarden.events.columns import to_table
from gridwarden.events.regions import Fault, RegionChange, Weather
from gridwarden.streams.files import FileOptions, read_events
from gridwarden.streams.files.regions import read_regions

TIMEZONE = "America/Vancouver"
TEST_START = np.datetime64("2024-09-01T07:00")
"""Local midnight."""
CREDIT = "BC Hydro's public outage map, November 2020 to August 2024"
_OPTIONS = FileOptions(timezone=TIMEZONE, columns={"municipality": "region"})
_OUTAGES = "regional-outages-bchydro"


@dataclass(frozen=True)
class Recording:
    """One stream's events in order of time, with their true classes and the map."""

    stream: str
    events: pa.Table
    labels: np.ndarray
    changes: list[RegionChange]

    @property
    def batch(self) -> dict[str, pa.Table]:
        return {"regions": to_table(RegionChange, self.changes), self.stream: self.events}

    @property
    def times(self) -> np.ndarray:
        return self.events["time"].to_numpy()


def faults(folder: Path) -> Recording:
    return _read(folder, "fault-causes-bchydro/faults.csv.gz", "faults", Fault, "cause_group")


def outages(folder: Path) -> Recording:
    return _read(folder, f"{_OUTAGES}/panel.csv.gz", "weather", Weather, "outage")


def _read(folder: Path, file: str, stream: str, model: type[Event], label: str) -> Recording:
    events = read_events(folder / file, model, _OPTIONS).table.sort_by("time")
    maps = [folder / _OUTAGES / name for name in ("regions.csv", "adjacency.csv")]
    labels = np.array(AttributeColumns(events["attributes"]).get(label)).astype(str)
    return Recording(stream, events, labels, read_regions(maps, _OPTIONS))
