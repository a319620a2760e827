"""Which columns each job needs of the rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from llp_core.encoding.encoders import Encoding
from pipelines.config.schema import Config, RowSettings
from pipelines.config.sections import Data, Label
from pipelines.sources import movielens
from pipelines.sources.side_tables import Join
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
    bases = dict.fromkeys(filter(None, [features.base_score]), config.link)
    numbers |= dict.fromkeys(bases, "features.base_score")
    # With reports and no `label.train` the label is never read, so nothing in it can reach the model.
    label = config.label if config.reads_labels else None
    request = _request(config, texts, numbers, _wide_kinds(config, None), {}, label, trains=True)
    return replace(request, weight=config.data.weight, stack=config.data.stack, base_links=bases)


def scoring_request(
    config: RowSettings,
    encoding: Encoding | None,
    label: Label | None,
    keep: Iterable[str] = (),
    keys: bool = False,
) -> Request:
    """The features of `encoding`, which may have dropped some, or else of the config."""
    texts = dict.fromkeys(encoding.text_columns if encoding else config.features.texts, "features")
    numbers = dict.fromkeys(encoding.number_columns if encoding else config.features.numbers, "features")
    texts |= key_columns(config) if keys and isinstance(config, Config) else {}  # a model keeps no keys
    wide, verbatim = _wide_kinds(config, encoding), dict.fromkeys(keep, "--keep")
    request = _request(config, texts, numbers, wide, verbatim, label, trains=False)
    if not encoding:
        return request
    bases = {scale.column: str(scale.base_link)} if (scale := encoding.base_score) else {}
    return replace(request, base_links=bases, widths=encoding.vector_widths)


def _wide_kinds(config: RowSettings, encoding: Encoding | None) -> dict[str, str]:
    vectors = encoding.vector_widths if encoding else config.features.vectors
    return {**config.features.token_kinds, **dict.fromkeys(vectors, "vectors")}


def key_columns(config: Config) -> dict[str, str]:
    return {
        name: f"bags[{index}]" for index, grouping in enumerate(config.bags) for name in grouping.row_columns
    }


def rows_source(key: str, data: Data, request: Request, scratch: str = "") -> Source:
    request = replace(request, joins=tuple(replace(one, rows=data, scratch=scratch) for one in request.joins))
    return Source(key, data, request, scratch, int(data.block_mb * (1 << 20)), data.max_malformed > 0)


def _request(
    config: RowSettings,
    texts: dict[str, str],
    numbers: Mapping[str, str],
    kinds: Mapping[str, str],
    verbatim: Mapping[str, str],
    label: Label | None,
    trains: bool,
) -> Request:
    joins = movielens.preset(config, trains) + [
        Join(f"features.side_tables[{index}]", table, trains, config.data)
        for index, table in enumerate(config.features.side_tables)
    ]
    joins = [join for join in joins if trains or set(join.table.joined) & {*texts, *kinds}]
    texts = {name: join.key for join in joins for name in join.table.row_columns} | texts
    may_lack = config.label.column if config.label and not label else None
    wide = {name: (f"features.{kind}", kind) for name, kind in kinds.items()}
    return Request(texts, numbers, verbatim, label, config.derived, tuple(joins), may_lack, wide=wide)
