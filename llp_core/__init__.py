"""The mathematics of learning from label proportions, and its trainers.

The public names load on first use, so that importing the settings costs no numerical library.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "AlternatingMeanMap": "classical.alternating",
    "BagClassifier": "estimators.base",
    "BagKFold": "estimators.splitting",
    "BagLoss": "estimators.loss",
    "BagWarning": "errors",
    "DiscriminativeSorting": "classical.sorting",
    "InputError": "errors",
    "KernelDensityClassifier": "classical.density",
    "LLPClassifier": "estimators.classifier",
    "LLPRegressor": "estimators.regressor",
    "LabelSampler": "classical.mcmc",
    "LaplacianMeanMap": "classical.laplacian",
    "Majority": "classical.base",
    "MeanMap": "classical.mean_map",
    "MutualContamination": "classical.contamination",
    "Report": "estimators.reports",
    "SGDBagClassifier": "estimators.sgd",
    "SolverError": "errors",
    "coupon_bags": "classical.coupon",
    "plan": "planning.frames",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
