"""The one rule for every command that writes.

A command never replaces or deletes one of its inputs, the files of a run, model, comparison or registry other
than the one it is bringing up to date, or a user's file that the command line did not name. Any other file
that the command line names, such as an earlier output, is replaced.

`inputs` are names, folders, globs or URIs, as a config or a command line gives them.
"""

import errno
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from llp_core.errors import InputError
from pipelines.progress import LOG
from pipelines.runs.layout import KINDS, SAVED_MODEL, Kind
from pipelines.storage import files
from pipelines.storage.lock import locked

IsOutput = Callable[[str], bool]
"""Tells by an existing file's content whether this command wrote it, in this release or an earlier one."""


def check_output(out: str, inputs: Sequence[str], option: str = "--out") -> None:
    """Raises unless the file that the command line names can be written, and may be replaced."""
    out = files.absolute(out)
    _check_writable(out, option)
    if files.is_local(out) and Path(_resolved(out)).exists() and not Path(_resolved(out)).is_file():
        raise InputError(f"{option} {out} is in the way: it is a folder or a device. Name a file.")
    _check_unowned(out, option)
    check_no_input([out] if files.exists(_resolved(out)) else [], inputs, f"{option} {out}")
    _warn_if_read_next_time(out, inputs, option)


def check_parts(out: str, inputs: Sequence[str], pattern: str, is_output: IsOutput) -> None:
    """As `check_output`, for a folder in which the files that match `pattern` will be replaced."""
    out = files.absolute(out)
    _check_writable(first := files.join(out, "part"), "--out")
    _check_unowned(out, "--out")
    listed = files.names_in(_resolved(out))
    parts = [files.join(_resolved(out), name) for name in listed if re.fullmatch(pattern, name)]
    check_no_input(parts, inputs, f"--out {out}")
    if theirs := next((part for part in parts if not is_output(part)), None):
        raise _not_ours(out, files.name_of(theirs))
    _warn_if_read_next_time(first, inputs, "--out")


def side_output(stem: str, ending: str, inputs: Sequence[str], is_output: IsOutput) -> str:
    """Where to write a file that the command line does not name: `stem + ending`, or `stem-2 + ending`...

    The result is free, or is an earlier output that the command does not read.
    """
    stem = files.absolute(stem)

    def is_free(path: str) -> bool:
        if files.is_local(path) and not Path(path).is_file():
            return not os.path.lexists(path)
        return not files.exists(path) or (
            is_output(path) and not _first_input([path], inputs) and not _owner_of(path)
        )

    names = (f"{stem}{f'-{number}' * (number > 1)}{ending}" for number in count(1))
    return next(name for name in names if is_free(_resolved_folder(name)))


def scratch_beside(out: str, inputs: Sequence[str]) -> str:
    """The folder for the temporary files of a job that writes `out`. The caller may delete it."""
    work = files.join(out.rpartition("/")[0], f".{files.name_of(out)}.genbags")
    check_no_input([file.path for file in files.under(work)], inputs, f"The scratch folder {work}")
    return work


@contextmanager
def claimed(
    folder: str, kind: Kind, inputs: Sequence[str], registry: str | None = None
) -> Iterator[Callable[[], None]]:
    """Locks a folder in which a command keeps the files of `kind`, and yields as `locked` does.

    `registry` is the one that the folder is a window of, if this process holds it.
    """
    _check_writable(marker := files.join(folder, kind.marker), "The folder")
    _check_unowned(marker, "The folder", but=(folder, registry))
    with locked(folder) as confirm_lock:
        if not files.exists(marker):
            if other := next((other for other in KINDS if _is_of_kind(folder, other)), None):
                raise InputError(f"{folder} is a {other.name}. Give the {kind.name} a folder of its own.")
            if taken := [name for name in _own_names(folder, kind) if not name.startswith(".")]:
                raise _not_ours(folder, taken[0])
        check_no_input(_own_files(folder, kind), inputs, f"The {kind.name} {folder}")
        _warn_if_read_next_time(marker, inputs, f"The {kind.name}'s file")
        left_by_a_kill = (
            name for name in files.names_in(folder) if name.endswith(".partial") and kind.owns(name)
        )
        files.delete(files.join(folder, name) for name in left_by_a_kill)
        yield confirm_lock


def check_kept(config: str, folder: str) -> None:
    """Raises if the config file itself has the place of one of the files that genbags keeps in `folder`."""
    folder = files.absolute(folder)
    for kind in KINDS:
        if kind.owns(_resolved(files.absolute(config)).removeprefix(f"{_resolved(folder)}/")):
            check_no_input([files.absolute(config)], [config], f"The folder {folder}")


def check_no_input(doomed: Sequence[str], inputs: Sequence[str], subject: str) -> None:
    """Raises if any of these existing files, which may be replaced or deleted, is an input."""
    if path := _first_input(doomed, inputs):
        raise InputError(
            f"{subject} would be written over {path}, which is also the input. Choose another place for "
            "the output, or copy the input elsewhere."
        )


