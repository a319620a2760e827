"""Nested records as columns: `{"metrics": {"clicks": 3}, "keys": ["a"]}` has metrics.clicks and keys.0.

A list of single values is also a column as a whole, here `keys`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Path = Sequence[Any]
"""An object's key, or a list's position and length, for each step from the record to a value."""
WHOLE_LIST: list[int] = []
"""As the last step: all the entries of a list."""
SAMPLED_RECORDS = 1000
_LONGEST_LIST = 2048


def find_fields(records: Iterable[dict[str, Any]]) -> dict[str, Path | None]:
    """Each column's path. None where the records differ in shape, as lists of objects may."""
    found: dict[str, Path | None] = {}
    for path, is_value in _walk(list(records), ()):
        name = ".".join(
            step if isinstance(step, str) else str(step[0]) for step in path if step != WHOLE_LIST
        )
        found[name] = path if is_value and name not in found else None
    return found


def _walk(values: list[Any], path: tuple[Any, ...]) -> Iterator[tuple[Path, bool]]:
    """`values` are those that the records have at `path`."""
    values = [value for value in values if value is not None]
    kinds = {type(value) for value in values}
    is_list = kinds == {list} and not {type(entry) for value in values for entry in value} & {dict, list}
    if is_list:
        yield (*path, WHOLE_LIST), True
    if kinds == {dict}:
        by_key: dict[str, list[Any]] = {}
        for value in values:
            for key, inner in value.items():
                by_key.setdefault(key, []).append(inner)
        for key, inner in by_key.items():
            yield from _walk(inner, (*path, key))
    elif kinds == {list} and len(set(map(len, values))) == 1 and 0 < len(values[0]) <= _LONGEST_LIST:
        for place, inner in enumerate(zip(*values, strict=True)):
            yield from _walk(list(inner), (*path, (place, len(values[0]))))
    elif path and not is_list:
        yield path, not kinds & {dict, list}


def texts_at(values: list[Any], path: Path) -> list[str]:
    """From the records that `find_fields` was given."""
    for step in path:
        if step == WHOLE_LIST:
            return []
        values = [one.get(step) if isinstance(step, str) else one[step[0]] for one in values if one]
    return [value for value in values if isinstance(value, str)]


def type_of(paths: Sequence[Path]) -> pa.DataType:
    """The Arrow type that holds a string at each of `paths`, and nothing else."""
    if not paths[0]:
        return pa.string()
    if not isinstance(paths[0][0], str):
        return pa.list_(type_of([path[1:] for path in paths]))
    keys = dict.fromkeys(path[0] for path in paths)
    return pa.struct({key: type_of([path[1:] for path in paths if path[0] == key]) for key in keys})


def values_at(records: pa.Table, path: Path) -> pa.Array:
    """Raises ArrowInvalid for a list of another length, in which a position may mean something else."""
    values = records[path[0]].combine_chunks()
    for step in path[1:]:
        if isinstance(step, str):
            values = pc.struct_field(values, [values.type.get_field_index(step)])
        elif step == WHOLE_LIST:
            break
        elif pc.any(pc.not_equal(pc.list_value_length(values), step[1])).as_py():
            raise pa.ArrowInvalid(
                f"a list under {path[0]!r} has not the {step[1]} entries of the first lines"
            )
        else:
            values = pc.list_element(values, step[0])
    return values
