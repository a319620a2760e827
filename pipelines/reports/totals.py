"""What a report's line, or a simulated one, says about the rows that we hold."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import special

from llp_core.data.totals import Totals, positive_range
from llp_core.encoding.hashing import salted, uniform
from llp_core.errors import InputError
from pipelines.config.groupings import Simulation
from pipelines.config.report import Report
from pipelines.reports.keys import shown
from pipelines.reports.reading import place_of
from pipelines.storage.spill import matrix_of, table_of


def reported_totals(lines: pa.Table, held: np.ndarray, report: Report, key: str) -> Totals:
    """For bags of `held` rows. Where a line states another size, its counts are scaled to ours."""
    low, high, sizes = matrix_of(lines, "low"), matrix_of(lines, "high"), held[:, None]
    stated = np.where(lines["size"].to_numpy() > 0, lines["size"].to_numpy(), held)[:, None]
    is_range, is_marker = low < high, np.isinf(low) & np.isinf(high)
    if report.unit != "count":
        low, high = low * stated, high * stated
    if report.hidden_below:
        high = np.where(is_marker, report.hidden_below - 1, high)
    low = np.where(np.isinf(low), (not report.zeros_hidden) & np.isfinite(high) & (high >= 1), low)

    step = lines["rounding"].to_numpy()[:, None] * stated
    recoverable = (step < 1) & ~is_range & (np.abs(low - low.round()) <= step / 2 + 1e-6) & (not report.noise)
    low, high = np.where(recoverable, low.round(), low), np.where(recoverable, low.round(), high)
    if not report.noise:
        for position, column in np.argwhere(low > stated + 1e-6)[:1]:
            raise InputError(
                f"{place_of(lines, position)}: count {low[position, column]:g} exceeds the "
                f"{held[position]} rows with the key {shown(lines['key'][position].as_py())}. "
                f"If you hold a sample of the rows, name the column of group sizes in {key}.size; "
                f"if the counts are noisy, set {key}.noise."
            )
    low, high = (np.where(is_range, np.clip(end, 0, stated), end) for end in (low, high))
    if low.shape[1] == 2:
        low, high = positive_range(stated, low, high)

    scale = sizes / stated
    rounding = np.where(np.all(recoverable | is_range, axis=1, keepdims=True), 0, step**2 / 12)
    variance = scale**2 * (report.noise.gaussian**2 + rounding)
    totals = Totals.exact(held, low * scale)
    return replace(
        totals,
        high=high * scale,
        variance=variance[:, 0],
        laplace=report.noise.laplace * scale[:, 0],
        scale=scale[:, 0],
    )


def absent_lines(keys: pa.ChunkedArray, report: Report) -> pa.Table:
    """The lines that `report.absent` says were left out: zeros, or hidden cells."""
    bound = np.full((len(keys), len(report.total_columns)), np.inf)
    if report.absent == "zero":
        bound[:, -1 if bound.shape[1] <= 2 else 1 :] = 0  # the negative class, or the first, has the rows
    nothing = np.zeros(len(keys))
    return table_of(key=keys, size=nothing, rounding=nothing, low=-bound, high=bound)


def simulated_totals(exact: Totals, hashes: np.ndarray, simulation: Simulation, salt: str) -> Totals:
    """`exact` as a publisher would give it. A bag's noise depends on its keys alone, not on the workers."""
    draws = np.column_stack([uniform(salted(hashes, f"{salt} {output}")) for output in range(exact.outputs)])
    gaussian, laplace = simulation.noise.gaussian, simulation.noise.laplace
    two_sided = -np.sign(draws - 0.5) * np.log1p(-np.abs(2 * draws - 1))
    noise = gaussian * special.ndtri(draws) + laplace * two_sided
    low = high = exact.low + noise
    if simulation.hidden_below:
        floor = 0 if simulation.zeros_hidden or simulation.noise else 1
        hidden = (low < simulation.hidden_below) & ((low >= 1) | (floor == 0))
        ceiling = np.minimum(simulation.hidden_below - 1, exact.sizes[:, None])
        low, high = np.where(hidden, floor, low), np.where(hidden, ceiling, high)
    return replace(
        exact, low=low, high=high, variance=exact.variance + gaussian**2, laplace=exact.laplace + laplace
    )
