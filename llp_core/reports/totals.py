"""What a report's line, or a simulated one, says about the rows that we hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from llp_core.data.totals import Totals, positive_range
from llp_core.encoding.hashing import salted, uniform
from llp_core.laws import GAUSSIAN, LAWS, RANGE
from llp_core.matrices import matrix_of, table_of
from llp_core.reports.arrival import Arrival
from llp_core.reports.question import Question, Reading
from llp_core.reports.settings import PER_ROW, ReportSettings, Simulation


@dataclass(frozen=True)
class Legend:
    """How to read a table of lines."""

    key: str
    """Where the config names the report, as in `bags[0].report`."""
    path: str
    """The report's first file, or its name among the arguments of `fit`."""
    keys: tuple[str, ...] | None
    """The rows' names for its keys. None if its bags may overlap or leave rows out."""
    report: ReportSettings
    """The report's settings, with `absent` and `zeros_hidden` settled."""
    classes: tuple[str, ...]
    """The job's classes, in whose order the columns stand. `report.rest` has no column."""
    row_variance: float = 0.0
    """The variance of one row's amount, as far as the report shows it. It says how far a sample may stray."""
    wording: Mapping[str, str] = field(default_factory=dict)
    """How messages name the settings that are not stated as in a config."""
    arrival: Arrival = field(default_factory=Arrival)
    """How much has arrived for a group whose line does not say."""
    names: tuple[str, ...] = ()
    """The report's own names for its keys."""
    least_shown: float = math.nan
    """The smallest count, where smaller ones may have been left out and no setting says whether they were."""

    def setting(self, name: str) -> str:
        return self.wording.get(name, "data.weight" if name == "weight" else f"{self.key}.{name}")

    def how_to_state(self, unit: str) -> str:
        return self.wording.get(unit, f"name the column under `{unit}:`")

    @property
    def how_to_leave_out(self) -> str:
        return self.wording.get("leave out", f"To leave out a faulty line, set {self.key}.query.")

    def question(self, cause: str, readings: Sequence[Reading]) -> Question:
        """With the readings whose settings this kind of report has. A query cannot be added to another."""
        settings = {f"report.{name}" for name, value in self.report if name != "query" or not value}
        return Question(cause, [one for one in readings if settings >= set(one.settings)], self.key)

    @property
    def columns(self) -> int:
        return len(self.report.class_names) - bool(self.report.rest)


def line_totals(
    lines: pa.Table, sizes: np.ndarray, report: ReportSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ends of each count or amount in groups of these `sizes`, and the variance that rounding leaves."""
    low, high, sizes = matrix_of(lines, "low"), matrix_of(lines, "high"), sizes[:, None]
    is_range, step = low < high, lines["rounding"].to_numpy()[:, None]
    if report.unit in PER_ROW:
        low, high, step = (np.where(sizes == 0, 0, figure) * sizes for figure in (low, high, step))
    is_whole = ~(sizes % 1 > 0) & (not report.fractional and not report.is_amount)
    if report.hidden_below:
        high = np.where(matrix_of(lines, "hidden"), report.hidden_below - is_whole, high)
    if report.is_amount:
        return low, high, np.where(is_range[:, 0], 0, step[:, 0] ** 2 / 12)

    low = np.where(np.isinf(low), is_whole & (not report.zeros_hidden) & np.isfinite(high) & (high >= 1), low)
    low, high = (np.where(is_range, np.fmin(np.maximum(end, 0), sizes), end) for end in (low, high))
    is_whole &= not report.noise
    least, most = np.ceil(low * (1 - 1e-13)), np.floor(high * (1 + 1e-13))
    narrows = is_whole & is_range & (least <= most)
    recoverable = is_whole & (step < 1) & ~is_range & (np.abs(low - low.round()) <= step / 2 + 1e-6)
    low, high = (
        np.select([narrows, recoverable], [whole, low.round()], end)
        for whole, end in ((least, low), (most, high))
    )
    return low, high, np.where(np.all(recoverable | is_range, axis=1), 0, step[:, 0] ** 2 / 12)


def sizes_from_classes(figures: Mapping[str, np.ndarray], report: ReportSettings) -> np.ndarray:
    """Each line's `size`. Where none is stated, the exact counts of all the classes add up to it."""
    low, high = figures["low"], figures["high"]
    if low.shape[1] == 1 or report.unit != "count" or report.size or report.rest:
        return figures["size"]
    if report.is_blurred or report.is_late:
        return figures["size"]
    return np.where(low == high, low, np.nan).sum(axis=1)


def line_noise(lines: pa.Table, sizes: np.ndarray, report: ReportSettings) -> tuple[str, np.ndarray]:
    """The law and the variance of the noise and the rounding in each count or amount."""
    variance = LAWS[report.noise.law].variance * _widths(lines, sizes, report) ** 2
    if not report.rounded:
        return report.noise.law, variance
    terms = lines["terms"].to_numpy()
    law = report.noise.law if report.noise or terms.max(initial=1) > 1 else report.rounded.law
    return law, variance + terms * LAWS[report.rounded.law].variance * report.rounded.to**2


def _widths(lines: pa.Table, sizes: np.ndarray, report: ReportSettings) -> np.ndarray:
    return lines["noise"].to_numpy() * (sizes if report.noise_is_per_row else 1)


def add_lines(lines: pa.Table, groups: np.ndarray, report: ReportSettings) -> pa.Table:
    """One line for each of the `groups`, which are numbered from 0. It keeps the place of its first term."""

    def summed(terms: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(groups, column) for column in terms.reshape(len(groups), -1).T])

    low, high, rounding = line_totals(lines, lines["size"].to_numpy(), report)
    sizes, first = summed(lines["size"].to_numpy()), lines.take(np.unique(groups, return_index=True)[1])
    divisor = np.where(sizes == 0, 1, sizes) if report.unit in PER_ROW else np.ones_like(sizes)
    # A term that is shown counts for the true figure that it stands for, and any other as little as can be.
    arrived = np.nan_to_num(lines["arrived"].to_numpy(), nan=1)
    weights = np.where(low == high, np.abs(low), 0).sum(axis=1) / arrived + 1e-9
    arrived = summed(weights * arrived) / summed(weights)
    low, high = summed(low) / divisor, summed(high) / divisor
    noise = np.sqrt(summed(_widths(lines, lines["size"].to_numpy(), report) ** 2))
    noise /= divisor if report.noise_is_per_row else 1
    lacks_size = np.isnan(low) | np.isnan(high)
    return table_of(
        **{name: first[name] for name in ("hash", "key", "file", "line")},
        size=sizes[:, 0],
        rounding=np.nan_to_num(np.sqrt(12 * summed(rounding)) / divisor)[:, 0],
        noise=np.nan_to_num(noise[:, 0]),
        arrived=arrived[:, 0],
        terms=summed(lines["terms"].to_numpy())[:, 0],
        low=np.where(lacks_size, -np.inf, low),
        high=np.where(lacks_size, np.inf, high),
        hidden=np.zeros(low.shape, bool),
    )


