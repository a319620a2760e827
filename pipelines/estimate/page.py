"""The page beside the table: each subgroup's estimate on one scale, what it assumes, and its inputs."""

from functools import partial
from importlib.metadata import version

import numpy as np
import pandas as pd
from scipy import special

from llp_core.inference.estimates import LITTLE_FROM_TOTALS
from llp_core.inference.fit import Fit
from llp_core.inference.posterior import Posterior
from llp_core.inference.priors import Relation
from llp_core.inference.table import CLASS, LARGEST, Question
from pipelines.estimate.provenance import Provenance
from pipelines.estimate.subject import Subject
from pipelines.html.page import render, rough, share
from pipelines.storage import files

_MOST_DRAWN_LINES = 5000
_MARK = b'<meta name="generator" content="genbags estimate">'
DRAWN = ["rate", "low", "high", "bound_low", "bound_high", "neighbourhood"]
_NINE_IN_TEN = special.ndtri(0.95)


def is_page(path: str) -> bool:
    return _MARK in files.read(path, 0, 1024)


def axis_ends(table: pd.DataFrame) -> tuple[float, float]:
    """The bounds are often all of 0 to 1, and would leave the intervals no room."""
    if (table := table[DRAWN].dropna()).empty:
        return 0.0, 1.0
    inner, every = table[["low", "high", "neighbourhood"]].to_numpy(), table.to_numpy()
    room = np.ptp(inner) / 4
    return max(inner.min() - room, every.min()), min(inner.max() + room, every.max())


def estimates_page(
    table: pd.DataFrame,
    subject: Subject,
    question: Question,
    posterior: Posterior,
    relation: Relation,
    own_rows: bool,
    provenance: Provenance,
    warnings: list[str],
) -> bytes:
    """A very long table has no drawing."""
    (left, right), is_amount = axis_ends(table), subject.is_amount
    places = (2 + 96 * ((table[DRAWN] - left) / (right - left or 1)).clip(0, 1)).round(2)
    effects, shifts = posterior.effects.doubting(question.doubt), posterior.observed.shifts.likeliest
    return render(
        "estimate.jinja",
        name=subject.run,
        subject=subject,
        keys=list(table.columns[: table.columns.get_loc(CLASS)]),
        lines=list(zip(table.to_dict("records"), places.itertuples(), strict=True)),
        is_drawn=len(table) <= _MOST_DRAWN_LINES,
        ends=(left, right),
        question=question,
        own_rows=own_rows,
        many_classes=LARGEST in table,
        little=LITTLE_FROM_TOTALS,
        figure=lambda value: (rough if is_amount else _percent)(value) if np.isfinite(value) else "none",
        gap=lambda value: rough(value if is_amount else 100 * value),
        ratio=rough,
        is_finite=np.isfinite,
        warnings=warnings,
        priors=effects.priors,
        settled=effects.settled,
        spread=_NINE_IN_TEN,
        has_mixed_bags=posterior.make_up.within > 0,
        own_effect=effects.priors.own_effect(relation),
        shifts=list(zip(subject.groupings, np.sqrt(shifts), strict=False)),
        effect_range=partial(_effect_range, posterior.fit),
        provenance=provenance,
        version=version("genbags"),
    )


def _effect_range(fit: Fit, deviation: float) -> str:
    """What an effect with this `deviation` does nine times in ten, as the end of a sentence."""
    family = fit.totals.family
    most = _NINE_IN_TEN * deviation / family.logit_change(fit.unit)[1]
    if family.logit_change(2.0)[1] != 1:
        return f"moves the mean by up to {rough(most)} either way"
    scaled = "mean" if family.is_amount else "odds"
    return f"multiplies the {scaled} by between {rough(np.exp(-most))} and {rough(np.exp(most))}"


def _percent(rate: float) -> str:
    return f"{100 * rate:.2g}%" if 1e-6 < rate < 0.01 else share(round(rate, 6))
