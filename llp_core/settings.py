"""Settings of the encoding, the solver, the model and the trainer, for configs and estimators alike.

Imports nothing numerical, so that a mistake in a config is reported at once.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, model_validator
from pydantic_core import PydanticKnownError

from llp_core import limits
from llp_core.methods import DEFAULT_METHOD, METHODS
from llp_core.models import KERAS, LINEAR, MLP, TREES, ModelType
from llp_core.tables import AMOUNT_FAMILIES


def _name_in(table: Mapping[str, object]) -> Any:
    """A check that a name is in the table, which may have gained entries since this module loaded."""

    def check(name: str) -> str:
        if name not in table:
            raise PydanticKnownError("literal_error", {"expected": ", ".join(map(repr, table))})
        return name

    return AfterValidator(check), Field(json_schema_extra=lambda schema: schema.update(enum=list(table)))


MethodName = Annotated[str, *_name_in(METHODS)]
LinkName = Annotated[str, *_name_in(AMOUNT_FAMILIES)]


class Settings(BaseModel):
    """Checked when built: unknown keys, NaN and infinity are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class Section(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True, validate_by_name=True, serialize_by_alias=True)


def given(section: BaseModel, *keys: str) -> list[str]:
    return [key for key in keys if getattr(section, key) is not None]


def distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice")
    return names


Names = Annotated[tuple[str, ...], Field(max_length=limits.COLUMNS), AfterValidator(distinct)]


class FeatureSettings(Section):
    categorical: Names = ()
    """Columns with a slot for each frequent value, one for rare and unseen values and one for missing."""
    numeric: Names = ()
    """Columns cut into buckets. For an amount each has a linear term too."""
    standardised: Names = ()
    """Numeric columns used as they are, less their mean and over their standard deviation."""
    text: Names = ()
    """Columns of words in any language, such as titles or reviews. Each frequent word gets a weight."""
    lists: Names = ()
    """Columns of list cells, or of text such as `Comedy|Drama`. Each frequent item gets a weight."""
    vectors: Names = ()
    """Columns whose cells are lists of numbers of one length, such as embeddings."""
    base_score: str | None = None
    """A column with another model's probability, or expected amount. Only a correction to it is learned."""
    hashed: Names = ()
    """Id-like columns, hashed into `hash_buckets` slots."""
    crosses: tuple[Annotated[Names, Field(min_length=2)], ...] = ()
    """Lists of columns whose combined value is hashed."""
    max_values: int = Field(10_000, ge=1, le=10_000_000)
    """The most values, words or items in a column's vocabulary."""
    too_many_values: Literal["merge", "drop"] = "merge"
    """Past `max_values`: merge the rarest values, or drop the column."""
    min_count: PositiveInt = 5
    """Values seen fewer times share the slot for rare values. A word or an item in fewer rows is left out."""
    hash_buckets: int = Field(1 << 14, ge=2, le=limits.SLOTS)
    """Slots for each hashed column and each cross."""
    cuts: Literal["quantiles", "exponential"] = "quantiles"
    """Buckets of equal frequency, or the paper's cuts at 1.5^j - 0.51."""
    buckets: int = Field(32, ge=2, le=1024)
    """The most quantile buckets in a column."""
    linear_terms: bool | None = None
    """Whether `numeric` columns have a linear term beside their buckets. Unset: for an amount."""
    missing: Literal["slot", "mean"] = "slot"
    """Missing values take a slot of their own, or as in the paper the truncated mean code."""

    @property
    def numbers(self) -> list[str]:
        return [*self.numeric, *self.standardised, *filter(None, [self.base_score])]

    @property
    def token_kinds(self) -> dict[str, Literal["text", "lists"]]:
        """The columns whose cells hold several words or items."""
        return {**dict.fromkeys(self.text, "text"), **dict.fromkeys(self.lists, "lists")}

    @property
    def wide(self) -> list[str]:
        """The columns whose cells hold several values."""
        return [*self.text, *self.lists, *self.vectors]


