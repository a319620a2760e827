"""Reading rows other than those that a model was trained on."""

import re

from pipelines.config.sections import Data, Paths


def other_rows(data: Data, path: Paths, **settings: object) -> Data:
    """The settings for more rows like those of `data`. A file's own ending outranks the training format."""
    if data.format in ("csv", "json", "parquet", "tfrecord") and re.search(
        r"\.(csv|tsv|(nd)?json|parquet|tfrecord)", str(path), re.I
    ):
        data = data.model_copy(update={"format": None})
    return data.model_copy(update={"path": path} | {key: value for key, value in settings.items() if value})
