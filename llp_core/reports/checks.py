"""Figures that cannot be true as the config reads them, and the settings that would explain them."""

import numpy as np
import pyarrow as pa

from llp_core.data.plausibility import SENTINELS, Impossible, find_impossible
from llp_core.errors import InputError
from llp_core.laws.law import reach
from llp_core.matrices import matrix_of, table_of
from llp_core.reports.keys import shown
from llp_core.reports.lines import place_of
from llp_core.reports.settings import PER_ROW
from llp_core.reports.totals import Legend, line_noise, line_totals

_NOMINAL_SIZE = 100
_FEW_LINES, _SMALL_EXCESS = 0.1, 0.03


def check_lines(lines: pa.Table, legend: Legend, has_percent_signs: bool) -> list[str]:
    """The checks that need no rows. Raises, or returns warnings."""
    report, sizes = legend.report, lines["size"].to_numpy()
    error = np.nan_to_num(reach(*line_noise(lines, sizes, report), len(lines)))
    for position in np.flatnonzero(sizes < -2 * error)[:1]:
        raise InputError(
            f"{place_of(lines, position)}: size {sizes[position]:.15g} is negative. If it stands for no "
            f'figure, set {legend.key}.markers to {{"{sizes[position]:.15g}": unknown}}.'
        )
    if report.rounded and report.unit not in PER_ROW:
        _check_multiples(lines, legend, report.rounded.to)
    if report.is_amount:
        _check_amounts(lines, legend)
        return []
    sizes = np.where(sizes < 0, np.nan, sizes)
    if report.unit in PER_ROW and not report.noise:
        sizes = np.where(sizes > 0, sizes, _NOMINAL_SIZE)
    possible, excess = _cut_to_size(lines, sizes, legend)
    total = np.nansum(_counts(lines, sizes, legend).clip(0))
    is_absorbed = are_few(int(np.count_nonzero(excess)), len(lines), excess.sum(), total)
    warnings = _check_counts(possible if is_absorbed else lines, sizes, legend, are_stated=True)
    if report.unit == "count" and not report.noise and not report.fractional and report.scale >= 1:
        _check_whole(lines, legend)
    if not np.isfinite(sizes).any():  # the join then finds the same and more
        warnings = []
    return warnings + _look_like_proportions(lines, legend, has_percent_signs)


def are_few(impossible: float, lines: float, excess: float, total: float) -> bool:
    """Whether so many lines above their sizes, with this `excess`, can be slips such as a stale census makes.

    More of them show that the whole report means something else.
    """
    return not impossible or bool(impossible <= _FEW_LINES * lines and excess <= _SMALL_EXCESS * total)


def check_against_rows(
    lines: pa.Table, held: np.ndarray, legend: Legend
) -> tuple[pa.Table, np.ndarray, list[str], str]:
    """The lines with each count cut to its size or its rows, a mask of those that were cut, and warnings.

    Last comes the refusal to give if the whole report turns out to have more than a few such lines.
    """
    stated = lines["size"].to_numpy()
    unstated = ~(stated >= 0)
    if legend.report.unit in PER_ROW:
        check_threshold(lines.filter(unstated), held[unstated], legend)
    if legend.report.is_amount:
        return lines, np.zeros(len(lines), bool), [], ""
    possible, excess = _cut_to_size(lines, np.where(unstated, held, stated), legend)
    refusal = ""
    try:
        if excess.any():
            are_stated = not unstated[np.argmax(excess > 0)]
            own = unstated != are_stated
            _check_counts(lines.filter(own), (stated if are_stated else held)[own], legend, are_stated)
    except InputError as error:
        refusal = str(error)
    if not refusal:
        possible, excess = lines, 0 * excess
    try:
        doubts = (
            _check_counts(possible.filter(unstated), held[unstated], legend, False) if unstated.any() else []
        )
    except InputError as error:  # the lines that were cut may show its cause too
        raise InputError(refusal or error) from None
    return possible, excess > 0, doubts, refusal


