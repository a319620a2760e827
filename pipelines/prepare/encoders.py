"""The encoders for one table's columns, as the config's `features` asks for them."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding import fitting
from llp_core.encoding.encoders import Encoding, Hashed
from llp_core.families import LOGIT
from pipelines.config.sections import FeatureColumns


def fit_columns(
    features: FeatureColumns,
    counts: Mapping[str, pa.Table],
    distinct: Mapping[str, int],
    sample_of: Callable[[str], np.ndarray],
    weights: np.ndarray | None,
    link: str,
) -> tuple[Encoding, list[str]]:
    """With its warnings. `counts` has `value` and `rows` for at least the values that are worth a slot.

    `weights` are those of the sampled rows.
    """
    by_mean, warnings = features.missing == "mean", []
    encoding = Encoding(slotted=[])
    has_linear_terms = link != LOGIT if features.linear_terms is None else features.linear_terms
    for name in features.categorical:
        if features.too_many_values == "drop" and distinct[name] > features.max_values:
            warnings.append(f"{name!r} has {distinct[name]:,} values, over max_values, and was dropped.")
            continue
        frequent = counts[name].filter(pc.field("rows") >= features.min_count)
        encoding.slotted.append(
            vocabulary := fitting.fit_vocabulary(name, frequent, features.max_values, by_mean)
        )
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
    warnings += [
        f"{name!r} is missing in every row." for name in features.numbers if np.isnan(sample_of(name)).all()
    ]
    return encoding, [f"features: {warning}" for warning in warnings]
