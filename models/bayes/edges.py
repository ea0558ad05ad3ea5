"""Choose bin edges for numeric features from training rows."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gridwarden.models.bayes.bins import Bins
from gridwarden.models.features import Feature
from gridwarden.models.scorer import require

Binning = int | Literal["mdl"]
SuppliedEdges = Mapping[str, ArrayLike] | Mapping[int, ArrayLike]


def fit_bins(
    X: np.ndarray,
    y: np.ndarray,
    features: Sequence[Feature],
    binning: Binning,
    supplied: SuppliedEdges | None,
) -> Bins:
    require(
        binning == "mdl" or (isinstance(binning, Integral) and int(binning) >= 2),
        f"bins must be 'mdl' or a whole number from 2, not {binning!r}",
    )
    given = edges_by_position(supplied, features)
    edges = []
    for index, feature in enumerate(features):
        known = ~np.isnan(X[:, index])
        if feature.nominal or index in given:
            edges.append(given.get(index, np.empty(0)))
        elif binning == "mdl":
            edges.append(mdl_edges(X[known, index], y[known]))
        else:
            edges.append(quantile_edges(X[known, index], binning))
    return Bins.of(features, edges)


def quantile_edges(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Edges of about equally full bins; with few distinct values, each gets a bin of its own."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_bins:
        return _edges_after(distinct, np.arange(len(distinct) - 1))
    # Taking the nearest gap between values keeps a common value, such as zero, in its own bin.
    below = np.cumsum(counts)[:-1]
    wanted = np.arange(1, n_bins) * len(values) / n_bins
    return _edges_after(distinct, np.unique(np.abs(below - wanted[:, None]).argmin(axis=1)))


def mdl_edges(values: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Split by entropy while the gain pays for describing the cut (Fayyad and Irani, 1993)."""
    distinct, position = np.unique(values, return_inverse=True)
    counts = np.zeros((len(distinct), y.max(initial=0) + 1))
    np.add.at(counts, (position, y), 1)
    cuts, pending = [], [(0, len(distinct))]
    while pending:
        begin, end = pending.pop()
        if end - begin > 1 and (cut := _worthwhile_cut(counts[begin:end])) is not None:
            cuts.append(begin + cut)
            pending += [(begin, begin + cut + 1), (begin + cut + 1, end)]
    return _edges_after(distinct, np.array(sorted(cuts), dtype=int))


def _worthwhile_cut(counts: np.ndarray) -> int | None:
    whole = counts.sum(axis=0)
    left = np.cumsum(counts, axis=0)[:-1]
    right = whole - left
    n_rows = whole.sum()
    remaining = (left.sum(axis=1) * _entropy(left) + right.sum(axis=1) * _entropy(right)) / n_rows
    cut = int(remaining.argmin())
    parts = np.array([whole, left[cut], right[cut]])
    n_classes = np.count_nonzero(parts, axis=1)
    coding = np.log2(3.0 ** n_classes[0] - 2) - (n_classes * _entropy(parts)) @ [1, -1, -1]
    gain = _entropy(whole) - remaining[cut]
    return cut if gain > (np.log2(n_rows - 1) + coding) / n_rows else None


def _entropy(counts: np.ndarray) -> np.ndarray:
    shares = counts / counts.sum(axis=-1, keepdims=True)
    return -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(axis=-1)


def _edges_after(distinct: np.ndarray, positions: np.ndarray) -> np.ndarray:
    low, high = distinct[positions], distinct[positions + 1]
    middle = low / 2 + high / 2
    return np.where(middle > low, middle, high)


def edges_by_position(
    supplied: SuppliedEdges | None, features: Sequence[Feature]
) -> dict[int, np.ndarray]:
    require(isinstance(supplied or {}, Mapping), "edges must map columns to their bins' edges")
    numeric: dict[str | int, int] = {}
    for index, feature in enumerate(features):
        if not feature.nominal:
            numeric[feature.name] = numeric[index] = index
    given = {}
    for key, values in (supplied or {}).items():
        require(key in numeric, f"edges were given for {key!r}, which is not a numeric column")
        edges = np.asarray(values, dtype=np.float32)
        require(
            edges.ndim == 1 and np.isfinite(edges).all() and (np.diff(edges) > 0).all(),
            f"the edges of {key!r} must be finite and rising",
        )
        given[numeric[key]] = edges
    return given
