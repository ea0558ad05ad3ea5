"""The files that a command was given, as one table for each stream, in order of time."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.cli.options import Inputs
from gridwarden.cli.printing import tell
from gridwarden.events.columns import Rejection, check_rows
from gridwarden.events.errors import InputError
from gridwarden.streams.codecs.arrow_records import conform
from gridwarden.streams.files import FileOptions, read_events
from gridwarden.streams.topics import READINGS, STREAMS, TOPOLOGY, Stream


@dataclass
class Loaded:
    table: pa.Table
    paths: list[str]
    places: np.ndarray
    """For each row, its file's position in `paths` and its line."""
    rejected: int = 0

    def reject(self, rejections: Iterable[Rejection]) -> None:
        """Report rows of `table` that turned out unusable."""
        for rejection in rejections:
            file, line = self.places[rejection.position]
            self.reject_line(self.paths[file], rejection._replace(position=line))

    def reject_line(self, path: str, rejection: Rejection) -> None:
        self.rejected += 1
        tell(f"{path}, line {rejection.position}: {rejection.reason}: {rejection.detail}")


def load(inputs: Inputs) -> dict[str, Loaded]:
    """Topology comes first. Notes and rejected rows go to standard error."""
    given = {stream: getattr(inputs, name) for name, stream in STREAMS.items()}
    if not any(given.values()):
        raise InputError(f"name a file with {' or '.join(f'--{name}' for name in STREAMS)}")
    options = file_options(inputs)
    loaded = {
        stream.name: _load(stream, paths, options) for stream, paths in given.items() if paths
    }
    return {name: loaded[name] for name in STREAMS if name in loaded}


def tables(loaded: dict[str, Loaded], inputs: Inputs) -> dict[str, pa.Table]:
    """The events to process, with the registrations that the options ask for."""
    events = {name: each.table for name, each in loaded.items()}
    if inputs.nominal_voltage is None and inputs.wiring is None:
        return events
    if READINGS.name not in events:
        raise InputError("--nominal-voltage and --wiring describe the meters of --readings")
    meters = events[READINGS.name]["meter_id"].unique()
    asked = {"nominal_voltage": inputs.nominal_voltage, "wiring": inputs.wiring}
    columns = {name: pa.repeat(value, len(meters)) for name, value in asked.items()}
    changes = conform(TOPOLOGY.model, pa.table(columns | {"meter_id": meters}))
    for _, _, detail in check_rows(TOPOLOGY.model, changes[:1]):
        raise InputError(f"invalid option {detail}")
    # A topology file is the more specific, so it comes after and wins.
    topology = pa.concat_tables([changes, events.pop(TOPOLOGY.name, changes[:0])])
    return {TOPOLOGY.name: topology} | events


def file_options(inputs: Inputs) -> FileOptions:
    pairs = [text.rpartition("=") for text in inputs.columns or []]
    for column, sign, field in pairs:
        if not (column and field):
            raise InputError(f"--map takes COLUMN=FIELD, not {column + sign + field!r}")
    same = {field.name: getattr(inputs, field.name) for field in fields(FileOptions)}
    same["columns"] = {column: field for column, _, field in pairs}
    return FileOptions(**same)


def _load(stream: Stream, paths: list[str], options: FileOptions) -> Loaded:
    files = [read_events(path, stream.model, options) for path in paths]
    table = pa.concat_tables(file.table for file in files)
    places = np.concatenate(
        [np.stack(np.broadcast_arrays(i, file.lines), axis=1) for i, file in enumerate(files)]
    )
    order = pc.array_sort_indices(table["time"].cast(pa.int64()).fill_null(0))
    loaded = Loaded(table.take(order), paths, places[order.to_numpy()])
    for path, file in zip(paths, files, strict=True):
        for note in file.notes:
            tell(f"{path}: {note}")
        for rejection in file.rejections:
            loaded.reject_line(path, rejection)
        if not file.table.num_rows:
            raise InputError(f"{path} has no usable {stream.name}")
    return loaded
