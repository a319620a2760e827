"""`prepare` as one Beam graph. Its elements are references to scratch files, never rows.

files -> tasks -> stored blocks -> tallies -+-> top values -> encoding -+
                       |        reports ----+-> bag parts -> catalogue -+-> encoded blocks -> bags, moments
                       +------------------------------------------------+
"""

import math
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from pipelines import progress
from pipelines.execution.reading import PlanTasks
from pipelines.execution.steps import ForEach, Merge, Once
from pipelines.prepare import membership
from pipelines.prepare.assemble import assemble_bags
from pipelines.prepare.bagging import partition_report, settle_bags, store_report
from pipelines.prepare.catalogue import Catalogue, catalogue_bags
from pipelines.prepare.encode import encode_block
from pipelines.prepare.finish import write_marker
from pipelines.prepare.inputs import Inputs
from pipelines.prepare.job import Job
from pipelines.prepare.rows import PlacedBlock, place_blocks, store_block
from pipelines.prepare.tally import tally_block
from pipelines.prepare.vocabulary import fit_encoding, load_items, top_values
from pipelines.storage import files

_BYTES_PER_JOIN_PARTITION = 64 << 20


def build(pipeline: beam.Pipeline, job: Job, inputs: Inputs, fingerprints: dict[str, str]) -> None:
    scratch = job.scratch
    reports = pipeline | "each report" >> beam.Create(range(len(inputs.reports)), reshuffle=False)
    reports |= ForEach(scratch, store_report, job, inputs.reports)
    movies = (
        AsSingleton(pipeline | Once(scratch, load_items, job, inputs.movie_files))
        if inputs.movie_files
        else None
    )

    # Waiting for the reports makes a mistake in one stop the job before the rows are read.
    tasks = pipeline | PlanTasks(scratch, inputs.rows, job.source) | beam.Map(_after, AsList(reports))
    stored = tasks | ForEach(scratch, store_block, job, movies)
    blocks = pipeline | Once(scratch, place_blocks, AsList(stored), job)
    joins = [
        blocks | f"membership {index}" >> JoinMembers(job, inputs, index) for index in inputs.memberships
    ]
    members: AsList | list[None] = AsList(joins | beam.Flatten()) if joins else []
    tallies = AsList(blocks | ForEach(scratch, tally_block, job, members))

    tops = (
        pipeline
        | Once(scratch, value_partitions, AsList(blocks))
        | ForEach(scratch, top_values, job, tallies)
    )
    fitted = AsSingleton(pipeline | Once(scratch, fit_encoding, job, AsList(tops), tallies))
    lines = AsList(reports | ForEach(scratch, partition_report, job, AsList(blocks), tallies))
    parts = (
        pipeline
        | Once(scratch, bag_partitions, job, AsList(blocks))
        | ForEach(scratch, settle_bags, job, tallies, lines)
    )
    catalogue = AsSingleton(
        pipeline | Once(scratch, catalogue_bags, job, AsList(parts), lines, members, fitted)
    )

    encoded = AsList(blocks | ForEach(scratch, encode_block, job, members, fitted, catalogue))
    assembled = (
        pipeline
        | Once(scratch, each_shard, catalogue)
        | ForEach(scratch, assemble_bags, job, encoded, fitted, catalogue)
    )
    sums = AsSingleton(assembled | beam.Values() | Merge())
    shards = AsList(assembled | beam.Keys())
    done = pipeline | Once(
        scratch, write_marker, job, fingerprints, AsList(stored), encoded, shards, sums, fitted, catalogue
    )
    _ = done | ForEach(scratch, delete_scratch)


class JoinMembers(beam.PTransform):
    def __init__(self, job: Job, inputs: Inputs, grouping: int) -> None:
        self._job, self._inputs, self._grouping = job, inputs, grouping

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        job, index, scratch = self._job, self._grouping, self._job.scratch
        table, table_files = job.config.bags[index].membership, self._inputs.memberships[index]
        assert table is not None
        source = membership.membership_source(table, index, scratch.path(f"membership-{index}"))
        partitions = math.ceil(
            sum(file.size for file in self._inputs.rows + table_files) / _BYTES_PER_JOIN_PARTITION
        )
        tasks = blocks.pipeline | PlanTasks(scratch, table_files, source)
        lines = tasks | ForEach(scratch, membership.spill_members, source, table, partitions)
        row_ids = blocks | ForEach(scratch, membership.spill_row_ids, job, index, partitions)
        join = ForEach(
            scratch, membership.join_members, job, index, AsList(lines), AsList(row_ids), AsList(blocks)
        )
        return blocks.pipeline | beam.Create(range(partitions), reshuffle=False) | join


def _after(element: object, *_: object) -> object:
    return element


def value_partitions(blocks: Sequence[PlacedBlock]) -> range:
    return range(blocks[0].partitions)


def bag_partitions(job: Job, blocks: Sequence[PlacedBlock]) -> list[tuple[int, int]]:
    return [
        (grouping, partition)
        for grouping in range(len(job.config.bags))
        for partition in value_partitions(blocks)
    ]


def each_shard(catalogue: Catalogue) -> range:
    progress.begin("writing bags", catalogue.shards, "files")
    return range(catalogue.shards)


def delete_scratch(folder: str) -> list[None]:
    """The driver does this too, but a job launched from a template has no driver."""
    files.delete_folder(folder)
    return []
