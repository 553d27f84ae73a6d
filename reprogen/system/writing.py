"""The one way in which reprogen writes and removes a file.

A file is never half there, and never takes the place of one that isn't reprogen's. What
is reprogen's depends on the kind of file: `script.ownership` knows scripts and their
values, and `report.ownership` knows reports.
"""

from __future__ import annotations

import itertools
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from .errors import ReprogenError

PRIVATE_SUFFIX = ".private.npz"
"""Such a file is readable by its owner alone, and git ignores it."""
_IGNORE_RULE = f"*{PRIVATE_SUFFIX}"
_OPEN_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")

Content = str | bytes
MayReplace = Callable[[Path], bool]
"""Says whether a file that exists is reprogen's, or was given up with --force."""


def no_file(path: Path) -> bool:
    return False


def any_file(path: Path) -> bool:
    """For --force, and for reprogen's own cache and scratch folders."""
    return True


def write_files(
    files: Mapping[Path, Content],
    may_replace: MayReplace = no_file,
    remove: Collection[Path] = (),
) -> None:
    """If one file is in the way, none is written. Only a replaceable one is removed."""
    for path, content in files.items():
        if is_in_the_way(path, content, may_replace):
            raise _not_ours(path)
    for path, content in files.items():
        try:
            _write(path, _as_bytes(content))
        except OSError as error:
            raise _unwritable(path, error.strerror) from None
    for path in remove:
        # On a case-blind disk, a stale name can be a file that was just written.
        if path.exists() and may_replace(path) and not any(map(path.samefile, files)):
            _remove(path)


def is_in_the_way(path: Path, content: Content, may_replace: MayReplace) -> bool:
    """Whether something would be lost if `content` were written there."""
    if not _holds_data(path) or may_replace(path):
        return False
    data = _as_bytes(content)
    return path.stat().st_size != len(data) or path.read_bytes() != data


def require_room(path: Path, may_replace: MayReplace) -> None:
    """Finds out before a long run what `write_files` would find out after it."""
    if path.is_dir():
        raise _unwritable(path, "it is a folder")
    if _holds_data(path) and not may_replace(path):
        raise _not_ours(path)
    if not _is_stream(path):
        nearest = next(filter(Path.exists, Path(os.path.realpath(path)).parents))
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise _unwritable(path, error.strerror) from None


def numbered(path: Path) -> Iterator[Path]:
    """a.py, then a-1.py, a-2.py and so on: the names to try when one is taken."""
    yield path
    for number in itertools.count(1):
        yield path.with_stem(f"{path.stem}-{number}")


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or a file that the shell has opened for us."""
    is_special = path.exists() and not path.is_file() and not path.is_dir()
    return is_special or str(path).startswith(_OPEN_STREAMS)


def _holds_data(path: Path) -> bool:
    """An empty file, as from mktemp, has nothing to lose."""
    return path.is_file() and path.stat().st_size > 0 and not _is_stream(path)


def _as_bytes(content: Content) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _write(path: Path, data: bytes) -> None:
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    real = Path(os.path.realpath(path))  # a link stays a link
    is_private = path.name.endswith(PRIVATE_SUFFIX)
    if is_private:
        _hide_from_git(real.parent)
    # The name ends as the file's does, so that git ignores a private one throughout.
    partial = real.with_name(f".{secrets.token_hex(6)}{PRIVATE_SUFFIX * is_private}")
    try:
        partial.touch(0o600 if is_private else 0o666, exist_ok=False)
        partial.write_bytes(data)
        if real.is_file() and not is_private:
            shutil.copymode(real, partial)
        os.replace(partial, real)
    finally:
        partial.unlink(missing_ok=True)


def _hide_from_git(folder: Path) -> None:
    """The folder's own rules stay, and get one more."""
    with (folder / ".gitignore").open("a+b") as file:
        file.seek(0)
        rules = file.read()
        if _IGNORE_RULE.encode() not in rules.splitlines():
            start = "\n" if rules and not rules.endswith(b"\n") else ""
            file.write(f"{start}{_IGNORE_RULE}\n".encode())


def _remove(path: Path) -> None:
    try:
        path.unlink()
    except OSError as error:
        raise ReprogenError(
            f"{path}: can't be removed ({error.strerror}). Remove it by hand."
        ) from None


def _not_ours(path: Path) -> ReprogenError:
    return ReprogenError(
        f"{path}: this file isn't reprogen's to replace, so nothing was written. "
        "Choose another name, or remove the file."
    )


def _unwritable(path: Path, cause: str | None) -> ReprogenError:
    return ReprogenError(f"{path}: can't be written ({cause}). Choose another place.")