PROXIES, DISTRIBUTIONS = 50, 5
"""By default: the most proxies, and the distributions that a single grouping is dealt into."""


class SolveSettings(Settings):
    mode: Literal["auto", "exact", "relaxed"] = "auto"
    """`auto` takes the exact SDP where it is feasible and the relaxed one otherwise."""
    balance: bool = True
    """Keep every diagonal entry of W within twice the smallest, so that no distribution is ignored."""
    diagonal_penalty: float | None = Field(None, gt=0)
    """Cost of a diagonal miss in the relaxed SDP. Unset: twice the number of proxies, plus one."""
    off_diagonal_penalty: float = Field(1.0, ge=0)
    """Cost of an off-diagonal miss in the relaxed SDP."""


class ModelSettings(Settings):
    type: ModelType | None = None
    """`trees` are added to a linear model. Unset: linear, plus trees where `auto` finds that they help."""
    link: LinkName | None = None
    """For an amount. Effects add up under `identity`, the default, and multiply under `log`."""
    hidden: tuple[PositiveInt, ...] = Field((64,), min_length=1, max_length=16)
    """Widths of the hidden layers of an `mlp`."""
    build: str | None = None
    """For `keras`: the function that builds the network, as `my_model.py:build`. Training runs this code."""

    @model_validator(mode="after")
    def _keras_has_a_function(self) -> Self:
        if self.build and self.type != KERAS:
            raise ValueError("`build` makes a Keras network, so set `type: keras`")
        if self.build and not re.fullmatch(r".+:\w+", self.build):
            raise ValueError(f"build is {self.build!r}. Give file.py:function or package.module:function")
        return self

    @property
    def starts_linear(self) -> bool:
        """Whether a linear model is fitted first."""
        return self.type in (None, LINEAR, TREES)

    @property
    def layers(self) -> tuple[int, ...]:
        return self.hidden if self.type == MLP else ()


class TrainSettings(Settings):
    method: MethodName = DEFAULT_METHOD
    """The loss; `auto` is `joint`, tuned on the totals. `supervised` is the baseline on row labels."""
    penalty: float | None = Field(None, ge=0)
    """L2 penalty. Unset: 0 for `keras`; else tuned for `auto` and for scaled residuals, and otherwise 10."""
    residuals: Literal["scaled", "raw"] = "scaled"
    """Each residual is divided by its deviation, or left `raw`, as in the paper."""
    weights: Literal["gaussian", "decomposition", "exact"] = "exact"
    """How generalized bags are weighted: drawn from N(0, W), drawn from W's factors, or in expectation."""
    tuples: PositiveInt | None = None
    """Tuples in a minibatch; a tuple holds one bag from each distribution. Unset: by the number of rows."""
    draws: PositiveInt = 25
    """Weight vectors drawn for each tuple."""
    epochs: PositiveInt | None = None
    """Passes over the bags. Unset: until the fit stops improving, and at most 100."""
    max_steps: PositiveInt | None = None
    """Epochs are dropped, down to 3, to stay near this many steps."""
    min_steps: int = Field(2000, ge=0)
    """Adam's epochs are lengthened until `epochs`, or 20, have this many steps, for small tables."""
    learning_rate: float | None = Field(None, gt=0)
    """Adam's step size, which is constant if `epochs` is given. Unset: a schedule that suits the model."""
    optimiser: Literal["auto", "streaming"] = "auto"
    """`auto` fits a linear model by L-BFGS where it can. `streaming` always takes minibatches."""

    @property
    def scales_residuals(self) -> bool:
        return METHODS[self.method].scaled and self.residuals == "scaled"

    @property
    def sets_minibatches(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True, exclude={"method", "penalty", "residuals"}))

    @property
    def takes_passes(self) -> bool:
        """Whether a linear model is fitted by L-BFGS on a large table too."""
        return METHODS[self.method].takes_parts and not self.sets_minibatches
