"""Which scripts, and which files of values, are reprogen's to replace or remove."""

from __future__ import annotations

import hashlib
from pathlib import Path

from ..kernel.attention.reference import OUR_REFERENCE
from ..model.reproducer import Script, StoredInputs
from ..system.errors import ReprogenError
from .locating import scripts_in, text_if_readable
from .read import read
from .supplied import is_packed_by_us


def values_of(script: Path) -> list[Path]:
    """The file of values that goes with it alone, if that is as reprogen left it."""
    stored = values_named_by(script)
    if not stored.file or not (path := script.with_name(stored.file)).is_file():
        return []
    others = (each for each in scripts_in(script.parent) if each != script)
    if any(stored.file in text_if_readable(each) for each in others):
        return []
    if stored.is_private:
        return [path] if is_packed_by_us(path) else []
    is_intact = hashlib.sha256(path.read_bytes()).hexdigest() == stored.sha256
    return [path] if is_intact else []


def has_users_inputs(script: Script) -> bool:
    """Those that `capture` stores come with the program's calls."""
    return bool(script.inputs) and script.real_calls is None


def has_users_reference(script: Script) -> bool:
    """TVM's attention kernels get one from reprogen, which says so."""
    return bool(script.reference) and OUR_REFERENCE not in str(script.reference)


def values_named_by(script: Path) -> StoredInputs:
    try:
        return read(text_if_readable(script), script.name).inputs or StoredInputs()
    except ReprogenError:  # it is no script, so it has no values
        return StoredInputs()
