"""Writes over a script that the user has named, and loses nothing beside it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path

from ..system.writing import Content, write_files
from .ownership import values_of
from .travel import has_text_around


def replace_script(
    path: Path,
    text: str,
    back_up: bool = False,
    beside: Mapping[str, bytes] | None = None,
) -> Path | None:
    """Gives the backup. A message with the script in it always gets one."""
    files: dict[Path, Content] = {}
    backup = None
    if path.exists() and (back_up or has_text_around(path)):
        names = (f"{path.name}.orig{number or ''}" for number in itertools.count())
        backup = next(each for each in map(path.with_name, names) if not each.exists())
        files[backup] = path.read_bytes()
    files |= {path.with_name(name): data for name, data in (beside or {}).items()}
    replaceable = {path, *values_of(path)}
    write_files(files | {path: text}, replaceable.__contains__)
    return backup


class Destination:
    """A script that one command writes again and again, as `reduce` does."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._replaceable = {path, *values_of(path)}
        self._written: set[Path] = set()

    def write(self, files: Mapping[str, Content]) -> None:
        """By name: the script and its values. Those of the last version go."""
        paths = {self.path.with_name(name): data for name, data in files.items()}
        write_files(paths, self._replaceable.__contains__, self._written - paths.keys())
        self._written = set(paths)
        self._replaceable |= self._written
