"""One partition of one grouping: add up its groups, give them their totals, and filter them by size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pyarrow as pa

from llp_core.data.totals import Totals
from llp_core.encoding.columns import Text
from llp_core.encoding.hashing import below
from pipelines.config.report import Report
from pipelines.prepare.job import Job
from pipelines.prepare.rows import PlacedBlock
from pipelines.prepare.tally import Tally, first_appearances
from pipelines.reports.join import JoinSummary, join_lines
from pipelines.reports.reading import read_report, report_source
from pipelines.reports.totals import absent_lines, reported_totals, simulated_totals
from pipelines.sources.source import InputFile
from pipelines.storage.spill import (
    Spill,
    matrix_of,
    read_partition,
    read_table,
    table_of,
    write_spill,
    write_table,
)


class Fate(IntEnum):
    """Why a group is no bag. Negative, so that one number holds a fate or a bag's position."""

    BAG_TOO_SMALL = -1
    BAG_TOO_LARGE = -2
    NO_REPORT_LINE = -3
    IN_NO_BAG = -4


@dataclass(frozen=True)
class StoredReport:
    grouping: int
    file: str
    path: str
    remainder_path: str | None
    report: Report
    totals_lines: int
    lines: Spill | None = None


@dataclass(frozen=True)
class BagPart:
    grouping: int
    bags: str | None
    """A table of the groups that became bags."""
    left_out: str | None
    """A table of `hash` and `fate`, except for the grouping's commonest fate, which may have millions."""
    sizes: Counter[int]
    join: JoinSummary


def store_report(grouping: int, job: Job, inputs: Sequence[Sequence[InputFile]]) -> list[StoredReport]:
    report, folder = job.config.reports[grouping], job.scratch.path(f"report-{grouping}")
    source = report_source(job.config.bags[grouping], report, grouping, folder, job.config.derived)
    published = read_report(inputs[grouping], source, report, job.config.classes)
    write_table(f"{folder}/lines", published.lines)
    remainder = None
    if published.remainder is not None:
        write_table(remainder := f"{folder}/remainder", published.remainder)
    return [
        StoredReport(
            grouping,
            inputs[grouping][0].path,
            f"{folder}/lines",
            remainder,
            published.report,
            published.totals_lines,
        )
    ]


def partition_report(
    stored: StoredReport, job: Job, blocks: Sequence[PlacedBlock], tallies: Sequence[Tally]
) -> list[StoredReport]:
    lines, partitions = read_table(stored.path), blocks[0].partitions
    spilled = write_spill(
        f"{stored.path}-by-key", lines, below(lines["hash"].to_numpy(), partitions), partitions
    )
    return [replace(stored, lines=spilled)]


def unlisted_fate(stored: StoredReport | None) -> Fate:
    return Fate.NO_REPORT_LINE if stored and stored.report.absent == "unknown" else Fate.BAG_TOO_SMALL


def settle_bags(
    where: tuple[int, int], job: Job, tallies: Sequence[Tally], reports: Sequence[StoredReport]
) -> list[BagPart]:
    index, partition = where
    grouping, stored = job.config.bags[index], next((one for one in reports if one.grouping == index), None)
    groups, histograms = _add_up(read_partition((tally.bags[index] for tally in tallies), partition))
    sizes, hashes = histograms.sum(axis=1), groups["hash"].to_numpy()
    too_large = sizes > (grouping.max_size or np.inf)
    fates = np.select([sizes < grouping.min_size, too_large], [Fate.BAG_TOO_SMALL, Fate.BAG_TOO_LARGE], 0)

    join, parts = JoinSummary(), []
    if stored and stored.lines:
        lines, key = read_partition([stored.lines], partition), f"bags[{index}].report"
        listed, matched, join = join_lines(groups, sizes, lines, stored.report)
        if stored.report.absent == "unknown":
            fates[~listed] = Fate.NO_REPORT_LINE
        if matched is not None:
            totals = reported_totals(matched, sizes[listed], stored.report, key)
            parts.append(bag_table(groups.filter(listed), totals).filter(fates[listed] == 0))
        if (implied := ~listed & (fates == 0)).any():
            absent = absent_lines(groups["key"].filter(implied), stored.report)
            parts.append(
                bag_table(groups.filter(implied), reported_totals(absent, sizes[implied], stored.report, key))
            )
    elif (kept := fates == 0).any():
        totals = Totals.exact(sizes[kept], histograms[kept, -job.config.outputs :].astype(np.float64))
        if grouping.simulate:
            totals = simulated_totals(totals, hashes[kept], grouping.simulate, job.salt(f"noise {index}"))
        parts.append(bag_table(groups.filter(kept), totals))

    name = job.scratch.path(f"bags-{index}", f"{partition:07}")
    rare_fate = (fates != 0) & (fates != unlisted_fate(stored))
    if parts:
        write_table(name, pa.concat_tables(parts))
    if rare_fate.any():
        write_table(f"{name}-left-out", table_of(hash=hashes[rare_fate], fate=fates[rare_fate]))
    seen = Counter(
        dict(zip(*(column.tolist() for column in np.unique(sizes, return_counts=True)), strict=True))
    )
    return [
        BagPart(index, name if parts else None, f"{name}-left-out" if rare_fate.any() else None, seen, join)
    ]


def bag_table(groups: pa.Table, totals: Totals) -> pa.Table:
    return table_of(
        **{name: groups[name] for name in ("hash", "key", "by")},
        size=totals.sizes,
        low=totals.low,
        high=totals.high,
        variance=totals.variance,
        laplace=totals.laplace,
        scale=np.array(totals.scale),
    )


def _add_up(counts: pa.Table | None) -> tuple[pa.Table, np.ndarray]:
    """Each group once, as its first row spells it, with its histogram over all blocks."""
    if counts is None:
        groups = pa.schema({"hash": "uint64", "key": "string", "by": "uint64"}).empty_table()
        return groups, np.zeros((0, 1), np.int64)
    codes = Text.of(counts["hash"]).codes
    histograms = np.column_stack([np.bincount(codes, column) for column in matrix_of(counts, "histogram").T])
    return counts.drop_columns("histogram").take(first_appearances(codes)), histograms.astype(np.int64)
