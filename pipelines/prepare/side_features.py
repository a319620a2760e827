"""The side tables' part of the encoding. It is fitted as if their columns had been joined to the rows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from llp_core.encoding import fitting
from llp_core.encoding.columns import Columns
from llp_core.encoding.encoders import Buckets, Encoding, Keys
from llp_core.encoding.make_up import MakeUp, make_up_scales
from llp_core.encoding.policy import describes_people, fit_encoders, value_counts
from llp_core.errors import InputError
from pipelines.config.schema import Config
from pipelines.prepare.job import Job
from pipelines.prepare.make_up import make_up_lines
from pipelines.prepare.tally import Tally
from pipelines.sources.side_tables import Join, SideLines, shown
from pipelines.storage.spill import read_table


def add_side_tables(
    own: Encoding,
    job: Job,
    sample: Columns,
    weights: np.ndarray | None,
    tallies: Sequence[Tally],
    make_up: MakeUp | None,
) -> tuple[Encoding, np.ndarray, list[str]]:
    """The whole encoding, its item table, and warnings."""
    config, joins = job.config, job.source.request.joins
    read = [join.read(features=join.table.has_features) for join in joins]
    uses = Counter({*config.features.texts, *config.features.numbers, *config.features.wide})
    uses.update(name for lines in read for name in set(lines.table.features))
    tables, warnings = [], list[str]()
    for position, (join, lines) in enumerate(zip(joins, read, strict=True)):
        rows = _rows_by_line(join, lines, [tally.side_keys[position] for tally in tallies], warnings)
        if lines.table.features:
            _refuse_label(join, lines, config)
            clashing = {name for name in lines.table.features if uses[name] > 1}
            is_private = not join.leaves_out and describes_people(rows[:-1], config.features.min_count)
            tables.append(_fit(lines.renamed(clashing), rows, is_private, sample, weights, config, warnings))
            warnings += [] if join.leaves_out else [_notice(join.key, is_private)]
    if make_up and config.features.make_up:
        lines = make_up_lines(make_up, config.features.make_up)
        is_private = describes_people(make_up.group_sizes(), config.features.min_count)
        keys, columns = (
            Keys.of(lines.table.row_columns, lines.keys, is_private),
            lines.columns.with_missing_row(),
        )
        scales = make_up_scales(columns, keys.encode(sample), sample, weights)
        tables.append((keys, Encoding(slotted=[], standardised=scales), columns))
        warnings.append(_notice("features.make_up", is_private))
    return *own.with_side_tables(tables), warnings


def _notice(key: str, is_private: bool) -> str:
    if is_private:
        return (
            f"{key} has fewer than features.min_count rows for an average key, so it describes single people "
            "and stays out of the model. Outside its run folder, the model takes those columns as inputs."
        )
    return f"The model contains the features of each key in {key}, with the keys hashed."


def _fit(
    lines: SideLines,
    rows: np.ndarray,
    is_private: bool,
    sample: Columns,
    weights: np.ndarray | None,
    config: Config,
    warnings: list[str],
) -> tuple[Keys, Encoding, Columns]:
    table, keys = lines.table, Keys.of(lines.table.row_columns, lines.keys, is_private)
    columns, sampled = lines.columns.with_missing_row(), keys.encode(sample)
    listed = {kind: getattr(table, kind) for kind in ("categorical", "numeric", "standardised")}
    unused = dict.fromkeys(("hashed", "crosses", "text", "lists", "vectors"), ()) | {"base_score": None}
    # A value must be shared by `min_count` people to be named in the model, however many rows one of them
    # has.
    counted = np.minimum(rows, 1) if is_private else rows
    encoding, found = fit_encoders(
        config.features.model_copy(update=listed | unused),
        {name: value_counts(columns.texts[name], counted) for name in table.categorical},
        lambda name: columns.numbers[name][sampled],
        weights,
        config.link,
    )
    warnings += found
    for place, encoder in enumerate(encoding.slotted):
        if is_private and isinstance(encoder, Buckets):  # a cut would be one person's value
            cuts = fitting.between_values(encoder.cuts, columns.numbers[encoder.column])
            encoding.slotted[place] = encoder.model_copy(update={"cuts": cuts})
    # Centred: on all-positive inputs Adam moves a unit's weights together, and can turn it off.
    if entries := [name for name in table.vector if name in columns.numbers]:
        vectors = np.column_stack([columns.numbers[name] for name in entries])
        scales = fitting.fit_vector(f"{' x '.join(table.row_columns)} vector", vectors, None, entries)
        if config.features.item:  # the paper takes the tag genome at its own scale
            scales = [scale.model_copy(update={"deviation": 1.0}) for scale in scales]
        encoding.standardised.extend(scales)
    for name, vectors in columns.vectors.items():
        encoding.standardised.extend(fitting.fit_vector(name, vectors))
    return keys, encoding, columns


def _rows_by_line(join: Join, lines: SideLines, counted: Sequence[str], warnings: list[str]) -> np.ndarray:
    """The training rows that have each key, and last those whose key has no line."""
    rows, examples = np.zeros(len(lines.keys) + 1), set[str]()
    for counts in map(read_table, sorted(counted)):
        places = pc.index_in(counts["key"], lines.keys)
        rows += np.bincount(places.fill_null(len(lines.keys)), counts["rows"], len(rows))
        examples.update(counts["key"].filter(places.is_null()).sort()[:3].to_pylist())
    where = f"{' / '.join(join.table.row_columns)} that {join.files()[0].path} lacks"
    found = ", ".join(map(shown, sorted(examples)[:3]))
    if rows[-1] == rows.sum():
        raise InputError(
            f"{join.key}: every row has a {where}. The rows have {found}, and the table "
            f"{', '.join(map(shown, lines.keys[:3].to_pylist()))}. Letter case and leading zeros count."
        )
    if rows[-1]:
        warnings.append(
            f"{join.key}: {rows[-1]:,.0f} of {rows.sum():,.0f} training rows have a {where}, such as "
            f"{found}. Its columns are missing for them. To stop at such a row, set {join.key}.required."
        )
    return rows


def _refuse_label(join: Join, lines: SideLines, config: Config) -> None:
    if config.label and config.label.column.casefold() in map(str.casefold, lines.table.features):
        raise InputError(
            f"{join.key} has a feature named as the label, {config.label.column!r}. List its other "
            "columns, or rename that one."
        )
