"""Trees grown by scikit-learn and scored by one compiled kernel.

The estimators load on first use, so that `scorer` can be imported without scikit-learn.
"""

import pkgutil
from typing import Any

_HOMES = {
    "CostSensitiveForest": "cost_sensitive",
    "CostSensitiveTree": "cost_sensitive",
    "DHSDExtraTrees": "extra",
    "grid_search": "search",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
    raise AttributeError(name)
