"""Methods by folds. A fold is prepared once and finished cells are kept, so a rerun only fills gaps."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from llp_core.classical.catalogue import CLASSICAL
from llp_core.errors import InputError
from llp_core.formats import FORMAT_VERSION
from llp_core.methods import METHODS, needs_row_labels
from pipelines.config.load import suggest
from pipelines.config.schema import Config
from pipelines.execution.options import beam_options_from
from pipelines.html.compare_report import compare_report
from pipelines.prepare.job import Extras
from pipelines.progress import LOG
from pipelines.runs.folder import input_paths, open_run
from pipelines.runs.layout import COMPARISON, COMPARISON_FOLDER, COMPARISON_TABLE, REPORT
from pipelines.runs.outputs import claimed
from pipelines.runs.records import MEASURES
from pipelines.runs.versions import read_versioned
from pipelines.scoring.evaluation import EvaluationFile
from pipelines.stages.fold import Fold
from pipelines.stages.prepare import prepare, require_prepared
from pipelines.stages.solve import weights_for
from pipelines.storage import files
from pipelines.storage.csv_output import csv_bytes


def compare(
    config: Config, out: str | Path, beam_arguments: Sequence[str] = (), weights: np.ndarray | None = None
) -> dict[str, Any]:
    """The content of `compare.json`: `cells`, one for each method and fold, and `table`, one row a method.

    Where a report is simulated, every method also runs on the exact totals, which shows what the scheme
    costs. `weights` is a W to use on every fold in place of each fold's own, with raw residuals.
    """
    config = config if weights is None else config.replace("train", residuals="raw")
    _check_methods(config)
    beam_options_from(beam_arguments)
    EvaluationFile.of(config)
    folder = files.absolute(out)
    with claimed(folder, COMPARISON_FOLDER, input_paths(config)):
        earlier = read_versioned(files.join(folder, COMPARISON)) or {"cells": []}
        known, cells = {cell["fingerprint"]: cell for cell in earlier["cells"]}, []
        for number, fold, methods in _folds(config, folder, beam_arguments, weights):
            for label, method in methods.items():
                key = fold.fingerprint(method)
                known[key] = (known.get(key) or fold.figures(method)) | {
                    "method": label,
                    "fold": number,
                    "fingerprint": key,
                }
                cells.append(cell := known[key])
                _save(folder, list(known.values()))
                figures = ", ".join(f"{name} {cell[name]:.4f}" for name, *_ in MEASURES if name in cell)
                LOG.info("fold %d, %s: %s", number, label, figures)
        results = _save(folder, cells)
        files.write(files.join(folder, REPORT), compare_report(files.name_of(folder), config, results))
    return results


def _folds(
    config: Config, folder: str, beam_arguments: Sequence[str], weights: np.ndarray | None
) -> Iterator[tuple[int, Fold, dict[str, str]]]:
    """Each fold's number, its bags, and the methods to try on them by their label in the table."""
    methods = config.compared_methods
    schemes = [("", config, {name: name for name in methods})]
    if any(grouping.simulate for grouping in config.bags):
        exact = tuple(grouping.model_copy(update={"simulate": None}) for grouping in config.bags)
        labelled = {f"{name}, exact totals": name for name in methods if not needs_row_labels(name)}
        schemes.append(("-exact", config.model_copy(update={"bags": exact}), labelled))
    for number in range(config.evaluate.folds if config.hold_out else 1):
        for suffix, scheme, labelled in schemes:
            out = files.join(folder, f"fold-{number}{suffix}")
            with open_run(scheme.replace("evaluate", fold=number), out, beam_arguments) as run:
                prepared = prepare(
                    run, extras=Extras(needs_row_labels(*methods), bag_records=True)
                ) or require_prepared(run)
                matrix = weights_for(run, prepared, *methods) if weights is None else weights
                yield number, Fold(run, prepared, matrix), labelled


def _check_methods(config: Config) -> None:
    known = (*METHODS, *CLASSICAL)
    if not config.hold_out and not config.evaluate.path:
        raise InputError(
            "compare has nothing to measure on: set evaluate.folds to 2 or more, or give evaluate.path."
        )
    for method in config.compared_methods:
        if method not in known:
            raise InputError(f"compare.methods: there is no method {method!r}. {suggest(method, known)}")
        if not config.reads_labels and needs_row_labels(method):
            raise InputError(f"compare.methods: {method} needs labelled rows, but totals come from reports.")
        if config.is_amount and (method in CLASSICAL or not METHODS[method].takes_amounts):
            raise InputError(f"compare.methods: {method} is for classes, and the label is an amount.")
        if config.data.is_weighted and method in CLASSICAL:
            raise InputError(f"compare.methods: {method} takes single rows only, and these have weights.")
        if method in CLASSICAL and config.hold_out == "bags" and not config.evaluate.path:
            raise InputError(
                f"compare.methods: {method} is scored on labelled rows only. Give evaluate.path."
            )


def _save(folder: str, cells: list[dict[str, Any]]) -> dict[str, Any]:
    table = [
        _table_row(method, [cell for cell in cells if cell["method"] == method])
        for method in dict.fromkeys(cell["method"] for cell in cells)
    ]
    results = {"format_version": FORMAT_VERSION, "table": table, "cells": cells}
    files.write_json(files.join(folder, COMPARISON), results)
    names = dict.fromkeys(name for row in table for name in row)
    files.write(
        files.join(folder, COMPARISON_TABLE),
        csv_bytes(pa.table({name: [row.get(name) for row in table] for name in names})),
    )
    return results


def _table_row(method: str, cells: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The mean over folds of each figure, and its standard deviation."""
    row: dict[str, Any] = {"method": method, "folds": len(cells := list(cells))}
    for key, *_ in MEASURES:
        if values := [cell[key] for cell in cells if key in cell]:
            row |= {
                key: round(float(np.mean(values)), 6),
                f"{key}_spread": round(float(np.std(values, ddof=len(values) > 1)), 6),
            }
    return row
