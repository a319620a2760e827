"""A stored model as a fitted estimator. Scoring loads neither Beam nor TensorFlow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from llp_core.arrays import NUMPY
from llp_core.data.design import Design
from llp_core.encoding.drift import FEWEST_ROWS, UNSEEN, OddCells
from llp_core.encoding.one_row import RowEncoder
from llp_core.errors import InputError
from llp_core.estimators.base import with_every_class
from llp_core.estimators.classifier import LLPClassifier
from llp_core.estimators.columns import TableEncoder
from llp_core.estimators.estimator import LLPEstimator
from llp_core.estimators.frames import as_one_vector, as_table
from llp_core.estimators.regressor import LLPRegressor
from llp_core.formats import BINARY_CLASSES, SCORER
from llp_core.inference.table import CLASS, Question
from llp_core.models.predictor import Predictor
from pipelines.api.tables import arrow_table, blocks_of, is_matrix, only_row
from pipelines.config.sections import Data
from pipelines.runs.layout import METRICS, TRAINING
from pipelines.runs.scorer import Scorer
from pipelines.scoring.rows import other_rows, warn_of_drift, warn_of_unmatched
from pipelines.scoring.stored_model import StoredModel
from pipelines.sources.requests import rows_source, scoring_request
from pipelines.sources.source import Source
from pipelines.storage import files

if TYPE_CHECKING:
    from pipelines.estimate.answer import Answer

By = str | Sequence[str] | None


class _Stored(LLPEstimator):
    """It holds its model as a fitted estimator does. Its training rows and totals are in the run folder."""

    model_: Scorer

    def __init__(self, scorer: Scorer, folder: str) -> None:
        self.model_, self.folder = scorer, folder
        self.feature_names_in_ = np.array(list(self._source.request.file_columns), object)
        self.n_features_in_ = len(self.feature_names_in_)
        self.summary_, self.metrics_ = (_record(files.join(folder, name)) for name in (TRAINING, METRICS))
        if not scorer.predictor.family.is_amount:
            classes = scorer.about.classes
            self.classes_ = np.arange(2) if classes == BINARY_CLASSES else np.array(classes, object)

    def fit(self, X: Any, y: Any = None, *others: Any, **arguments: Any) -> NoReturn:
        raise InputError("A loaded model cannot be fitted again. Use genbags.run, or a new estimator.")

    def estimate(  # type: ignore[override]
        self,
        X: Any = None,
        by: By = None,
        *,
        level: float = 0.9,
        versus: Any = None,
        population: bool = False,
        among: Sequence[Any] | None = None,
        doubt: float = 1.0,
    ) -> pd.DataFrame:
        """The table of `genbags estimate`, which needs the run folder. The subgroups' values are text.

        Args:
            X: Other rows, which are estimated by the model alone. Unset: the run's own, given every total.
            by: A column or a list of them. The other arguments are those of `LLPClassifier.estimate`.
        """
        question = Question(level, versus, population, among, doubt)
        table, classes = self._answer(X, by, question).table, self._class_names
        keys = table.iloc[:, : table.columns.get_loc(CLASS)]
        table[keys.columns] = keys.mask(keys == "")
        return table.assign(**{CLASS: np.resize(classes[question.chosen(classes)], len(table))})

    def draws(  # type: ignore[override]
        self,
        X: Any = None,
        by: By = None,
        n: int = 1000,
        *,
        population: bool = False,
        among: Sequence[Any] | None = None,
        doubt: float = 1.0,
    ) -> pd.DataFrame:
        """`n` joint draws of the rates that `estimate` describes."""
        return self._answer(X, by, Question(population=population, among=among, doubt=doubt), n).draws

    def condition(self, X: Any) -> np.ndarray:  # type: ignore[override]
        """The scores of `genbags predict --condition`. `X` needs the bags' keys too."""
        from pipelines.stages.predict import predict

        with self._job_on(X) as (folder, rows):
            predict(self.folder, str(rows), out := files.join(folder, "scores.parquet"), condition=True)
            scores = pq.read_table(out).to_pandas().to_numpy(np.float64)
        return scores[:, 0] if self.predictor_.family.is_amount else with_every_class(scores)

    def save(self, folder: str | Path) -> None:
        """Copies the model folder."""
        source, target = self._unchanged().path.removesuffix(SCORER), files.absolute(folder)
        if files.names_in(target) or (files.is_local(target) and Path(target).is_file()):
            raise InputError(
                f"{folder} exists, and save never overwrites a file. Name a new or empty folder."
            )
        for file in files.under(source):
            files.copy(file.path, files.join(target, file.path.removeprefix(source)))

    def _answer(self, X: Any, by: By, question: Question, draws: int | None = None) -> "Answer":
        from pipelines.estimate.command import estimate

        by = [by] if isinstance(by, str) else [] if by is None else list(by)
        if not by or not all(isinstance(name, str) for name in by):
            raise InputError("by must name one column or more. Add other values to X as a column.")
        with self._job_on(X) as (folder, rows):
            answer = estimate(self.folder, rows, by, files.join(folder, "table.csv"), question, draws=draws)
        assert answer is not None  # no Beam option keeps the job from running
        return answer

    def _unchanged(self) -> StoredModel:
        found = StoredModel.find(self.folder)
        if not Scorer.load(found.path).predictor.is_like(self.predictor_):
            raise InputError(f"{self.folder} holds another model now. Load it again.")
        return found

    @contextmanager
    def _job_on(self, X: Any) -> Iterator[tuple[str, str | None]]:
        """A temporary folder, and in it a file with the rows `X`."""
        self._unchanged()
        with TemporaryDirectory(prefix="genbags-") as folder:
            path = files.join(folder, "X.parquet")
            if X is not None:
                pq.write_table(arrow_table(X, self._source, every_column=True), path, 100_000)
            try:
                yield folder, None if X is None else path
            except InputError as error:
                raise InputError(str(error).replace(f"{path} line", "X row").replace(path, "X")) from None

    def _row_logits(self, X: Any) -> np.ndarray:
        return self._logits_of(self.predictor_, X)

    def _base_sums(self, X: Any, sum_up: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        base = self.predictor_.base_model
        return sum_up(base.family.mean(NUMPY, self._logits_of(base, X))) if base else None

    def _logits_of(self, predictor: Predictor, X: Any) -> np.ndarray:
        scorer, source, logits, odd = self.model_, self._source, [], OddCells()
        if (encoder := self._row_encoder) and (row := only_row(X)) and (one := encoder.encode(row)):
            return predictor.logits(Design(one, scorer.space)).astype(np.float64)
        if (names := scorer.about.columns) and is_matrix(X):
            if list(scorer.encoding.vectors) == list(names) == ["X"]:
                X = as_one_vector(X)
            if (X := as_table(X)).shape[1] != len(names):
                raise InputError(f"X has {X.shape[1]} columns, but the model was fitted on {len(names)}.")
            if not isinstance(X, pd.DataFrame) and not (scorer.encoding.tokens or scorer.about.rows.derived):
                return predictor.logits(self._matrix_encoder.transform(X))
            X = pd.DataFrame(X).set_axis(names, axis=1)
        table = arrow_table(X, source)
        with TemporaryDirectory(prefix="genbags-") if source.request.joins else nullcontext("") as scratch:
            for block in blocks_of(table, rows_source("X", self._data, source.request, scratch)):
                features = scorer.encoding.encode(block.columns)
                logits.append(predictor.logits(Design(features, scorer.space)))
                if len(table) >= FEWEST_ROWS or scorer.encoding.side_tables:
                    odd += OddCells.of(scorer.encoding, block.columns, features)
        warn_of_unmatched(odd.of_kind(UNSEEN), scorer.encoding)
        warn_of_drift(odd.proportions, odd.rows, scorer)
        return np.concatenate(logits, dtype=np.float64)

    @cached_property
    def _row_encoder(self) -> RowEncoder | None:
        request, data, encoding = self._source.request, self._data, self.model_.encoding
        is_as_given = set(request.file_columns) == {*request.texts, *request.numbers} and not request.joins
        is_plain = (
            is_as_given and not set(request.derived) & set(request.texts) and RowEncoder.suits(encoding)
        )
        return RowEncoder(encoding, data.dates, data.decimal or ".") if is_plain else None

    @cached_property
    def _data(self) -> Data:
        return other_rows(self.model_.about.rows.data, "X").model_copy(update={"max_malformed": 0})

    @cached_property
    def _source(self) -> Source:
        request = scoring_request(self.model_.about.rows, self.model_.encoding, None)
        return rows_source("X", self._data, replace(request, keeps_blank_rows=True))

    @cached_property
    def _matrix_encoder(self) -> TableEncoder:
        return TableEncoder.for_matrices(self.model_.about.columns, self.model_.encoding)

    @property
    def _link_name(self) -> str:
        return self.predictor_.link

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"genbags.load({self.folder!r})"


class StoredClassifier(_Stored, LLPClassifier):
    """`classes_` are the config's, or 0 and 1 where it names none."""


class StoredRegressor(_Stored, LLPRegressor):
    """The model of a run whose label is an amount."""


def _record(path: str) -> Any:
    """Empty for a model that was copied out of its run folder."""
    return files.read_json(path) if files.exists(path) else {}
