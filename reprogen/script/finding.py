"""The scripts that a command line names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import ReprogenError
from ..files import read_text
from .layout import SHARED_HARNESS, is_graph_script, is_unedited, shares_harness
from .read import is_script


@dataclass
class Found:
    scripts: dict[Path, str] = field(default_factory=dict)
    """Each script's text."""
    others: list[Path] = field(default_factory=list)
    """Python files in the folders that are no scripts."""


def may_be_script(file_name: str) -> bool:
    return file_name.endswith(".py") and file_name != SHARED_HARNESS


def scripts_in(folder: Path) -> list[Path]:
    paths = folder.glob("*.py")
    return sorted(path for path in paths if path.is_file() and may_be_script(path.name))


def find_scripts(places: Sequence[Path]) -> Found:
    """Each place is a script, or a folder that holds some."""
    found = Found()
    for place in places:
        if place.name == SHARED_HARNESS and len(places) > 1:  # as from DIR/*.py
            continue
        paths = scripts_in(place) if place.is_dir() else [place]
        for path in paths:
            text = read_text(path) if path == place else text_if_readable(path)
            if is_script(text):
                found.scripts[path] = text
            elif is_graph_script(text) and len(places) == 1 and path == place:
                raise ReprogenError(
                    f"{path}: it holds a Relax module and no one kernel. Run it with python."
                )
            else:
                found.others.append(path)
        if not any(path in found.scripts for path in paths):
            raise ReprogenError(
                f"{place}: no reprogen script here. Write some with `reprogen generate`."
            )
    return found


def text_if_readable(path: Path) -> str:
    """Empty for a file that is missing or is no text, and so is none of reprogen's."""
    try:
        return read_text(path)
    except ReprogenError:
        return ""


def shared_harness_of(path: Path) -> Path:
    return path.resolve().with_name(SHARED_HARNESS)


def has_edited_harness(path: Path, text: str) -> bool:
    """Whether the script imports a shared harness that somebody has changed."""
    if not shares_harness(text):
        return False
    harness = text_if_readable(shared_harness_of(path))
    return bool(harness) and not is_unedited(harness)
