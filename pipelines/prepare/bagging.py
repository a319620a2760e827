"""One partition of one grouping: add up its groups, give them their totals, and filter them by size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pyarrow as pa

from llp_core.arrays import significant
from llp_core.data.totals import Totals
from llp_core.encoding.columns import Text
from llp_core.encoding.hashing import below
from llp_core.matrices import matrix_of, table_of
from llp_core.reports.agreement import Keys, shared_keys
from llp_core.reports.keys import RowGroups, RowsNeededError
from llp_core.reports.mismatch import check_keys
from llp_core.reports.reconciliation import Reconciliation
from llp_core.reports.report import CheckedReport, join_report
from llp_core.reports.totals import Legend, simulated_totals
from pipelines.prepare.bag_table import bag_table
from pipelines.prepare.job import Job
from pipelines.prepare.rows import PlacedBlock
from pipelines.prepare.tally import counted_bags, first_appearances
from pipelines.reports.reading import read_report, report_source
from pipelines.sources.source import InputFile
from pipelines.storage.spill import Spill, read_partition, read_table, write_spill, write_table


class Fate(IntEnum):
    """Why a group did not become a bag. Negative, so that one array can hold these and bags' positions."""

    BAG_TOO_SMALL = -1
    BAG_TOO_LARGE = -2
    NO_REPORT_LINE = -3
    IN_NO_BAG = -4


@dataclass(frozen=True)
class PendingReport:
    grouping: int
    inputs: Sequence[InputFile]
    published: CheckedReport | None
    """None where the report can be read only once the rows' keys tell its data from its totals lines."""


@dataclass(frozen=True)
class StoredReport:
    grouping: int
    legend: Legend
    summary: Reconciliation
    remainder: pa.Table | None
    lines: Spill


@dataclass(frozen=True)
class BagPart:
    grouping: int
    bags: str | None
    """A table of the groups that became bags."""
    left_out: str | None
    """A table of `hash` and `fate`, except for the grouping's commonest fate, which may have millions."""
    sizes: Counter[float]
    join: Reconciliation
    margins: dict[Keys, str]
    """Tables of the report's sums over the sets of rows that other reports cover too."""
    remainder: pa.Table | None
    """Where the report has a line for all unlisted groups: those groups, added up."""


def store_report(grouping: int, job: Job, inputs: Sequence[Sequence[InputFile]]) -> list[PendingReport]:
    """Before the rows are read, so that a mistake in a report stops the job at once."""
    try:
        published = _read_report(grouping, job, inputs[grouping], RowGroups(None))
    except RowsNeededError:
        return [PendingReport(grouping, inputs[grouping], None)]
    write_table(job.scratch.path(f"report-{grouping}", "lines"), published.lines)
    emptied = replace(published, lines=published.lines.schema.empty_table())
    return [PendingReport(grouping, inputs[grouping], emptied)]


def partition_report(
    pending: PendingReport, job: Job, blocks: Sequence[PlacedBlock], counts: Sequence[Spill]
) -> list[StoredReport]:
    index, partitions = pending.grouping, blocks[0].partitions
    grouping, path = job.config.bags[index], job.scratch.path(f"report-{index}", "lines")

    def counted_groups() -> Iterator[pa.Table]:
        for partition in range(partitions):
            yield _counted(counts, job, index, partition)

    rows = RowGroups(counted_groups, grouping.ignores_case, job.config.reports[index].dates != "text")
    published = pending.published or _read_report(index, job, pending.inputs, rows)
    lines = rows.respelled(
        read_table(path) if pending.published else published.lines, len(grouping.key_names)
    )
    summary = published.summary.merge(Reconciliation(doubts=check_keys(lines, rows, published.legend)))
    spilled = write_spill(f"{path}-by-key", lines, below(lines["hash"].to_numpy(), partitions), partitions)
    return [StoredReport(index, published.legend, summary, published.remainder, spilled)]


def unlisted_fate(stored: StoredReport | None) -> Fate:
    return Fate.NO_REPORT_LINE if stored and stored.legend.report.absent == "unknown" else Fate.BAG_TOO_SMALL


def compared_keys(job: Job, index: int) -> list[Keys]:
    return shared_keys([grouping.comparable_keys for grouping in job.config.bags], index)


