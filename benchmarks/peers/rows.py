"""The product's arithmetic over state that a framework keeps, as one row of bytes a meter."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gridwarden.agents.meters.processor import READINGS, TOPOLOGY, MeterProcessor
from gridwarden.agents.meters.tracks import EPISODES
from gridwarden.events.columns import text_buffers
from gridwarden.events.outputs import Alert
from gridwarden.models.bundle import load_pretrained


class RowProcessor(MeterProcessor):
    """Keeps nothing between batches but the registry, as a lookup table."""

    def __init__(self, registry: pa.Table) -> None:
        super().__init__(load_pretrained("meter"))
        self.process({TOPOLOGY: registry})
        state = {name: a for name, a in self._meters.state().items() if not name.startswith("name")}
        self._names = list(state)
        state["episodes"] = np.zeros(len(self._meters), EPISODES)
        # As opaque parts, since NumPy would copy field by field.
        self._row = np.dtype([(name, f"V{array.itemsize}") for name, array in state.items()])
        meters = self._meters.names(np.arange(len(self._meters)))
        self._first_rows = dict(zip(meters, self._joined(state), strict=True))
        self._unregistered = bytes(self._row.itemsize)

    def advance(
        self, meters: Sequence[str], rows: Sequence[bytes | None], readings: pa.Table
    ) -> tuple[list[bytes], list[Alert]]:
        """These distinct meters' rows after their readings, and the alerts."""
        block = b"".join(
            [
                row or self._first_rows.get(meter, self._unregistered)
                for meter, row in zip(meters, rows, strict=True)
            ]
        )
        parts, (starts, text) = np.frombuffer(block, self._row), text_buffers(pa.array(meters))
        names = {"name_starts": starts.astype(np.int64), "names": text.copy()}
        self._meters.restore({name: parts[name].copy() for name in self._names} | names)
        # Place zero stands for a meter without episodes.
        self._episodes.restore(np.concatenate([parts["episodes"][:1], parts["episodes"]]))
        self._meters["watch"]["episodes"] = np.arange(len(meters)) + 1
        alerts = self.process({READINGS: readings}).alerts
        state = {name: self._meters[name] for name in self._names}
        return self._joined(state | {"episodes": self._episodes.state()[1:]}), alerts

    def _joined(self, state: dict[str, np.ndarray]) -> list[bytes]:
        rows = np.empty(len(state["episodes"]), self._row)
        for name, array in state.items():
            rows[name] = array.view(self._row[name])
        return list(rows.view(self._row.str).tolist())
