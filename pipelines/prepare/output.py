"""Reading back what `prepare` left in a run folder."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from llp_core.data.features import FeatureSpace
from llp_core.data.stored import StoredBags
from llp_core.encoding.encoders import Encoding
from llp_core.errors import InputError
from llp_core.team import ALONE, Team
from llp_core.weights.moments import Moments
from pipelines.prepare.bag_table import row_counts, totals_of
from pipelines.prepare.shard_files import ShardFiles
from pipelines.prepare.shards import Shard
from pipelines.prepare.vocabulary import load_encoding
from pipelines.runs import layout
from pipelines.runs.migrations import current_bag_table
from pipelines.storage import files
from pipelines.storage.failures import raise_if_storage_failed


@dataclass(frozen=True)
class Prepared:
    folder: str
    summary: dict[str, Any]
    """The content of the marker file."""

    @staticmethod
    def open(folder: str) -> Prepared | None:
        """None unless `prepare` ran to its end."""
        marker = files.join(folder, layout.MARKER)
        return Prepared(folder, files.read_json(marker)) if files.exists(marker) else None

    @cached_property
    def encoding(self) -> tuple[Encoding, FeatureSpace]:
        with self._reading(layout.ENCODING):
            return load_encoding(self.folder)

    @cached_property
    def bag_table(self) -> pa.Table:
        with self._reading(layout.BAG_TABLE) as path:
            return current_bag_table(pq.read_table(pa.BufferReader(files.read(path))))

    @property
    def moments(self) -> Moments:
        with self._reading(layout.MOMENTS) as path:
            arrays = np.load(io.BytesIO(files.read(path)))
            return Moments(arrays["means"], arrays["second_moments"])

    @property
    def proxy_counts(self) -> sparse.csr_array | None:
        """[training bags, proxies], unless `prepare` counted none or is from before format version 4."""
        if not self.summary["proxies"]:
            return None
        with self._reading(layout.MOMENTS) as path:
            arrays = np.load(io.BytesIO(files.read(path)))
            if "counts" not in arrays:
                return None
            shape = len(arrays["starts"]) - 1, self.summary["proxies"]
            return sparse.csr_array((arrays["counts"], arrays["proxies"], arrays["starts"]), shape)

    @property
    def rate(self) -> np.ndarray:
        """[outputs]: what the constant predictor predicts, the mean label of the training bags."""
        return totals_of(self.bag_table).take(~np.asarray(self.bag_table["held_out"])).rate

    @property
    def held_out_bags(self) -> np.ndarray:
        """A mask. It leaves out labelled rows, which are bags of their own but are measured as rows."""
        reported = self.bag_table["grouping"].to_numpy() < len(self.summary["groupings"])
        return np.asarray(self.bag_table["held_out"]) & reported

    @property
    def fingerprint(self) -> str:
        return "-".join(self.summary["fingerprints"].values())

    def shards(self, kind: str) -> list[Shard]:
        return [Shard(**shard) for shard in self.summary["shards"] if shard["name"].startswith(f"{kind}/")]

    @contextmanager
    def stored_bags(self, team: Team = ALONE, refit: bool = False) -> Iterator[StoredBags]:
        """For a `refit`, the held-out bags are training bags too."""

        def path(shard: Shard) -> str:
            return files.join(self.folder, shard.name)

        with tempfile.TemporaryDirectory(prefix="genbags-") as cache:
            bags, rows, labelled = map(self.shards, (layout.BAGS, layout.ROWS, layout.LABELLED))
            bags += self.shards(layout.HELD_OUT_BAGS) * refit
            distributions = range(len(self.summary["distributions"]))
            yield StoredBags(
                space=self.encoding[1],
                totals=totals_of(self.bag_table),
                held_out=np.asarray(self.bag_table["held_out"]) & ~(self.held_out_bags & refit),
                bag_files=[
                    [path(shard) for shard in bags if shard.distribution == index] for index in distributions
                ],
                row_files=list(map(path, rows)),
                rows=sum(shard.rows for shard in rows),
                overlap=self.summary["overlap"],
                labelled_files=list(map(path, labelled)),
                labelled_rows=sum(shard.rows for shard in labelled),
                bag_rows=row_counts(self.bag_table) if "unweighted_rows" in self.summary else None,
                files=ShardFiles(self.folder, [*bags, *rows, *labelled], cache),
                team=team,
            )

    @contextmanager
    def _reading(self, name: str) -> Iterator[str]:
        path = files.join(self.folder, name)
        try:
            yield path
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise_if_storage_failed(error)
            raise InputError(
                f"{path} is missing or damaged. Run `genbags prepare` again with --force."
            ) from None
