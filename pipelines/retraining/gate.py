"""Whether a candidate may replace the current model, and how its window differs from that model's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from llp_core.selection.errors import BagError
from pipelines.config.retraining import Retrain
from pipelines.retraining.trial import Trial

CANDIDATE, CURRENT = 0, 1
FEWEST_BAGS = 5
_RESAMPLES, _POOLS = 4000, 500
_NOTABLE_FACTOR, _NOTABLE_UNSEEN = 1.5, 0.1


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    bags: int
    error: float
    """The candidate's mean `bag_errors`."""
    against: float
    """That of the constant predictor or of the current model."""

    def __str__(self) -> str:
        return (
            f"{self.name}: {'yes' if self.passed else 'NO'} "
            f"(error {self.error:.3g} against {self.against:.3g}, on {self.bags:,} held-out bags)"
        )


def judge(trial: Trial, earlier: Trial | None, settings: Retrain) -> list[Check]:
    """`earlier` is the current model's own window.

    Corrupt totals favour the candidate, which was fitted to their like. Only the earlier bags show that up.
    """
    checks = [beats_constant(trial.error(CANDIDATE), settings.confidence)]
    comparisons = [
        ("no worse than the current model", trial, settings.tolerance),
        ("no regression on the current model's window", earlier, settings.max_regression),
    ]
    for name, bags, tolerance in comparisons:
        if bags and len(bags.sums) > CURRENT and tolerance is not None:
            errors = bags.error(CANDIDATE), bags.error(CURRENT)
            checks.append(keeps_up(name, *errors, tolerance, settings.confidence))
    return checks


def beats_constant(candidate: BagError, confidence: float) -> Check:
    passed = clearly_positive(candidate.constant - candidate.model, confidence)
    return _check("clearly beats the constant predictor", passed, candidate.model, candidate.constant)


def keeps_up(name: str, candidate: BagError, current: BagError, tolerance: float, confidence: float) -> Check:
    """Fails if the candidate clearly loses over `tolerance` of the current model's lead on the constant."""
    allowance = tolerance * max(np.mean(current.constant - current.model), 0)
    passed = not clearly_positive(candidate.model - current.model - allowance, confidence)
    return _check(name, passed, candidate.model, current.model)


def clearly_positive(differences: np.ndarray, confidence: float) -> bool:
    """Whether their sum stays above zero in that share of bootstrap samples.

    Squared errors have tails too long for a t-test on a few dozen bags. Many bags are pooled first.
    """
    pools = np.bincount(np.arange(len(differences)) % _POOLS, differences)
    sums = np.random.default_rng(0).choice(pools, (_RESAMPLES, len(pools))).sum(axis=1)
    return bool(np.mean(sums > 0) >= confidence)


def describe(trial: Trial) -> dict[str, Any]:
    """The figures of a window that later ones are compared with."""
    return {
        "rows": trial.rows,
        "bags": len(trial.totals),
        "median_bag_size": float(np.median(trial.totals.sizes)),
        "label_rate": trial.totals.rate.tolist(),
        "rare_or_unseen": trial.unseen[CANDIDATE],
    }


def drift(trial: Trial, before: dict[str, Any]) -> dict[str, Any]:
    """Each figure for the current model's window and for this one. Values are new or not to that model."""
    now = describe(trial) | {"rare_or_unseen": trial.unseen[CURRENT]}
    return {name: {"before": before[name], "now": value} for name, value in now.items()}


def drift_warnings(figures: dict[str, Any]) -> list[str]:
    changes = []
    for name, change in figures.items():
        before, now = change["before"], change["now"]
        if isinstance(now, dict):
            changes += [
                f"rare or unseen values of {column!r} from {before.get(column, 0):.0%} to {share:.0%} of rows"
                for column, share in now.items()
                if share > before.get(column, 0) + _NOTABLE_UNSEEN
            ]
        elif np.max(np.abs(np.log(np.divide(now, before)))) > np.log(_NOTABLE_FACTOR):
            was, has = (", ".join(f"{round(one, 4):,}" for one in np.ravel(side)) for side in (before, now))
            changes.append(f"{name.replace('_', ' ')} from {was} to {has}")
    return [f"Drift since the current model's window: {change}." for change in changes]


def _check(name: str, passed: bool, errors: np.ndarray, against: np.ndarray) -> Check:
    return Check(name, passed, len(errors), float(errors.mean()), float(against.mean()))
