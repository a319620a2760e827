"""The estimators' `make_up`: features of each row's group, kept as a side table of the encoding."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from llp_core.encoding.columns import Text
from llp_core.encoding.encoders import Encoding, Keys
from llp_core.encoding.make_up import MakeUp, make_up_scales
from llp_core.encoding.policy import describes_people
from llp_core.errors import InputError
from llp_core.estimators.columns import TableEncoder, read_columns
from llp_core.estimators.frames import named_columns
from llp_core.estimators.kinds import TableKinds, column_name
from llp_core.settings import FeatureSettings


def with_make_up(encoder: TableEncoder, option: Any, table: Any, weights: np.ndarray | None) -> TableEncoder:
    """`option` is `{"of": columns, "within": keys}`. A group that `table` lacks gets the average make-up."""
    if (
        not isinstance(option, Mapping)
        or set(option) != {"of", "within"}
        or not all(map(len, option.values()))
    ):
        raise InputError(f"make_up is {option!r}. Give it as {{'of': ['kind'], 'within': ['area']}}.")
    of, within = (
        named_columns(table, [names] if isinstance(names, str) else names, "make_up").rename(
            columns=column_name
        )
        for names in (option["of"], option["within"])
    )
    known = {name: kind for name, kind in encoder.kinds.by_column.items() if name in of}
    kinds = TableKinds.of(of, known, weights).by_column
    numbers = [name for name, kind in kinds.items() if kind in ("numeric", "standardised")]
    described, key_columns = read_columns(of, of.columns.drop(numbers), numbers), read_columns(within, within)
    sums = MakeUp.of(Text.together([*key_columns.texts.values()]), described, list(of), weights)
    groups, lines = sums.finish()
    is_private = describes_people(sums.group_sizes(), FeatureSettings().min_count)
    keys, lines = Keys.of(list(within), groups, is_private), lines.with_missing_row()
    scales = make_up_scales(lines, keys.encode(key_columns), described, weights)
    encoding, items = encoder.dense.with_side_tables(
        [(keys, Encoding(slotted=[], standardised=scales), lines)]
    )
    return replace(encoder, dense=encoding, item_table=items)
