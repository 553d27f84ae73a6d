"""The scripts that a command line names."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..system.errors import ReprogenError
from .layout import SHARED_HARNESS, is_of_this_format, shares_harness
from .read import is_script
from .seal import is_unedited
from .travel import read_script_text


@dataclass
class Found:
    scripts: dict[Path, str] = field(default_factory=dict)
    """Each script's text."""
    others: list[Path] = field(default_factory=list)
    """Python files in the folders that are no scripts."""


def script_name(file_name: str) -> str:
    """As it was before it was renamed, to be attached where .py isn't allowed."""
    return (
        file_name.removesuffix(".txt") if file_name.endswith(".py.txt") else file_name
    )


def sibling(script: Path, suffix: str) -> Path:
    return script.with_name(script_name(script.name)).with_suffix(suffix)


def script_files(file_names: Collection[str]) -> list[str]:
    """Those that may be scripts. A .py.txt is left out if its .py is there too."""
    return sorted(
        name
        for name in file_names
        if script_name(name).endswith(".py")
        and script_name(name) != SHARED_HARNESS
        and (name.endswith(".py") or script_name(name) not in file_names)
    )


def scripts_in(folder: Path) -> list[Path]:
    names = {path.name for path in folder.glob("*.py*") if path.is_file()}
    return [folder / name for name in script_files(names)]


def find_scripts(places: Sequence[Path]) -> Found:
    """Each place is a script, or a folder that holds some."""
    found = Found()
    for place in places:
        if place.name == SHARED_HARNESS and len(places) > 1:  # as from DIR/*.py
            continue
        paths = scripts_in(place) if place.is_dir() else [place]
        for path in paths:
            text = read_script_text(path) if path == place else text_if_readable(path)
            if is_script(text):
                found.scripts[path] = text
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
        return read_script_text(path)
    except ReprogenError:
        return ""


def holds_script(path: Path) -> bool:
    """By its text, whatever its name. A pipe isn't looked at: that would use it up."""
    is_model = path.suffix.lower() in (".onnx", ".pt2")
    return path.is_file() and not is_model and is_script(text_if_readable(path))


def shared_harness_of(path: Path) -> Path:
    return path.resolve().with_name(SHARED_HARNESS)


def has_edited_harness(path: Path, text: str) -> bool:
    """Whether the script imports a shared harness that somebody has changed."""
    if not shares_harness(text):
        return False
    harness = text_if_readable(shared_harness_of(path))
    return bool(harness) and not is_unedited(harness)


def require_upgraded_if_shared(path: Path, text: str) -> None:
    """Its new job would not fit the harness that it shares with others."""
    if shares_harness(text) and not is_of_this_format(text):
        raise ReprogenError(
            f"{path}: the harness that it shares is of an earlier format. "
            f"Run `reprogen upgrade {path.parent}` first."
        )
