"""One retraining: find the window's data, train a candidate, try it, and record the outcome."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from llp_core.errors import InputError
from llp_core.formats import SCORER
from llp_core.models import KERAS
from llp_core.models.predictor import Predictor
from pipelines.config.schema import Config
from pipelines.config.sections import Derived
from pipelines.execution.options import beam_options_from, only_builds
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.retraining import gate, history
from pipelines.retraining.drift import Drift, Figures
from pipelines.retraining.rereading import Trials
from pipelines.retraining.restatement import Files
from pipelines.retraining.trial import CANDIDATE, CURRENT, Trial
from pipelines.retraining.warm_start import carry_over
from pipelines.retraining.windows import (
    LateData,
    Window,
    choose_window,
    config_for,
    has_arrived,
    windowed_paths,
)
from pipelines.runs.folder import input_paths, open_run, stored_config
from pipelines.runs.layout import GATE, TRAINING
from pipelines.runs.registry import Attempt, Index, Model, Registry, model_folder, open_registry
from pipelines.runs.scorer import Scorer
from pipelines.scoring.stored_model import StoredModel
from pipelines.stages.evaluate import evaluate
from pipelines.stages.prepare import prepare, require_prepared
from pipelines.stages.solve import weights_for
from pipelines.stages.train import train
from pipelines.storage import files


@dataclass(frozen=True)
class Outcome:
    attempt: Attempt
    current: int | None
    """The version that serves now."""
    repeated: bool
    """The window was done before, and nothing ran."""


@dataclass(frozen=True)
class _Current:
    model: Model
    run_folder: str
    stored: StoredModel
    scorer: Scorer
    config: Config | None
    """The config of the model's run, unless the run was deleted."""


def retrain(
    config: Config,
    registry: str | Path,
    window: str | None = None,
    beam_arguments: Sequence[str] = (),
    force: bool = False,
    accept_change: bool = False,
) -> Outcome:
    """Trains on the look-back that ends with `window`, and promotes the model if it passes the gate.

    With `accept_change`, checks that a real change in the data would fail do not count, and a window that
    was rejected is tried again. So is a window that rests on files which have changed.
    """
    if only_builds(beam_options_from(beam_arguments)):
        raise InputError("retrain runs several graphs, so it cannot be a template or a dry run.")
    _check_gateable(config)
    chosen = choose_window(config, window)
    inputs = [
        chosen.earlier(back).fill(path)
        for back in range(config.retrain.look_back)
        for path in input_paths(config)
    ]
    with open_registry(str(registry), create=True, inputs=list(dict.fromkeys(inputs))) as held:
        now = Files(config, held, chosen)
        done = None if force else held.index.latest_attempts.get(chosen.name)
        if done and ((accept_change and done.outcome == "rejected") or _is_restated(done, now)):
            done = None
        attempt = done or _attempt(now, beam_arguments, accept_change)
        if not done:
            held.record(attempt)
        held.prune(config.retrain.keep)
        return Outcome(attempt, held.index.current, repeated=bool(done))


def _is_restated(attempt: Attempt, now: Files) -> bool:
    if not now.checksums(attempt.window) or not (changed := now.changed_since(attempt)):
        return False
    LOG.warning(
        "The files of %s have changed since they were used, so %s is trained again.",
        ", ".join(changed),
        attempt.window,
        extra={"fields": {"changed": changed}},
    )
    return True


def _skipped(config: Config, window: Window) -> set[str]:
    return {Window.parse(text, window.period, "retrain.skip").name for text in config.retrain.skip}


def look_back(config: Config, window: Window, index: Index) -> list[Window]:
    """The windows to train on, oldest first. Each must have all its files."""
    settings, attempts = config.retrain, index.latest_attempts
    left_out = _skipped(config, window)
    left_out |= {name for name, attempt in attempts.items() if attempt.outcome == "rejected"}
    paths = windowed_paths(config)
    windows: list[Window] = []
    for candidate in map(window.earlier, reversed(range(settings.look_back))):
        if candidate != window and candidate.name in left_out:
            continue
        missing = [key for key, path in paths.items() if not has_arrived(candidate.fill(path))]
        history_began = bool(windows) or any(name <= candidate.name for name in attempts)
        if not missing:
            windows.append(candidate)
        elif candidate == window or history_began or len(missing) < len(paths):
            cure = "" if candidate == window else ", or list that window under retrain.skip"
            path = candidate.fill(paths[missing[0]])
            raise LateData(
                f"{missing[0]}: there is no {'data' if files.find(path) else 'file'} at {path}, so the "
                f"{window.period} of {candidate.name} is missing or late. The current model stays. Run this "
                f"again once it has arrived{cure}."
            )
    return windows


