"""The last step: the moments, then the accounting in the marker file that says `prepare` is complete."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from llp_core.arrays import significant
from llp_core.encoding.drift import OddCells
from llp_core.formats import FORMAT_VERSION
from llp_core.weights.moments import MomentSums
from pipelines.prepare.catalogue import Catalogue
from pipelines.prepare.encode import EncodedBlock
from pipelines.prepare.job import Job
from pipelines.prepare.rows import StoredBlock, label_values
from pipelines.prepare.vocabulary import FittedEncoding
from pipelines.runs.layout import MARKER, MOMENTS, REJECTS
from pipelines.runs.records import WITHOUT_SIDE_LINE
from pipelines.storage import files

FATES = (
    *("used", "held_out", "bag_too_small", "bag_too_large", "no_report_line", "in_no_bag"),
    *("unlabelled", WITHOUT_SIDE_LINE, "malformed"),
)


def summarise(
    job: Job,
    fingerprints: dict[str, str],
    stored: Sequence[StoredBlock],
    encoded: Sequence[EncodedBlock],
    moments: tuple[MomentSums, list[sparse.csr_array]] | None,
    fitted: FittedEncoding,
    catalogue: Catalogue,
) -> list[dict[str, Any]]:
    """Writes the moments, and returns the marker's content."""
    if moments:
        _write_moments(job.output(MOMENTS), *moments)
    malformed = sum(block.receipt.malformed for block in stored)
    accounting = sum((block.accounting for block in encoded), Counter(malformed=malformed))
    total = malformed + sum(block.receipt.rows for block in stored)
    if accounting.total() != total:
        raise RuntimeError(f"{total} rows were read, but these are accounted for: {dict(accounting)}")
    weights = sum((block.weights for block in encoded), Counter(malformed=malformed))
    counted = {
        "rows": {"total": significant(weights.total())} | {fate: significant(weights[fate]) for fate in FATES}
    }
    if job.config.data.is_weighted:
        counted["unweighted_rows"] = {"total": total} | {
            fate: accounting[fate] for fate in (*FATES, "zero_weight")
        }
    warnings = fitted.warnings + catalogue.warnings
    if malformed:
        warnings.append(f"{malformed:,} malformed rows were set aside in {REJECTS}.")
    if job.config.label and len(values := label_values(stored)) > 2:
        warnings.append(f"label: all of {values} but {job.config.label.positive!r} count as negative.")
    shards = [shard for block in encoded for shard in block.shards]
    marker = {
        "format_version": FORMAT_VERSION,
        "fingerprints": fingerprints,
        "extras": {"row_labels": job.extras.row_labels},
        **counted,
        "groupings": catalogue.groupings,
        "labelled_rows": catalogue.labelled_rows,
        "distributions": catalogue.distributions,
        "proxies": fitted.proxies.count,
        "overlap": catalogue.overlap,
        "odd_cells": sum((block.odd for block in encoded), OddCells()).proportions,
        "warnings": warnings,
        "shards": [asdict(shard) for shard in sorted(shards, key=lambda shard: shard.name)],
    }
    return [marker]


def _write_moments(path: str, sums: MomentSums, by_task: list[sparse.csr_array]) -> None:
    moments, counts = sums.finish(), sparse.vstack(by_task, "csr")
    arrays = {"means": moments.means, "second_moments": moments.second_moments, "bags": sums.bags}
    arrays |= {"counts": counts.data, "proxies": counts.indices, "starts": counts.indptr}
    with files.create(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def write_marker(folder: str, summary: dict[str, Any]) -> list[str]:
    files.write_json(files.join(folder, MARKER), summary)
    return [files.join(folder, MARKER)]
