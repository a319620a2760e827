"""Each chart as an SVG data URI. They hold numbers and our own words; users' text stays in the HTML."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from pipelines.html.page import rough

Arguments = ParamSpec("Arguments")
BLUE, ORANGE, GREY, INK = "#2f6f9f", "#c8692c", "#b4bcc4", "#4a545e"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "genbags",
    "font.size": 9.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}
_NUMBERS = FuncFormatter(lambda value, _: rough(value))
_BINS = 36


def chart(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, str]:
    @wraps(draw)
    def as_uri(*arguments: Arguments.args, **named: Arguments.kwargs) -> str:
        with mpl.rc_context(STYLE):
            # Fixed margins: a layout engine would draw everything twice.
            figure, svg = Figure((4.8, 3.1)), io.BytesIO()
            axes = figure.add_axes((0.15, 0.16, 0.8, 0.8))
            axes.locator_params(nbins=5)
            draw(axes, *arguments, **named)
            figure.savefig(svg, format="svg", metadata={"Date": None}, transparent=True)
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

    return as_uri


@chart
def group_sizes(axes: Axes, sizes: np.ndarray, groups: np.ndarray, least: int, most: int | None) -> None:
    limits = {"min_size": least} if least > 1 else {}
    limits |= {"max_size": most} if most else {}
    low, high = min([sizes.min(), *limits.values()]), max([sizes.max(), *limits.values()])
    spread = np.geomspace if high > 20 * low else np.linspace
    edges = np.unique(spread(low, high + 1, _BINS + 1).round()) - 0.5
    kept = (sizes >= least) & (sizes <= (most or np.inf))
    for weights, colour in ((groups, GREY), (groups * kept, BLUE)):
        axes.stairs(np.histogram(sizes, edges, weights=weights)[0], edges, fill=True, color=colour)
    axes.set(xlabel="Rows in the group", ylabel="Groups", ylim=(0, 1.12 * axes.get_ylim()[1]))
    axes.yaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=_NUMBERS)
    axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=_NUMBERS)
    if spread is np.geomspace:
        _logarithmic(axes, "x")
        axes.set_xlim(left=max(0.7, axes.get_xlim()[0]))
    for name, size in limits.items():
        side, height = ("left", 0.96) if name == "min_size" else ("right", 0.89)
        axes.axvline(size + (-0.5 if name == "min_size" else 0.5), color=ORANGE, linestyle="--", linewidth=1)
        axes.text(
            size,
            height,
            f"\xa0{name} {size:,}\xa0",
            color=ORANGE,
            ha=side,
            transform=axes.get_xaxis_transform(),
        )


@chart
def proportions(axes: Axes, observed: np.ndarray, by_chance: np.ndarray) -> None:
    edges = np.linspace(0, max(observed.max(), by_chance.max(), 1e-3), _BINS + 1)
    bags, expected = (np.histogram(values, edges)[0] / len(values) for values in (observed, by_chance))
    axes.stairs(bags, edges, fill=True, color=BLUE, label="These bags")
    axes.stairs(expected, edges, color=ORANGE, linewidth=1.3, label="Random bags")
    axes.set(xlabel="Share of the bag's rows that count", ylabel="Share of bags")
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])  # room for the legend
    axes.legend(loc="upper right")
    _percentages(axes)


@chart
def means(axes: Axes, observed: np.ndarray) -> None:
    """A chart of the bags' mean amounts.

    The outermost bags are drawn at the ends, so that a few do not squeeze the rest.
    """
    axes.hist(np.clip(observed, *np.quantile(observed, [0.005, 0.995], method="nearest")), _BINS, color=BLUE)
    axes.set(xlabel="Mean amount in the bag", ylabel="Bags")
    axes.xaxis.set_major_formatter(_NUMBERS)
    axes.yaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=_NUMBERS)


@chart
def weight_matrix(axes: Axes, matrix: np.ndarray) -> None:
    colours = LinearSegmentedColormap.from_list("signed", [ORANGE, "white", BLUE])
    end, extent = np.abs(matrix).max(), (0.5, len(matrix) + 0.5)
    image = axes.imshow(
        matrix, colours, vmin=-end, vmax=end, interpolation="none", extent=extent + extent[::-1]
    )
    axes.set(xlabel="Distribution", ylabel="Distribution")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.figure.colorbar(image, axes.figure.add_axes((0.84, 0.16, 0.025, 0.8)), ticks=MaxNLocator(4))


@chart
def spectrum(axes: Axes, plain: Sequence[float], weighted: Sequence[float]) -> None:
    for values, colour, name in ((plain, GREY, "Plain bags"), (weighted, BLUE, "Weighted by W")):
        relative = np.sort(values)[::-1] / max(np.mean(values), 1e-300)
        axes.plot(np.arange(len(values)) + 1, np.maximum(relative, 1e-6), ".-", color=colour, label=name)
    axes.axhline(1, color=ORANGE, linestyle="--", linewidth=1, label="Isotropic")
    low, high = axes.dataLim.intervaly
    _logarithmic(axes, "y")
    axes.set(xlabel="Direction, strongest first", ylabel="Eigenvalue / mean", ylim=(low / 2, high * 2))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.legend(loc="upper right")


@chart
def curve(axes: Axes, steps: Sequence[int], values: Sequence[float], across: str, up: str) -> None:
    axes.plot(steps, values, ".-" if len(steps) < 50 else "-", color=BLUE)
    axes.set(xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


@chart
def held_out_totals(axes: Axes, sample: Mapping[str, Sequence[float]], is_amount: bool = False) -> None:
    predicted, low, high = (np.divide(sample[name], sample["size"]) for name in ("predicted", "low", "high"))
    shown, opacity = low == high, 0.6 if len(low) < 200 else 0.35
    areas = np.clip(16 * np.sqrt(np.divide(sample["size"], np.median(sample["size"]))), 3, 90)
    axes.scatter(predicted[shown], low[shown], areas[shown], BLUE, alpha=opacity, linewidths=0)
    axes.vlines(predicted[~shown], low[~shown], high[~shown], color=GREY, alpha=opacity, linewidth=1)
    figure = "mean" if is_amount else "share"
    _against_diagonal(axes, f"Predicted {figure} of the bag", f"Reported {figure}", is_amount)


@chart
def roc(axes: Axes, curves: Sequence[Mapping[str, Any]]) -> None:
    for one in curves:
        axes.plot(
            one["false_positive_rate"], one["true_positive_rate"], color=BLUE, alpha=len(curves) ** -0.3
        )
    _against_diagonal(axes, "Negative rows flagged", "Positive rows found")


@chart
def calibration(axes: Axes, curves: Sequence[Mapping[str, Any]], is_amount: bool = False) -> None:
    for one in curves:
        axes.plot(
            one["predicted"], one["observed"], "o-", color=BLUE, alpha=len(curves) ** -0.3, markersize=4
        )
    names = ("Predicted amount", "Observed mean") if is_amount else ("Predicted probability", "Observed rate")
    _against_diagonal(axes, *names, is_amount)


@chart
def folds(axes: Axes, by_method: Mapping[str, Sequence[float]], figure: str) -> None:
    """A line for each method, with a dot for each fold and a bar at their mean."""
    height = 0.75 + 0.32 * len(by_method)
    axes.get_figure(root=True).set_size_inches(4.8, height)  # type: ignore[union-attr]
    axes.set_position((0.36, 0.55 / height, 0.6, 1 - 0.6 / height))
    for line, values in enumerate(by_method.values()):
        axes.plot(values, [line] * len(values), "o", color=BLUE, alpha=0.5, markeredgewidth=0)
        axes.plot(np.mean(values), line, "|", color=ORANGE, markersize=14, markeredgewidth=2)
    axes.set_yticks(range(len(by_method)), list(by_method))
    axes.set(xlabel=figure, ylim=(len(by_method) - 0.4, -0.6))
    axes.locator_params("x", nbins=4)
    axes.grid(axis="y", color=GREY, alpha=0.3)


def _against_diagonal(axes: Axes, across: str, up: str, is_amount: bool = False) -> None:
    ends = min(axes.dataLim.extents), max(axes.dataLim.extents)
    axes.plot(ends, ends, color=ORANGE, linestyle="--", linewidth=1, zorder=1)
    axes.set(xlabel=across, ylabel=up)
    if not is_amount:
        _percentages(axes)


def _percentages(axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _logarithmic(axes: Axes, name: str) -> None:
    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    low, high = axis.get_data_interval()
    ticks = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
    axis.set(major_locator=ticks, major_formatter=_NUMBERS, minor_locator=NullLocator())