def reported_totals(lines: pa.Table, held: np.ndarray, legend: Legend) -> Totals:
    """For bags of `held` rows. Where a line states another size, its totals are scaled to ours."""
    report, published = legend.report, lines["size"].to_numpy()
    stated = np.where(published > 0, published, held)
    low, high, rounding = line_totals(lines, stated, report)
    stated, says_nothing = stated[:, None], (published == 0)[:, None]
    arrived = legend.arrival.filled(lines)
    is_late = (arrived < 1)[:, None]
    if report.rest:  # it holds the late rows of the other classes too, so its own count is then unknown
        rest = (
            (stated - high.sum(axis=1, keepdims=True)) * ~is_late,
            stated - low.sum(1, keepdims=True) * ~is_late,
        )
        floor = np.where(np.any(low < high, axis=1, keepdims=True) | (not report.is_blurred), 0, -np.inf)
        place = [legend.classes.index(report.rest)]
        low, high = (
            np.insert(ends, place, np.maximum(end, floor), axis=1)
            for ends, end in zip((low, high), rest, strict=True)
        )
    low = np.where(says_nothing, -np.inf if report.is_amount else 0, low)
    high = np.where(says_nothing, np.inf if report.is_amount else stated, high)
    if low.shape[1] == 2:
        low, high = np.where(is_late, (low[:, 1:], high[:, 1:]), positive_range(stated, low, high))

    sampled = held / stated[:, 0]
    scale = sampled / arrived
    totals = Totals(held, low * scale[:, None], high * scale[:, None], scale=sampled, arrived=arrived)
    if report.is_amount:  # a part of the amount varies as the amount of that part of the rows would
        totals = replace(totals, scale=scale, arrived=np.ones(1), link="identity")
    totals = totals.with_noise(GAUSSIAN, scale * np.sqrt(rounding))
    if report.rounded:
        totals = totals.with_noise(report.rounded.law, scale * report.rounded.to, lines["terms"].to_numpy())
    return totals.with_noise(report.noise.law, scale * _widths(lines, stated[:, 0], report))


def absent_lines(keys: pa.ChunkedArray, legend: Legend) -> pa.Table:
    """The lines that were left out, as `report.absent` explains them: zeros, hidden cells, or unknown."""
    groups = len(keys)
    report, bound = legend.report, np.full((groups, legend.columns), np.inf)
    if report.absent == "zero":
        # The rows are of the class for the rest, or else of the negative class or the first.
        bound[:, 0 if report.rest or legend.columns == 1 else 1 :] = 0
    return table_of(
        key=keys,
        size=np.full(groups, np.nan),
        arrived=np.full(groups, np.nan),
        rounding=np.zeros(groups),
        noise=np.full(groups, 0.0 if isinstance(report.noise.width, str) else report.noise.width),
        terms=np.full(groups, float(report.absent != "zero")),
        low=-bound,
        high=bound,
        hidden=np.full(bound.shape, report.absent == "hidden"),
    )


def simulated_totals(exact: Totals, hashes: np.ndarray, simulation: Simulation, salt: str) -> Totals:
    """`exact` as a publisher would give it. A bag's noise depends on its keys alone, not on the workers."""

    def uniforms(use: str) -> np.ndarray:
        return np.column_stack(
            [uniform(salted(hashes, f"{use}{salt} {one}")) for one in range(exact.outputs)]
        )

    draws = uniforms("")
    totals = exact.simulated(simulation.noise.law, float(simulation.noise.width), draws)
    # Noise comes before the threshold, but any other law only changes the counts that are shown.
    tested = totals if LAWS[simulation.noise.law].blurs_ranges else exact
    if simulation.rounded:
        totals = totals.simulated(simulation.rounded.law, simulation.rounded.to, uniforms("rounding "))
    if not simulation.hidden_below:
        return totals
    low, high = LAWS[RANGE].simulate(tested.low, simulation.hidden_below, draws)
    hidden = (low < high) & ((tested.low != 0) | simulation.zeros_hidden)
    if not exact.family.is_amount:
        is_whole = exact.sizes[:, None] % 1 == 0  # fractional weights make fractional counts
        low = is_whole * (not simulation.zeros_hidden and not tested.noise.any())
        high = np.minimum(high - is_whole, exact.sizes[:, None])
    return replace(totals, low=np.where(hidden, low, totals.low), high=np.where(hidden, high, totals.high))
