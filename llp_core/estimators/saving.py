"""A fitted estimator as a model folder, like the one that `genbags run` writes."""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from llp_core import limits
from llp_core.encoding.encoders import Buckets, Vocabulary
from llp_core.encoding.model_file import pack_model
from llp_core.encoding.spelling import SLASH_DATE
from llp_core.errors import InputError
from llp_core.estimators.columns import TableEncoder
from llp_core.families import LOGIT
from llp_core.formats import BINARY_CLASSES, FORMAT_VERSION, NO_PATH, SCORER
from llp_core.models.network import Network


def save_model(folder: Path, columns: TableEncoder, network: Network, classes: np.ndarray | None) -> None:
    """The folder appears whole."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and save never overwrites a file. Name a new or empty folder.")
    from llp_core.encoding.serving import export_saved_model  # loads TensorFlow

    encoding, network = columns.encoding.bare, network.astype(np.float32)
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
    hidden = [shape[1] for shape in network.shapes[:-1]]
    description = {
        "format_version": FORMAT_VERSION,
        "rows": {
            "data": {"path": NO_PATH, "dates": dates},
            "derived": derived,
            "features": features | {"base_score": base and base.column},
        },
        "columns": columns.names.tolist(),
        "classes": BINARY_CLASSES if names == ("0", "1") else names,
        "model": {"type": network.type, "link": None if network.link == LOGIT else network.link}
        | ({"hidden": hidden} if hidden else {}),
        "encoding": encoding.model_dump(mode="json"),
        "prepared": "",
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        model = Path(scratch, "model")
        export_saved_model(
            str(model), encoding, encoding.space(columns.item_table), network, kinds.times, dates
        )
        (model / SCORER).parent.mkdir()
        (model / SCORER).write_bytes(pack_model(description, columns.item_table, network))
        model.replace(folder)
