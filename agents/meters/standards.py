"""The standard voltage levels, and the band around them."""

import numpy as np

from gridwarden.agents.kernels import kernel

BAND = 0.1
# In families that one voltage can fit together, the commonest family first.
_FAMILIES = (
    (220, 230, 240),
    (100, 110, 120, 127),
    (57.7, 63.5),
    (380, 400, 415),
    (277,),
    (480,),
    (347,),
)
VOLTS = np.array([volts for family in _FAMILIES for volts in family], np.float32)
_FAMILY = np.array([number for number, family in enumerate(_FAMILIES) for _ in family])
_STARTS = np.cumsum([0, *map(len, _FAMILIES)])
# How near the usual voltage must come to a level to rule out others, and how far to undo that.
_SHOWS, _BELIES = 0.01, 0.05
MAINS_120, MAINS_277 = 1, 4
# 100 or 110 V behind voltage transformers, and the line voltages.
BETWEEN_LINES = MAINS_120, 3, 5


@kernel
def fit(volts: float, band: float) -> tuple[int, float, float]:
    """The commonest family with a level within `band`, and its lowest and highest such levels."""
    family, lowest, highest = -1, 0.0, 0.0
    for level in range(len(VOLTS)):
        if abs(volts / VOLTS[level] - 1) <= band and family in (-1, _FAMILY[level]):
            lowest = lowest if lowest else VOLTS[level]
            family, highest = _FAMILY[level], VOLTS[level]
    return family, lowest, highest


@kernel
def shown(
    family: int, lowest: float, highest: float, usual: float, swing: float
) -> tuple[float, float]:
    """The levels that a meter is held to, given those so far and its usual voltage and swing."""
    levels = VOLTS[_STARTS[family] : _STARTS[family + 1]]
    if usual < (1 - _BELIES) * lowest:
        lowest = levels[0]
    if usual > (1 + _BELIES) * highest:
        highest = levels[-1]
    for level in levels:
        if usual >= (1 - _SHOWS) * level and usual - swing >= (1 - BAND) * level:
            lowest = max(lowest, level)
        if usual <= (1 + _SHOWS) * level and usual + swing <= (1 + BAND) * level:
            highest = min(highest, level)
    # A new bound that crosses an old one takes it along.
    if lowest > highest:
        lowest = highest = lowest if usual >= (1 - _SHOWS) * lowest else highest
    return lowest, highest


@kernel
def in_band(volts: float, lowest: float, highest: float) -> bool:
    """Of these levels, or of any standard one if they are zero."""
    if lowest:
        return (1 - BAND) * lowest <= volts <= (1 + BAND) * highest
    return fit(volts, BAND)[0] >= 0
