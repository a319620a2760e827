"""The figure of `estimate`: each subgroup's rate or difference, and for two classes the bags behind them."""

import io
import textwrap
from importlib.metadata import version
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import sparse

from llp_core.inference.estimates import LITTLE_FROM_TOTALS
from llp_core.inference.posterior import Posterior
from llp_core.inference.table import CLASS, LARGEST, Question, counterparts, subgroup_names
from pipelines.estimate.page import DRAWN, axis_ends
from pipelines.estimate.subject import Subject
from pipelines.html.charts import BLUE, GREY, INK, ORANGE, STYLE

_MOST_LINES, _MOST_BAGS, _LONGEST_NAME = 60, 5000, 40
_PRINT: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "savefig.dpi": 300,
    "text.color": "black",
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def estimates_figure(
    table: pd.DataFrame,
    subject: Subject,
    question: Question,
    posterior: Posterior,
    members: sparse.csr_array | None,
    path: str,
) -> bytes:
    """In the format that `path` ends in. `members` is `SubgroupSums.members`, for rows that are in bags."""
    kind, file, has_classes = path.rpartition(".")[2].lower(), io.BytesIO(), LARGEST in table
    keys = table.iloc[:, : table.columns.get_loc(CLASS)]
    names = subgroup_names(table[[*keys, *[CLASS] * has_classes]])
    lines = table[[*DRAWN, "rows", "fragile", "from_totals"]].assign(name=list(map(_printable, names)))
    shown = lines if question.versus is None else _differences(lines, table, keys, question)
    shown = shown.dropna(subset="rate")
    largest = shown.loc[shown["rows"].nlargest(_MOST_LINES).index.sort_values()]
    with_bags = members is not None and members.nnz and not (has_classes or subject.is_amount)
    with_bags = with_bags and len(table) > 1 and len(shown)
    heights = [1.3 + 0.26 * len(largest), *[3.4] * bool(with_bags)]
    notes = [f"the largest {len(largest)} of {len(shown):,} lines"] if len(largest) < len(shown) else []
    notes += [f"doubt {question.doubt:g}", f"genbags {version('genbags')}"]
    with mpl.rc_context(STYLE | _PRINT):
        figure = Figure((6.5, sum(heights) + 0.6), layout="constrained")
        parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        axes = parts[0].subplots()
        _draw_lines(axes, largest, question.level)
        _name_axes(axes, subject, question, has_classes)
        parts[0].legend(loc="outside upper center", ncols=2)
        if with_bags:
            _draw_bags(parts[1].subplots(), lines, shown.index.to_numpy(), posterior, members, subject)
        figure.supxlabel(" · ".join(notes), x=0.99, ha="right", size=7, color=INK)
        figure.savefig(file, format=kind, metadata=_UNDATED[kind])
    return file.getvalue()


def _printable(name: str, longest: int = _LONGEST_NAME) -> str:
    """An SVG file cannot hold control characters."""
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= longest else f"{name[: longest - 1]}…"


def _wrapped(label: str, width: int = 60) -> str:
    return textwrap.fill(_printable(label, 3 * width), width)


def _differences(
    lines: pd.DataFrame, table: pd.DataFrame, keys: pd.DataFrame, question: Question
) -> pd.DataFrame:
    """The `lines` less their counterparts. A subgroup's difference from itself is left out."""
    others = counterparts(pd.concat([table[CLASS], keys], axis=1), question.versus)
    theirs = lines.iloc[others].set_axis(lines.index)
    return lines.assign(
        rate=table["difference"],
        low=table["difference_low"],
        high=table["difference_high"],
        bound_low=lines["bound_low"] - theirs["bound_high"],
        bound_high=lines["bound_high"] - theirs["bound_low"],
        neighbourhood=lines["neighbourhood"] - theirs["neighbourhood"],
        fragile=lines["fragile"] | theirs["fragile"],
        from_totals=np.minimum(lines["from_totals"], theirs["from_totals"]),
    )[others != np.arange(len(lines))]


