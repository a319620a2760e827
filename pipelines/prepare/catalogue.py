"""The table of all bags, with each one's distribution: the only thing that grows with their number."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.arrays import significant
from llp_core.data.survey import held_by_survey
from llp_core.encoding.fitting import pack
from llp_core.encoding.hashing import below, salted
from llp_core.errors import InputError
from llp_core.laws.law import reach
from llp_core.matrices import matrix_of
from llp_core.reports.agreement import add_margins, check_agreement, check_repeats
from llp_core.reports.checks import weight_doubts
from llp_core.reports.keys import shown
from llp_core.reports.reconciliation import Reconciliation
from llp_core.reports.report import join_remainder
from pipelines.prepare import labelled
from pipelines.prepare.bag_table import bag_table, row_counts, totals_of, write_bag_table
from pipelines.prepare.bagging import (
    BagPart,
    Fate,
    StoredReport,
    compared_keys,
    remainder_group,
    unlisted_fate,
)
from pipelines.prepare.job import Job
from pipelines.prepare.lookup import write_lookup
from pipelines.prepare.membership import Members, membership_warnings
from pipelines.prepare.moments import MomentPlan
from pipelines.prepare.tally import Tally
from pipelines.prepare.vocabulary import FittedEncoding
from pipelines.runs.layout import BAG_TABLE
from pipelines.storage.spill import read_table

REMAINDER_HASH = 0
_NOTABLY_LEFT_OUT = 0.25


@dataclass(frozen=True)
class Catalogue:
    distributions: list[str]
    moments: MomentPlan
    overlap: int
    groupings: list[dict[str, Any]]
    warnings: list[str]
    labelled_rows: float
    """The number of rows whose labels train the model under `label.train`."""


def catalogue_bags(
    job: Job,
    parts: Sequence[BagPart],
    reports: Sequence[StoredReport],
    members: Sequence[Members],
    fitted: FittedEncoding,
    tallies: Sequence[Tally],
) -> list[Catalogue]:
    warnings = membership_warnings(members, job)
    tables, summaries, unlisted, legends, margins = [], [], [], [], []
    names: list[str] = []
    for index, grouping in enumerate(job.config.bags):
        own = [part for part in parts if part.grouping == index]
        stored = next((report for report in reports if report.grouping == index), None)
        sizes = sum((part.sizes for part in own), Counter[float]())
        summary: dict[str, Any] = {
            "keys": grouping.key_names,
            "min_size": grouping.min_size,
            "max_size": grouping.max_size,
        }
        pieces = [read_table(part.bags) for part in own if part.bags]
        if stored:
            join = reduce(Reconciliation.merge, (part.join for part in own), stored.summary)
            warnings += join.warnings(stored.legend)
            legends.append(stored.legend)
            terms = {
                keys: [read_table(part.margins[keys]) for part in own if keys in part.margins]
                for keys in compared_keys(job, index)
            }
            if stored.remainder and join.counts["rows_with_no_line"]:
                group = remainder_group(own, stored.remainder, REMAINDER_HASH)
                rest = join_remainder(group, stored.remainder, stored.legend, list(terms))
                warnings, join = warnings + rest.summary.doubts, join.merge(rest.summary)
                pieces.append(bag_table(group, rest.described[0].totals))
                for keys, table in rest.margins.items():
                    terms[keys].append(table)
            summary["report"] = join.to_json()
            margins.append({keys: add_margins(tables) for keys, tables in terms.items() if tables})
        if not sum(map(len, pieces)):
            raise _no_bags(index, job, sizes)
        table = pa.concat_tables(pieces)
        if job.config.trains_on_labels:
            table = labelled.unlabelled_bags(table, job, index)
        table, count = _deal(table, job, index, first_distribution=len(names))
        tables.append(table)
        names += [
            grouping.name if count == 1 else f"{grouping.name} #{number + 1}" for number in range(count)
        ]
        unlisted.append(unlisted_fate(stored))
        warnings += _size_warnings(index, job, sizes) + _negative_totals(index, job, table)
        if job.config.data.is_weighted:
            warnings += weight_doubts(
                np.array(list(sizes)), np.array(list(sizes.values())), "The rows' weight"
            )
        held_out = int(pc.sum(table["held_out"], min_count=0).as_py())
        counts = {"groups": sizes.total(), "bags": len(table) - held_out, "held_out_bags": held_out}
        in_bags = significant(pc.sum(table["size"], min_count=0).as_py())
        summaries.append(summary | counts | {"rows_in_bags": in_bags, "group_sizes": _rounded(sizes)})

    warnings += check_agreement(legends, margins)
    labelled_rows = 0.0
    if job.config.trains_on_labels:
        table, count = _deal(labelled.labelled_bags(tallies), job, len(tables), first_distribution=len(names))
        warnings += labelled.label_warnings(table, tables, job)
        labelled_rows = significant(table["size"].to_numpy() @ ~np.asarray(table["held_out"]))
        tables, names, unlisted = (
            [*tables, table],
            names + [labelled.NAME] * count,
            [*unlisted, Fate.IN_NO_BAG],
        )
    bags = pa.concat_tables(tables).sort_by(
        [(name, "ascending") for name in ("held_out", "distribution", "order")]
    )
    if len(legends) > 1:
        check_repeats(totals_of(bags), [legend.key for legend in legends])
    if job.config.data.weight:
        bags, notices = _with_held(bags, job)
        warnings += notices
    if job.config.is_amount:
        bags = bags.replace_schema_metadata({"link": job.config.link})
    write_bag_table(job.output(BAG_TABLE), bags)
    write_lookup(job, bags, parts, unlisted, REMAINDER_HASH)
    training = bags.filter(~np.asarray(bags["held_out"]))
    moments = MomentPlan.of(
        row_counts(training), training["distribution"].to_numpy(), len(names), fitted.proxies.count
    )
    overlap = sum(
        max((part.most_bags_of_a_row for part in members if part.grouping == index), default=1)
        for index in range(len(job.config.bags))
    )
    return [Catalogue(names, moments, overlap, summaries, warnings, labelled_rows)]


def _with_held(bags: pa.Table, job: Job) -> tuple[pa.Table, list[str]]:
    """Only a report can count more rows than we hold. A total of the rows' own labels never does."""
    reports = [index for index, grouping in enumerate(job.config.bags) if grouping.report]
    reported, held = np.isin(bags["grouping"].to_numpy(), reports), np.ones(len(bags))
    sizes, rows, squares = (bags[name].to_numpy()[reported] for name in ("size", "rows", "squares"))
    held[reported], notices = held_by_survey(
        sizes, rows, squares, job.config.data.sampled, "data.sampled to false"
    )
    return bags.append_column("held", pa.array(held)) if (held < 1).any() else bags, notices


