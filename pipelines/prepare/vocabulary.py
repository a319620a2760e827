"""From the partitioned value counts and the sample to the encoding and the proxies."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core import limits
from llp_core.arrays import significant
from llp_core.data.features import FeatureSpace
from llp_core.encoding.columns import Columns
from llp_core.encoding.encoders import Encoding
from llp_core.encoding.make_up import MakeUp
from llp_core.encoding.policy import fit_encoders
from llp_core.errors import InputError
from pipelines.config.schema import Config
from pipelines.prepare.job import Job
from pipelines.prepare.proxies import NO_PROXIES, PACKED_VALUES, ClusterProxies, ColumnProxies
from pipelines.prepare.side_features import add_side_tables
from pipelines.prepare.tally import Tally, counted_columns, counted_values
from pipelines.runs.layout import ENCODING, ITEMS
from pipelines.runs.migrations import current_encoding
from pipelines.storage import files, spill

_BY_FREQUENCY = [("column", "ascending"), ("rows", "descending"), ("value", "ascending")]
_PARTITIONS_AT_ONCE = 16


@dataclass(frozen=True)
class TopValues:
    """Each column's most frequent values in one partition. The overall top is the top of these lists."""

    path: str
    distinct: np.ndarray


@dataclass(frozen=True)
class FittedEncoding:
    """What the later steps need to know of the encoding, which is itself in a file."""

    proxies: ColumnProxies | ClusterProxies
    warnings: list[str]


def load_encoding(folder: str) -> tuple[Encoding, FeatureSpace]:
    encoding = Encoding.model_validate(current_encoding(files.read_json(files.join(folder, ENCODING))))
    table = (
        np.load(io.BytesIO(files.read(files.join(folder, ITEMS))))
        if encoding.items
        else FeatureSpace().item_table
    )
    return encoding, encoding.space(table)


def top_values(partition: int, job: Job, spills: Sequence[spill.Spill]) -> list[TopValues]:
    counts = counted_values(spills, job, partition)
    if counts is None:
        return []
    config, is_proxy = job.config, _is_proxy(job.config)
    counts = counts.group_by(["column", "value"], use_threads=False).aggregate([("rows", "sum")])
    counts = counts.drop_columns("rows_sum").append_column(
        "rows", [significant(counts["rows_sum"].to_numpy())]
    )
    column, rows = counts["column"].to_numpy(), counts["rows"].to_numpy()
    distinct = np.bincount(column[np.asarray(pc.not_equal(counts["value"], ""))], minlength=len(is_proxy))
    counts = counts.filter((rows >= config.features.min_count) | is_proxy[column])
    spill.write_table(path := job.scratch.path("top-values", str(partition)), _most_frequent(counts, config))
    return [TopValues(path, distinct)]


def _is_proxy(config: Config) -> np.ndarray:
    """For each column whose values, words or items are counted."""
    plain = [name == config.proxy.column for name in counted_columns(config)]
    return np.array(plain + [False] * len(config.features.token_kinds))


def _most_frequent(counts: pa.Table, config: Config) -> pa.Table:
    """Each column's values that a vocabulary or the proxies can use, and its missing value, by frequency."""
    counts = counts.sort_by(_BY_FREQUENCY)
    column = counts["column"].to_numpy()
    rank = np.arange(len(column)) - np.searchsorted(column, column)
    is_frequent = rank <= np.maximum(config.features.max_values, PACKED_VALUES * _is_proxy(config)[column])
    return counts.filter(is_frequent | np.asarray(pc.equal(counts["value"], "")))


def _top_of_all(tops: Sequence[TopValues], config: Config) -> pa.Table:
    """A few partitions at a time, so that memory does not grow with their number."""
    kept: list[pa.Table] = []
    for first in range(0, len(tops), _PARTITIONS_AT_ONCE):
        more = [spill.read_table(top.path) for top in tops[first : first + _PARTITIONS_AT_ONCE]]
        kept = [_most_frequent(pa.concat_tables(kept + more), config)]
    return kept[0]


def fit_encoding(
    job: Job, tops: Sequence[TopValues], tallies: Sequence[Tally], make_up: MakeUp | None
) -> list[FittedEncoding]:
    config, features, columns = job.config, job.config.features, counted_columns(job.config)
    sampled = pa.concat_tables(map(spill.read_table, sorted(tally.sample for tally in tallies)))
    sample, weights = (
        Columns.from_arrow(sampled),
        sampled["weight"].to_numpy() if config.data.is_weighted else None,
    )
    if not sample.rows:
        raise InputError("data: no row is left to train on. Are there fewer labelled rows than folds?")
    tables: list[pa.Table] = []
    if tops:
        counts = _top_of_all(tops, config)
        starts = np.searchsorted(counts["column"].to_numpy(), np.arange(len(_is_proxy(config)) + 1))
        tables = [counts[start:stop] for start, stop in pairwise(starts)]
    frequent = dict(zip(columns, tables, strict=False))
    tokens = dict(zip(features.token_kinds, tables[len(columns) :], strict=True))
    distinct = dict(
        zip(columns, np.sum([top.distinct for top in tops], axis=0).reshape(-1).tolist(), strict=False)
    )

    own, warnings = fit_encoders(
        features,
        frequent,
        (sample.numbers | sample.vectors).__getitem__,
        weights,
        config.link,
        distinct,
        tokens,
    )
    encoding, item_table, side_warnings = add_side_tables(own, job, sample, weights, tallies, make_up)
    if not (encoding.slotted or encoding.standardised or encoding.items or encoding.tokens):
        raise InputError(f"features: every column has over {features.max_values:,} values and was dropped.")
    if (slots := encoding.offsets[-1] + encoding.token_offsets[-1]) > limits.SLOTS:
        raise InputError(f"features need {slots:,} slots; the limit is {limits.SLOTS:,}. Lower max_values.")
    files.write(job.output(ENCODING), encoding.model_dump_json().encode())
    if encoding.items:
        with files.create(job.output(ITEMS)) as file:
            np.save(file, item_table)
    space = encoding.space(item_table)

    proxies: ColumnProxies | ClusterProxies = NO_PROXIES
    if config.proxy.column:
        proxies = ColumnProxies.fit(config.proxy.column, frequent[config.proxy.column], config.proxy)
    elif job.counts_proxies:
        proxies = ClusterProxies.fit(
            replace(encoding.encode(sample), weights=weights), space, config.proxy.buckets, config.seed
        )
    return [FittedEncoding(proxies, warnings + side_warnings)]
