"""What the peers share: their arguments, Kafka settings, decoding and batching."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.feather

from benchmarks.peers.rows import RowProcessor
from gridwarden.events.outputs import Alert
from gridwarden.streams.codecs import json_records
from gridwarden.streams.topics import READINGS

KAFKA, PREFIX, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
READINGS_TOPIC, ALERTS_TOPIC = f"{PREFIX}.readings", f"{PREFIX}.alerts.meter"
REGISTRY = pyarrow.feather.read_table(FOLDER / "registry")
JUDGED = np.memmap(FOLDER / "judged", np.int64).view(np.ndarray)
"""How many readings are done, which paces the feed."""

PARTITIONS = 4
SNAPSHOT_SECONDS = 5
BATCH = 10_000
CONSUMER = {
    "max.partition.fetch.bytes": 4 * 2**20,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "socket.nagle.disable": True,
    "log_level": 3,
}
PRODUCER = {"enable.idempotence": True, "linger.ms": 0, "socket.nagle.disable": True}

Message = tuple[bytes, bytes]


def decode(values: Sequence[bytes]) -> pa.Table:
    """The valid readings, by the product's own decoder. A peer makes no dead letters."""
    return json_records.read(READINGS.model, values, READINGS.max_bytes)[0]


def messages(alerts: Iterable[Alert]) -> list[Message]:
    return [(alert.subject.encode(), alert.model_dump_json().encode()) for alert in alerts]


class Cell(Protocol):
    """One meter's place in a framework's keyed state. Quix's `State` is one as it is."""

    def get_bytes(self, key: bytes) -> bytes | None: ...
    def set_bytes(self, key: bytes, value: bytes) -> None: ...


class Batch:
    """Readings that wait to be scored together. Each meter's row is read and written once."""

    def __init__(self) -> None:
        self.readings: list[bytes] = []
        self.cells: dict[str, Cell] = {}
        self._processor = RowProcessor(REGISTRY)

    def judge(self) -> list[Message]:
        if not self.readings:
            return []
        cells = self.cells.values()
        rows, alerts = self._processor.advance(
            list(self.cells), [cell.get_bytes(b"row") for cell in cells], decode(self.readings)
        )
        for cell, row in zip(cells, rows, strict=True):
            cell.set_bytes(b"row", row)
        JUDGED[0] += len(self.readings)
        self.readings, self.cells = [], {}
        return messages(alerts)
