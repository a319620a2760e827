"""The estimator for amounts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from llp_core.estimators.arguments import Arguments
from llp_core.estimators.base import ROUTED
from llp_core.estimators.columns import Numeric
from llp_core.estimators.estimator import LLPEstimator
from llp_core.estimators.known import checked_link
from llp_core.methods import DEFAULT_METHOD


class LLPRegressor(RegressorMixin, LLPEstimator):
    """A model of each row's amount, such as revenue, that is fitted to the totals or means of bags.

    Args:
        link: Under `identity` effects add up. Under `log` they multiply, and no prediction is below 0.

    The other parameters are those of `LLPClassifier`.

    >>> random = np.random.default_rng(0)
    >>> rows, bags = random.normal(size=(4000, 1)), np.arange(4000) // 10
    >>> totals = np.bincount(bags, 50 + 10 * rows[:, 0] + random.normal(size=4000))
    >>> LLPRegressor().fit(rows, bags, totals).predict([[1], [-1]]).round()
    array([60., 40.])
    """

    __metadata_request__fit: ClassVar = ROUTED | {"totals": True, "means": True}
    __metadata_request__score: ClassVar = __metadata_request__fit
    _names_of_totals = "totals", "means"

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        penalty: float | None = None,
        hidden: tuple[int, ...] = (),
        weights_matrix: np.ndarray | None = None,
        numeric: Numeric = "auto",
        random_state: int | None = 0,
        model: str | Callable[..., Any] | None = None,
        features: Sequence[str] | None = None,
        link: str = "identity",
        make_up: Mapping[str, Sequence[str]] | None = None,
        base_score: str | None = None,
        kinds: Mapping[str, str] | None = None,
        residuals: str | None = None,
    ) -> None:
        self.method = method
        self.penalty = penalty
        self.hidden = hidden
        self.weights_matrix = weights_matrix
        self.numeric = numeric
        self.random_state = random_state
        self.model = model
        self.features = features
        self.link = link
        self.make_up = make_up
        self.base_score = base_score
        self.kinds = kinds
        self.residuals = residuals

    @property
    def _link_name(self) -> str:
        return checked_link(self.link)

    def fit(
        self,
        X: Any,
        y: Any = None,
        totals: Any = None,
        *,
        bags: Any = None,
        means: Any = None,
        reports: Any = None,
        labels: Any = None,
        sample_weight: Any = None,
        **per_bag: Any,
    ) -> Self:
        """As `LLPClassifier.fit`, with each bag's `totals` or `means` in place of its counts.

        `upper` and the noise are of whichever is given. A range may be open, with -inf or inf as an end.
        """
        others = {"bags": bags, "reports": reports, "labels": labels, "sample_weight": sample_weight}
        arguments = Arguments.of({"totals": totals}, {"means": means}, **others, **per_bag)
        return self._fit_to(X, y, arguments)

    def score(
        self,
        X: Any,
        y: Any = None,
        totals: Any = None,
        *,
        means: Any = None,
        sample_weight: Any = None,
        **others: Any,
    ) -> float:
        """The fraction of the constant predictor's deviance on the totals that the model removes.

        It takes the arguments of `fit`. With labels and no totals, it is R squared.
        """
        return self._score_on(
            X, y, Arguments.of({"totals": totals}, {"means": means}, sample_weight=sample_weight, **others)
        )

    def predict(self, X: Any) -> np.ndarray:
        """Each row's expected amount."""
        return self._predicted_means(X)[:, 0]
