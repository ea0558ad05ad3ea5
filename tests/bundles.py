"""Models that differ from the shipped ones enough to change alerts."""

from dataclasses import replace

import numpy as np

from tests.builders import meter_bundle


def bent_meter_bundle():
    """It gives each class's scores to the next."""
    shipped = meter_bundle()
    arrays = dict(shipped.scorer.to_arrays())
    arrays["pairs"] = np.roll(arrays["pairs"], 1, axis=2)
    return replace(shipped, version="bent", scorer=type(shipped.scorer).from_arrays(arrays))
