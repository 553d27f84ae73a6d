"""`export --format standalone`: a script that shares its harness, as one file."""

from __future__ import annotations

from pathlib import Path

from ...model.reproducer import Reproducer
from ...script import rewrite
from ...script.layout import SHARED_HARNESS, shares_harness
from ...script.locating import has_edited_harness
from .formats import Exported


def export_standalone(
    path: Path, text: str, old: Reproducer, new: Reproducer
) -> Exported:
    notes = []
    if has_edited_harness(path, text):
        notes.append(
            f"{SHARED_HARNESS} was edited, and those edits are not in this file"
        )
    if new.inputs_file:
        notes.append(
            f"it needs {new.inputs_file} beside it{', which is private' * new.is_private}"
        )
    if old == new and not shares_harness(text):
        return Exported(text, notes)
    return Exported(rewrite.rewritten(text, old, new, shared=False), notes)