def _counts(lines: pa.Table, sizes: np.ndarray, legend: Legend) -> np.ndarray:
    """The least that each line counts, over all its classes."""
    low = matrix_of(lines, "low")
    return np.where(np.isinf(low), 0, low).sum(axis=1) * (sizes if legend.report.unit in PER_ROW else 1)


def _slack(lines: pa.Table, sizes: np.ndarray, legend: Legend) -> np.ndarray:
    """How far the rounding of a figure or of a size may put each count past its size."""
    report = legend.report
    factor = sizes if report.unit in PER_ROW else 1
    return (
        factor * (lines["rounding"].to_numpy() / 2 + 1e-6) + 0.5 * (sizes % 1 > 0) + 0.01 * report.fractional
    )


def _cut_to_size(lines: pa.Table, sizes: np.ndarray, legend: Legend) -> tuple[pa.Table, np.ndarray]:
    """The lines with no count above its size, and how much each has lost. Stated noise has its own rule."""
    report, counts, low = legend.report, _counts(lines, sizes, legend), matrix_of(lines, "low")
    allowed = _slack(lines, sizes, legend) + (2 * report.rounded.to if report.rounded else 0)
    is_gross = counts > 2 * sizes
    is_over = (counts > sizes + allowed * low.shape[1]) & (not report.noise)
    is_over[is_over] &= ~(is_gross[is_over] & np.isin(low[is_over] * report.scale, SENTINELS).any(axis=1))
    if not is_over.any():
        return lines, np.zeros(len(lines))
    factor = np.where(is_over, sizes / np.where(is_over, counts, 1), 1)[:, None]
    ends = {
        end: np.where((is_over & is_gross)[:, None], sign * np.inf, matrix_of(lines, end) * factor.clip(0.5))
        for end, sign in (("low", -1), ("high", 1))
    }
    cut = table_of(**ends)
    for end in ends:
        lines = lines.set_column(lines.column_names.index(end), cut.field(end), cut[end])
    return lines, np.where(is_over, counts - sizes * ~is_gross, 0)


def _check_counts(lines: pa.Table, sizes: np.ndarray, legend: Legend, are_stated: bool) -> list[str]:
    report, slack = legend.report, _slack(lines, sizes, legend)
    factor = np.where(sizes == 0, np.nan, sizes) if report.unit in PER_ROW else np.ones(len(lines))
    low, high = (matrix_of(lines, end) * factor[:, None] for end in ("low", "high"))
    if low.shape[1] == 1 and not np.any((high < 0) | (low > sizes[:, None])):
        return []
    law, noise = line_noise(lines, sizes, report)
    if report.rounded and are_stated:  # the sizes are rounded too
        slack = slack + report.rounded.to * lines["terms"].to_numpy()
    found = find_impossible(
        low,
        high,
        sizes,
        noise,
        law,
        np.nan_to_num(slack),
        # Exact counts that fall short of our rows are scaled up, with a warning of their own.
        lists_every_class=not (report.rest or report.is_late) and (are_stated or report.is_blurred),
        may_lack_lines=report.absent != "zero",
    )
    if not found:
        return []
    message = " ".join(
        [_finding(found, lines, sizes, legend, are_stated), *_cures(found, lines, legend, are_stated)]
    ).strip()
    if found.is_certain:
        raise InputError(message)
    return [message]


def _finding(found: Impossible, lines: pa.Table, sizes: np.ndarray, legend: Legend, are_stated: bool) -> str:
    report = legend.report
    beyond = ""
    if report.noise:
        verb = "can explain" if found.is_certain else "makes likely"
        beyond = f", by more than {legend.setting('noise')} {verb}"
    if found.bag < 0:
        return (
            f"{lines['file'][0]}: its counts add up to {found.value:,.0f}, over the number of rows{beyond}."
        )
    size, value = sizes[found.bag], found.value
    whole = f"size {size:.10g}"
    if report.unit in PER_ROW:
        full = 100 if report.unit == "percent" else 1
        whole, value = str(full), full * value / size
    elif not are_stated:
        whole = f"the {size:.10g} rows with the key {shown(lines['key'][found.bag].as_py())}"
    problem = {"negative": "is negative", "above size": f"exceeds {whole}"}
    scaled = f" (after dividing by {report.scale:g})" * (report.scale != 1)
    return (
        f"{place_of(lines, found.bag)}: {report.unit} {value:.10g}{scaled} "
        f"{problem.get(found.problem, f'over all classes is not {whole}')}{beyond}."
    )


