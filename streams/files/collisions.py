"""Notice when a column that was not recognised is what tells readings apart."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.streams.files.names import IGNORE
from gridwarden.streams.files.phases import PHASE
from gridwarden.streams.files.registers import REGISTER
from gridwarden.streams.files.sheet import Sheet, as_text, matches
from gridwarden.streams.files.sorting import PLACE

_KEYS = "time", "meter_id", REGISTER, PHASE
_WATCHED, _MOST_LOOKS, _FEWEST_COLLISIONS = 500, 5000, 3


class Collisions:
    """Watches a file's first readings for others of the same meter and time, with other values.

    A few are conflicts. If most have them, the file has several meters under a column of unknown
    name, or its hours apart from its dates, and would be replayed as nonsense.
    """

    def __init__(self) -> None:
        self._firsts: dict[tuple[Any, ...], tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._telling: Counter[str] = Counter()
        self._spellings: dict[str, set[Any]] = {}
        self._quantities: set[str] = set()
        self._looks = 0

    def watch(
        self, sheet: Sheet, table: pa.Table, usable: np.ndarray, unused: Mapping[int, str]
    ) -> None:
        """`table` has the sheet's rows, and `unused` the columns that it lacks."""
        keys = [name for name in _KEYS if name in table.column_names]
        rows = np.flatnonzero(usable)
        while len(rows) and self._looks < _MOST_LOOKS:
            if len(self._firsts) == _WATCHED:
                for at, name in enumerate(keys[:2]):
                    watched = pa.array({key[at] for key in self._firsts}, table[name].type)
                    rows = rows[np.asarray(pc.is_in(table[name].take(rows), watched))]
            self._look(sheet, table.take(rows[:_WATCHED]), rows[:_WATCHED], keys, unused)
            rows = rows[_WATCHED:]
        sheet.conventions.doubt("collisions", self._complaint())

    def _look(
        self,
        sheet: Sheet,
        table: pa.Table,
        rows: np.ndarray,
        keys: list[str],
        unused: Mapping[int, str],
    ) -> None:
        cells = {name: as_text(sheet.table.column(at).take(rows)) for at, name in unused.items()}
        self._quantities |= {
            n for n, text in cells.items() if matches(text, r"^-?\d*[.,]\d+$").any()
        }
        others = pa.table(cells).to_pylist() if len(rows) else []
        for row, other in zip(table.drop_columns(PLACE).to_pylist(), others, strict=True):
            key = tuple(map(row.pop, keys))
            values = tuple(map(repr, row.values()))
            if len(self._firsts) < _WATCHED:
                self._firsts.setdefault(key, (values, other))
            first_values, first = self._firsts.get(key, (values, other))
            for name, cell in other.items():
                self._spellings.setdefault(name, set()).add(cell)
                self._telling[name] += values != first_values and cell != first.get(name)
        self._looks += len(rows)

    def _complaint(self) -> str | None:
        least = max(_FEWEST_COLLISIONS, len(self._firsts) // 2)
        names = [n for n, count in self._telling.items() if count >= least]
        names = [name for name in names if name not in self._quantities]
        if not names:
            return None
        # A column that numbers the rows tells them apart too, but has more different cells.
        name = min(names, key=lambda name: len(self._spellings[name]))
        return (
            f"has many rows of one meter and time that differ under {name!r}. Say what that "
            f'column holds, as in --map "{name}=meter_id", "{name}=time" or "{name}={IGNORE}".'
        )
