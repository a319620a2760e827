"""Each table by its name on the command line: its description, what runs it, and its published repeats."""

from collections.abc import Callable, Mapping

import pandas as pd

from pipelines.reproduce.adult import ADULT, reproduce_adult
from pipelines.reproduce.elections import ELECTIONS, reproduce_elections
from pipelines.reproduce.fashion_mnist import FASHION_MNIST, reproduce_fashion_mnist
from pipelines.reproduce.groups import GROUPS, reproduce_groups
from pipelines.reproduce.large_sets import CRITEO, CRITEO_SET, MOVIELENS, MOVIELENS_SET
from pipelines.reproduce.mean_map import MEAN_MAP, reproduce_mean_map
from pipelines.reproduce.scenarios import SCENARIO_TABLES, reproduce_scenarios
from pipelines.reproduce.table import Experiment

EXPERIMENTS: Mapping[str, tuple[Experiment, Callable[..., pd.DataFrame], int]] = {
    "scenarios": (SCENARIO_TABLES, reproduce_scenarios, 5),
    "mean-map": (MEAN_MAP, reproduce_mean_map, 1),
    "adult": (ADULT, reproduce_adult, 5),
    "criteo": (CRITEO, CRITEO_SET.reproduce, 5),
    "movielens": (MOVIELENS, MOVIELENS_SET.reproduce, 5),
    "elections": (ELECTIONS, reproduce_elections, 73),
    "groups": (GROUPS, reproduce_groups, 100),
    "fashion-mnist": (FASHION_MNIST, reproduce_fashion_mnist, 1),
}
