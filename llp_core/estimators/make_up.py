"""The estimators' `make_up`: features of each row's group, found in `fit` and looked up by key afterwards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.make_up import MakeUp
from llp_core.encoding.spelling import respell
from llp_core.errors import InputError
from llp_core.estimators.frames import named_columns


@dataclass(frozen=True)
class GroupFeatures:
    within: list[Any]
    groups: pa.StringArray
    features: pd.DataFrame

    @staticmethod
    def fit(option: Any, table: Any, weights: np.ndarray | None) -> GroupFeatures:
        if (
            not isinstance(option, Mapping)
            or set(option) != {"of", "within"}
            or not all(map(len, option.values()))
        ):
            raise InputError(f"make_up is {option!r}. Give it as {{'of': ['kind'], 'within': ['area']}}.")
        of, within = (
            [names] if isinstance(names, str) else list(names) for names in (option["of"], option["within"])
        )
        described = named_columns(table, of, "make_up").rename(columns=str)
        numeric = described.select_dtypes("number")
        columns = Columns(
            len(described),
            {name: _text(described[name]) for name in described.columns.drop(numeric.columns)},
            {name: numeric[name].to_numpy(np.float64, na_value=np.nan) for name in numeric},
        )
        groups, features = MakeUp.of(_groups(table, within), columns, list(described), weights).finish()
        return GroupFeatures(within, groups, pd.DataFrame(features.numbers))

    def added_to(self, features: pd.DataFrame, table: Any) -> pd.DataFrame:
        """They are missing for a group that `fit` did not see."""
        groups = _groups(table, self.within)
        places = groups.per_row(pc.index_in(groups.values, self.groups).fill_null(-1))
        return pd.concat([features, self.features.reindex(places).set_axis(features.index)], axis=1)


def _groups(table: Any, within: list[Any]) -> Text:
    return Text.together([_text(column) for _, column in named_columns(table, within, "make_up").items()])


def _text(column: pd.Series) -> Text:
    text = Text.of(pa.array(column.astype("string"), pa.string()))
    return text.with_values(respell(text.values))
