"""A fitted model with all that it takes to score rows, and its one file (see docs/run-folder.md)."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from llp_core.data.design import Design
from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding.encoders import Encoding
from llp_core.formats import FORMAT_VERSION
from llp_core.models.predictor import Predictor
from llp_core.settings import ModelSettings


class Description(BaseModel):
    """All of a stored model but its arrays. It tells nothing of the training files or the reports."""

    format_version: int = FORMAT_VERSION
    rows: Any
    """The sections of a config that say how to read rows."""
    classes: tuple[str, ...]
    model: ModelSettings
    encoding: Encoding
    prepared: str = ""
    """The fingerprint of the bags that it was trained on."""
    columns: tuple[str, ...] = ()
    """For a model that was fitted in Python: the columns of `X`, by which an array is read."""
    odd_cells: dict[str, dict[str, float]] = {}
    """By kind and column, the proportion of the training rows that were blank, rare or far out."""


@dataclass(frozen=True)
class FittedModel:
    """What an estimator's `fit` and the stage `train` make, and what `genbags.load` reads."""

    about: Description
    item_table: np.ndarray
    predictor: Predictor

    @property
    def encoding(self) -> Encoding:
        return self.about.encoding

    @cached_property
    def space(self) -> FeatureSpace:
        return self.encoding.space(self.item_table)

    def logits(self, features: Features) -> np.ndarray:
        return self.predictor.logits(Design(features, self.space))

    def to_bytes(self) -> bytes:
        parts = json.dumps(self.about.model_dump(mode="json")).encode(), self.predictor.to_bytes()
        about, predictor = (np.frombuffer(part, np.uint8) for part in parts)
        np.savez(file := io.BytesIO(), items=self.item_table, json=about, predictor=predictor)
        return file.getvalue()
