"""The whole config, and the rules that span its sections."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from llp_core import limits
from llp_core.formats import BINARY_CLASSES
from llp_core.methods import METHODS, Method
from llp_core.models import KERAS
from llp_core.settings import DISTRIBUTIONS, ModelSettings, Names, Section, SolveSettings, TrainSettings
from pipelines.config.formats import with_format_defaults
from pipelines.config.groupings import Grouping, Proxy
from pipelines.config.report import ReportFile
from pipelines.config.retraining import Retrain
from pipelines.config.sections import Data, Derived, FeatureColumns, Format, Label, Paths


class Evaluate(Section):
    folds: int = Field(5, ge=0, le=1000)
    """One part in this many is held out. 0 holds out nothing."""
    fold: int = Field(0, ge=0)
    """Which part."""
    hold_out: Literal["rows", "bags"] | None = None
    """Unset: nothing if `path` is given, bags if totals come from reports, else rows."""
    path: Paths | None = None
    """Labelled rows to evaluate on, read with the settings of `data`."""
    format: Format | None = None
    """The format of `path`, where it differs from that of `data`."""
    columns: Names | None = None
    """The columns of a `path` with no header, where they differ from those of `data`."""

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.folds == 1:
            raise ValueError("one fold would leave nothing to train on; give 2 or more, or 0 for none")
        if self.folds and self.fold >= self.folds:
            raise ValueError(f"fold {self.fold} does not exist: {self.folds} folds are numbered from 0")
        return self


class Compare(Section):
    methods: Names = Field(("genbags", "bag_l2", "bag_kl", "joint", "auto"), min_length=1)
    """The methods that `genbags compare` trains on each fold. For an amount the default has no `bag_kl`."""
    last_epochs: int = Field(1, ge=1)
    """Average each fold's figures over this many final epochs; the paper takes 10."""


class RowSettings(Section):
    """The sections that say how to read rows. A stored model keeps these."""

    data: Data
    """The rows."""
    label: Label | None = None
    """The rows' label. With reports it applies to `evaluate.path` alone, unless `label.train` is set."""
    derived: dict[str, Derived] = Field(default_factory=dict)
    """New columns, by name, for use as keys, proxies or features."""
    features: FeatureColumns
    """What the model sees."""


