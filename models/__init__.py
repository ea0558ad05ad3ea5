"""The estimators and their bundles.

Estimators are imported on first use: they need scikit-learn, and a worker does not.
"""

import importlib
from typing import Any

_MODULES = {
    "AdasynDHSD": "adasyn",
    "BICNaiveBayes": "bayes.bic",
    "CostSensitiveForest": "trees",
    "CostSensitiveTree": "trees",
    "DHSDExtraTrees": "trees",
    "FactorizationMachine": "factorization.machine",
    "WeightedNaiveBayes": "bayes.weighted",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
