"""What `LLPClassifier` and `LLPRegressor` share: the pipeline's recipe, coefficients and intervals."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from llp_core.arrays import Matrix
from llp_core.data.problem import Problem
from llp_core.encoding.columns import Columns
from llp_core.encoding.encoders import Encoding
from llp_core.encoding.fitted_model import FittedModel
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.arguments import Arguments, checked_settings
from llp_core.estimators.base import BagEstimator, with_every_class
from llp_core.estimators.columns import TableEncoder, column_name
from llp_core.estimators.evidence import Evidence, Recollection
from llp_core.estimators.frames import as_one_vector, as_table, named_columns, read_weights
from llp_core.estimators.known import check_method, read_known
from llp_core.estimators.make_up import with_make_up
from llp_core.estimators.proxies import solve_for_weights
from llp_core.estimators.saving import describe, save_model
from llp_core.estimators.subgroups import numbered, subgroup_keys
from llp_core.inference.estimates import Rates
from llp_core.inference.table import Question, draws_table, estimates_table, relation_of
from llp_core.linearisation.sums import SubgroupSums
from llp_core.methods import METHODS
from llp_core.models import KERAS, MLP
from llp_core.models.predictor import Predictor
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.recipe import train
from llp_core.training.sources import InMemory
from llp_core.training.start import dense_start, keras_start


class LinearTerms(BagEstimator):
    """For an estimator whose model is `predictor_`."""

    predictor_: Predictor

    @property
    def coef_(self) -> pd.Series | pd.DataFrame:
        """The linear model's coefficients, by feature name and per unit of a number. Trees add to them.

        With many classes, a row each.
        """
        return self._terms()[0]

    @property
    def intercept_(self) -> float | pd.Series:
        return self._terms()[1]

    @property
    def _encoding(self) -> Encoding:
        return self.columns_.encoding

    def _terms(self) -> tuple[Any, Any]:
        if not (linear := self.predictor_.linear_part):
            raise AttributeError("Only a linear model has coef_ and intercept_, and this is a network.")
        names, scales, first = (
            self._encoding.feature_names(),
            self._encoding.scales,
            self._encoding.offsets[-1],
        )
        origin, numbers = sparse.csr_array((1, len(names))), slice(first, first + len(scales))
        coefficients = linear.effects(origin).astype(np.float64)
        coefficients[numbers] /= np.array([scale.deviation for scale in scales])[:, None]
        intercept = linear.level - np.array([scale.mean for scale in scales]) @ coefficients[numbers]
        names[numbers] = [scale.column for scale in scales]
        if len(intercept) == 1:
            return pd.Series(coefficients[:, 0], names), float(intercept[0])
        return pd.DataFrame(coefficients.T, self.classes_, names), pd.Series(intercept, self.classes_)

    def _logits(self, design: Matrix) -> np.ndarray:
        return self.predictor_.logits(design)


class LLPEstimator(LinearTerms):
    method: str
    penalty: float | None
    hidden: tuple[int, ...]
    weights_matrix: np.ndarray | None
    random_state: int | None
    model: str | Callable[..., Any] | None
    features: Sequence[str] | None
    make_up: Mapping[str, Sequence[str]] | None
    base_score: str | None
    residuals: Any

    _takes_weights = True
    _names_of_totals = "counts", "proportions"
    _evidence: Evidence | Recollection

    model_: FittedModel

    @property
    def predictor_(self) -> Predictor:  # type: ignore[override]
        return self.model_.predictor

    @property
    def _encoding(self) -> Encoding:
        return self.model_.encoding

    def _select_features(self, table: Any) -> Any:
        base = [] if self.base_score is None else list(named_columns(table, [self.base_score], "base_score"))
        if self.features is None:
            return table
        names = [self.features] if isinstance(self.features, str) else self.features
        return named_columns(table, list(dict.fromkeys([*names, *base])), "features")

    def _fit_encoder(
        self, features: Any, table: Any, weights: np.ndarray | None
    ) -> tuple[TableEncoder, Columns]:
        kinds = self.kinds
        if callable(self.model) and not isinstance(features, pd.DataFrame) and not kinds:
            features, kinds = as_one_vector(features), {"X": "vectors"}
        encoder, parsed = TableEncoder.fit_and_read(
            features, self.numeric, weights, self._link_name, self.base_score, kinds
        )
        return encoder if self.make_up is None else with_make_up(
            encoder, self.make_up, table, weights
        ), parsed

    def _row_logits(self, X: Any) -> np.ndarray:
        features = self._features_in(X)
        return self.predictor_.logits(self.columns_.design(features, X))

    def _fit(self, problem: Problem) -> None:
        if self.model == KERAS:
            raise InputError("For a Keras network, give the build function itself as `model`.")
        residuals = self.residuals or ("scaled" if self.weights_matrix is None else "raw")
        settings = checked_settings(
            TrainSettings, method=self.method, penalty=self.penalty, residuals=residuals
        )
        kind = KERAS if callable(self.model) else self.model or (MLP if self.hidden else None)
        model = checked_settings(ModelSettings, type=kind, **({"hidden": self.hidden} if self.hidden else {}))
        method = METHODS[settings.method]
        check_method(settings.method, problem)
        seed = int(np.random.default_rng(self.random_state).integers(1 << 31))
        weights, totals, encoding = self.weights_matrix, problem.totals, self.columns_.encoding
        if self.base_score and totals.outputs > 1:
            raise InputError("base_score is for two classes or an amount.")
        if callable(self.model):
            start = keras_start(self.model, totals, encoding, lambda: problem.design, seed)
        else:
            start = dense_start(model, totals, problem.design.shape[1], encoding, seed)
        if method.needs_weights and weights is None:
            problem, weights = solve_for_weights(problem, seed, start if settings.scales_residuals else None)
        cautious = method.tuned or settings.scales_residuals
        self.fitted_ = train(InMemory(problem, weights, seed), start, settings, seed, cautious, model.type)
        about = describe(self.columns_, model, getattr(self, "classes_", None), self._link_name)
        self.model_ = FittedModel(about, self.columns_.item_table, self.fitted_.predictor)
        self.summary_ = self.fitted_.summary
        for message in self.fitted_.warnings:
            warnings.warn(message, BagWarning, stacklevel=4)

    def _remember(self, problem: Problem, table: Any) -> None:
        self._evidence = Evidence(
            problem, self.fitted_, table.copy(deep=False) if isinstance(table, pd.DataFrame) else None
        )

    def _base_sums(self, X: Any, sum_up: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        base = self.predictor_.base_model
        return sum_up(base.means(self._encode(X))) if base else None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_evidence": self._evidence.forgotten()} if "_evidence" in state else state

    def estimate(
        self,
        X: Any = None,
        by: Any = None,
        *,
        level: float = 0.9,
        versus: Any = None,
        population: bool = False,
        among: Sequence[Any] | None = None,
        doubt: float = 1.0,
        sample_weight: Any = None,
        own_rows: bool | None = None,
        **totals: Any,
    ) -> pd.DataFrame:
        """Each subgroup's rate or mean, with its interval and bounds: the table of `genbags estimate`.

        Args:
            X: Unset: the rows of `fit`, if they were a table.
            by: A column of `X` or a list of them, or a value for each row. Unset: all rows together.
            level: The probability that an interval holds the truth.
            versus: A value of the last column in `by`. Each subgroup is compared with the one that has it.
            population: Whether to estimate the population that the rows are drawn from, and not these rows.
            among: Two classes or more. Each gets a line, with its share of the rows in these classes.
            doubt: The factor on the allowance for confounding. 0 assumes none.
            sample_weight: How many like rows each one stands for. The rows of `fit` keep their weights.
            own_rows: Whether these are rows of `fit`, which are estimated given every total. Other rows
                are estimated by the model alone. Unset: told by their values.
            totals: `bags` with their totals, or `reports`, as `fit` took them. A pickle has lost those.
        """
        question = Question(level, versus, population, among, doubt)
        rates, keys = self._rates(X, by, sample_weight, own_rows, totals, doubt)
        table, cautions = estimates_table(rates, keys, self._class_names, question)
        for message in cautions:
            warnings.warn(message, BagWarning, stacklevel=2)
        return table

    def draws(
        self,
        X: Any = None,
        by: Any = None,
        n: int = 1000,
        *,
        population: bool = False,
        among: Sequence[Any] | None = None,
        doubt: float = 1.0,
        sample_weight: Any = None,
        own_rows: bool | None = None,
        **totals: Any,
    ) -> pd.DataFrame:
        """`n` joint draws of the rates that `estimate` describes, with a column for each rate."""
        question = Question(population=population, among=among, doubt=doubt)
        rates, keys = self._rates(X, by, sample_weight, own_rows, totals, doubt)
        return draws_table(rates, keys, self._class_names, question, n, self.random_state)

    def condition(self, X: Any, *, sample_weight: Any = None, **totals: Any) -> np.ndarray:
        """For rows of `fit`: `predict_proba`, or an amount's `predict`, made to add up to the totals."""
        evidence, rows = self._own_rows(X, self._encode(X), sample_weight, totals)
        if evidence is None:
            raise InputError(
                "These are not the rows of `fit`. Give their bags and totals too, as `fit` takes them."
            )
        means = evidence.conditioned()[rows]
        return means[:, 0] if self.predictor_.family.is_amount else with_every_class(means)

    def save(self, folder: str | Path) -> None:
        """Writes a model folder for `genbags.load`, `genbags predict` and TensorFlow Serving."""
        check_is_fitted(self, "columns_")
        save_model(Path(folder), self.model_, self.columns_.kinds.times)

    @property
    def _class_names(self) -> np.ndarray:
        return getattr(self, "classes_", np.array([""]))

    def _rates(
        self, X: Any, by: Any, sample_weight: Any, own_rows: bool | None, totals: dict[str, Any], doubt: float
    ) -> tuple[Rates, pd.DataFrame]:
        """The subgroups' rates, and their keys."""
        if X is None and (X := getattr(self._evidence, "table", None)) is None:
            raise InputError(
                "Give the rows X. They can be left out only after `fit` on a table, until pickled."
            )
        design, keys, table = self._encode(X), subgroup_keys(X, by), as_table(X)
        evidence, rows = (
            (None, np.zeros(0, int))
            if own_rows is False
            else self._own_rows(X, design, sample_weight, totals)
        )
        if own_rows and evidence is None:
            raise InputError(
                "own_rows is True, but these are not the rows and weights that were given to `fit`."
            )
        weights = (
            evidence.chunk.weights[rows] if evidence else self._weights_of_other_rows(sample_weight, table)
        )
        kept = np.flatnonzero(weights)
        if not len(kept):
            raise InputError("Every sample_weight is 0, so there is nothing to estimate.")
        codes, keys = numbered(keys.iloc[kept])
        fit = evidence.fit if evidence else self._evidence.beliefs.fit
        relation = relation_of(list(map(column_name, keys)), self.columns_.encoding, fit)
        if evidence:
            return evidence.rates(rows[kept], codes, relation, doubt), keys
        sums = SubgroupSums.of(
            fit.chunk(design[kept], weights[kept], None, codes), design[kept], fit.basis, len(keys)
        )
        return Rates.of_other_rows(self._evidence.beliefs, sums, relation, doubt), keys

    def _weights_of_other_rows(self, sample_weight: Any, table: Any) -> np.ndarray:
        fitted = self._fit_arguments.sample_weight
        if sample_weight is None and isinstance(fitted, str) and fitted in getattr(table, "columns", ()):
            sample_weight = fitted
        if sample_weight is None and fitted is not None:
            message = "These are not the rows of `fit` and they have no sample_weight, so each counts once."
            warnings.warn(message, BagWarning, stacklevel=4)
        weights = read_weights(sample_weight, table)
        return np.ones(table.shape[0]) if weights is None else weights

    def _own_rows(
        self, X: Any, design: Matrix, sample_weight: Any, totals: dict[str, Any]
    ) -> tuple[Evidence | None, np.ndarray]:
        """The totals that count the rows `X`, and these rows' positions among all that they count."""
        table, kept, every = as_table(X), self._evidence, np.arange(design.shape[0])
        if totals:
            sums, means = ({name: totals.pop(name, None)} for name in self._names_of_totals)
            arguments = Arguments.of(sums, means, sample_weight=sample_weight, **totals)
            known = read_known(arguments, table, self._link_name, getattr(self, "classes_", None), fits=True)
            return Evidence(
                Problem(design, known.membership, known.totals, weights=known.weights), self.fitted_
            ), every
        if isinstance(kept, Evidence):
            rows = kept.find(design, read_weights(sample_weight, table), table)
            return (None, every) if rows is None else (kept, rows)
        if kept.is_of(design):
            raise InputError(
                "These are the rows of `fit`, but a pickled model keeps neither their bags nor their totals. "
                f"Pass those again: bags=..., {self._names_of_totals[0]}=... and any sample_weight. To go by "
                "the model alone, pass own_rows=False."
            )
        return None, every