def _deal(bags: pa.Table, job: Job, index: int, first_distribution: int) -> tuple[pa.Table, int]:
    """`bags` with their distribution, their place in a random order and whether they are held out."""
    config, grouping = job.config, job.config.bags[index] if index < len(job.config.bags) else None
    order = salted(bags["hash"].to_numpy(), job.salt("order"))
    bags, order = bags.take(np.argsort(order)), np.sort(order)
    hashes, held_out = bags["hash"].to_numpy(), np.zeros(len(bags), bool)
    if config.hold_out == "bags":
        held_out = below(salted(hashes, job.salt("fold")), config.evaluate.folds) == config.evaluate.fold
        held_out &= hashes != REMAINDER_HASH
    if held_out.all() and config.trains_on_labels:  # labels may have left very few
        held_out[:] = False
    elif held_out.all():
        raise InputError(f"bags[{index}]: all {len(bags)} of its bags are held out. Set evaluate.folds to 0.")
    wanted = config.distribution_count(grouping) if grouping else 1
    if len(bags) and grouping and grouping.distributions and grouping.distributions.by:
        _, value = np.unique(bags["by"].to_numpy(), return_inverse=True)
        training_bags = np.bincount(value, ~held_out)
        count = min(wanted, int(np.count_nonzero(training_bags)))
        distribution = pack(training_bags, count)[value]
    else:
        count = min(wanted, int(np.count_nonzero(~held_out)))
        distribution = np.cumsum(~held_out) % max(count, 1)
    added = {
        "grouping": np.full(len(bags), index, np.int32),
        "distribution": (first_distribution + distribution).astype(np.int32),
        "held_out": held_out,
        "order": order,
    }
    for name, column in added.items():
        bags = bags.append_column(name, pa.array(column))
    return bags, count


def _no_bags(index: int, job: Job, sizes: Counter[float]) -> InputError:
    grouping = job.config.bags[index]
    seen = "no training row is in any group"
    if sizes:
        ordered = sorted(sizes)
        median = ordered[np.searchsorted(np.cumsum([sizes[size] for size in ordered]), sizes.total() / 2)]
        span = f"from {ordered[0]:,.10g} to {ordered[-1]:,.10g}"
        seen = f"its {sizes.total():,} groups have {span} training rows, median {median:,.10g}"
    limit = f" and max_size {grouping.max_size}" if grouping.max_size else ""
    return InputError(
        f"bags[{index}] ({grouping.name}) leaves no bags with min_size {grouping.min_size}{limit}: {seen}. "
        "Change the limits or the keys."
    )


def _size_warnings(index: int, job: Job, sizes: Counter[float]) -> list[str]:
    grouping, rows = job.config.bags[index], sum(size * groups for size, groups in sizes.items())
    outside = {
        "min_size": sum(size * groups for size, groups in sizes.items() if size < grouping.min_size),
        "max_size": sum(
            size * groups for size, groups in sizes.items() if size > (grouping.max_size or size)
        ),
    }
    return [
        f"bags[{index}].{key}: {getattr(grouping, key):,} leaves out {left_out / rows:.0%} of the rows. "
        "Their groups may differ from the rest, and the model learns nothing from those totals."
        for key, left_out in outside.items()
        if left_out > _NOTABLY_LEFT_OUT * rows
    ]


def _negative_totals(index: int, job: Job, bags: pa.Table) -> list[str]:
    if job.config.link != "log":
        return []
    highest = matrix_of(bags, "high")[:, 0]
    error = reach(bags["law"].to_numpy(), bags["noise"].to_numpy(), len(bags))
    if not (negative := np.flatnonzero(highest < -error)).size:
        return []
    worst = negative[np.argmin(highest[negative])]
    totals = "totals, less their labelled rows," if job.config.trains_on_labels else "totals"
    return [
        f"bags[{index}]: {len(negative):,} of {len(bags):,} {totals} are negative, such as "
        f"{highest[worst]:,.6g} for {shown(bags['key'][worst].as_py())}. Under `model.link: log` every score "
        "is above 0, so the model cannot match those. Use `model.link: identity` if they matter."
    ]


def _rounded(sizes: Counter[float]) -> dict[str, list[float]]:
    """Groups by size, to three significant digits so that the manifest stays small."""
    rounded: Counter[float] = Counter()
    for size, groups in sizes.items():
        rounded[significant(float(f"{size:.3g}"))] += groups
    return {"size": sorted(rounded), "groups": [rounded[size] for size in sorted(rounded)]}