def settle_bags(
    where: tuple[int, int], job: Job, counts: Sequence[Spill], reports: Sequence[StoredReport]
) -> list[BagPart]:
    index, partition = where
    grouping, stored = job.config.bags[index], next((one for one in reports if one.grouping == index), None)
    groups = _counted(counts, job, index, partition)
    sizes, hashes = groups["size"].to_numpy(), groups["hash"].to_numpy()
    too_large = sizes > (grouping.max_size or np.inf)
    fates = np.select([sizes < grouping.min_size, too_large], [Fate.BAG_TOO_SMALL, Fate.BAG_TOO_LARGE], 0)

    name = job.scratch.path(f"bags-{index}", f"{partition:07}")
    join, parts, margins = Reconciliation(), [], {}
    if stored:
        lines = read_partition([stored.lines], partition)
        joined = join_report(groups, lines, stored.legend, compared_keys(job, index), wanted=fates == 0)
        listed, join = joined.listed, joined.summary
        if stored.legend.report.absent == "unknown":
            fates[~listed] = Fate.NO_REPORT_LINE
        for part in joined.described:
            parts.append(bag_table(groups.filter(part.groups), part.totals).filter(fates[part.groups] == 0))
        for number, (keys, table) in enumerate(joined.margins.items()):
            margins[keys] = f"{name}-margin-{number}"
            write_table(margins[keys], table)
    elif (kept := fates == 0).any():
        totals = Totals.exact(
            sizes[kept], matrix_of(groups, "totals")[kept].astype(np.float64), job.config.link
        )
        if grouping.simulate:
            totals = simulated_totals(totals, hashes[kept], grouping.simulate, job.salt(f"noise {index}"))
        parts.append(bag_table(groups.filter(kept), totals))

    rare_fate = (fates != 0) & (fates != unlisted_fate(stored))
    if parts:
        write_table(name, pa.concat_tables(parts))
    if rare_fate.any():
        write_table(f"{name}-left-out", table_of(hash=hashes[rare_fate], fate=fates[rare_fate]))
    distinct = np.unique(significant(sizes, 4), return_counts=True)
    seen = Counter(dict(zip(*(column.tolist() for column in distinct), strict=True)))
    left_out = f"{name}-left-out" if rare_fate.any() else None
    unlisted = groups.filter(~listed) if stored and stored.remainder else groups[:0]
    remainder = _summed(unlisted, np.zeros(len(unlisted), int)) if len(unlisted) else None
    return [BagPart(index, name if parts else None, left_out, seen, join, margins, remainder)]


def _read_report(index: int, job: Job, inputs: Sequence[InputFile], rows: RowGroups) -> CheckedReport:
    config, folder = job.config, job.scratch.path(f"report-{index}")
    source = report_source(config.bags[index], config.reports[index], index, folder, config.derived)
    keys = config.bags[index].comparable_keys
    return read_report(inputs, source, config.reports[index], config.classes, rows, keys)


def remainder_group(parts: Sequence[BagPart], line: pa.Table, group_hash: int) -> pa.Table:
    """The one group of all rows that have no line of their own."""
    terms = pa.concat_tables(part.remainder for part in parts if part.remainder)
    group, hashes = _summed(terms, np.zeros(len(terms), int)), pa.array([group_hash], pa.uint64())
    for name, column in {"hash": hashes, "key": line["key"], "by": hashes}.items():
        group = group.set_column(group.column_names.index(name), name, column)
    return group


def _counted(spills: Sequence[Spill], job: Job, index: int, partition: int) -> pa.Table:
    """Each group once, as its first row spells it, with its sums over all blocks."""
    counts = counted_bags(spills, job, index, partition)
    if counts is None:
        return pa.schema({"hash": "uint64", "key": "string", "by": "uint64", "size": "int64"}).empty_table()
    return _summed(counts, Text.of(counts["hash"]).codes)


def _summed(groups: pa.Table, codes: np.ndarray) -> pa.Table:
    def added(terms: np.ndarray) -> np.ndarray:
        sums = np.bincount(codes, terms)
        return significant(sums) if terms.dtype.kind == "f" else sums.astype(np.int64)

    names, first = ["hash", "key", "by"], first_appearances(codes)
    sums = {
        name: np.column_stack(list(map(added, matrix_of(groups, name).T)))
        if name == "totals"
        else added(groups[name].to_numpy())
        for name in groups.drop_columns(names).column_names
    }
    return table_of(**{name: groups[name].take(first) for name in names}, **sums)
