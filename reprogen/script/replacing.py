"""Writes over a script, and keeps the old file if anything in it would be lost."""

from __future__ import annotations

import itertools
from pathlib import Path

from ..files import write_atomically
from .travel import has_text_around


def replace_script(path: Path, text: str, back_up: bool = False) -> Path | None:
    """Gives the backup. A message with the script in it always gets one."""
    backup = None
    if path.exists() and (back_up or has_text_around(path)):
        names = (f"{path.name}.orig{number or ''}" for number in itertools.count())
        backup = next(each for each in map(path.with_name, names) if not each.exists())
        write_atomically(backup, path.read_bytes())
    write_atomically(path, text)
    return backup
