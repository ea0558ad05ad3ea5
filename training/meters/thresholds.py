"""The plain rule that the meter model is compared with."""

import numpy as np

from gridwarden.agents.meters import features as f
from gridwarden.agents.meters import kinds
from gridwarden.agents.meters.values import LEAKAGE_AMPERES


def threshold_rule(features: np.ndarray) -> np.ndarray:
    """The usual settings of a meter's alarms, on the same features as the model."""
    low, high = features[:, f.LOWEST], features[:, f.HIGHEST]
    standing = features[:, f.RESIDUAL_SHARE] < f.STANDING_SHARE
    rules = [
        ((low < 0.9) & (features[:, f.SURGE] >= 4), kinds.SHORT_CIRCUIT),
        (high < 0.1, kinds.SUPPLY_LOSS),
        ((low < 0.5) & (high > 1.1), kinds.SHORT_CIRCUIT),
        ((low < 0.9) & (high > 1.1), kinds.LOST_NEUTRAL),
        ((low < 0.6) & (high > 0.75), kinds.PHASE_LOSS),
        (high > 1.1, kinds.OVERVOLTAGE),
        (low < 0.9, kinds.UNDERVOLTAGE),
        ((features[:, f.RESIDUAL] >= LEAKAGE_AMPERES) & ~standing, kinds.LEAKAGE),
    ]
    return np.select([holds for holds, _ in rules], [kind for _, kind in rules], kinds.NORMAL)
