"""Meters' own events, which open and clear the same episodes as their readings."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from gridwarden.agents.meters.kinds import NORMAL, OVERVOLTAGE, SUPPLY_LOSS, UNDERVOLTAGE, UNKNOWN
from gridwarden.events.columns import contiguous
from gridwarden.events.meter_events import STANDARD_CODES

ANNOUNCEMENT = np.dtype([("kind", "u1"), ("ends", "?"), ("phases", "u1")])
"""`kind` is NORMAL for a code that is ignored, and UNKNOWN for one that has no meaning."""
_PHASES = {"": 7, "_a": 1, "_b": 2, "_c": 4}
_MEANINGS = {
    None: (UNKNOWN, False, 0),
    "ignored": (NORMAL, False, 0),
    "last_gasp": (SUPPLY_LOSS, False, 7),
    "restored": (SUPPLY_LOSS, True, 7),
    **{
        name + end + phase: (kind, bool(end), bits)
        for name, kind in (("sag", UNDERVOLTAGE), ("swell", OVERVOLTAGE))
        for end in ("", "_end")
        for phase, bits in _PHASES.items()
    },
}


class Codes:
    """The user's exact codes come first, then the standard ones, then the user's patterns."""

    def __init__(self, own: Mapping[str, str]) -> None:
        self._exact = STANDARD_CODES | dict(own)
        self._patterns = [(code, meaning) for code, meaning in own.items() if "*" in code]

    def meaning(self, code: str) -> str | None:
        code = code.strip()
        matches = (meaning for pattern, meaning in self._patterns if fnmatchcase(code, pattern))
        return self._exact.get(code) or self._exact.get(code.lower()) or next(matches, None)

    def read(self, codes: pa.ChunkedArray) -> np.ndarray:
        distinct = contiguous(codes).dictionary_encode()
        meanings = [_MEANINGS[self.meaning(code)] for code in distinct.dictionary.to_pylist()]
        return np.array(meanings, ANNOUNCEMENT)[distinct.indices.to_numpy()]
