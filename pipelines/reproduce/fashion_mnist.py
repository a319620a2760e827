"""A user's convolutional network on Fashion-MNIST in bags of 128, from Parquet through the pipeline."""

import gzip
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from llp_core.errors import InputError
from pipelines.config.load import load_config
from pipelines.reproduce.datasets import locate
from pipelines.reproduce.table import Experiment, Score

FASHION_MNIST = Experiment(
    "fashion-mnist",
    "Test accuracy in % after the last epoch. No label but the bags' counts reaches training.\n"
    "The published figure is LLP-PVC's with LeNet-5, a smaller network than ours.",
    across="method",
    decimals=2,
)
_PUBLISHER = "Debian's dataset-fashion-mnist, or from https://github.com/zalandoresearch/fashion-mnist"
_BAG_SIZE, _PIXELS, _CLASSES = 128, 28 * 28, 10


def reproduce_fashion_mnist(
    folder: Path, repeats: int, jobs: int, overrides: Sequence[str] = ()
) -> pd.DataFrame:
    """Each repeat draws other bags."""
    from pipelines.stages.run import run_all  # loads Beam

    (pictures, labels), (test_pictures, test_labels) = (_read(folder, part) for part in ("train", "t10k"))
    beam_arguments, scores = [f"--direct_num_workers={jobs}"] if jobs > 0 else [], []
    for seed in range(repeats):
        bags = np.random.default_rng(seed).permutation(len(labels)) // _BAG_SIZE
        counts = pd.crosstab(pd.Series(bags, name="bag"), labels).reindex(
            columns=range(_CLASSES), fill_value=0
        )
        with tempfile.TemporaryDirectory(prefix="genbags-") as scratch:
            rows, report, test = (
                Path(scratch, name) for name in ("train.parquet", "counts.csv", "test.parquet")
            )
            pq.write_table(pa.table({"pixels": pictures, "bag": bags}), rows, row_group_size=4096)
            pq.write_table(pa.table({"pixels": test_pictures, "label": test_labels}), test)
            counts.to_csv(report)
            paths = f"data.path={rows}", f"bags.0.report.path={report}", f"evaluate.path={test}"
            preset = str(files("pipelines.presets") / "fashion-mnist.yaml")
            config = load_config(preset, [*paths, f"seed={seed}", *overrides])
            accuracy = run_all(config, Path(scratch, "run"), beam_arguments)["accuracy"]
        scores.append(Score(FASHION_MNIST.name, f"bags of {_BAG_SIZE}", config.train.method, 100 * accuracy))
    return FASHION_MNIST.tabulate(scores)


def _read(folder: Path, part: str) -> tuple[pa.Array, np.ndarray]:
    """The pictures and labels in a pair of IDX files, whose headers have 16 and 8 bytes."""
    paths = [
        locate(folder, f"fashion-mnist/{part}-{kind}-ubyte.gz", _PUBLISHER)
        for kind in ("images-idx3", "labels-idx1")
    ]
    try:
        pictures, labels = (np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8) for path in paths)
        pixels = pictures[16:].reshape(len(labels) - 8, _PIXELS)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{paths[0]} and its labels are not Fashion-MNIST's files: {error}") from None
    return pa.FixedSizeListArray.from_arrays(pixels.ravel(), _PIXELS), labels[8:]