def delete_own(folder: str, name: str, kind: Kind) -> bool:
    """Deletes the subfolder `name`, except for any files of the user's. Returns whether anything went."""
    found = [file.path for file in files.under(files.join(folder, name))]
    ours = [path for path in found if kind.owns(path[len(folder) + 1 :])]
    if ours == found:
        files.delete_folder(files.join(folder, name))
    else:
        files.delete(ours)
    return bool(ours) or not found


def _first_input(paths: Sequence[str], inputs: Sequence[str]) -> str | None:
    """On a disk a file is known by its inode, whatever the links and the letter case that lead to it."""
    patterns = list(map(files.absolute, inputs))
    if not paths or not files.is_local(paths[0]):
        return next((path for path in paths if any(_takes_in(one, path) for one in patterns)), None)
    by_inode = {_inode(path): path for path in paths}
    for pattern in filter(files.is_local, patterns):
        with suppress(InputError, OSError):  # whoever reads an input reports what is wrong with it
            for file in files.find(pattern):
                if path := by_inode.get(_inode(file.path)):
                    return path
    return None


def _inode(path: str) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):  # a link that leads nowhere
        status = Path(_resolved(path)).stat()
        return status.st_dev, status.st_ino
    return None


def _takes_in(pattern: str, path: str) -> bool:
    """Whether `files.find(pattern)` would list a file at `path`."""
    root = re.split(r"[*?\[]", pattern)[0]
    is_hidden = re.search(r"/[._]", path[len(root if root == pattern else root.rpartition("/")[0]) :])
    is_within = path.startswith(f"{pattern}/") or files.remote().glob_pattern(pattern).match(path)
    return path == pattern or bool(is_within and not is_hidden)


def _warn_if_read_next_time(path: str, inputs: Sequence[str], subject: str) -> None:
    for pattern in inputs:
        if _takes_in(_resolved(files.absolute(pattern)), _resolved(path)):
            LOG.warning(
                "%s %s lies among the input %s, and a later command would read it as input. Move it after "
                "this one.",
                *(subject, path, pattern),
            )


def _check_unowned(path: str, subject: str, but: Iterable[str | None] = ()) -> None:
    if owner := _owner_of(path, but):
        raise InputError(
            f"{subject} {path} would be written over a file of the {owner[1].name} {owner[0]}. "
            "Choose another name."
        )


def _owner_of(path: str, but: Iterable[str | None] = ()) -> tuple[str, Kind] | None:
    """The folder, other than those of `but`, that owns the file at `path`."""
    allowed = {_resolved(folder) for folder in but if folder}
    spellings = (_resolved(path), _resolved_folder(path), os.path.normpath(path))
    for spelling in dict.fromkeys(spellings) if files.is_local(path) else [path]:
        for slash in list(re.finditer("/", spelling))[0 if files.is_local(path) else 2 :]:
            folder, relative = spelling[: slash.start()], spelling[slash.end() :]
            for kind in KINDS:
                is_own = kind.owns(relative) or _is_own_name(relative, kind)
                if is_own and _resolved(folder or "/") not in allowed and _is_of_kind(folder, kind):
                    return folder, kind
    return None


def _is_of_kind(folder: str, kind: Kind) -> bool:
    """Other programs write a manifest.json too."""
    marker = files.join(folder, kind.marker)
    return files.exists(marker) and (kind is SAVED_MODEL or b'"format_version"' in files.read(marker))


def _is_own_name(name: str, kind: Kind) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in kind.entries)


def _own_names(folder: str, kind: Kind) -> list[str]:
    return [name for name in files.names_in(folder) if _is_own_name(name, kind)]


def _own_files(folder: str, kind: Kind) -> list[str]:
    names = _own_names(folder, kind)
    subfolders = (files.join(folder, name) for name in names if not kind.owns(name))
    below = [file.path[len(folder) + 1 :] for subfolder in subfolders for file in files.under(subfolder)]
    return [files.join(folder, name) for name in (*names, *below) if kind.owns(name)]


def _check_writable(path: str, subject: str) -> None:
    """Before the work and not after it. The trial file's name is as long as the one written in the end."""
    try:
        files.exists(path)
        if files.is_local(path):
            target = Path(_resolved_folder(path))
            folder = next(folder for folder in target.parents if folder.exists())
            tempfile.NamedTemporaryFile(prefix=f"{target.name}.", suffix=".partial", dir=folder).close()
    except OSError as error:
        if not files.is_local(path) or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
            raise  # the storage failed, and the path may be right
        raise InputError(f"{subject} {path} cannot be written: {error.strerror or error}.") from None
    except ValueError:
        raise InputError(
            f"{subject} {path}: Beam knows no such storage. Use a path, s3:// or gs://."
        ) from None


def _resolved(path: str) -> str:
    """The path without links and `..`, even where a folder on the way has yet to be made."""
    return os.path.realpath(path) if files.is_local(path) else path


def _resolved_folder(path: str) -> str:
    return files.join(_resolved(path.rpartition("/")[0] or "/"), files.name_of(path))


def _not_ours(folder: str, name: str) -> InputError:
    return InputError(
        f"{folder} holds {name}, which genbags did not write and would overwrite. Choose another folder."
    )