class Config(RowSettings):
    bags: tuple[Grouping, ...] = Field(min_length=1, max_length=limits.GROUPINGS)
    """One entry for each way of grouping the same rows."""
    proxy: Proxy = Proxy()
    solve: SolveSettings = SolveSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    evaluate: Evaluate = Evaluate()
    compare: Compare = Compare()
    retrain: Retrain = Retrain()
    seed: int = Field(0, ge=0, lt=1 << 31)
    """Fixes folds, row order, simulated noise and training."""

    @model_validator(mode="before")
    @classmethod
    def _format_defaults(cls, raw: Any) -> Any:
        return with_format_defaults(raw)

    @model_validator(mode="after")
    def _totals_have_one_source(self) -> Self:
        if self.reports and len(self.reports) < len(self.bags):
            raise ValueError("bags: give every grouping a report, or none")
        if not self.label and not self.reports:
            raise ValueError("there is no source of totals: give `label`, or a `report` under each of `bags`")
        if not self.label and self.evaluate.path:
            raise ValueError("evaluate.path needs `label`, to say which of its columns holds the truth")
        if self.reports and self.evaluate.hold_out == "rows":
            raise ValueError("evaluate.hold_out: a report's totals count every row, so hold out bags")
        if self.trains_on_labels and not self.reports:
            raise ValueError(
                "label.train adds labels to reports, and there is none. To train on labels alone, set "
                "`train.method: supervised`"
            )
        if not self.reads_labels and self.method.needs_row_labels:
            raise ValueError(
                f"train.method: {self.train.method} needs labelled rows, but totals come from reports"
            )
        return self

    @model_validator(mode="after")
    def _label_is_of_one_type(self) -> Self:
        label, kinds = self.label, {report.is_amount for report in self.reports}
        if len(kinds) > 1:
            raise ValueError("bags: some reports give an amount (`total` or `mean`), and others classes")
        if label and kinds == {False} and label.is_amount:
            raise ValueError("label.type is amount, so name each report's column under `total:` or `mean:`")
        if label and kinds == {True} and not label.is_amount:
            if key := "type" if label.type else next(iter(label.rules), None):
                raise ValueError(f"label.{key} makes the label a class, but the reports give an amount")
            object.__setattr__(self, "label", label.model_copy(update={"type": "amount"}))
        if self.model.type == KERAS and not self.model.build:
            raise ValueError("model.type: keras needs `build`, as in `build: my_model.py:build`")
        if self.model.link and not self.is_amount:
            raise ValueError("model.link is for amounts: set `label.type: amount`, or a report's `total`")
        if self.is_amount and not self.method.takes_amounts:
            raise ValueError(f"train.method: {self.train.method} is for classes, not amounts. Use auto")
        return self

    @model_validator(mode="after")
    def _reports_agree_on_classes(self) -> Self:
        for report in self.reports:
            named = list(report.class_names)
            if len(named) == 1 and len(self.classes) > 2:
                raise ValueError(
                    f"bags: a report needs a column for each of the classes {list(self.classes)}"
                )
            if len(named) > 1 and sorted(named) != sorted(self.classes):
                raise ValueError(
                    f"bags: a report has the classes {named}, but elsewhere they are {list(self.classes)}. "
                    f"Name each column's class, as in `{report.unit}: {{class: column}}`"
                )
        is_read = self.evaluate.path or self.trains_on_labels
        if is_read and self.label and not self.label.classes and len(self.classes) > 2:
            raise ValueError(f"label.classes must list the reports' classes, {list(self.classes)}")
        return self

    @model_validator(mode="after")
    def _features_are_usable(self) -> Self:
        features = self.features
        used = features.texts + features.numbers + features.wide
        seen = [*used, *filter(None, [self.proxy.column])]
        seen += [rule.source for name, rule in self.derived.items() if name in seen and rule.source]
        if self.label and self.label.column.casefold() in map(str.casefold, seen):
            raise ValueError(
                f"{self.label.column!r} is the label, so it can be neither a feature nor the proxy"
            )
        if weight := self.data.weight:
            if self.label and weight.casefold() == self.label.column.casefold():
                raise ValueError(f"data.weight: {weight!r} is the label, so it cannot be the weight too")
            if weight in (*self.derived, *(name for table in features.side_tables for name in table.joined)):
                raise ValueError(f"data.weight: {weight!r} must be a column of the rows' own files")
        if (stack := self.data.stack) and stack.into in (*features.numbers, *features.wide, *self.derived):
            raise ValueError(f"data.stack.into: {stack.into!r} holds names of columns, so it is categorical")
        for name, rule in self.derived.items():
            if rule.random and name in used:
                raise ValueError(f"features: {name!r} is random, so it cannot be a feature")
            if name in features.numbers:
                raise ValueError(f"features: the derived column {name!r} can be categorical, not numeric")
        for name in features.wide:
            if name in self.derived or (features.wide + features.numbers).count(name) > 1:
                raise ValueError(
                    f"features: {name!r} is text, a list or a vector, so it cannot be a number, a derived "
                    "column or another of those three"
                )
        if features.base_score and self.outputs > 1:
            raise ValueError("features.base_score is for two classes or an amount")
        if used.count(str(features.base_score)) > 1:
            raise ValueError(f"features.base_score: {features.base_score!r} cannot be another feature too")
        if features.item and self.data.format != "movielens":
            raise ValueError("features.item is for `data.format: movielens`; see features.side_tables")
        if (len(features.hashed) + len(features.crosses)) * features.hash_buckets > limits.SLOTS:
            raise ValueError(f"features.hash_buckets: the limit is {limits.SLOTS:,} slots in all")
        return self

    @model_validator(mode="after")
    def _distributions_are_few_enough(self) -> Self:
        if sum(map(self.distribution_count, self.bags)) > limits.DISTRIBUTIONS:
            raise ValueError(f"bags: the limit is {limits.DISTRIBUTIONS} distributions in all")
        return self

    @property
    def method(self) -> Method:
        return METHODS[self.train.method]

    @property
    def compared_methods(self) -> tuple[str, ...]:
        methods = self.compare.methods
        if self.is_amount and methods == Compare().methods:
            return tuple(name for name in methods if METHODS[name].takes_amounts)
        return methods

    @property
    def reports(self) -> list[ReportFile]:
        return [grouping.report for grouping in self.bags if grouping.report]

    @property
    def trains_on_labels(self) -> bool:
        return bool(self.label and self.label.train)

    @property
    def reads_labels(self) -> bool:
        """Whether `prepare` reads the labels of the training rows."""
        return self.trains_on_labels or not self.reports

    @property
    def is_amount(self) -> bool:
        return bool(self.label and self.label.is_amount) or any(report.is_amount for report in self.reports)

    @property
    def link(self) -> str:
        return self.model.link or ("identity" if self.is_amount else "logit")

    @property
    def classes(self) -> tuple[str, ...]:
        if self.is_amount:
            return ()
        if self.label and self.label.classes:
            return self.label.classes
        by_class = [report.class_names for report in self.reports if len(report.class_names) > 1]
        return by_class[0] if by_class else BINARY_CLASSES

    @property
    def outputs(self) -> int:
        """Two classes need only the positive one's count and score."""
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def hold_out(self) -> Literal["rows", "bags"] | None:
        if not self.evaluate.folds or (self.evaluate.path and not self.evaluate.hold_out):
            return None
        return self.evaluate.hold_out or ("bags" if self.reports else "rows")

    @property
    def keys_find_bags(self) -> bool:
        """Whether a row's own values tell its bags: not so for random bags or a membership table."""
        drawn = {name for name, rule in self.derived.items() if rule.random}
        return not any(grouping.membership or drawn & set(grouping.keys) for grouping in self.bags)

    def distribution_count(self, grouping: Grouping) -> int:
        if grouping.distributions:
            return grouping.distributions.count
        return DISTRIBUTIONS if len(self.bags) == 1 else 1

    def replace(self, section: str, **values: Any) -> "Config":
        """A checked copy with some keys of one section changed."""
        raw = self.model_dump(exclude_unset=True)
        return Config.model_validate(raw | {section: raw.get(section, {}) | values})
