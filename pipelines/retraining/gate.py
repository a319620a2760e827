"""Whether a candidate may replace the current model: checks of the candidate, and of its window's data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from llp_core.selection.errors import BagError, clearly_lower, rate_ratio
from pipelines.config.retraining import Retrain
from pipelines.retraining.drift import Drift
from pipelines.retraining.history import Usual
from pipelines.retraining.trial import CANDIDATE, CURRENT, Trial

FEWEST_BAGS = 5
_RESAMPLES, _POOLS = 4000, 500


@dataclass(frozen=True)
class Check:
    name: str
    """The same in every release, for programs that read gate.json."""
    passed: bool
    bags: int
    error: float
    """The figure that was tested: for a check of the candidate, its mean deviance."""
    against: float
    """The figure that it was compared with."""
    tested: str
    found: str
    sees_real_change: bool = False
    """Sound data fails it too if the world has changed, so the operator may overrule it."""
    accepted: bool = False
    """The operator did."""

    def __str__(self) -> str:
        verdict = "accepted" if self.accepted else "passed" if self.passed else "FAILED"
        return f"{verdict}: {self.tested}: {self.found}."


def judge(
    trial: Trial,
    earlier: Trial | None,
    drift: Drift | None,
    settings: Retrain,
    accept_change: bool = False,
    usual: Usual | None = None,
    rate_is_lost: bool = False,
) -> list[Check]:
    """`earlier` is the current model's own window, and `usual` the level of past windows.

    Corrupt totals favour the candidate, which was fitted to their like. Only the earlier window and the
    current model's predictions show that up.
    """
    confidence = settings.confidence
    against_rival = beats_constant if trial.base_sums is None else keeps_up_with_base
    checks = [against_rival(trial.error(CANDIDATE), confidence)]
    if rate_is_lost:
        found = "noise or hiding leaves it unknown; ask for larger groups, less noise or a grand total"
        checks.insert(
            0, Check("the rate is known", False, len(trial.totals), 0, 0, "the totals' overall rate", found)
        )
    if len(trial.sums) > CURRENT:
        checks.append(keeps_up(trial.error(CANDIDATE), trial.error(CURRENT), settings.tolerance, confidence))
        if earlier and settings.max_regression is not None:
            levelled = _levelled(earlier)
            errors = levelled.error(CANDIDATE), levelled.error(CURRENT)
            checks.append(
                replace(
                    keeps_up(*errors, settings.max_regression, confidence),
                    name="no regression on the current model's window",
                    tested="candidate against the current model, on that model's window",
                    sees_real_change=True,
                )
            )
        if settings.max_shortfall is not None or settings.max_excess is not None:
            checks.append(totals_as_predicted(trial, settings, usual or Usual()))
    checks += drift_checks(drift, settings) if drift else ()
    return [
        replace(check, passed=True, accepted=True)
        if accept_change and check.sees_real_change and not check.passed
        else check
        for check in checks
    ]


def _levelled(trial: Trial) -> Trial:
    """Each model at its best level, so that a short window cannot count against a candidate that is right."""
    totals, seen = trial.totals, ~trial.held_out
    ratios = np.array([rate_ratio(totals.take(seen), sums[seen])[0] for sums in trial.sums])[:, None]
    most = totals.family.support(totals.sizes[:, None])[1]
    scaled = np.minimum(trial.sums * np.where(ratios > 0, ratios, 1), np.maximum(trial.sums, 0.999 * most))
    return replace(trial, sums=scaled)


def beats_constant(candidate: BagError, confidence: float) -> Check:
    """A test of the likelihood ratio on the held-out totals.

    If the constant is the truth, any model's likelihood of fresh totals is k times the constant's with a
    probability of at most 1 / k. That holds however few counts are published, where a bootstrap would take a
    tiny gain on every hidden count for certain.
    """
    gain = float(np.sum(candidate.constant - candidate.model))
    needed = -2 * np.log(1 - confidence) * _dispersion(candidate.model)
    passed = bool(gain >= needed)
    verdict = f"a gain of {gain:,.2f} in all, where evidence takes {needed:,.2f}" if gain > 0 else "no gain"
    names = "clearly beats the constant predictor", "candidate against the best constant"
    return _comparison(*names, passed, candidate.model, candidate.constant, verdict)


def keeps_up_with_base(candidate: BagError, confidence: float) -> Check:
    """A base model that is right leaves nothing to gain, so only a clear loss fails."""
    passed = not clearly_lower(candidate.constant, candidate.model, stats.norm.ppf(confidence))
    names = "no worse than the base model", "candidate against the base model at its best level"
    verdict = "no clear loss" if passed else "a clear loss"
    return _comparison(*names, passed, candidate.model, candidate.constant, verdict)


def keeps_up(candidate: BagError, current: BagError, tolerance: float, confidence: float) -> Check:
    """Fails if the candidate clearly loses over `tolerance` of the current model's lead on the constant."""
    losses = candidate.model - current.model
    allowance = tolerance * max(np.mean(current.constant - current.model), 0)
    passed = not clearly_positive(losses - allowance, confidence)
    allowed = f"the tolerated {tolerance:.0%} of that model's lead over the constant"
    if losses.mean() <= 0:
        verdict = "no loss"
    elif losses.mean() <= allowance:
        verdict = f"a loss, but within {allowed}"
    elif passed:
        verdict = f"a loss of more than {allowed}, which chance could explain"
    else:
        verdict = f"a clear loss of more than {allowed}"
    names = "no worse than the current model", "candidate against the current model, on this window"
    return _comparison(*names, passed, candidate.model, current.model, verdict)