def _attempt(now: Files, beam_arguments: Sequence[str], accept_change: bool) -> Attempt:
    """Also brings the index's records of the windows up to date, to be saved with the attempt."""
    window, registry, index, settings = now.asked, now.registry, now.registry.index, now.config.retrain
    windows = look_back(now.config, window, index)
    LOG.info("retrain: window %s, from the data of %s", window.name, ", ".join(one.name for one in windows))
    config, current = config_for(now.config, windows, now.arrived), _current(registry)
    if current:
        _check_comparable(config, current)
    # A newer model has seen the future, so it is neither a fair start nor a fair rival.
    rival = current if current and current.model.window <= window.name else None
    past = (
        history.past_windows(index, window.name, settings.history, _skipped(config, window)) if rival else []
    )
    watched = _watched(now, windows, past, rival)
    stamps = now.stamps(watched)

    name = registry.next_run(window.name)
    with open_run(config, registry.run_folder(name), beam_arguments, registry.folder) as run:
        prepared = prepare(run) or require_prepared(run)
        weights = weights_for(run, prepared, config.train.method)
        train(run, prepared, weights, initial=_warm_start(config, prepared, rival))
        evaluate(run, prepared)
        scorers = [StoredModel.of_run(run.folder), *([current.stored] if current else [])]
        trials = Trials(run, prepared, now, scorers)
        measured = _with_enough_bags(trials.of(window.name), window)
        trial = measured if rival else replace(measured, sums=measured.sums[:CURRENT])
        is_checked = rival and not accept_change and settings.max_regression is not None
        earlier = _earlier_trial(trials, rival, past) if rival and is_checked else None
        trials.record(watched)
        drift = _drift(trial, len(config.bags), earlier, rival) if rival else None
        usual, training = history.Usual.of(index, past, window.name), files.read_json(run.path(TRAINING))
        checks = gate.judge(trial, earlier, drift, settings, accept_change, usual, "rate_is_lost" in training)
        report = {
            "window": window.name,
            "trained_on": [one.name for one in windows],
            "compared_with": rival and rival.model.version,
            "past_windows": past,
            "checks": list(map(asdict, checks)),
            "figures": Figures.of(trial, len(config.bags)).model_dump(),
            "drift": drift and drift.to_json(),
        }
        files.write_json(run.path(GATE), report)
    _explain(checks, window)
    passed, is_backfill = all(check.passed for check in checks), current is not rival
    return Attempt(
        window=window.name,
        run=name,
        outcome="rejected" if not passed else "backfilled" if is_backfill else "promoted",
        skill=trial.error(CANDIDATE).skill,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        level=history.against_prediction(measured).tolist(),
        current_level=(history.current_level(index) * np.ones(trial.totals.outputs)).tolist(),
        model_level=history.candidate_level(measured, index).tolist(),
        accepted=accept_change and passed and not is_backfill,
        files=stamps,
    )


def _watched(now: Files, windows: Sequence[Window], past: Sequence[str], rival: _Current | None) -> list[str]:
    """The windows that the candidate, the gate and the current model rest on, and those rejected of late."""
    names = {*(one.name for one in windows), *past}
    if rival:
        names |= {rival.model.window, *(rival.config.data.path if rival.config else ())}
    attempted = sorted(name for name in now.registry.index.latest_attempts if name < now.asked.name)
    names |= set(attempted[-now.config.retrain.history :] if rival else ())
    return sorted(names - (_skipped(now.config, now.asked) - {now.asked.name}))


def _current(registry: Registry) -> _Current | None:
    if not (model := registry.index.current_model):
        return None
    path = files.join(model_folder(registry.folder, model.version), SCORER)
    folder = registry.run_folder(model.run)
    return _Current(model, folder, StoredModel(path, folder), Scorer.load(path), stored_config(folder))


def _warm_start(config: Config, prepared: Prepared, current: _Current | None) -> Predictor | None:
    if not current or not config.retrain.warm_start:
        return None
    if config.model.type == KERAS:  # a new window numbers its categories anew
        LOG.info("retrain: a Keras network starts afresh")
        return None
    start, hidden = current.scorer.predictor, current.scorer.about.model.layers
    start = start.linear_part or start
    if (hidden, start.link, start.is_linear) != (
        config.model.layers,
        config.link,
        config.model.starts_linear,
    ):
        LOG.warning("The current model is of another kind than `model` asks for, so training starts afresh.")
        return None
    LOG.info("retrain: starting from the weights of model %s", current.model.version)
    return carry_over(start, current.scorer.encoding, prepared.encoding[0])


