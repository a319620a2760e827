"""Reading rows other than those that a model was trained on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from llp_core.encoding.drift import Proportions, rises
from llp_core.encoding.encoders import Encoding
from llp_core.errors import InputError
from pipelines.config.sections import Data, Paths
from pipelines.progress import LOG
from pipelines.runs.scorer import Scorer
from pipelines.sources.planning import layout_of
from pipelines.sources.source import InputFile, Source


def other_rows(data: Data, path: Paths, **settings: object) -> Data:
    """The settings for more rows like those of `data`. A file's own ending outranks the training format."""
    has_ending = re.search(r"\.(csv|tsv|(nd)?json|parquet|avro|dta|tfrecord)", str(path), re.I)
    if has_ending and data.format not in ("criteo", "movielens"):
        data = data.model_copy(update={"format": None})
    return data.model_copy(update={"path": path} | {key: value for key, value in settings.items() if value})


def warn_of_unmatched(unseen: Mapping[str, int], encoding: Encoding) -> None:
    """`unseen` is as `Encoding.unseen` gives it."""
    for key in (" x ".join(table.columns) for table in encoding.side_tables):
        if unmatched := unseen.get(key):
            message = "%s rows have a %s that the model's side table lacks; its columns are missing for them."
            LOG.warning(message, f"{unmatched:,}", key)


def warn_of_drift(odd_cells: Proportions, rows: float, scorer: Scorer) -> None:
    for rise in rises(scorer.about.odd_cells, odd_cells, rows):
        message = (
            "These rows are unlike the model's training rows: %s. Has its export, spelling or unit changed?"
        )
        LOG.warning(message, rise, extra={"fields": {"drift": odd_cells}})


def with_weight(inputs: Sequence[InputFile], source: Source, data: Data) -> Source:
    """Weighted or stacked as `data` says, if the files have those columns. They may hold single rows."""
    weighted = replace(source, request=replace(source.request, weight=data.weight, stack=data.stack))
    try:
        return weighted if data.is_weighted and layout_of(inputs, weighted) else source
    except InputError:
        return source
