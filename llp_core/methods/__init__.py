"""The method table: all that the rest of the code may know about a method. docs/methods.md has the losses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from llp_core.tables import NamedEntries


@dataclass(frozen=True)
class Method:
    objective: Callable[..., Any] | None = None
    """From the training `Totals` and W, or None, to an `Objective`. Unset: `objectives.losses` has it."""
    weighs_bags: Literal["by likelihood", "by size", "equally"] = "equally"
    """A likelihood knows each total's variance, and is fitted in memory where the rows are few."""
    joint: bool = False
    """Overlapping bags are fitted together."""
    tuned: bool = False
    """The penalty is chosen from the totals."""
    scaled: bool = False
    """Each residual is divided by its deviation, unless `train.residuals` is `raw`."""
    takes_tuples: bool = False
    """The loss combines a bag from each distribution."""
    needs_weights: bool = False
    """W, from the SDP."""
    needs_row_labels: bool = False
    by_row: bool = False
    """The loss is a sum over single rows."""
    takes_parts: bool = False
    """A linear model is fitted by L-BFGS at any size, since the loss can be summed over parts of the rows."""
    calibrated: bool = True
    """The model's level and confidence are matched to the totals after the fit."""
    takes_amounts: bool = True
    takes_sgd: bool = False
    """`SGDBagClassifier` can train it."""

    @property
    def is_likelihood(self) -> bool:
        return self.weighs_bags == "by likelihood"


METHODS = NamedEntries[Method](__name__)
DEFAULT_METHOD, JOINT, COUNT = "auto", "joint", "count"


def needs_row_labels(*names: str) -> bool:
    """Whether any of these does. A comparison may name classical methods too, which never do."""
    return any(METHODS[name].needs_row_labels for name in names if name in METHODS)


METHODS.add(DEFAULT_METHOD, Method(weighs_bags="by likelihood", joint=True, takes_parts=True, tuned=True))
for _name in ("genbags", "genbags_l1"):
    METHODS.add(_name, Method(scaled=True, takes_tuples=True, needs_weights=True, takes_sgd=True))
for _name in ("bag_l2", "bag_l1"):
    METHODS.add(_name, Method(scaled=True, takes_sgd=True))
METHODS.add("bag_kl", Method(weighs_bags="by size", takes_amounts=False, takes_sgd=True))
for _name in ("random_l2", "random_l1"):
    METHODS.add(_name, Method(scaled=True, takes_tuples=True, takes_sgd=True))
METHODS.add(JOINT, Method(weighs_bags="by likelihood", joint=True, takes_parts=True))
METHODS.add(COUNT, Method(weighs_bags="by likelihood"))
METHODS.add("easy_llp", Method(weighs_bags="by size", by_row=True, takes_amounts=False))
METHODS.add("centred_square", Method(weighs_bags="by size", scaled=True))
METHODS.add("mean_map", Method(by_row=True, takes_parts=True, calibrated=False, takes_amounts=False))
METHODS.add(
    "supervised", Method(weighs_bags="by likelihood", needs_row_labels=True, by_row=True, calibrated=False)
)
