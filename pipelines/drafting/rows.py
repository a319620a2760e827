"""The rows as a report is drafted against them: their columns, their weights and their groups."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from llp_core.encoding.columns import Text
from llp_core.encoding.time_parts import derive
from llp_core.errors import InputError
from llp_core.reports.keys import key_hashes, key_strings
from pipelines.config.sections import Data, Derived
from pipelines.drafting.columns import Column
from pipelines.drafting.sampling import Sample
from pipelines.sources.blocks import describe_reject, read_block
from pipelines.sources.planning import plan_serially
from pipelines.sources.source import Request, Source, list_files

WEIGHT_NAME = re.compile(r"n|count|freq|frequency|weights?|people|persons|population|voters")
_JOINED_BYTES = 512 << 20


@dataclass(frozen=True)
class Rows:
    sample: Sample
    columns: Mapping[str, Column]
    weights: np.ndarray | None = None
    periods: Mapping[str, tuple[str, Derived]] = field(default_factory=dict)
    """The columns of times that stand here for a `derived` period, each with that one's name and rule."""
    _groups: dict[tuple[object, ...], tuple[pa.Table, np.ndarray]] = field(default_factory=dict, init=False)

    def groups(self, keys: Sequence[str], ignore_case: bool = True) -> tuple[pa.Table, np.ndarray]:
        """The `hash`, `key` and `size` of each group, and each row's group."""
        if (*keys, ignore_case) not in self._groups:
            texts = [self.columns[name].text for name in keys]
            hashes = Text.of(pa.array(key_hashes(texts, ignore_case)))
            first = np.flatnonzero(np.diff(np.maximum.accumulate(hashes.codes), prepend=-1))
            sizes = np.bincount(hashes.codes, self.weights)
            strings = key_strings([text.take(first) for text in texts])
            groups = pa.table({"hash": hashes.values, "key": strings, "size": sizes})
            self._groups[*keys, ignore_case] = groups, hashes.codes
        return self._groups[*keys, ignore_case]

    def with_period(self, name: str, rule: Derived) -> Rows:
        source, sample = str(rule.source), self.sample
        dates = derive(sample.columns[source], rule.time_part, sample.layout.dates, sample.key).value
        column = Column(name, dates, None, "")
        return replace(self, columns={**self.columns, source: column}, periods={source: (name, rule)})

    def key_name(self, column: str) -> str:
        return self.periods[column][0] if column in self.periods else column

    def in_full(self, table: Data, names: Collection[str]) -> Rows:
        """These columns of all the rows, where only the top was sampled and the files are not too large."""
        table = table.model_copy(update=dict(self.sample.settings))
        inputs = list_files(table, "data")
        if not names or sum(file.size for file in inputs) > _JOINED_BYTES:
            return self
        request = Request(verbatim=dict.fromkeys(names, "data"), may_lack="label")
        with tempfile.TemporaryDirectory(prefix="genbags-") as scratch:
            source = Source("data", table, request, scratch, tolerates_malformed=True)
            blocks = [read_block(task, source) for task in plan_serially(inputs, source)]
        for block in (block for block in blocks if len(block.rejects) and not table.max_malformed):
            raise InputError(describe_reject(block.rejects, "data"))
        cells = pa.concat_tables(pa.table(block.verbatim) for block in blocks)
        sample = replace(self.sample, columns={name: cells[name] for name in names}, is_whole=True)
        return Rows(sample, {name: Column.of(name, sample) for name in names})
