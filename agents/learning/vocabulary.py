"""The features and categories under which a course keeps its cases, whatever model serves."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gridwarden.models.features import LARGEST_VALUE, Feature

# Beyond these a column holds identifiers, which teach nothing and would fill the memory.
MOST_CATEGORIES = 5_000
_LONGEST_CATEGORY = 128
_UNKNOWN = np.float32("nan").tobytes()


class Vocabulary:
    """It only grows, so a row stays valid. Names and categories match in any case."""

    def __init__(self, features: Iterable[Feature] = ()) -> None:
        self._columns: dict[tuple[str, bool], dict[str, int]] = {}
        self._spellings: dict[tuple[str, bool], list[str]] = {}
        self.extend(features)

    def extend(self, features: Iterable[Feature]) -> None:
        for feature in features:
            key = feature.name.lower(), feature.nominal
            self._columns.setdefault(key, {})
            self._spellings.setdefault(key, [])
            for category in feature.categories or ():
                self._code(key, category, math.inf)

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(
            Feature(name, tuple(spellings) if nominal else None)
            for (name, nominal), spellings in self._spellings.items()
        )

    def encode(self, attributes: Mapping[str, str]) -> bytes:
        given = {name.lower(): text for name, text in attributes.items()}
        row = [
            math.nan
            if (text := given.get(key[0])) is None
            else self._code(key, text, MOST_CATEGORIES)
            if key[1]
            else _number(text)
            for key in self._columns
        ]
        return np.array(row, np.float32).tobytes()

    def matrix(self, rows: Sequence[bytes]) -> np.ndarray:
        width = len(self._columns)
        whole = b"".join([row + _UNKNOWN * (width - len(row) // 4) for row in rows])
        return np.frombuffer(whole, np.float32).reshape(len(rows), width)

    def widened(self, features: Sequence[Feature], matrix: np.ndarray) -> tuple[Feature, ...]:
        """The features, each with the further categories that these rows hold."""
        place = {key: at for at, key in enumerate(self._columns)}
        wider = []
        for feature in features:
            if feature.categories is not None:
                key, known = (feature.name.lower(), True), set(map(str.lower, feature.categories))
                codes = np.unique(matrix[:, place[key]])
                seen = (self._spellings[key][int(code)] for code in codes[~np.isnan(codes)])
                new = (name for name in seen if name.lower() not in known)
                feature = Feature(feature.name, (*feature.categories, *new))
            wider.append(feature)
        return tuple(wider)

    def _code(self, key: tuple[str, bool], text: str, most: float) -> float:
        codes, lower = self._columns[key], text.lower()
        if lower not in codes:
            if len(codes) >= most or (len(text) > _LONGEST_CATEGORY and most < math.inf):
                return math.nan
            codes[lower] = len(codes)
            self._spellings[key].append(text)
        return codes[lower]


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        return math.nan
    return value if abs(value) <= LARGEST_VALUE else math.nan
