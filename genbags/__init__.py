"""Learn a model of single rows from label totals of groups. docs/python-api.md is the manual.

Each name loads on first use: the estimators need scikit-learn, and only `run` needs Beam.

>>> import genbags
>>> genbags.LLPRegressor(link="log")
LLPRegressor(link='log')
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import llp_core

if TYPE_CHECKING:
    from llp_core.estimators.classifier import LLPClassifier as LLPClassifier
    from llp_core.estimators.loss import BagLoss as BagLoss
    from llp_core.estimators.regressor import LLPRegressor as LLPRegressor
    from pipelines.api.runs import load as load
    from pipelines.api.runs import run as run

_OF_RUNS = ("load", "run")
__all__ = [*llp_core.__all__, *_OF_RUNS]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("pipelines.api.runs") if name in _OF_RUNS else llp_core, name)


def __dir__() -> list[str]:
    return __all__
