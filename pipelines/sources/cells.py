"""Cells as weights, base scores and labels. Each parser also says which cells it cannot read."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.base_score import base_score_faults
from llp_core.encoding.parsing import Column, Parsed, as_strings, label_spelling, parse_numbers, parse_text
from pipelines.config.sections import Label
from pipelines.sources.source import Fault, RawTable

UNLABELLED = -1
_YES, _NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f", "-1")


def parse_weights(column: Column, decimal: str | None, setting: str) -> Parsed[np.ndarray]:
    parsed = parse_numbers(column, decimal, setting)
    weights = parsed.value
    refused = {
        "is no weight. Write 1 for a single row, or 0 to leave it out": np.isnan(weights),
        "is negative, and a weight is a number of rows": weights < 0,
    }
    unreadable = {**parsed.unreadable, **{cause: rows for cause, rows in refused.items() if rows.any()}}
    # Records keep weights as float32, in which anything smaller is 0.
    return Parsed(np.where(weights < np.finfo(np.float32).tiny, 0.0, weights), unreadable)


def parse_base_scores(column: Column, link: str, decimal: str | None, setting: str) -> Parsed[np.ndarray]:
    parsed = parse_numbers(column, decimal, setting)
    return Parsed(parsed.value, {**base_score_faults(parsed.value, link), **parsed.unreadable})


def parse_labels(column: Column, label: Label, decimal: str | None, setting: str) -> Parsed[np.ndarray]:
    """The class of each row, from 0, or `UNLABELLED`."""
    if label.is_numeric:
        parsed = parse_numbers(column, decimal, setting)
        numbers = parsed.value
        positive = numbers > label.above if label.above is not None else numbers >= label.at_least
        return Parsed(np.where(np.isnan(numbers), UNLABELLED, positive).astype(np.int16), parsed.unreadable)

    text = parse_text(column, "text", setting).value
    values = label_spelling(text.values)

    def among(*names: str) -> np.ndarray:
        return np.asarray(pc.is_in(values, label_spelling(pa.array(names))))

    missing = among("", "na")
    if label.classes:
        classes = (
            pc.index_in(values, label_spelling(pa.array(label.classes))).fill_null(UNLABELLED).to_numpy()
        )
        cause = f"is none of label.classes, {list(label.classes)}"
    elif label.positive is None:
        classes = np.select([among(*_YES), among(*_NO)], [1, 0], UNLABELLED)
        cause = "is not 0/1, yes/no or true/false. Set label.positive, label.above or label.classes"
    else:
        name = label_spelling(pa.array([str(label.positive)]))[0].as_py()
        # A lone letter may be a class of its own, so only the words and 0/1 stand for one another.
        positive = among(*next((words[:3] for words in (_YES, _NO) if name in words[:3]), (name,)))
        classes, cause = np.select([positive, ~missing], [1, 0], UNLABELLED), ""
    unknown = (classes == UNLABELLED) & ~missing
    return Parsed(
        text.per_row(classes.astype(np.int16)), {cause: text.per_row(unknown)} if unknown.any() else {}
    )


def faults_of(raw: RawTable, column: str, unreadable: Mapping[str, np.ndarray]) -> list[Fault]:
    """`unreadable` has a mask of the rows for each cause."""
    return [
        Fault(raw.lines[rows], as_strings(raw.table[column].filter(rows)).combine_chunks(), column, cause)
        for cause, rows in unreadable.items()
    ]
