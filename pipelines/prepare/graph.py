"""The phases of `prepare`. Their tasks and outputs are references to scratch files, never rows.

files -> tasks -> stored blocks -> tallies -+-> top values -> encoding -+
                       |        reports ----+-> bag parts -> catalogue -+-> encoded blocks -> moments, bags
                       +------------------------------------------------+
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TypeVar

from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.reading import measured, plan_reading
from pipelines.execution.shuffle import Shuffle
from pipelines.prepare import membership
from pipelines.prepare.assemble import Assembly, with_bag_records
from pipelines.prepare.bagging import partition_report, settle_bags, store_report
from pipelines.prepare.catalogue import Catalogue, catalogue_bags
from pipelines.prepare.encode import encode_block, proxy_counts_of
from pipelines.prepare.finish import summarise, write_marker
from pipelines.prepare.inputs import Inputs
from pipelines.prepare.job import Job
from pipelines.prepare.make_up import sum_make_up
from pipelines.prepare.moments import sum_moments
from pipelines.prepare.rows import PlacedBlock, place_blocks, store_block
from pipelines.prepare.tally import spills_of, tally_block
from pipelines.prepare.vocabulary import fit_encoding, top_values
from pipelines.storage.spill import Spill

AnyJob = TypeVar("AnyJob", bound=Job)
_BYTES_PER_JOIN_PARTITION = 64 << 20


def build(phases: Phases, job: Job, inputs: Inputs, fingerprints: dict[str, str]) -> Outputs:
    job = with_shuffle(job, inputs)
    shuffle = job.shuffle
    reports = phases.for_each(range(len(inputs.reports)), store_report, job, inputs.reports)
    # Waiting for the reports makes a mistake in one stop the job before the rows are read.
    stored, blocks, members, pairs = read_rows(phases, job, inputs, after=[reports])

    tallies = phases.for_each(blocks, tally_block, job, pairs)
    counts = shuffle.deliver(phases, tallies.seen_as(spills_of))
    tops = phases.for_each(phases.once(value_partitions, blocks), top_values, job, counts)
    described = job.config.features.make_up
    make_up = phases.merge_each(blocks, sum_make_up, job, described) if described else None
    fitted = phases.once(fit_encoding, job, tops, tallies, make_up).only
    lines = phases.for_each(reports, partition_report, job, blocks, counts)
    parts = phases.for_each(phases.once(bag_partitions, job, blocks), settle_bags, job, counts, lines)
    catalogue = phases.once(catalogue_bags, job, parts, lines, members or [], fitted, tallies).only

    encoded = phases.for_each(blocks, encode_block, job, pairs, fitted, catalogue)
    counted = shuffle.deliver(phases, encoded.seen_as(proxy_counts_of))
    moments = phases.merge_each(
        phases.once(moment_tasks, catalogue), sum_moments, catalogue.seen_as(attrgetter("moments")), counted
    )
    summary = phases.once(summarise, job, fingerprints, stored, encoded, moments, fitted, catalogue).only
    if job.extras.bag_records:
        summary = with_bag_records(phases, summary, Assembly(job.folder, job.scratch, shuffle))
    return phases.once(write_marker, job.folder, summary).only


def with_shuffle(job: AnyJob, inputs: Inputs) -> AnyJob:
    tables = [file for table in (inputs.rows, *inputs.memberships.values()) for file in table]
    return replace(
        job,
        shuffle=Shuffle.plan({file.path: file.size for file in tables}, job.source.block_bytes, job.folder),
    )


def read_rows(
    phases: Phases, job: Job, inputs: Inputs, after: Sequence[Outputs] = ()
) -> tuple[Outputs, Outputs, Outputs | None, Outputs | list[Spill]]:
    """The stored and the placed blocks; and of any membership tables, their joins and (row, bag) pairs."""
    tasks = plan_reading(phases, inputs.rows, job.source)
    stored = phases.for_each(tasks, store_block, job, measured(phases, tasks, job.source), after=after)
    blocks = phases.once(place_blocks, stored, job)
    joins = [_join_members(phases, job, inputs, index, blocks) for index in inputs.memberships]
    if not joins:
        return stored, blocks, None, []
    members = phases.once(chain_members, *joins)
    return stored, blocks, members, job.shuffle.deliver(phases, members.seen_as(membership.pairs_of))


def _join_members(phases: Phases, job: Job, inputs: Inputs, index: int, blocks: Outputs) -> Outputs:
    table, table_files = job.config.bags[index].membership, inputs.memberships[index]
    assert table is not None
    source = membership.membership_source(table, index, job.scratch.path(f"membership-{index}"))
    partitions = math.ceil(sum(file.size for file in inputs.rows + table_files) / _BYTES_PER_JOIN_PARTITION)
    tasks = plan_reading(phases, table_files, source)
    lines = phases.for_each(tasks, membership.spill_members, source, table, job, partitions)
    row_ids = phases.for_each(blocks, membership.spill_row_ids, job, index, partitions)
    lines, row_ids = (job.shuffle.deliver(phases, spills) for spills in (lines, row_ids))
    return phases.for_each(range(partitions), membership.join_members, job, index, lines, row_ids, blocks)


def chain_members(*groupings: Sequence[membership.Members]) -> list[membership.Members]:
    return [part for parts in groupings for part in parts]


def value_partitions(blocks: Sequence[PlacedBlock]) -> range:
    return range(blocks[0].partitions)


def bag_partitions(job: Job, blocks: Sequence[PlacedBlock]) -> list[tuple[int, int]]:
    return [
        (grouping, partition)
        for grouping in range(len(job.config.bags))
        for partition in value_partitions(blocks)
    ]


def moment_tasks(catalogue: Catalogue) -> range:
    return range(len(catalogue.moments.task_ends) if catalogue.moments.proxies else 0)
