"""The pipeline's way in: from stored bags and settings to a trained model."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from llp_core.arrays import Matrix
from llp_core.data.loading import load_bags, load_labelled, pilot_rows, rows_in_memory
from llp_core.data.stored import StoredBags
from llp_core.encoding.encoders import Encoding
from llp_core.errors import InputError
from llp_core.linearisation.curvature import is_factorable
from llp_core.methods import METHODS
from llp_core.models import KERAS
from llp_core.models.predictor import Predictor
from llp_core.optimisers.progress import Checkpoints, OnEpoch
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training import recipe
from llp_core.training.generalized import cluster_counts, moments_of
from llp_core.training.recipe import Fitted
from llp_core.training.sources import InMemory, Streamed, TrainingBags, takes_passes
from llp_core.training.start import dense_start, keras_start
from llp_core.weights.moments import Moments
from llp_core.weights.proxies import CLUSTERED_ROWS, Clusters


def fit(
    stored: StoredBags,
    model: ModelSettings,
    train: TrainSettings,
    *,
    weights: np.ndarray | None = None,
    seed: int = 0,
    initial: Predictor | None = None,
    checkpoints: Checkpoints | None = None,
    on_epoch: OnEpoch | None = None,
    encoding: Encoding | None = None,
    build: Callable[..., object] | None = None,
) -> Fitted:
    """Train on the bags that are not held out.

    Args:
        weights: W, for the `genbags` methods.
        initial: A warm start.
        encoding: The rows' encoding, for a base score and for the inputs of a Keras network.
        build: The function that `model.build` names.
    """
    began, method = time.perf_counter(), METHODS[train.method]
    labelled = method.needs_row_labels
    if not (stored.labelled_rows if labelled else np.sum(~stored.held_out)):
        raise InputError(f"There are no {'labelled rows' if labelled else 'bags'} left to train on.")
    stored = replace(stored, totals=stored.totals.hiding(stored.held_out))
    if build and encoding:
        sample = Streamed(stored, train).sample
        start = keras_start(build, stored.training_totals, encoding, lambda: sample().design, seed)
    else:
        start = dense_start(model, stored.training_totals, stored.space.width, encoding, seed)
        start = _warm(start, initial) if initial else start
    source: TrainingBags
    if in_memory := fits_in_memory(stored, model, train):
        problem = (load_labelled if labelled else load_bags)(stored).problem()
        source = InMemory(problem, weights, seed, train, stored.team)
    else:
        source = Streamed(
            stored if labelled else stored.shelved(), train, weights, seed, checkpoints, on_epoch
        )
    fitted = recipe.train(source, start, train, seed, type=model.type)
    predictor = fitted.predictor.as_stored()
    if on_epoch and in_memory:
        on_epoch(1, 1, lambda: predictor)
    fitted.summary["seconds"], fitted.summary["workers"] = time.perf_counter() - began, stored.team.size
    return replace(fitted, predictor=predictor)


def stored_moments(
    stored: StoredBags,
    proxy_counts: Matrix | None,
    clusters: int,
    raw: bool,
    dealt_from: np.ndarray,
    seed: int,
    encoding: Encoding,
) -> Moments:
    """For the SDP. Without the bags' `proxy_counts`, the proxies are `clusters` of the stored rows."""
    stored = replace(stored, totals=stored.totals.hiding(stored.held_out)).shelved()
    source = Streamed(stored, TrainSettings())
    if proxy_counts is None:
        sample = source.sample(CLUSTERED_ROWS)
        proxy_counts = cluster_counts(
            source.split, Clusters.fit(sample.design, sample.weights, clusters, seed)
        )
    start = None if raw else dense_start(ModelSettings(), source.totals, stored.space.width, encoding, seed)
    return moments_of(proxy_counts, source, start, seed, dealt_from)


def takes_minibatches(stored: StoredBags, model: ModelSettings, train: TrainSettings) -> bool:
    """Only such a fit needs TensorFlow, and the bags' own records."""
    return not (fits_in_memory(stored, model, train) or (model.starts_linear and takes_passes(stored, train)))


def fits_in_memory(stored: StoredBags, model: ModelSettings, train: TrainSettings) -> bool:
    """With many bags and many weights, tuning on all the rows is slow, so `auto` turns to a sample early."""
    method, bags = METHODS[train.method], len(stored.training_totals)
    is_quick = not (method.tuned or train.scales_residuals) or is_factorable(bags, stored.space.width)
    rows = stored.labelled_rows if method.needs_row_labels else stored.rows
    is_small = rows <= (rows_in_memory if is_quick else pilot_rows)(stored)
    takes_lbfgs = (
        method.is_likelihood or method.takes_parts or not (method.needs_weights or train.sets_minibatches)
    )
    if model.type == KERAS:  # as bags of one, some labelled rows can be held out to stop on
        return is_small and method.needs_row_labels and not train.epochs
    return is_small and model.starts_linear and takes_lbfgs and train.optimiser == "auto"


def _warm(fresh: Predictor, initial: Predictor) -> Predictor:
    ours, theirs = ([array.shape for array in one.trainable.parameters] for one in (fresh, initial))
    if ours != theirs:
        raise InputError(f"The model to start from has layers {theirs}, but this one needs {ours}.")
    return replace(initial.as_start(), skip=fresh.skip)