def _cures(found: Impossible, lines: pa.Table, legend: Legend, are_stated: bool) -> list[str]:
    report, key = legend.report, legend.key
    figures = matrix_of(lines, "low")
    cures = []
    if found.problem in ("above size", "classes over") and "sentinel" not in found.causes:
        if report.unit == "count" and not are_stated:
            cures.append(
                f"If you hold a sample of the rows, give the groups' sizes in {legend.setting('size')}; if "
                f"each row stands for several, give their number in {legend.setting('weight')}."
            )
        if (
            report.unit != "percent"
            and 1 < figures.max() <= 100
            and (report.unit in PER_ROW or "scale" in found.causes)
        ):
            cures.append(f"If they are percentages, {legend.how_to_state('percent')}.")
    written = figures[found.bag] * report.scale * (100 if report.unit == "percent" else 1)
    code = written[np.argmax(np.where(np.isfinite(written), np.abs(written), 0))]
    by_cause = {
        "sentinel": legend.wording.get(
            "markers", f'If it stands for no figure, set {key}.markers to {{"{code:.12g}": unknown}}.'
        ),
        "amount": (
            f"If they are means of a number, {legend.how_to_state('mean')}."
            if report.unit in PER_ROW
            else f"If a row can count several times, or they are sums, {legend.how_to_state('total')}."
        ),
        "scale": f"If the publisher multiplies its figures, give the factor in {key}.scale.",
        "missing class": f"If the other rows are of a class that is not listed, name it in {key}.rest.",
        "shared rows": "Each row must be in just one class. If one is the total of others, remove it.",
        "noise": (
            f"If the noise is larger than stated, raise {legend.setting('noise')}."
            if report.noise
            else f"If the totals are noisy, set {legend.setting('noise')}."
        ),
    }
    return cures + [by_cause[cause] for cause in found.causes] + [legend.how_to_leave_out]


def check_threshold(lines: pa.Table, sizes: np.ndarray, legend: Legend) -> None:
    """A figure that is shown though it is below `hidden_below` proves that the threshold is on something
    else."""
    report = legend.report
    if not report.hidden_below:
        return
    low, high, rounding = line_totals(lines, sizes, report)
    error = (reach(*line_noise(lines, sizes, report), len(lines)) + np.sqrt(3 * rounding))[:, None]
    is_zero = np.abs(low) <= error if not (report.noise and report.zeros_hidden) else low == 0
    # A hidden cell or a range can leave one count too, as in a group of one row.
    is_shown = (low == high) & (matrix_of(lines, "low") == matrix_of(lines, "high"))
    below = is_shown & (low + error < report.hidden_below) & ~is_zero
    for position, column in np.argwhere(below & ((low > 0) | bool(report.noise)))[:1]:
        raise InputError(
            f"{place_of(lines, position)}: the {'total' if report.is_amount else 'count'} "
            f"{low[position, column]:.6g} is shown, though {legend.key}.hidden_below says that figures below "
            f"{report.hidden_below} are hidden. {below.sum():,} figures contradict it. If the threshold is "
            "on a group's number of users or rows, as in a clean room, remove `hidden_below` and set "
            "`absent: unknown`: a dropped group then says nothing about its rate. If the publisher pools "
            f"those groups on one line, name that line in {legend.key}.remainder."
        )


