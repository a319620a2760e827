"""Tables 5, 6, A3 and A4 of the generalized-bags paper: Criteo and MovieLens, through the pipeline."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from math import ceil
from pathlib import Path

import pandas as pd

from pipelines.config.load import load_config
from pipelines.progress import LOG
from pipelines.reproduce.datasets import locate
from pipelines.reproduce.table import Experiment, Score, weight_scores

_CAPTION = (
    "Test AUC in % over the last 10 of 20 epochs of each fold, and W divided by its trace. The published\n"
    "figures are for the full data set, on which this project has never checked them."
)
CRITEO, MOVIELENS = (
    Experiment(name, _CAPTION, across="method", decimals=2) for name in ("criteo", "movielens")
)


@dataclass(frozen=True)
class LargeSet:
    experiment: Experiment
    preset: str
    files: Sequence[str]
    """Where the rows may be; the first is the publisher's own name."""
    publisher: str
    full_bytes: float
    sample_min_size: int
    """A sample has few bags of the paper's 50 rows, or none."""

    def reproduce(self, folder: Path, repeats: int, jobs: int, overrides: Sequence[str] = ()) -> pd.DataFrame:
        """`repeats` is the number of folds."""
        present = next((name for name in self.files if (folder / name).is_file()), self.files[0])
        path = locate(folder, present, self.publisher)

        from pipelines.runs.folder import open_run
        from pipelines.stages.compare import compare
        from pipelines.stages.prepare import prepare, require_prepared
        from pipelines.stages.solve import solve

        variant = ""
        if path.stat().st_size < self.full_bytes / 2:
            variant = f"sample in bags of {self.sample_min_size} or more"
            LOG.warning(
                "%s is only a sample, so our figures cannot be compared with the published ones.", path
            )
            overrides = [f"bags.0.min_size={self.sample_min_size}", *overrides]
        config = load_config(str(files("pipelines.presets") / self.preset), overrides)
        config = config.replace(
            "data", path=str((path.parent if config.data.format == "movielens" else path).absolute())
        )
        config = config.replace("evaluate", folds=max(repeats, 2))
        beam_arguments = [f"--direct_num_workers={jobs}"] if jobs > 0 else []

        # The paper solves for W once, on the unsplit rows, whose bags are larger by the held-out share.
        growth, [bags] = config.evaluate.folds / (config.evaluate.folds - 1), config.bags
        limits = {key: ceil(growth * getattr(bags, key)) for key in ("min_size", "max_size")}
        unsplit = config.replace("evaluate", folds=0).model_copy(
            update={"bags": (bags.model_copy(update=limits),)}
        )
        with tempfile.TemporaryDirectory(prefix="genbags-") as scratch:
            with open_run(unsplit, Path(scratch, "unsplit"), beam_arguments) as run:
                weights = solve(run, prepare(run) or require_prepared(run))
            cells = compare(config, Path(scratch, "folds"), beam_arguments, weights)["cells"]
        name = self.experiment.name
        scores = weight_scores(name, weights)
        for cell in cells:
            scores += [Score(name, "auc", cell["method"], 100 * auc) for auc in cell["auc_by_epoch"]]
        return self.experiment.tabulate(score._replace(variant=variant) for score in scores)


CRITEO_SET = LargeSet(
    CRITEO,
    "criteo.yaml",
    ("criteo-kaggle/train.txt", "criteo-kaggle/train.tsv"),
    "Criteo's Kaggle Display Advertising Challenge data, https://ailab.criteo.com/ressources",
    full_bytes=11e9,
    sample_min_size=10,
)
MOVIELENS_SET = LargeSet(
    MOVIELENS,
    "movielens-20m.yaml",
    ("ml-20m/ratings.csv", "ml-20m-slice/ratings.csv"),
    "GroupLens, https://grouplens.org/datasets/movielens/20m",
    full_bytes=530e6,
    sample_min_size=2,
)
