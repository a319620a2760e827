"""The page for one run, from the files of its folder."""

from functools import partial
from typing import Any

import numpy as np
import yaml

from pipelines.html import charts
from pipelines.html.page import render
from pipelines.prepare.bag_table import totals_of
from pipelines.prepare.output import Prepared
from pipelines.runs.folder import Run
from pipelines.runs.layout import METRICS, TRAINING, WEIGHTS
from pipelines.runs.records import Metrics
from pipelines.runs.summary import change_text, model_of, rate_text, target_of
from pipelines.scoring.influence import influences, sample_rows
from pipelines.scoring.stored_model import StoredModel
from pipelines.storage import files

_CHARTED_GROUPINGS, _CHARTED_BAGS = 4, 100_000


def run_report(run: Run, prepared: Prepared, stamp: str) -> bytes:
    """`stamp` goes into the page, and tells later which state of the run it describes."""
    config, summary, scorer = (
        run.config,
        prepared.summary,
        StoredModel.of_run(run.folder, as_trained=True).load(),
    )
    training, metrics = (files.read_json(run.path(name)) for name in (TRAINING, METRICS))
    weights = files.read_json(run.path(WEIGHTS)) if config.method.needs_weights else {}
    settings = config.model_dump(mode="json", exclude_defaults=True)
    sizes = np.asarray(prepared.bag_table["size"])
    warned = metrics, training, summary, weights
    return render(
        "run.jinja",
        stamp=stamp,
        name=files.name_of(run.folder),
        manifest=run.manifest,
        config=config,
        settings=yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None),
        target=target_of(config),
        model=model_of(config, training),
        is_linear=scorer.predictor.is_linear,
        warnings=[text for part in warned for text in part.get("warnings", ())],
        single_row_bags=int(np.sum(sizes[~np.asarray(prepared.bag_table["held_out"])] == 1)),
        only_single_rows=bool(np.all(sizes == 1)),
        rows=summary["rows"],
        unweighted_rows=summary.get("unweighted_rows"),
        groupings=_groupings(prepared),
        distributions=summary["distributions"],
        certificate=weights.get("certificate"),
        training=training,
        metrics=metrics,
        change=partial(change_text, config),
        rate=partial(rate_text, config),
        influences=metrics.get("effects")
        or influences(scorer.encoding, scorer.space, scorer.predictor, sample_rows(prepared)),
        charts=_quality_charts(metrics, config.is_amount)
        | _training_charts(training)
        | _weight_charts(weights),
    )


def _groupings(prepared: Prepared) -> list[dict[str, Any]]:
    """Each grouping's accounting, and charts for the first few."""
    table, groupings = prepared.bag_table, [dict(one) for one in prepared.summary["groupings"]]
    owners, random = table["grouping"].to_numpy(), np.random.default_rng(0)
    for index, grouping in enumerate(groupings[:_CHARTED_GROUPINGS]):
        sizes, groups = map(np.array, grouping["group_sizes"].values())
        grouping["sizes_chart"] = charts.group_sizes(
            sizes, groups, grouping["min_size"], grouping["max_size"]
        )
        if not len(own := np.flatnonzero(owners == index)):
            continue
        totals = totals_of(table.drop_columns("key").take(own[:: -(-len(own) // _CHARTED_BAGS)]))
        totals = totals.take(totals.low[:, -1] == totals.high[:, -1])
        if totals.family.is_amount and len(totals):
            grouping["means_chart"] = charts.means(totals.low[:, 0] / totals.sizes)
        elif np.any(totals.sizes > 1):
            repeated = np.resize(np.ceil(totals.sizes).astype(np.int64), _CHARTED_BAGS)
            grouping["proportions_chart"] = charts.proportions(
                np.clip(totals.low[:, -1] / totals.sizes, 0, 1),
                random.binomial(repeated, totals.rate[-1]) / repeated,
            )
    return groupings


def _quality_charts(metrics: Metrics, is_amount: bool) -> dict[str, str]:
    drawn = {}
    if curves := list(filter(None, metrics.get("roc", ()))):
        drawn["roc"] = charts.roc(curves)
    if "calibration" in metrics:
        drawn["calibration"] = charts.calibration(metrics["calibration"], is_amount)
    if "held_out_bags" in metrics:
        drawn["totals"] = charts.held_out_totals(metrics["held_out_bags"]["sample"], is_amount)
    return drawn


def _training_charts(training: dict[str, Any]) -> dict[str, str]:
    drawn, across = {}, "Epoch" if training.get("optimiser") == "streaming" else "Step"
    for key, name in (("loss", "Training loss"), ("held_out_error", "Error on bags set aside")):
        points = [point for point in training.get("history", ()) if point.get(key) is not None]
        steps, values = ([point[field] for point in points] for field in ("epoch", key))
        # A final fit that starts at its minimum has no curve to show.
        if values and np.ptp(values) > 1e-4 * np.abs(values).max():
            drawn[key] = charts.curve(steps, values, across, name)
    return drawn


def _weight_charts(weights: dict[str, Any]) -> dict[str, str]:
    if not weights:
        return {}
    certificate = weights["certificate"]
    return {
        "matrix": charts.weight_matrix(np.array(weights["W"])),
        "spectrum": charts.spectrum(certificate["plain_eigenvalues"], certificate["eigenvalues"]),
    }