def _with_enough_bags(trial: Trial, window: Window) -> Trial:
    if (held_out := trial.held_out.sum()) < gate.FEWEST_BAGS or trial.held_out.all():
        raise (InputError if len(trial.totals) else LateData)(
            f"The window {window.name} has {len(trial.totals):,} bags, {held_out:,} of them held out, and "
            f"the gate needs {gate.FEWEST_BAGS} held out. If its data is complete, use longer windows, finer "
            "keys or fewer evaluate.folds."
        )
    return trial


def _earlier_trial(trials: Trials, current: _Current, past: Sequence[str]) -> Trial | None:
    """On the current model's window. If that is the one being trained again, on the window before it."""
    window, now = current.model.window, trials.now
    if window == now.asked.name:
        with suppress(InputError):
            trial = trials.of(past[-1]) if past and now.checksums(past[-1]) else None
            return trial if trial and trial.held_out.sum() >= gate.FEWEST_BAGS else None
        return None
    try:
        if window in now.changed_since(now.registry.index.attempt_of(current.model)):
            trial = trials.of(window)
        elif (prepared := Prepared.open(current.run_folder)) and current.config:
            trial = trials.on(prepared, current.config, window)
        else:
            raise InputError(f"{current.run_folder} is gone.")
        if trial.held_out.sum() < gate.FEWEST_BAGS:
            raise InputError("Its rows have changed, and no longer fit its bags.")
    except InputError as error:
        raise InputError(
            f"The gate must read the current model's window, {window}, again. {error} Restore it, or go "
            "without this check once, with --set retrain.max_regression=null."
        ) from None
    return trial


def _drift(trial: Trial, groupings: int, earlier: Trial | None, current: _Current) -> Drift | None:
    path = files.join(current.run_folder, GATE)
    before = Figures.model_validate(files.read_json(path)["figures"]) if files.exists(path) else None
    if earlier and not (before and before.coverage):
        before = Figures.of(earlier, groupings, CURRENT)
    if not before or not before.coverage:
        LOG.warning(
            "The figures of the current model's window are not all known, and so neither is its drift."
        )
    if not before:
        return None
    drift = Drift(before, Figures.of(trial, groupings, CURRENT))
    for change in drift.warnings():
        LOG.warning(
            "Drift since the current model's window: %s.",
            change,
            extra={"fields": {"drift": drift.to_json()}},
        )
    return drift


def _explain(checks: Sequence[gate.Check], window: Window) -> None:
    for check in checks:
        LOG.info("gate: %s", check, extra={"fields": {"window": window.name, "check": asdict(check)}})
    if (failed := [check for check in checks if not check.passed]) and all(
        one.sees_real_change for one in failed
    ):
        LOG.warning(
            "If the data of %s is faulty or short, run this again once its files are mended. If reports are "
            "always short at first, state report.arrived. If the change is real, run this again with "
            "--accept-change.",
            window.name,
        )


def _check_gateable(config: Config) -> None:
    if not config.evaluate.folds or config.evaluate.hold_out == "rows":
        raise InputError("evaluate: the gate needs held-out bags. Give 2 or more folds, and unset hold_out.")
    if config.method.needs_row_labels:
        raise InputError(
            f"train.method: {config.train.method} would see the labels of the gate's bags. Choose another."
        )
    if not config.keys_find_bags:
        raise InputError(
            "bags: the gate finds a row's bags by its keys, so retrain takes neither random bags nor a "
            "membership table."
        )


def _zoned(rule: Derived) -> Derived:
    """For times that carry no offset, an unset zone is UTC."""
    return rule.model_copy(update={"zone": rule.zone or "UTC"})


def _check_comparable(config: Config, current: _Current) -> None:
    """Both models must predict the same thing from the same columns, and hold out the same bags."""
    about, earlier = current.scorer.about, current.config or config
    pairs = {
        "seed": (config.seed, earlier.seed),
        "the list of classes": (config.classes, about.classes),
        "evaluate.folds": (config.evaluate.folds, earlier.evaluate.folds),
        "evaluate.fold": (config.evaluate.fold, earlier.evaluate.fold),
    } | {
        f"derived.{name}": (_zoned(config.derived.get(name, rule)), _zoned(rule))
        for name, rule in about.rows.derived.items()
    }
    if changed := [key for key, (now, before) in pairs.items() if now != before]:
        raise InputError(
            f"{changed[0]} has changed since model {current.model.version} was trained, so the gate cannot "
            "compare fairly. Change it back, or start a new registry."
        )
