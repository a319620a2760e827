"""Stored forms of earlier format versions, made into today's once, as they are opened.

Some figures cannot be made up here, so their readers take them as optional. Version 1 lacks the `effects` in
the metrics and the `coverage` in a gate's figures. Before version 3, stored rows have no `ranks`.
"""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from llp_core.encoding.encoders import Keys
from llp_core.errors import InputError
from llp_core.families import LOGIT
from llp_core.laws import EXACT, GAUSSIAN, LAPLACE
from llp_core.models import LINEAR, MLP
from llp_core.models.dense import Dense
from llp_core.models.predictor import Predictor
from llp_core.settings import TrainSettings
from pipelines.config.schema import Config, RowSettings


def current_settings(settings: dict[str, Any], version: int) -> dict[str, Any]:
    """Migrates a config, or a model's part of one. Before version 3, all times were cut in UTC."""
    if version >= 3:
        return settings
    derived = {
        name: rule | {"zone": rule.get("zone") or "UTC"} if rule.get("take") else rule
        for name, rule in settings.get("derived", {}).items()
    }
    return settings | {"derived": derived}


def earlier_training(config: Config) -> TrainSettings:
    """What the config meant before version 4: raw residuals, and a fixed number of epochs."""
    changes: dict[str, object] = {"residuals": "raw"}
    if not (config.train.epochs or (config.model.starts_linear and config.train.takes_passes)):
        changes["epochs"] = 20
        if config.method.tuned and config.model.starts_linear:
            changes["max_steps"] = config.train.max_steps or 4000
    return config.train.model_copy(update=changes)


def has_earlier_residuals(training: dict[str, Any]) -> bool:
    """Whether `training.json` is of a model on raw residuals, as all were before version 4."""
    return training.get("residuals") != "scaled"


def current_fingerprints(stored: dict[str, str], wanted: dict[str, str]) -> dict[str, str]:
    """Version 1 kept no checksum of the inputs' content, which is then taken to be unchanged."""
    return {"content": wanted["content"]} | stored


def lacks_checksums(stage: Mapping[str, Any]) -> bool:
    """Version 1 kept none of a stage's outputs. They are recorded once the outputs have been checked."""
    return "checksums" not in stage


def current_encoding(encoding: dict[str, Any]) -> dict[str, Any]:
    """Migrates an encoding.

    In version 1 the item table listed the keys, and before version 3 keys were not hashed.
    """
    items, tables = encoding.get("items"), encoding.get("side_tables", [])
    if items and "ids" in items:
        items = dict(items)
        tables = [{"columns": [items["column"]], "keys": items.pop("ids")}]

    def hashed(table: dict[str, Any]) -> dict[str, Any]:
        keys = Keys.of(table["columns"], pa.array(table["keys"], pa.string()))
        return keys.model_dump() | {"packed": table.get("packed", "")}

    return encoding | {
        "items": items,
        "side_tables": [one if "has_dates" in one else hashed(one) for one in tables],
    }


def current_description(described: dict[str, Any]) -> dict[str, Any]:
    """Migrates the description of a stored model. Version 1 kept the whole config."""
    if config := described.get("config"):
        checked = Config(**config)
        rows = checked.model_dump(mode="json", include=set(RowSettings.model_fields))
        described = {key: value for key, value in described.items() if key != "config"}
        described |= {"rows": rows, "classes": checked.classes, "model": checked.model}
    rows = current_settings(described["rows"], described["format_version"])
    encoding = current_encoding(described["encoding"])
    return {"columns": _array_columns(encoding)} | described | {"rows": rows, "encoding": encoding}


def current_predictor(stored: dict[str, np.ndarray], path: str) -> Predictor:
    """Earlier files hold a `network` of dense layers, the last of which includes the level and the slope."""
    if "predictor" in stored:
        return Predictor.from_bytes(stored["predictor"].tobytes())
    arrays = dict(np.load(io.BytesIO(stored["network"].tobytes())))
    if (name := str(arrays.get("type", LINEAR))) not in (LINEAR, MLP):
        raise InputError(
            f"{path} needs the activation {name!r}, which was your own code. Its SavedModel still scores "
            "rows. To train it again, give `model.build`: see docs/own-model.md."
        )
    layers = Dense((), ()).with_parameters([one for key, one in arrays.items() if key.startswith("arr_")])
    link, level = str(arrays.get("link", LOGIT)), float(arrays.get("base_level", 0))
    return Predictor(layers, link, skip=arrays.get("skip"), base_level=level)


def _array_columns(encoding: dict[str, Any]) -> list[str]:
    """Before version 4 a model did not list the columns of an array, which it names `x0`, `x1` and so on."""
    names = {one.get("column") for one in (*encoding["slotted"], *encoding.get("standardised", ()))}
    numbered = [f"x{place}" for place in range(len(names))]
    return numbered if names == set(numbered) else []


def current_bag_table(bags: pa.Table) -> pa.Table:
    """Before version 3 a bag had a Gaussian `variance` and a `laplace` scale, in place of `noise` and
    `law`."""
    if "law" in bags.column_names:
        return bags
    variance, laplace = bags["variance"].to_numpy(), 2 * bags["laplace"].to_numpy() ** 2
    if "scale" not in bags.column_names:
        # In version 1 `variance` also held the error of sampling rows, which is no noise on the count.
        bags, variance = bags.append_column("overdispersion", bags["variance"]), 0 * variance
    law = np.select([laplace > variance, variance > 0], [LAPLACE, GAUSSIAN], EXACT)
    return bags.append_column("noise", pa.array(variance + laplace)).append_column("law", pa.array(law))
