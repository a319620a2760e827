"""The name under which each file's rows are hashed."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from pipelines.config.schema import Config
from pipelines.sources.source import InputFile


def hashed_names(inputs: Iterable[InputFile], config: Config) -> dict[InputFile, str]:
    """A file's stem, with as much more of its path as tells it from the other files of that stem.

    Where bags are found and held out by their keys, a row's hash decides neither its bag nor its fold. There
    each named part is taken alone, so that a retraining window hashes alike in every look-back.
    """
    by_part = config.hold_out == "bags" and config.keys_find_bags
    namesakes = defaultdict(set)
    for file in inputs:
        namesakes[file.stem, file.part if by_part else ""].add(file)
    names: dict[InputFile, str] = {}
    for same in namesakes.values():
        folders = zip(*(file.path.split("/")[:-1] for file in same), strict=False)
        shared = sum(len(level[0]) + 1 for level in takewhile(lambda level: len(set(level)) == 1, folders))
        short = {file: file.path[shared : file.path.rfind("/") + 1] + file.stem for file in same}
        is_enough = len(set(short.values())) == len(same)
        names |= short if is_enough else {file: file.path[shared:] for file in same}
    return names
