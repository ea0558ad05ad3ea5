"""Events' free attributes as columns, and a bundle's inputs drawn from them by name."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import contiguous
from gridwarden.events.errors import InputError
from gridwarden.events.learning import Task
from gridwarden.events.outputs import ModelVersion
from gridwarden.models.bundle import Bundle
from gridwarden.models.features import LARGEST_VALUE, Feature

Column: TypeAlias = np.ndarray | pa.Array
"""Numbers with NaN for unknown, or text with nulls."""
Lookup = Callable[[str], Column | None]
"""Finds a column by its name in lower case."""

_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"
_BETWEEN_PAIRS, _WITHIN_PAIR = "\x1e", "\x1f"
_REASONS = 4


class AttributeColumns:
    """A column of maps, read by name in any case."""

    def __init__(self, maps: pa.Array | pa.ChunkedArray) -> None:
        entries = contiguous(maps).cast(pa.list_(maps.type.field(0)))
        names, values = entries.flatten().flatten()
        names = pc.utf8_lower(names).dictionary_encode()
        self._names = {name: code for code, name in enumerate(names.dictionary.to_pylist())}
        self._codes, self._values = np.asarray(names.indices), values
        sizes = np.asarray(pc.list_value_length(entries).fill_null(0))
        self._count, self._rows = len(sizes), np.repeat(np.arange(len(sizes)), sizes)

    @property
    def names(self) -> list[str]:
        return list(self._names)

    def get(self, name: str) -> pa.Array | None:
        if name not in self._names:
            return None
        found, entry = np.flatnonzero(self._codes == self._names[name]), np.full(self._count, -1)
        entry[self._rows[found]] = found
        return self._values.take(pa.array(entry, mask=entry < 0))

    @cached_property
    def packed(self) -> list[str]:
        """Each row's attributes as one text, whatever their order. `unpack` reads it."""
        names = np.array(self.names, dtype=object)
        order = np.lexsort((names.argsort().argsort()[self._codes], self._rows))
        keys = pa.array(names, pa.string()).take(self._codes[order])
        pairs = pc.binary_join_element_wise(keys, self._values.take(order), _WITHIN_PAIR)
        offsets = np.searchsorted(self._rows, np.arange(self._count + 1)).astype(np.int32)
        rows = pa.ListArray.from_arrays(offsets, pairs.fill_null(""))
        return pc.binary_join(rows, _BETWEEN_PAIRS).to_pylist()


def unpack(packed: str) -> dict[str, str]:
    pairs = (pair.partition(_WITHIN_PAIR) for pair in packed.split(_BETWEEN_PAIRS))
    return {name: value for name, _, value in pairs if name}


def digest(text: str) -> int:
    return zlib.crc32(text.encode())


def numbers(column: Column | None, count: int) -> np.ndarray:
    """What is not a number that a model can take is unknown."""
    if column is None:
        return np.full(count, np.nan)
    if isinstance(column, np.ndarray):
        values = column
    else:
        readable = pc.if_else(pc.match_substring_regex(column, _NUMBER), column, None)
        values = readable.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.abs(values) <= LARGEST_VALUE, values, np.nan)


def texts(column: Column | None, count: int) -> pa.Array:
    if column is None:
        return pa.nulls(count, pa.string())
    return pa.array(column, from_pandas=True).cast(pa.string())


def plain(column: Column) -> list[Any]:
    """Values for JSON: None for unknown."""
    if not isinstance(column, np.ndarray):
        return column.to_pylist()
    values = column.round(4).astype(object)
    values[np.isnan(column)] = None
    return values.tolist()


class Model:
    """A bundle that is served from named columns."""

    def __init__(self, bundle: Bundle, task: Task) -> None:
        if bundle.task != task:
            raise InputError(f"the model {bundle.name} is for the {bundle.task} task, not {task}")
        self.bundle, self.version = bundle, ModelVersion(name=bundle.name, version=bundle.version)
        self.starter = bool(bundle.card.get("starter"))
        untaught = self.starter and not bundle.card.get("learned_online")
        self.caveat = " (starter model)" if untaught else ""
        """Ends a summary."""
        used = bundle.card.get("features_used", [feature.name for feature in bundle.features])
        self.used = [(at, each) for at, each in enumerate(bundle.features) if each.name in used]
        self._aliases: Mapping[str, str] = bundle.card.get("aliases", {})

    def column(self, name: str, lookup: Lookup) -> Column | None:
        found, alias = lookup(name.lower()), self._aliases.get(name)
        other = lookup(alias) if alias else None
        return other if found is None else found if other is None else pc.coalesce(found, other)

    def reasons(self, row: np.ndarray, target: int) -> list[dict[str, Any]]:
        return [
            vars(reason) | {"contribution": round(reason.contribution, 3)}
            for reason in self.bundle.explain(row, target)[:_REASONS]
        ]


class Inputs:
    """A batch as one model sees it."""

    def __init__(self, model: Model, lookup: Lookup, count: int) -> None:
        self.matrix = np.full((count, len(model.bundle.features)), np.nan, np.float32)
        self.columns: dict[str, Column] = {}
        self._model = model
        for at, feature in model.used:
            column = model.column(feature.name, lookup)
            column = texts(column, count) if feature.nominal else numbers(column, count)
            self.matrix[:, at] = _codes(feature, column) if feature.nominal else column
            self.columns[feature.name] = column

    def gaps(self, optional: Sequence[str] = ()) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        """For each row, the inputs that it lacks, and those whose category is new to the model."""
        used = [(at, each) for at, each in self._model.used if each.name.lower() not in optional]
        kinds = np.zeros((len(self.matrix), len(used) + 1), np.uint8)
        for place, (at, feature) in enumerate(used):
            unknown = np.isnan(self.matrix[:, at])
            kinds[:, place] = unknown
            if feature.nominal and unknown.any():
                kinds[:, place] += unknown & np.asarray(pc.is_valid(self.columns[feature.name]))
        patterns = kinds.view(f"V{kinds.shape[1]}").ravel().tolist()
        named = {
            pattern: tuple(
                tuple(
                    each.name for (_, each), kind in zip(used, pattern, strict=False) if kind == k
                )
                for k in (1, 2)
            )
            for pattern in set(patterns)
        }
        return [named[pattern] for pattern in patterns]  # type: ignore[misc]


def _codes(feature: Feature, column: pa.Array) -> np.ndarray:
    categories = pa.array(feature.categories, pa.string())
    codes = pc.index_in(column, categories)
    if codes.null_count > column.null_count:
        codes = pc.coalesce(codes, pc.index_in(pc.utf8_lower(column), pc.utf8_lower(categories)))
    return codes.to_numpy(zero_copy_only=False)


def rows_of(columns: Mapping[str, Column]) -> list[dict[str, Any]]:
    names = list(columns)
    rows = zip(*map(plain, columns.values()), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]