def totals_as_predicted(trial: Trial, settings: Retrain, usual: Usual) -> Check:
    """Each report's totals over what the current model predicts for the same rows, at the `usual` level.

    A label rate that moves because the rows have changed leaves this ratio at 1. Lost or doubled counts do
    not. It fails where the ratio is past a limit, and further from 1 than chance explains.
    """
    lowest = 0.0 if settings.max_shortfall is None else 1 - settings.max_shortfall
    highest = np.inf if settings.max_excess is None else 1 + settings.max_excess
    groupings = np.unique(trial.totals.grouping)
    own = trial.totals.grouping == groupings[:, None]
    ratios, errors = np.stack(
        [rate_ratio(trial.totals.take(bags), trial.sums[CURRENT, bags]) for bags in own], 1
    )
    short, over = ratios / np.maximum(usual.high, 1e-12), ratios / np.maximum(usual.low, 1e-12)
    is_past = (short < lowest) | (over > highest)
    ratios = np.where((over > highest) | (short > 1), np.maximum(over, short), short)
    distances = np.abs(np.log(np.maximum(ratios, 1e-12)))
    fails = is_past & (distances > stats.norm.isf((1 - settings.confidence) / 2 / ratios.size) * errors)

    worst = divmod(int(np.lexsort([one.ravel() for one in (distances, is_past, fails)])[-1]), ratios.shape[1])
    ratio, bags = float(ratios[worst]), int(own[worst[0]].sum())
    key = "max_shortfall" if ratio < 1 else "max_excess"
    limit = f"retrain.{key}, {'unset' if getattr(settings, key) is None else f'{getattr(settings, key):.0%}'}"
    verdict = f"within {limit}"
    if is_past[worst]:
        verdict = f"past {limit}" + ("" if fails[worst] else ", but chance could explain it")
    place = f"bags[{groupings[worst[0]]}]" + f", class {worst[1] + 1}" * (ratios.shape[1] > 1)
    found = (
        f"{abs(ratio - 1):.0%} too {'few' if ratio < 1 else 'many'} in {place}, on {bags:,} bags; {verdict}"
    )
    tested = "totals against what the current model predicts for the same rows"
    if usual.windows:
        tested += f", at the median level of {usual.windows} past window{'s' * (usual.windows > 1)}"
    return Check(
        "totals as predicted", not fails.any(), bags, ratio, 1.0, tested, found, sees_real_change=True
    )


def drift_checks(drift: Drift, settings: Retrain) -> Iterator[Check]:
    for figure, limit in settings.max_drift:
        if limit is not None and (changes := drift.changes(figure)):
            change = max(changes, key=lambda change: abs(change.relative))
            passed, name = abs(change.relative) <= limit, f"drift in {figure.replace('_', ' ')}"
            found = (
                f"{change} ({change.relative:+.0%}); {'within' if passed else 'past'} "
                f"retrain.max_drift.{figure}, {limit:.0%}"
            )
            tested = f"{name} since the current model's window"
            yield Check(
                name, passed, drift.now.bags, change.now, change.before, tested, found, sees_real_change=True
            )


def clearly_positive(differences: np.ndarray, confidence: float) -> bool:
    """Whether their sum stays above zero in that proportion of bootstrap samples.

    Deviances have tails too long for a t-test on a few dozen bags. Many bags are pooled first.
    """
    pools = np.bincount(np.arange(len(differences)) % _POOLS, differences)
    sums = np.random.default_rng(0).choice(pools, (_RESAMPLES, len(pools))).sum(axis=1)
    return bool(np.mean(sums > 0) >= confidence)


def _dispersion(deviances: np.ndarray) -> float:
    """How many times more the bags vary than chance would make them, and at least 1.

    The deviances' mean would say so too, but hidden counts dilute it with zeros, and they leave this ratio
    alone. A chi-squared variable's second moment is three times its mean.
    """
    return max(1.0, float(np.sum(deviances**2) / (3 * np.sum(deviances) + 1e-12)))


def _comparison(
    name: str, tested: str, passed: bool, errors: np.ndarray, others: np.ndarray, verdict: str
) -> Check:
    error, against = float(errors.mean()), float(others.mean())
    gap = (
        f" ({abs(error / against - 1):.0%} {'higher' if error > against else 'lower'})" if against > 0 else ""
    )
    found = f"error {error:.3g} against {against:.3g}{gap} on {len(errors):,} held-out bags; {verdict}"
    return Check(name, passed, len(errors), error, against, tested, found)