def _check_multiples(lines: pa.Table, legend: Legend, base: float) -> None:
    low = matrix_of(lines, "low")
    shown = np.where(low == matrix_of(lines, "high"), low, 0)
    for position, column in np.argwhere(np.abs(shown / base - np.round(shown / base)) > 1e-6)[:1]:
        raise InputError(
            f"{place_of(lines, position)}: {legend.report.unit} {shown[position, column]:.10g} is no "
            f"multiple of {base:g}, though {legend.setting('rounded')} says so. Correct or remove that."
        )


def _check_whole(lines: pa.Table, legend: Legend) -> None:
    low, key = matrix_of(lines, "low"), legend.key
    exact = np.where((low == matrix_of(lines, "high")) & ~(lines["size"].to_numpy()[:, None] % 1 > 0), low, 0)
    if not (is_fraction := np.abs(exact - exact.round()) > 1e-9 * (1 + exact)).any():
        return
    fractions = exact[is_fraction]
    cures = [f"If the credit for a row is shared, set {key}.fractional to true."]
    if np.allclose(fractions, fractions.round(3)) and not np.allclose(fractions, fractions.round(2)):
        cures.append(f'If the point marks thousands, set {key}.decimal to ",".')
    # Shares of whole conversions add up to a whole number, which is no trait of the other causes.
    if abs(fractions.sum() - fractions.sum().round()) > 1e-6 or exact.max() <= 1:
        unit = "proportion" if exact.max() <= 1 else "percent"
        cures.append(
            f"If they are rates, {legend.how_to_state(unit)}; if amounts, {legend.how_to_state('total')}."
        )
        # Noise that is not rounded away leaves hardly any count whole.
        if len(fractions) >= 0.8 * np.sum(low == exact) and exact.max() > 1:
            cures.append(f"If they are noisy, set {legend.setting('noise')}.")
    position = np.argwhere(is_fraction)[0, 0]
    raise InputError(
        f"{place_of(lines, position)}: count {fractions[0]:g} is not a whole number. {' '.join(cures)}"
    )


def _look_like_proportions(lines: pa.Table, legend: Legend, has_percent_signs: bool) -> list[str]:
    report, low = legend.report, matrix_of(lines, "low")
    figures = low[low == matrix_of(lines, "high")] * (100 if report.unit == "percent" else 1)
    if report.unit == "proportion" or has_percent_signs or report.scale != 1:
        return []
    if not np.any((figures > 0) & (figures < 1)) or np.any((figures < 0) | (figures > 1)):
        return []
    meaning = f"{figures.max():g}% of the rows" if report.unit == "percent" else f"{figures.max():g} rows"
    return [
        f"every {report.unit} in {lines['file'][0]} is between 0 and 1, so none is over {meaning}. "
        f"If they are shares of 1, {legend.how_to_state('proportion')}."
    ]


def _check_amounts(lines: pa.Table, legend: Legend) -> None:
    """Any amount is possible, but one such as -666666666 that dwarfs the rest is a publisher's code."""
    low = matrix_of(lines, "low")[:, 0] * legend.report.scale
    is_code = np.isin(low, SENTINELS)
    others = low[~is_code & np.isfinite(low)]
    is_apart = (low < 10 * others.min(initial=0)) | (low > 10 * others.max(initial=0))
    for position in np.flatnonzero(is_code & is_apart & (np.abs(low) > 100))[:1]:
        if (code := f"{low[position]:.15g}") not in legend.report.markers:
            raise InputError(
                f"{place_of(lines, position)}: {legend.report.unit} {code} looks like a code for no "
                f'figure. Set {legend.key}.markers to {{"{code}": unknown}}, or if it is true to '
                f'{{"{code}": {code}}}.'
            )


def weight_doubts(sizes: np.ndarray, groups: np.ndarray | None, setting: str) -> list[str]:
    """`sizes` are sums of weights, and `groups` counts the groups of each size."""
    if np.average(np.abs(sizes - 1) < 0.03, weights=groups) < 0.9:
        return []
    return [
        f"{setting} adds up to 1 in nearly every group, so each group counts as one person. If the weights "
        "are proportions of their group, multiply them by its number of people."
    ]
