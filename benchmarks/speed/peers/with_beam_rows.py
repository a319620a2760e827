"""Beam with one element for each row, as pipelines are usually written. It leaves out the moments."""

import json
import zlib
from bisect import bisect
from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

from benchmarks.speed.peers import task

Row = dict[str, str]


def encode(row: Row, vocabulary: dict[tuple[str, str], int]) -> list[int]:
    ids = [vocabulary.get((name, row[name]), 0) for name in task.CATEGORICAL]
    return ids + [1 + bisect(task.CUTS, int(row[name])) if row[name] else 0 for name in task.NUMBERS]


def as_bag(group: tuple[str, Iterable[Row]], vocabulary: dict[tuple[str, str], int]) -> Iterator[str]:
    rows = list(group[1])
    if task.MIN_SIZE <= len(rows) <= task.MAX_SIZE:
        count = sum(int(row["label"]) for row in rows)
        yield json.dumps([group[0], len(rows), count, [encode(row, vocabulary) for row in rows]])


def is_in_part(line: str, test: bool) -> bool:
    return (bool(folds) and zlib.crc32(line.encode()) % folds == 0) == test


path, out, folds = task.arguments()
with beam.Pipeline(FnApiRunner()) as pipeline:
    lines = pipeline | beam.io.ReadFromText(path)
    parts = [lines | f"fold {test}" >> beam.Filter(is_in_part, test) for test in (False, True)]
    training, test = (
        part
        | f"parse {index}" >> beam.Map(lambda line: dict(zip(task.COLUMNS, line.split("\t"), strict=True)))
        for index, part in enumerate(parts)
    )
    counted = training | beam.FlatMap(lambda row: [(name, row[name]) for name in task.CATEGORICAL])
    values = counted | beam.combiners.Count.PerElement() | beam.Keys() | beam.combiners.ToList()
    codes = beam.pvalue.AsSingleton(
        values | beam.Map(lambda pairs: {pair: code for code, pair in enumerate(pairs, 1)})
    )
    groups = training | beam.Map(lambda row: (f"{row['C14']}/{row['C7']}", row)) | beam.GroupByKey()
    _ = (
        groups
        | beam.FlatMap(as_bag, codes)
        | "bags" >> beam.io.WriteToText(str(out / "bags"), shard_name_template="")
    )
    _ = test | beam.Map(encode, codes) | "test" >> beam.io.WriteToText(str(out / "test"))
bags = map(json.loads, (out / "bags").read_text().splitlines())
task.save_totals(out, {key: (size, count) for key, size, count, _ in bags})
