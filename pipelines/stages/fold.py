"""One prepared fold of a comparison, on which any method can be trained and measured."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from llp_core.classical.catalogue import CLASSICAL
from llp_core.data.design import Design, design_of
from llp_core.data.features import Features
from llp_core.data.loading import load_bags
from llp_core.data.stored import StoredBags
from llp_core.models.predictor import Predictor
from llp_core.training.fit import fit
from pipelines.prepare.output import Prepared
from pipelines.runs.folder import Run, fingerprint
from pipelines.runs.records import MEASURES
from pipelines.scoring.evaluation import EvaluationFile, labelled_rows, sums_of
from pipelines.scoring.held_out import held_out_bag_figures
from pipelines.stages.own_network import build_checksum, build_function

Logits = Callable[[Features], np.ndarray]


@dataclass(frozen=True)
class Fold:
    run: Run
    prepared: Prepared
    weights: np.ndarray | None

    def fingerprint(self, method: str) -> str:
        config, file = self.run.config, EvaluationFile.of(self.run.config)
        settings = config.model_dump(mode="json", include={"label", "model", "train", "evaluate"})
        weights = None if self.weights is None else self.weights.tolist()
        inputs = (
            [file and file.identity, build_checksum(config.model)]
            if config.model.build
            else file and file.identity
        )
        return fingerprint(
            self.prepared.fingerprint, method, settings, config.compare.last_epochs, inputs, weights
        )

    def figures(self, method: str) -> dict[str, Any]:
        with self.prepared.stored_bags() as stored:
            if method in CLASSICAL:
                return self._on_rows(self._classical(method, stored))
            return self._trained(method, stored)

    def _trained(self, method: str, stored: StoredBags) -> dict[str, Any]:
        config, by_epoch = self.run.config.replace("train", method=method), []

        def on_rows(predictor: Predictor) -> dict[str, Any]:
            return self._on_rows(lambda features: predictor.logits(Design(features, stored.space)))

        def on_epoch(epoch: int, epochs: int, predictor: Callable[[], Predictor]) -> None:
            if epochs - config.compare.last_epochs < epoch < epochs:
                by_epoch.append(on_rows(predictor()))

        fitted = fit(
            stored,
            config.model,
            config.train,
            weights=self.weights,
            seed=config.seed,
            on_epoch=on_epoch,
            encoding=self.prepared.encoding[0],
            build=build_function(config.model),
        )
        by_epoch.append(on_rows(fitted.predictor))
        figures: dict[str, Any] = {
            key: float(np.mean([one[key] for one in by_epoch])) for key in by_epoch[-1]
        }
        if (bags := self.prepared.held_out_bags).any():
            figures["bag_skill"] = held_out_bag_figures(stored, fitted.predictor, bags)["skill"]
        return figures | {
            "auc_by_epoch": [one["auc"] for one in by_epoch if "auc" in one],
            "warnings": fitted.warnings,
        }

    def _classical(self, method: str, stored: StoredBags) -> Logits:
        estimator, sizes = CLASSICAL[method](), stored.totals.sizes[~stored.held_out]
        estimator.check_size(rows=int(sizes.sum()), bags=len(sizes), classes=len(self.run.config.classes))
        loaded = load_bags(stored)
        counts = np.clip(loaded.totals.histograms, 0, sizes[:, None])
        counts *= (sizes / np.maximum(counts.sum(axis=1), 1e-9))[:, None]  # these methods know no noise
        estimator.fit(design_of(loaded.features, stored.space), loaded.membership, counts)
        return lambda features: estimator.decision_function(design_of(features, stored.space)).reshape(
            len(features), -1
        )

    def _on_rows(self, logits: Logits) -> dict[str, float]:
        with tempfile.TemporaryDirectory(prefix="genbags-") as scratch:
            config, rate = self.run.config, self.prepared.rate
            if not (
                sums := sums_of(labelled_rows(config, self.prepared, scratch), logits, config.link, rate)
            ):
                return {}
            metrics = sums.finish(rate)
        return {key: value for key, *_ in MEASURES if isinstance(value := metrics.get(key), float)}
