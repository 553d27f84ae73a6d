"""Brings a folder of scripts up to date without losing anybody's work."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import ReprogenError
from ..files import read_text, write_atomically
from ..model import Reproducer
from .layout import is_unedited
from .read import read, scripts_in


@dataclass
class Plan:
    write: dict[Path, str | bytes] = field(default_factory=dict)
    remove: list[Path] = field(default_factory=list)
    blocked: dict[Path, str] = field(default_factory=dict)
    """Files among `write` that aren't reprogen's to replace, with the reason."""

    def apply(self, force: bool) -> None:
        if self.blocked and not force:
            (path, reason), *others = self.blocked.items()
            more = f" (and {len(others)} more in the way)" if others else ""
            raise ReprogenError(
                f"{path}: {reason}{more}, so nothing was written. Move it, choose another "
                "folder with -o, or overwrite it with --force."
            )
        for path, content in self.write.items():
            write_atomically(path, content)
        for path in self.remove:
            # On a case-blind disk, a stale name can be a file that was just written.
            if path.exists() and not any(path.samefile(new) for new in self.write):
                try:
                    path.unlink()
                except OSError as error:
                    raise ReprogenError(
                        f"{path}: can't be removed ({error.strerror}). Remove it by hand."
                    ) from None


def plan_update(
    folder: Path,
    files: Mapping[str, str | bytes],
    models: set[str],
    may_remove: Callable[[Path, Reproducer], bool],
) -> Plan:
    """What it takes for `folder` to hold `files`, and no stale script of these models."""
    if folder.exists() and not folder.is_dir():
        raise ReprogenError(
            f"{folder}: this is a file, not a folder. Choose another with -o."
        )
    plan = Plan()
    ours: set[Path] = set()
    reasons: dict[Path, str] = {}
    current, needed = set(), set()
    for path in scripts_in(folder):
        try:
            text = read_text(path)
            if text == files.get(path.name):
                current.add(path)
            old = read(text, path.name)
        except ReprogenError:
            continue
        if not is_unedited(text) and (file := (old.inputs or {}).get("file")):
            needed.add(folder / file)  # a reduced script shares its original's values
            reasons[folder / file] = f"{path.name} needs these values"
        if not is_unedited(text):
            reasons[path] = "somebody has edited this script"
        elif old.pair.model_name not in models:
            reasons[path] = f"this script is from the model {old.pair.model_name!r}"
        else:
            stale = path.name not in files and may_remove(path, old)
            for each in (path, *_data_file(path, old)):
                ours.add(each)
                if each.name not in files and (stale or path.name in files):
                    plan.remove.append(each)
    ours -= needed
    plan.remove = [path for path in plan.remove if path not in needed]
    for name, content in files.items():
        path = folder / name
        if path in current or (
            isinstance(content, bytes)
            and path.is_file()
            and path.read_bytes() == content
        ):
            continue
        plan.write[path] = content
        if path not in ours and (path.exists() or path.is_symlink()):
            plan.blocked[path] = reasons.get(path, "reprogen did not write this file")
    return plan


def _data_file(script: Path, reproducer: Reproducer) -> list[Path]:
    """The input values beside a script, if they are as reprogen left them."""
    path, stored = script.with_suffix(".inputs.npz"), reproducer.inputs or {}
    intact = "sha256" in stored and path.is_file()
    return (
        [path]
        if intact and hashlib.sha256(path.read_bytes()).hexdigest() == stored["sha256"]
        else []
    )
