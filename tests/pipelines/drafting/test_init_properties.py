"""Reports of known rows, with traps at random, in every format: `init` gives the true rate or asks."""

import numpy as np
import pandas as pd
import pytest

from tests.pipelines.drafting.asking import clicks, init, rate_in, totals, written

FORMATS = ("csv", "parquet", "jsonl", "xlsx", "avro", "tsv", "csv.gz", "json", "dta", "tfrecord")
TRAPS = ("repeated lines", "nested lines", "coarser periods", "sampled rows", "impossible lines")


def world(seed):
    """The rows that we hold, the report, the true rate with its tolerance, and the traps."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    traps = [trap for trap in TRAPS if random.random() < 0.3] if seed % 4 else []
    start = pd.Timestamp("2026-01-01") + pd.Timedelta(days=random.integers(300))
    rows = clicks(seed, 5000, int(random.integers(70, 100)), start, random.uniform(0.05, 0.4, 2))
    held = rows[[pick("date", "time"), "campaign", "device"]]
    period, date = "D", pick("date", "day", "period")
    if "coarser periods" in traps:
        period = pick("M", "W-SUN", "W-SAT", "W-WED")
    periods = rows.time.dt.to_period(period).dt
    dates = pick(periods.start_time, periods.end_time).dt.strftime("%Y-%m-%d")
    size = pick("clicks", "n", "impressions", "sent", *[None] * 3 * ("sampled rows" not in traps))
    report = totals(rows.assign(**{date: dates}), "campaign", date, size=size)
    tolerance = 1e-4
    if "sampled rows" in traps:
        held, tolerance = (
            held.sample(frac=random.uniform(0.2, 0.8), random_state=seed),
            0.06 * rows.bought.mean(),
        )
    if "impossible lines" in traps and period == "D":
        wrong = random.choice(len(report), 2, replace=False)
        sizes = totals(rows, "campaign", "date", size="n").n[wrong]
        tolerance += (sizes - report.conversions[wrong]).sum() / len(rows)
        report.loc[wrong, "conversions"] = sizes + 1
    if "nested lines" in traps:
        inner = report.assign(conversions=random.binomial(report.conversions, 0.6))
        report = pd.concat([inner.assign(window="1d_click"), report.assign(window="7d_click")])
    if "repeated lines" in traps:
        report = pd.concat(report.assign(action=name) for name in ("purchase", "omni", "pixel")[: pick(2, 3)])
    report = report.sample(frac=1, random_state=seed) if pick(0, 1) else report
    return held, report[random.permutation(list(report))], rows.bought.mean(), tolerance, traps


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 80))]
)
def test_each_report_gives_the_true_rate_or_a_question_with_it(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    rows, report, rate, tolerance, traps = world(seed)
    paths = (
        written(rows, "rows.csv"),
        written(report, f"report.{FORMATS[(seed + seed // 20) % len(FORMATS)]}"),
    )
    outcome = init(*paths)
    if outcome.cause:
        assert set(traps) - {"impossible lines"}, outcome
        right = [
            chosen
            for chosen, figures in outcome.readings.items()
            if abs(rate_in(figures) - rate) <= tolerance
        ]
        assert right, (traps, rate, outcome)
        outcome = init(*paths, right[0])
    assert rate_in(outcome.figures) == pytest.approx(rate, abs=tolerance), (traps, outcome)
