"""The floor: Arrow parses the columns in use to dictionary arrays and numbers, and nothing else is done."""

import pyarrow as pa
import pyarrow.csv

from benchmarks.speed.peers import task

types = dict.fromkeys(task.TEXTS, pa.dictionary(pa.int32(), pa.string()))
types |= dict.fromkeys(["label", *task.NUMBERS], pa.float32())
pa.csv.read_csv(
    task.arguments()[0],
    pa.csv.ReadOptions(column_names=task.COLUMNS),
    pa.csv.ParseOptions(delimiter="\t", quote_char=False),
    pa.csv.ConvertOptions(column_types=types, include_columns=list(types)),
)
