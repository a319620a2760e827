"""`genbags.run` and `genbags.load`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from llp_core.errors import InputError
from pipelines.api.estimators import StoredClassifier, StoredRegressor
from pipelines.config.load import check_config, load_config
from pipelines.runs.outputs import check_kept
from pipelines.scoring.stored_model import StoredModel
from pipelines.storage import files


def run(
    config: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    overrides: Sequence[str] = (),
    beam_arguments: Sequence[str] = (),
    force: bool = False,
) -> StoredClassifier | StoredRegressor:
    """Brings the run folder `out` up to date, as `genbags run` does, and loads its model.

    Args:
        config: A YAML file, or its keys as a mapping, whose relative paths start from the working directory.
        overrides: As `--set`, such as `["train.method=joint"]`.
        beam_arguments: Such as `["--runner=DaskRunner"]`.
        force: Run even what is up to date.
    """
    from pipelines.stages.run import run_all  # loads Beam

    overrides, beam_arguments = (
        [one] if isinstance(one, str) else one for one in (overrides, beam_arguments)
    )
    if isinstance(config, Mapping):
        try:
            checked = check_config(to_jsonable_python(dict(config)), "config", overrides)
        except PydanticSerializationError as error:
            raise InputError(
                f"config holds more than text, numbers, lists and mappings ({error}). "
                "Write a data frame to a file and give its path, or fit an estimator to it."
            ) from None
    else:
        checked = load_config(config, overrides)
        check_kept(str(config), str(out))
    run_all(checked, out, beam_arguments, force)
    return load(out)


def load(path: str | Path) -> StoredClassifier | StoredRegressor:
    """The fitted estimator of a run folder, of a model folder, or of a registry's current model."""
    folder = files.absolute(path)
    model = StoredModel.find(folder)
    scorer = model.load()
    return (StoredRegressor if scorer.predictor.family.is_amount else StoredClassifier)(
        scorer, model.run or folder
    )