def _draw_lines(axes: Axes, lines: pd.DataFrame, level: float) -> None:
    lines, (left, right) = lines.reset_index(drop=True), axis_ends(lines)
    bounds = (lines[end].clip(left, right) for end in ("bound_low", "bound_high"))
    axes.hlines(lines.index, *bounds, color=GREY, alpha=0.45, linewidth=10, label="Bounds")
    for end, edge, marker in (("bound_low", left, "<"), ("bound_high", right, ">")):
        beyond = lines.index[lines[end].clip(left, right) != lines[end]]  # the bounds go on past the axis
        axes.plot([edge] * len(beyond), beyond, marker, color=GREY, markersize=9, markeredgewidth=0)
    ring: dict[str, Any] = {"color": INK, "markerfacecolor": "white", "markersize": 7}
    axes.plot(lines["neighbourhood"], lines.index, "o", label="Neighbourhood estimate", **ring)
    is_little = lines["from_totals"] < LITTLE_FROM_TOTALS
    for some, colour, style, label in (
        (lines[~is_little], BLUE, "-", f"Estimate and {100 * level:g}% interval"),
        (lines[is_little], ORANGE, "--", f"Estimate and {100 * level:g}% interval, mostly assumed"),
    ):
        axes.hlines(some.index, some["low"], some["high"], colour, linestyle=style, linewidth=2, zorder=3)
        axes.plot(some["rate"], some.index, "o", color=colour, markersize=5, zorder=3)
        if len(some):
            axes.plot([], [], f"o{style}", color=colour, markersize=5, label=label)
    axes.set_yticks(lines.index, list(lines["name"]))
    axes.set_ylim(len(lines) - 0.4, -0.6)
    flags = axes.secondary_yaxis("right")
    marks = zip(lines["from_totals"], lines["fragile"], strict=True)
    flags.set_yticks(lines.index, [f"{part:.0%}{'  fragile' if fragile else ''}" for part, fragile in marks])
    flags.tick_params(length=0)
    flags.spines["right"].set_visible(False)
    for mark, fragile in zip(flags.get_yticklabels(), lines["fragile"], strict=True):
        mark.set_color(ORANGE if fragile else INK)
    axes.annotate("From totals", (1, 1), (3, 2), "axes fraction", "offset points", color=INK)


def _name_axes(axes: Axes, subject: Subject, question: Question, has_classes: bool) -> None:
    measure = subject.measure(question)
    if question.versus is None:
        label = measure[0].upper() + measure[1:]
    else:
        axes.axvline(0, color=INK, linewidth=0.8)
        unit = "" if subject.is_amount else ", in percentage points"
        label = f"Difference from {question.versus} in the {measure}{unit}"
    if not subject.is_amount:
        axes.xaxis.set_major_formatter(PercentFormatter(1, symbol="%" if question.versus is None else ""))
    axes.set(xlabel=_wrapped(label), ylabel=_wrapped(" / ".join([*subject.by, *[CLASS] * has_classes]), 24))


def _draw_bags(
    axes: Axes,
    table: pd.DataFrame,
    candidates: np.ndarray,
    posterior: Posterior,
    members: sparse.csr_array,
    subject: Subject,
) -> None:
    """The largest report's bags, against their share of the subgroup whose share varies most."""
    totals, sums = posterior.fit.totals, posterior.sums
    bags = max(posterior.layers, key=lambda bags: sums.sizes[bags].sum())
    bags = bags[:: -(-len(bags) // _MOST_BAGS)]
    # Labelled rows are a grouping that has no keys.
    sizes, group = (
        sums.sizes[bags],
        (*subject.groupings, "row")[min(totals.grouping[bags[0]], len(subject.groupings))],
    )
    shares = members[candidates][:, bags] @ sparse.diags_array(1 / sizes)
    chosen = int(np.argmax(shares.power(2).mean(axis=1) - shares.mean(axis=1) ** 2))
    share, (low, high) = (
        shares[[chosen]].toarray()[0],
        (end[bags, 0] / sizes for end in (totals.low, totals.high)),
    )
    areas, exact = np.clip(14 * np.sqrt(sizes / np.median(sizes)), 3, 90), low == high
    axes.scatter(
        share[exact],
        low[exact],
        areas[exact],
        BLUE,
        alpha=0.4,
        linewidths=0,
        label=_printable(f"One {group}"),
    )
    axes.vlines(share[~exact], low[~exact], high[~exact], color=GREY, linewidth=1)
    if np.ptp(share) > 1e-9:
        line = np.polynomial.Polynomial.fit(share, sums.predicted[bags, 0] / sizes, 1, w=np.sqrt(sizes))
        axes.plot(*line.linspace(2), color=INK, linewidth=1.2, label="Line through the model's predictions")
    xlabel = f"Share of the {group} where {' / '.join(subject.by)} is {table['name'][candidates[chosen]]}"
    axes.set(xlabel=_wrapped(xlabel), ylabel=_wrapped(f"Rate of {subject.target} in the {group}", 40))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
