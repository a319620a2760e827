"""Which columns get slots, buckets and linear terms. The pipeline and the estimators both encode by this."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.arrays import NUMPY, significant
from llp_core.encoding import fitting
from llp_core.encoding.base_score import base_logits
from llp_core.encoding.columns import Lists, Text
from llp_core.encoding.encoders import Encoding, Hashed
from llp_core.families import LOGIT
from llp_core.matrices import table_of
from llp_core.settings import FeatureSettings

_VECTOR_ENTRIES = 8_000_000
"""Enough to centre and scale a vector."""


def value_counts(text: Text, weights: np.ndarray | None) -> pa.Table:
    """Each `value` that occurs, with the number of `rows` that have it."""
    rows = significant(np.bincount(text.codes, weights, len(text.values)).astype(np.float64))
    return table_of(value=text.values, rows=rows).filter(rows > 0)


def token_counts(lists: Lists, weights: np.ndarray | None) -> pa.Table:
    """Each word or item as a `value`, with the number of `rows` that have it. `""` has all the rows."""
    present = lists.present
    by_entry = None if weights is None else np.repeat(weights, np.diff(present.indptr))
    total = present.shape[0] if weights is None else weights.sum()
    rows = np.append(np.bincount(present.indices, by_entry, len(lists.values)), total)
    return table_of(value=pa.concat_arrays([lists.values, pa.array([""])]), rows=significant(rows)).filter(
        rows > 0
    )


def describes_people(rows: np.ndarray, min_count: int) -> bool:
    """Whether a table whose keys have these numbers of training `rows` is about single people."""
    return bool(rows.sum() < min_count * np.count_nonzero(rows))


def fit_encoders(
    features: FeatureSettings,
    counts: Mapping[str, pa.Table],
    sample_of: Callable[[str], np.ndarray],
    weights: np.ndarray | None,
    link: str,
    distinct: Mapping[str, int] | None = None,
    tokens: Mapping[str, pa.Table] | None = None,
) -> tuple[Encoding, list[str]]:
    """The encoding of one table's columns, and warnings.

    Args:
        counts: The `value_counts` of each categorical column.
        sample_of: A column's numbers or vectors in a sample of the rows, which have these `weights`.
        distinct: The number of values in each categorical column, if `counts` has only the frequent ones.
        tokens: The `token_counts` of each column of text or lists.
    """
    by_mean, warnings = features.missing == "mean", []
    encoding = Encoding(slotted=[])
    has_linear_terms = link != LOGIT if features.linear_terms is None else features.linear_terms
    for name in features.categorical:
        values = distinct[name] if distinct else len(counts[name].filter(pc.field("value") != ""))
        if features.too_many_values == "drop" and values > features.max_values:
            warnings.append(f"{name!r} has {values:,} values, over max_values, and was dropped.")
            continue
        frequent = counts[name].filter(pc.field("rows") >= features.min_count)
        vocabulary = fitting.fit_vocabulary(name, frequent, features.max_values, by_mean)
        encoding.slotted.append(vocabulary)
        if not vocabulary.values:
            warnings.append(f"no value of {name!r} occurs {features.min_count} times, so it teaches nothing.")
    for name in features.numeric:
        cuts = fitting.EXPONENTIAL_CUTS
        if features.cuts == "quantiles":
            cuts = fitting.quantile_cuts(sample_of(name), features.buckets, weights)
        if has_linear_terms and name not in features.standardised:
            term, wild_cuts = fitting.fit_linear_term(name, sample_of(name), link, weights)
            encoding.standardised.append(term)
            cuts = sorted({*cuts, *wild_cuts})
        encoding.slotted.append(fitting.fit_buckets(name, sample_of(name), cuts, by_mean, weights))
    for cross in (*([name] for name in features.hashed), *map(list, features.crosses)):
        encoding.slotted.append(Hashed(columns=cross, slots=features.hash_buckets))
    encoding.standardised.extend(
        fitting.fit_standardised(name, sample_of(name), weights) for name in features.standardised
    )
    for name in features.vectors:
        some = slice(None, None, -(-sample_of(name).size // _VECTOR_ENTRIES))
        sample, own = sample_of(name)[some], None if weights is None else weights[some]
        encoding.standardised.extend(fitting.fit_vector(name, sample, own))
        if np.array_equal(np.fmin.reduce(sample), np.fmax.reduce(sample), equal_nan=True):
            warnings.append(f"{name!r} has the same vector in every row, so it teaches nothing.")
    for name, kind in features.token_kinds.items():
        frequent = (tokens or {})[name].filter(pc.field("rows") >= features.min_count)
        encoding.tokens.append(fitting.fit_tokens(kind, name, frequent, features.max_values))
        if not encoding.tokens[-1].values:
            token = "word" if kind == "text" else "item"
            warnings.append(f"no {token} of {name!r} is in {features.min_count} rows, so it teaches nothing.")
    if base := features.base_score:
        scale = fitting.fit_standardised(
            base, base_logits(NUMPY, sample_of(base).astype(float), link), weights
        )
        encoding.standardised.append(scale.model_copy(update={"base_link": link}))
    warnings += [
        f"{name!r} is missing in every row." for name in features.numbers if np.isnan(sample_of(name)).all()
    ]
    return encoding, [f"features: {warning}" for warning in warnings]
