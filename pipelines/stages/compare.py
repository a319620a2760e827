"""Methods by folds. A fold is prepared once and finished cells are kept, so a rerun only fills gaps."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from llp_core.classical import CLASSICAL, check_size
from llp_core.data.features import Features
from llp_core.data.stored import StoredBags
from llp_core.errors import InputError
from llp_core.models.network import Network
from llp_core.settings import Method
from pipelines.config.load import suggest
from pipelines.config.schema import Config
from pipelines.execution.runner import beam_options_from
from pipelines.html.compare_report import compare_report
from pipelines.prepare.job import Extras
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.scoring.evaluation import EvaluationFile, labelled_rows
from pipelines.scoring.metrics import ScoreSums
from pipelines.stages.evaluate import held_out_bag_figures
from pipelines.stages.folder import REPORT, Run, fingerprint, open_run, refuse_to_overwrite
from pipelines.stages.prepare import prepare, require_prepared
from pipelines.stages.solve import solve_fingerprint, weights_for
from pipelines.storage import files
from pipelines.storage.csv_output import csv_bytes
from pipelines.storage.lock import locked
from pipelines.storage.versions import FORMAT_VERSION, read_versioned

RESULTS, TABLE = "compare.json", "compare.csv"
FIGURES = ("auc", "log_loss", "calibration_error", "bag_skill")
Logits = Callable[[Features], np.ndarray]


def compare(
    config: Config, out: str | Path, beam_arguments: Sequence[str] = (), weights: np.ndarray | None = None
) -> dict[str, Any]:
    """The content of `compare.json`: `cells`, one for each method and fold, and `table`, one row a method.

    Where a report is simulated, every method also runs on the exact totals, which shows what the scheme
    costs. `weights` is a W to use on every fold in place of each fold's own.
    """
    _check_methods(config)
    beam_options_from(beam_arguments)
    EvaluationFile.of(config)
    folder, methods = files.absolute(out), config.compare.methods
    schemes = {"": (config, methods)}
    if any(grouping.simulate for grouping in config.bags):
        exact = tuple(grouping.model_copy(update={"simulate": None}) for grouping in config.bags)
        schemes["exact"] = (
            config.model_copy(update={"bags": exact}),
            tuple(name for name in methods if name != "supervised"),
        )
    with locked(folder):
        earlier, cells = _earlier_cells(folder), []
        for fold in range(config.evaluate.folds if config.hold_out else 1):
            for scheme, (scheme_config, names) in schemes.items():
                name = files.join(folder, f"fold-{fold}{'-' if scheme else ''}{scheme}")
                with open_run(scheme_config.replace("evaluate", fold=fold), name, beam_arguments) as run:
                    prepared = prepare(run, extras=Extras.for_methods(*methods)) or require_prepared(run)
                    matrix = weights_for(run, prepared, *names) if weights is None else weights
                    for method in names:
                        label = f"{method}, {scheme} totals" if scheme else method
                        identity = {
                            "method": label,
                            "fold": fold,
                            "fingerprint": _cell_fingerprint(run, prepared, method, matrix),
                        }
                        cell = earlier.get(identity["fingerprint"]) or _Fold(run, prepared, matrix).figures(
                            method
                        )
                        cells.append(cell | identity)
                        earlier[identity["fingerprint"]] = cells[-1]
                        _save(folder, list(earlier.values()))
                        LOG.info(
                            "fold %d, %s: %s",
                            fold,
                            label,
                            ", ".join(
                                f"{key} {cell[key]:.4f}" for key in FIGURES if cell.get(key) is not None
                            ),
                        )
        results = _save(folder, cells)
        files.write(files.join(folder, REPORT), compare_report(files.name_of(folder), config, results))
        return results


@dataclass(frozen=True)
class _Fold:
    run: Run
    prepared: Prepared
    weights: np.ndarray | None

    def figures(self, method: str) -> dict[str, Any]:
        with self.prepared.stored_bags() as stored:
            if method in CLASSICAL:
                return self._on_rows(self._classical(method, stored))
            return self._trained(method, stored)

    def _trained(self, method: str, stored: StoredBags) -> dict[str, Any]:
        from llp_core.training.fit import fit

        config, by_epoch = self.run.config.replace("train", method=method), []

        def on_rows(network: Network) -> dict[str, Any]:
            return self._on_rows(lambda features: network.logits(features, stored.space))

        def on_epoch(epoch: int, epochs: int, network: Callable[[], Network]) -> None:
            if epochs - config.compare.last_epochs < epoch < epochs:
                by_epoch.append(on_rows(network()))

        fitted = fit(
            stored,
            config.model,
            config.train,
            weights=self.weights,
            seed=config.seed,
            on_epoch=on_epoch,
            mean_operator=self.prepared.mean_operator,
        )
        by_epoch.append(on_rows(fitted.network))
        figures: dict[str, Any] = {
            key: float(np.mean([one[key] for one in by_epoch])) for key in by_epoch[-1]
        }
        if stored.held_out.any():
            figures["bag_skill"] = held_out_bag_figures(stored, fitted.network)["skill"]
        return figures | {
            "auc_by_epoch": [one["auc"] for one in by_epoch if "auc" in one],
            "warnings": fitted.warnings,
        }

    def _classical(self, method: str, stored: StoredBags) -> Logits:
        from llp_core.data.loading import design_of, load_bags

        sizes = stored.totals.sizes[~stored.held_out]
        check_size(method, rows=int(sizes.sum()), bags=len(sizes), classes=len(self.run.config.classes))
        loaded = load_bags(stored)
        counts = np.clip(loaded.totals.histograms, 0, sizes[:, None])
        counts *= (sizes / np.maximum(counts.sum(axis=1), 1e-9))[:, None]  # these methods know no noise
        estimator = CLASSICAL[method]().fit(
            design_of(loaded.features, stored.space), loaded.membership, counts
        )
        return lambda features: estimator.decision_function(design_of(features, stored.space)).reshape(
            len(features), -1
        )

    def _on_rows(self, logits: Logits) -> dict[str, float]:
        with tempfile.TemporaryDirectory(prefix="genbags-") as scratch:
            parts = (part for part in labelled_rows(self.run.config, self.prepared, scratch) if len(part[1]))
            sums = (ScoreSums.of(logits(features), labels) for features, labels in parts)
            if (first := next(sums, None)) is None:
                return {}
            metrics = reduce(ScoreSums.merge, sums, first).finish(self.prepared.rate)
        return {key: metrics[key] for key in FIGURES if metrics.get(key) is not None}


def _check_methods(config: Config) -> None:
    known = (*get_args(Method), *CLASSICAL)
    if not config.hold_out and not config.evaluate.path:
        raise InputError(
            "compare has nothing to measure on: set evaluate.folds to 2 or more, or give evaluate.path."
        )
    for method in config.compare.methods:
        if method not in known:
            raise InputError(f"compare.methods: there is no method {method!r}. {suggest(method, known)}")
        if method == "supervised" and config.reports:
            raise InputError("compare.methods: supervised needs labelled rows, but totals come from reports.")
        if method in CLASSICAL and config.hold_out == "bags" and not config.evaluate.path:
            raise InputError(
                f"compare.methods: {method} is scored on labelled rows only. Give evaluate.path."
            )


def _cell_fingerprint(run: Run, prepared: Prepared, method: str, weights: np.ndarray | None) -> str:
    file = EvaluationFile.of(run.config)
    settings = run.config.model_dump(
        mode="json",
        include={"label": True, "model": True, "train": True, "evaluate": True, "compare": {"last_epochs"}},
    )
    inputs = file and [(one.size, one.modified) for one in file.inputs]
    return fingerprint(
        solve_fingerprint(run, prepared),
        method,
        settings,
        inputs,
        None if weights is None else weights.tolist(),
    )


def _earlier_cells(folder: str) -> dict[Any, dict[str, Any]]:
    if not (stored := read_versioned(files.join(folder, RESULTS))):
        refuse_to_overwrite(folder, (TABLE, REPORT))
        return {}
    return {cell["fingerprint"]: cell for cell in stored["cells"]}


def _save(folder: str, cells: list[dict[str, Any]]) -> dict[str, Any]:
    table = [
        _table_row(method, [cell for cell in cells if cell["method"] == method])
        for method in dict.fromkeys(cell["method"] for cell in cells)
    ]
    results = {"format_version": FORMAT_VERSION, "table": table, "cells": cells}
    files.write_json(files.join(folder, RESULTS), results)
    names = dict.fromkeys(name for row in table for name in row)
    files.write(
        files.join(folder, TABLE),
        csv_bytes(pa.table({name: [row.get(name) for row in table] for name in names})),
    )
    return results


def _table_row(method: str, cells: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The mean over folds of each figure, and its standard deviation."""
    row: dict[str, Any] = {"method": method, "folds": len(cells := list(cells))}
    for key in FIGURES:
        if values := [cell[key] for cell in cells if key in cell]:
            row |= {
                key: round(float(np.mean(values)), 6),
                f"{key}_spread": round(float(np.std(values, ddof=len(values) > 1)), 6),
            }
    return row
