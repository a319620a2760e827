"""Which columns each job needs of the rows."""

from collections.abc import Iterable, Mapping

from llp_core.encoding.encoders import Encoding
from pipelines.config.schema import Config
from pipelines.config.sections import Data, Label
from pipelines.sources import movielens
from pipelines.sources.source import Request, Source


def training_request(config: Config) -> Request:
    features = config.features
    texts = dict.fromkeys(features.texts, "features") | {
        **dict.fromkeys(features.categorical, "features.categorical"),
        **{name: key for name, key in key_columns(config).items() if name not in features.categorical},
        **({config.proxy.column: "proxy.column"} if config.proxy.column else {}),
    }
    numbers = dict.fromkeys(features.standardised, "features.standardised")
    numbers |= dict.fromkeys(features.numeric, "features.numeric")
    # With reports the label column is never read, so nothing in it can reach the model.
    return _request(config, texts, numbers, {}, None if config.reports else config.label)


def scoring_request(
    config: Config,
    encoding: Encoding | None,
    label: Label | None,
    keep: Iterable[str] = (),
    keys: bool = False,
) -> Request:
    """The features of `encoding`, which may have dropped some, or else of the config."""
    texts = dict.fromkeys(encoding.text_columns if encoding else config.features.texts, "features")
    numbers = dict.fromkeys(encoding.number_columns if encoding else config.features.numbers, "features")
    texts |= key_columns(config) if keys else {}
    return _request(config, texts, numbers, dict.fromkeys(keep, "--keep"), label)


def key_columns(config: Config) -> dict[str, str]:
    return {
        name: f"bags[{index}]" for index, grouping in enumerate(config.bags) for name in grouping.row_columns
    }


def rows_source(key: str, data: Data, request: Request, scratch: str = "") -> Source:
    return Source(key, data, request, scratch, int(data.block_mb * (1 << 20)), data.max_malformed > 0)


def _request(
    config: Config,
    texts: dict[str, str],
    numbers: Mapping[str, str],
    verbatim: Mapping[str, str],
    label: Label | None,
) -> Request:
    joined = movielens.JOINED if config.data.format == "movielens" else ()
    if joined:
        texts = {movielens.KEY: "data.format"} | texts
    may_lack = config.label.column if config.label and not label else None
    return Request(texts, numbers, verbatim, label, config.derived, joined, may_lack)
