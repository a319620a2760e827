"""The few lines that end a run: what was learned, how good it is, where it is, what to do next."""

import math
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llp_core.models import DESCRIPTIONS, LINEAR, MLP
from pipelines.config.schema import Config
from pipelines.runs.layout import MANIFEST, METRICS, MODEL, REPORT, TRAINING
from pipelines.runs.records import BEFORE_REFIT
from pipelines.storage import files

_SHOWN = 3


def summarise(out: str) -> str:
    manifest, training, metrics = (
        files.read_json(files.join(files.absolute(out), name)) for name in (MANIFEST, TRAINING, METRICS)
    )
    config = Config.model_validate(manifest["config"])
    bags = sum(grouping["bags"] for grouping in manifest["bags"])
    source = f"the totals of {bags:,} bags ({manifest['rows']['used']:,} rows)"
    if BEFORE_REFIT in training:
        bags += training[BEFORE_REFIT]["bags"]
        source = f"the totals of {bags:,} bags"
    if config.method.needs_row_labels:
        source = "row labels"
    elif labelled := manifest.get("labelled_rows"):
        source = f"the labels of {labelled:,} rows and the totals of {bags:,} bags"
    elif all(one["rows_in_bags"] == one["bags"] + one["held_out_bags"] for one in manifest["bags"]):
        source = f"{bags:,} bags of one row each, whose totals are row labels"
    chosen = ", tuned on the totals" if config.method.tuned else ""
    model = f"{model_of(config, training)} from {source}, by method {training['method']}{chosen}"
    lines = ["", f"Learned   {target_of(config)}: {model}"]
    if "rows" in metrics:
        lines.append(
            f"Quality   {_row_figures(metrics)}, on {metrics['rows']:,} "
            f"{'rows of evaluate.path' if config.evaluate.path else 'held-out rows'}"
        )
    if held_out := metrics.get("held_out_bags"):
        rival = "base model" if config.features.base_score else "constant predictor"
        lines.append(
            f"Quality   error {held_out['error']:.3g} ({rival} {held_out['constant_error']:.3g}), "
            f"skill {_with_interval(held_out['skill'], held_out.get('skill_interval'), '{:.0%}'.format)}, on "
            f"{held_out['bags']:,} held-out bags; "
            + (
                "the model was then fitted to those too"
                if BEFORE_REFIT in training
                else "set evaluate.folds=0 to train on those too"
            )
        )
    if len(lines) == 2:
        lines.append("Quality   not measured: nothing was held out")
    if training.get("rate_is_lost"):
        lines.insert(1, f"Warning   {training['warnings'][0]}")
    lines += _findings(config, metrics)
    lines.append(f"Model     {files.join(out, MODEL)}")
    lines.append(
        f"Next      open {files.join(out, REPORT)}, or score rows: genbags predict {shlex.quote(out)} ROWS "
        "--out scores.csv"
    )
    return "\n".join(lines)


def _row_figures(metrics: dict[str, Any]) -> str:
    constant = metrics["constant"]
    if "rmse" in metrics:
        r2 = "" if metrics["r2"] is None else f"R squared {metrics['r2']:.4f}, "
        return f"{r2}RMSE {metrics['rmse']:,.5g} (constant predictor {constant['rmse']:,.5g})"
    auc = ""
    if metrics["auc"] is not None:
        auc = f"AUC {_with_interval(metrics['auc'], metrics.get('auc_interval'), '{:.4f}'.format)}, "
    return (
        f"{auc}log loss {metrics['log_loss']:.4f} (constant predictor {constant['log_loss']:.4f}), "
        f"calibration error {metrics['calibration_error']:.3f}"
    )


def _findings(config: Config, metrics: dict[str, Any]) -> list[str]:
    """The overall rate and the strongest effects, where the metrics have them."""
    lines, by_class = [], config.outputs > 1
    if "rate" in metrics:
        rates, intervals = (metrics[key] if by_class else [metrics[key]] for key in ("rate", "rate_interval"))
        shown = [
            f"{name!r} " * by_class + _with_interval(rate, interval, partial(rate_text, config))
            for name, rate, interval in zip(
                config.classes if by_class else [""], rates, intervals, strict=True
            )
        ]
        more = ", ..." * (len(shown) > _SHOWN)
        lines.append(f"{'Mean' if config.is_amount else 'Rate':10}{', '.join(shown[:_SHOWN])}{more}")
    effects = [
        f"{one['column'][:40]!r} {'has' if 'raising' in one else '='} {effect['value'][:40]!r} "
        + _with_interval(effect["change"], effect["interval"], partial(change_text, config))
        + (f" for {config.classes[effect['output']]!r}" if by_class else "")
        for one in metrics.get("effects", ())
        if (effect := one["raises"])
    ]
    lines += [f"{'' if place else 'Raised by':10}{text}" for place, text in enumerate(effects[:_SHOWN])]
    if level := metrics.get("interval_level"):
        scale = "" if config.is_amount or not effects else "; a factor is on the odds"
        lines.append(f"{'':10}[in brackets: {level:.0%} intervals{scale}]")
    return lines


def _with_interval(value: float, interval: Sequence[float] | None, text: Callable[[float], str]) -> str:
    return text(value) + (
        f" [{text(interval[0])} to {text(interval[1])}]" if interval and len(set(interval)) > 1 else ""
    )


def rate_text(config: Config, rate: float) -> str:
    return f"{rate:,.5g}" if config.is_amount else f"{100 * rate:.3g}%"


def change_text(config: Config, change: float) -> str:
    """A change in the logit: as an addition under the identity link, and else as a factor."""
    if config.link == "identity":
        return f"{change:+,.0f}" if abs(change) >= 100 else f"{change:+.3g}"
    return f"\N{MULTIPLICATION SIGN}{math.exp(min(change, 50)):.3g}"


def model_of(config: Config, training: dict[str, Any]) -> str:
    trained = training.get("model", config.model.type or LINEAR)
    if config.model.type == MLP != trained:
        return f"{DESCRIPTIONS[trained]} ({DESCRIPTIONS[MLP]} did no better)"
    return DESCRIPTIONS[trained] + (" (trees did no better)" if training.get("rounds") == 0 else "")


def target_of(config: Config) -> str:
    label = config.label
    if config.is_amount:
        reported = [name for report in config.reports for name in report.total_columns.values()]
        return f"a row's expected {reported[0] if reported or not label else label.column!r}"
    if config.outputs > 1:
        return f"the probability of each of {len(config.classes)} classes"
    if config.reports or not label:
        return f"a row's probability of counting in {list(config.reports[0].total_columns.values())[-1]!r}"
    if label.is_numeric:
        return (
            f"P({label.column} > {label.above:g})"
            if label.above is not None
            else f"P({label.column} >= {label.at_least:g})"
        )
    value = label.classes[1] if label.classes else label.positive
    return f"P({label.column})" if value is None else f"P({label.column} = {value})"
