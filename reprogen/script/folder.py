"""Brings a folder of scripts up to date without losing anybody's work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..model.reproducer import Script
from ..system.errors import ReprogenError
from ..system.files import read_text
from ..system.writing import any_file, write_files
from .layout import SHARED_HARNESS, is_of_this_format, shares_harness
from .locating import script_name, scripts_in, text_if_readable
from .ownership import has_users_inputs, has_users_reference, values_of
from .read import read
from .seal import is_same_script, is_unedited, with_licence_of
from .travel import has_text_around

Files = Mapping[str, str | bytes]


@dataclass
class Plan:
    write: dict[Path, str | bytes] = field(default_factory=dict)
    remove: list[Path] = field(default_factory=list)
    blocked: dict[Path, str] = field(default_factory=dict)
    """Files among `write` that aren't reprogen's to replace, with the reason."""
    reformatted: dict[Path, str] = field(default_factory=dict)
    """Scripts that are up to date but for their layout. Only `force` rewrites them."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The file that has each script now, which may be NAME.py.txt."""

    def apply(self, force: bool) -> None:
        if self.blocked and not force:
            (path, reason), *others = self.blocked.items()
            more = f" (and {len(others)} more in the way)" if others else ""
            raise ReprogenError(
                f"{path}: {reason}{more}, so nothing was written. Move it, choose another "
                "folder with -o, or overwrite it with --force."
            )
        self.write |= self.reformatted if force else {}
        write_files(self.write, any_file, self.remove)  # each was looked at by now


def plan_update(
    folder: Path,
    files: Files,
    models: set[str],
    may_remove: Callable[[Path, Script], bool],
) -> Plan:
    """What it takes for `folder` to hold `files`, and no stale script of these models."""
    if folder.exists() and not folder.is_dir():
        raise ReprogenError(
            f"{folder}: this is a file, not a folder. Choose another with -o."
        )
    plan = Plan()
    ours: set[Path] = set()
    not_ours: dict[Path, str] = {}
    texts = {path: text_if_readable(path) for path in scripts_in(folder)}
    plan.renamed = {script_name(path.name): path.name for path in texts}
    files = {plan.renamed.get(name, name): content for name, content in files.items()}
    for path, text in texts.items():
        try:
            old = read(text, path.name)
        except ReprogenError:  # it is named below, should it be in the way
            continue
        if reason := _why_not_ours(path, text, old, models, files.get(path.name)):
            not_ours[path] = reason
            if old.inputs_file:
                not_ours[folder / old.inputs_file] = f"{path.name} needs these values"
        else:
            own = [path, *(values_of(path) if old.inputs_file else [])]
            ours.update(own)
            is_attachment = script_name(path.name) != path.name  # somebody's own copy
            if path.name in files or (may_remove(path, old) and not is_attachment):
                plan.remove += [each for each in own if each.name not in files]
    harness = folder / SHARED_HARNESS
    if is_unedited(text_if_readable(harness)):
        ours.add(harness)
        staying = [p for p in texts if p.name not in files and p not in plan.remove]
        in_use = any(shares_harness(texts[path]) for path in staying)
        if SHARED_HARNESS not in files and not in_use:
            plan.remove.append(harness)
        for path in staying:
            if shares_harness(texts[path]) and not is_of_this_format(texts[path]):
                not_ours[harness] = f"{path.name} needs it until `reprogen upgrade`"
    else:
        not_ours[harness] = "somebody has edited this file"
    plan.remove = [path for path in plan.remove if path not in not_ours]
    for name, content in files.items():
        path = folder / name
        if isinstance(content, str):
            stored = texts.get(path) or text_if_readable(path)
            content = with_licence_of(stored, content)
            if is_same_script(stored, content):
                if read_text(path) != content:
                    plan.reformatted[path] = content
                continue
        elif path.is_file() and path.read_bytes() == content:
            continue
        plan.write[path] = content
        if (path in not_ours or path not in ours) and (
            path.exists() or path.is_symlink()
        ):
            plan.blocked[path] = not_ours.get(path, "reprogen did not write this file")
    return plan


def _why_not_ours(
    path: Path, text: str, old: Script, models: set[str], fresh: str | bytes | None
) -> str | None:
    """`fresh` is the script that would take its place, if there is one."""
    if not is_unedited(text):
        return "somebody has edited this script"
    if has_text_around(path):
        return "there is other text around this script"
    if old.pair.model_name not in models:
        return f"this script is from the model {old.pair.model_name!r}"
    if old.expected_failure:
        return "this script is an earlier finding"
    for has, what in (has_users_inputs, "inputs"), (has_users_reference, "reference"):
        if has(old) and not (isinstance(fresh, str) and has(read(fresh, path.name))):
            return f"this script holds the {what} that you supplied"
    return None
