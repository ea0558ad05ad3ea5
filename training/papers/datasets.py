"""The public data sets as data frames, with each row's class as a position."""

import gzip
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gridwarden.events.errors import InputError

Labelled = tuple[pd.DataFrame, np.ndarray]

BC_HYDRO_TEST_START = "2024-09-01"
WEATHER = [
    "tmax_c",
    "tmin_c",
    "humidity_pct",
    "wind_max_kmh",
    "gust_max_kmh",
    "precip_mm",
    "snow_cm",
    "pressure_min_kpa",
]
_ATTRIBUTE = re.compile(r"^@attribute\s+('[^']*'|\S+)\s*(\{)?", re.IGNORECASE | re.MULTILINE)


def read_csv(path: Path, text: Sequence[str], numbers: Sequence[str] = ()) -> pd.DataFrame:
    """The named columns of one of the published files."""
    kinds = dict.fromkeys(text, str) | dict.fromkeys(numbers, float)
    try:
        frame = pd.read_csv(path, usecols=list(kinds), dtype=kinds)[list(kinds)].dropna(how="all")
    except (OSError, EOFError, ValueError) as error:
        raise _unreadable(path, error) from error
    if frame.empty:
        raise _unreadable(path, "it has no rows")
    return frame.reset_index(drop=True)


def read_arff(path: Path) -> Labelled:
    """A gzipped Weka file whose last attribute is the class."""
    try:
        text = gzip.decompress(path.read_bytes()).decode("latin-1")
        header, rows = re.split(r"(?im)^@data\s*$", text)
        kinds = {
            name.strip("'"): str if brace else float for name, brace in _ATTRIBUTE.findall(header)
        }
        frame = pd.read_csv(
            # A quoted question mark is a category; only a bare one is a missing value.
            io.StringIO(rows.replace("'?'", "inapplicable")),
            names=list(kinds),
            dtype=kinds,
            quotechar="'",
            comment="%",
            skipinitialspace=True,
            na_values="?",
            keep_default_na=False,
        )
    except (OSError, EOFError, ValueError) as error:
        raise _unreadable(path, error) from error
    return frame.iloc[:, :-1], positions(frame.iloc[:, -1])


def positions(labels: pd.Series) -> np.ndarray:
    if labels.isna().any():
        raise InputError(f"column {labels.name!r} leaves some rows without a class")
    return pd.factorize(labels, sort=True)[0]


def _unreadable(path: Path, cause: Exception | str) -> InputError:
    return InputError(
        f"cannot read {path}: {getattr(cause, 'strerror', None) or cause}. "
        "--data must name the folder of public data sets that docs/papers.md lays out."
    )
