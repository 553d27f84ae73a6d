"""`generate SCRIPT`: the user's inputs or reference, added to a script that exists."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..model.reproducer import Reproducer
from ..script import rewrite
from ..script.layout import shares_harness
from ..script.locating import holds_script, require_upgraded_if_shared, script_name
from ..script.opening import with_analysis
from ..script.read import read
from ..script.replacing import replace_script
from ..script.travel import read_script_text
from ..system.errors import ReprogenError
from .assemble import assemble
from .settings import Settings


def script_among(sources: list[Any]) -> Path | None:
    """The input, if it is one script."""
    if len(sources) != 1 or not isinstance(sources[0], str | os.PathLike):
        return None
    path = Path(sources[0])
    return path if holds_script(path) else None


def amend(path: Path, folder: Path | None, settings: Settings, force: bool) -> Path:
    """In place, or as a copy in `folder`. All else in the script stays."""
    if not settings.arrays and not settings.reference:
        raise ReprogenError(
            f"{path}: this is a script already. Give --inputs or --reference to add to it."
        )
    destination, text = (folder or path.parent) / path.name, read_script_text(path)
    if destination.exists() and not destination.samefile(path) and not force:
        raise ReprogenError(
            f"{destination}: the file exists. Choose another folder, or add --force."
        )
    old = with_analysis(read(text, str(path)), path)
    new, beside = _amended(old, path, settings)
    is_shared = shares_harness(text) and destination.parent == path.parent
    if is_shared:
        require_upgraded_if_shared(path, text)
    amended = rewrite.rewritten(text, old, new, is_shared)
    back_up = bool(rewrite.lost_parts(text, amended)) and (
        destination == path or not force
    )
    replace_script(destination, amended, back_up, beside)
    return destination


def _amended(
    old: Reproducer, path: Path, settings: Settings
) -> tuple[Reproducer, dict[str, bytes]]:
    reference = settings.reference or old.reference
    if not settings.arrays:
        name = old.inputs_file
        beside = {name: path.with_name(name).read_bytes()} if name else {}
        return replace(old, reference=reference), beside
    fresh, beside = assemble(old.pair, script_name(path.name), settings)
    new = replace(
        old,
        pair=fresh.pair,
        func_hash=fresh.func_hash,
        samples=fresh.samples,
        analysis=fresh.analysis,
        inputs=fresh.inputs,
        reference=reference,
        real_calls=None,
        expected_failure=None,
    )
    return new, beside
