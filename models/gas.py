"""What engineers derive from a dissolved-gas analysis of transformer oil."""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gridwarden.events.errors import InputError

GASES = ("h2", "ch4", "c2h6", "c2h4", "c2h2")

# Laboratories report a gas that they cannot detect as zero, which has no logarithm.
_TRACE_PPM = 0.01
_PAIRS = tuple(combinations(range(len(GASES)), 2))
# The three-ratio method reads each of these ratios as a band between these limits.
_CODED = (("c2h2", "c2h4"), ("ch4", "h2"), ("c2h4", "c2h6"))
_LIMITS = np.array([0.1, 1, 3])
_MIXTURES = {
    "total": GASES,
    "hydrocarbons": ("ch4", "c2h6", "c2h4", "c2h2"),
    "duval": ("ch4", "c2h4", "c2h2"),
}

GAS_FEATURES = (
    *(f"log_{gas}" for gas in GASES),
    *(f"log_{GASES[first]}_over_{GASES[second]}" for first, second in _PAIRS),
    *(f"{GASES[first]}_share_beside_{GASES[second]}" for first, second in _PAIRS),
    *(f"band_of_{above}_over_{below}" for above, below in _CODED),
    *(
        name
        for mixture, gases in _MIXTURES.items()
        for name in (f"log_{mixture}", *(f"{gas}_share_of_{mixture}" for gas in gases))
    ),
)


def gas_features(ppm: ArrayLike) -> NDArray[np.float64]:
    """Turn rows of `GASES`, in ppm, into rows of `GAS_FEATURES`.

    These are each gas's logarithm to base ten; every ratio of two gases, as a logarithm and as a
    share of the pair; the bands of the three-ratio method; and the gases' shares of all five, of
    the hydrocarbons and of the three in Duval's triangle. A missing, negative or infinite
    concentration is unknown, and so is every feature that needs it.

    Examples
    --------
    >>> sample = dict(zip(GAS_FEATURES, gas_features([[18, 21, 12, 6, 3]])[0]))
    >>> print(round(sample["ch4_share_of_duval"], 2))
    0.7
    """
    gases = np.asarray(ppm, dtype=np.float64)
    if gases.ndim != 2 or gases.shape[1] != len(GASES):
        raise InputError(f"expected rows of {', '.join(GASES)}, but got shape {gases.shape}")
    gases = np.where(np.isfinite(gases) & (gases >= 0), np.maximum(gases, _TRACE_PPM), np.nan)
    logs = np.log10(gases)
    first, second = np.transpose(_PAIRS)
    blocks = [logs, logs[:, first] - logs[:, second]]
    blocks.append(gases[:, first] / (gases[:, first] + gases[:, second]))
    for above, below in _CODED:
        ratio = gases[:, [GASES.index(above)]] / gases[:, [GASES.index(below)]]
        blocks.append(np.where(np.isnan(ratio), np.nan, np.digitize(ratio, _LIMITS)))
    for members in _MIXTURES.values():
        mixture = gases[:, [GASES.index(gas) for gas in members]]
        total = mixture.sum(axis=1, keepdims=True)
        blocks += [np.log10(total), mixture / total]
    return np.hstack(blocks)
