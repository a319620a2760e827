"""A fitted estimator as a model folder, like the one that `genbags run` writes."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from llp_core import limits
from llp_core.encoding.encoders import Buckets, Vocabulary
from llp_core.encoding.fitted_model import Description, FittedModel
from llp_core.encoding.spelling import SLASH_DATE
from llp_core.encoding.times import TimePart
from llp_core.errors import InputError
from llp_core.estimators.columns import TableEncoder
from llp_core.families import LOGIT
from llp_core.formats import BINARY_CLASSES, NO_PATH, SCORER
from llp_core.settings import ModelSettings


def describe(
    columns: TableEncoder, model: ModelSettings, classes: np.ndarray | None, link: str
) -> Description:
    """With the config by which the pipeline would read such rows."""
    encoding = columns.encoding.bare
    own, base, kinds = encoding.own, encoding.base_score, columns.kinds
    features: dict[str, Sequence[str]] = {
        "categorical": [one.column for one in own.slotted if isinstance(one, Vocabulary)],
        "numeric": [one.column for one in own.slotted if isinstance(one, Buckets)],
        "standardised": [
            one.column for one in own.standardised if not (one is base or one.limits or one.vector)
        ],
        **{kind: kinds.named(kind) for kind in ("hashed", "text", "lists", "vectors")},
    }
    # The encoding names every column, so a wide matrix need not pass a config's limit.
    features = {kind: names[: limits.COLUMNS] for kind, names in features.items()}
    derived = {
        name: {"from": one.source, "take": one.take, "unit": one.unit} for name, one in kinds.times.items()
    }
    categories = (value for one in own.slotted if isinstance(one, Vocabulary) for value in one.values)
    dates = kinds.dates or ("text" if any(re.match(SLASH_DATE, value) for value in categories) else None)
    names = () if classes is None else tuple(map(str, classes))
    return Description(
        rows={
            "data": {"path": NO_PATH, "dates": dates},
            "derived": derived,
            "features": features | {"base_score": base and base.column},
        },
        columns=columns.names.tolist(),
        classes=BINARY_CLASSES if names == ("0", "1") else names,
        model=model.model_copy(update={"link": None if link == LOGIT else link}),
        encoding=encoding,
    )


def save_model(folder: Path, model: FittedModel, times: Mapping[str, TimePart]) -> None:
    """The folder appears whole."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and save never overwrites a file. Name a new or empty folder.")
    from llp_core.encoding.serving import export_saved_model  # loads TensorFlow

    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        staged, dates = Path(scratch, "model"), model.about.rows["data"]["dates"]
        export_saved_model(str(staged), model.encoding, model.space, model.predictor, times, dates)
        (staged / SCORER).parent.mkdir()
        (staged / SCORER).write_bytes(model.to_bytes())
        staged.replace(folder)
