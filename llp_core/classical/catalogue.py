"""The estimators under the names that `compare` takes."""

from collections.abc import Callable
from functools import partial

from llp_core.classical.alternating import AlternatingMeanMap
from llp_core.classical.base import ClassicalClassifier, Majority
from llp_core.classical.contamination import MutualContamination
from llp_core.classical.density import KernelDensityClassifier
from llp_core.classical.laplacian import LaplacianMeanMap
from llp_core.classical.mcmc import LabelSampler
from llp_core.classical.mean_map import MeanMap
from llp_core.classical.sorting import DiscriminativeSorting

CLASSICAL: dict[str, Callable[[], ClassicalClassifier]] = {
    "mean_map_linear": MeanMap,
    "mean_map_rbf": partial(MeanMap, kernel="rbf"),
    "mean_map_l1": partial(MeanMap, norm="l1"),
    "lmm": LaplacianMeanMap,
    "amm_mm": partial(AlternatingMeanMap, start="mm"),
    "amm_lmm": partial(AlternatingMeanMap, start="lmm"),
    "lmmcm": MutualContamination,
    "lmmcm_rbf": partial(MutualContamination, kernel="rbf"),
    "kde": KernelDensityClassifier,
    "sorting": DiscriminativeSorting,
    "mcmc": LabelSampler,
    "majority": Majority,
}
