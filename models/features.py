"""Feature definitions, and the one encoder from a user's table to the matrix that models read.

The matrix is C-contiguous float32. A nominal value is its category's position, and NaN means
unknown: a missing value, or a category that training never saw.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from gridwarden.events.errors import InputError

LARGEST_VALUE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Feature:
    """A model's input column: numeric, or nominal where it has categories."""

    name: str
    categories: tuple[str, ...] | None = None

    @property
    def nominal(self) -> bool:
        return self.categories is not None

    def decode(self, value: float) -> float | str | None:
        """An encoded value as the user would write it, or None if it is unknown."""
        if self.categories is not None:
            return self.categories[int(value)] if 0 <= value < len(self.categories) else None
        return float(str(np.float32(value))) if np.isfinite(value) else None


def column_names(data: Any) -> list[str] | None:
    """The names of a table's, data frame's or mapping's columns; None where it has none."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        names = data.column_names
    elif isinstance(data, Mapping):
        names = list(data)
    else:
        names = list(getattr(data, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def define_features(data: Any) -> tuple[Feature, ...]:
    """Describe training data's columns. Text and categorical ones are nominal."""
    names = column_names(data)
    columns = _columns(data, names)
    names = names or [f"x{index}" for index in range(len(columns))]
    return tuple(
        Feature(name, _categories(name, column) if _is_nominal(column.type) else None)
        for name, column in zip(names, columns, strict=True)
    )


def extend_features(features: Sequence[Feature], data: Any) -> tuple[Feature, ...]:
    """Append the categories that are new in `data`, so that existing codes keep their meaning."""
    extended = []
    for feature, column in zip(features, _matching_columns(data, features), strict=True):
        if feature.categories is not None:
            seen = feature.categories + _categories(feature.name, column)
            feature = Feature(feature.name, tuple(dict.fromkeys(seen)))
        extended.append(feature)
    return tuple(extended)


def encode(data: Any, features: Sequence[Feature]) -> np.ndarray:
    """Turn an array, data frame, Arrow table or mapping of columns into a model's matrix.

    Named columns are matched by name, and others are ignored. Unnamed ones go by position.
    """
    if is_number_matrix(data, len(features)) and not any(f.nominal for f in features):
        return encode_numbers(data, features)
    columns = _matching_columns(data, features)
    encoded = [
        _numbers(feature.name, column) if feature.categories is None else _codes(feature, column)
        for feature, column in zip(features, columns, strict=True)
    ]
    return encode_numbers(np.column_stack(encoded), features)


_KERNEL_TYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.int64)))


def is_number_matrix(data: Any, width: int) -> bool:
    """Whether `encode_numbers` can take `data` as it is."""
    return (
        type(data) is np.ndarray
        and data.ndim == 2
        and data.shape[1] == width
        and data.dtype in _KERNEL_TYPES
    )


def encode_numbers(values: np.ndarray, features: Sequence[Feature]) -> np.ndarray:
    """Narrow a matrix of numbers to float32, refusing infinities."""
    try:
        return narrowed(values)
    except OverflowError:
        row, column = np.argwhere(np.abs(values) > LARGEST_VALUE)[0]
        raise InputError(
            f"column {features[column].name!r} holds {values[row, column]} in row {row + 1}: "
            "values must be finite and below 3.4e38. Leave an unknown value empty."
        ) from None


@njit(cache=True)
def narrowed(values: np.ndarray) -> np.ndarray:
    matrix = np.empty(values.shape, np.float32)
    overflows = False
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            matrix[row, column] = values[row, column]
            overflows |= abs(values[row, column]) > LARGEST_VALUE
    if overflows:
        raise OverflowError
    return matrix


def _matching_columns(data: Any, features: Sequence[Feature]) -> list[pa.Array]:
    wanted = [feature.name for feature in features]
    names = column_names(data)
    fitted_without_names = wanted == [f"x{index}" for index in range(len(wanted))]
    if names is not None:
        absent = [name for name in wanted if name not in names]
        if not absent:
            return _columns(data, wanted)
        if not fitted_without_names:
            raise InputError(f"the model needs columns that are absent: {str(absent)[1:-1]}")
    columns = _columns(data, names)
    if len(columns) != len(features):
        raise InputError(
            f"X has {len(columns)} features, but the model is expecting "
            f"{len(features)} features as input."
        )
    return columns


def _columns(data: Any, names: Sequence[str] | None) -> list[pa.Array]:
    if names is not None:
        counts = Counter(column_names(data))
        if repeated := [name for name in names if counts[name] > 1]:
            raise InputError(f"column {repeated[0]!r} appears twice; rename or drop one")
        return [_to_arrow(data[name]) for name in names]
    if hasattr(data, "iloc") and data.ndim == 2:
        return [_to_arrow(data.iloc[:, index]) for index in range(data.shape[1])]
    # As objects, the numbers in a list of mixed rows stay numbers.
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim != 2:
        raise InputError(
            f"expected rows and columns, but the data has {array.ndim} dimensions. "
            "Reshape your data: a single event is [[...]]."
        )
    return [_to_arrow(column) for column in array.T]


def _to_arrow(column: Any) -> pa.Array:
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # Numbers mixed with text are text.
            column = pa.array([None if v is None or v != v else str(v) for v in column])
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _is_nominal(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )


def _text(name: str, column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(f"column {name!r} holds {column.type} values, not categories") from error


def _categories(name: str, column: pa.Array) -> tuple[str, ...]:
    return tuple(sorted(set(_text(name, column).unique().to_pylist()) - {None, ""}))


def _codes(feature: Feature, column: pa.Array) -> np.ndarray:
    categories = pa.array(feature.categories, pa.string())
    return _numbers(feature.name, pc.index_in(_text(feature.name, column), categories))


def _numbers(name: str, column: pa.Array) -> np.ndarray:
    if pa.types.is_temporal(column.type):
        raise InputError(
            f"column {name!r} holds times, which are not features; derive the month or hour from it"
        )
    try:
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise InputError(f"column {name!r} must hold numbers: {error}") from error
