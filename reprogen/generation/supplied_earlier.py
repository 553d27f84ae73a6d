"""Inputs and a reference that the user once gave a script stay when it is written again."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..kernel.ir.reader import read_kernel
from ..model.reproducer import Pair, Script
from ..script.locating import text_if_readable
from ..script.ownership import has_users_inputs, has_users_reference
from ..script.read import read
from ..script.supplied import supplied_arrays
from ..system.errors import ReprogenError
from .arrays import fit_arrays
from .settings import Settings


def with_what_was_supplied(settings: Settings, pair: Pair, path: Path) -> Settings:
    """What can't be carried over keeps the old script from being replaced at all."""
    text = text_if_readable(path)
    signs = ("\nINPUTS = ", "\ndef supplied_reference(", "\nREFERENCE = ")
    if not any(sign in text for sign in signs):
        return settings  # most scripts, which then need not be parsed
    with contextlib.suppress(ReprogenError):
        old = read(text, path.name)
        if old.pair.model_name != pair.model_name:
            return settings
        if has_users_reference(old) and not settings.reference:
            settings = replace(settings, reference=old.reference)
        if has_users_inputs(old) and not settings.arrays:
            arrays = _arguments(old, path)
            fit_arrays(pair, path.name, arrays)  # it raises if they no longer fit
            settings = replace(settings, arrays=arrays)
    return settings


def _arguments(old: Script, path: Path) -> dict[str, Any]:
    """As `--inputs` would give them. A scalar's value is in the script's one case."""
    assert old.inputs
    stored, arguments = supplied_arrays(old.inputs, path), {}
    params = read_kernel(old.pair.kernel).parameters
    for param, arg in zip(params, old.pair.cases[0].args, strict=True):
        if param.name in stored:
            arguments[param.name] = stored[param.name].view(arg.dtype)
        elif arg.shape is None:
            value = old.samples[0].get(str(arg.value), arg.value)
            if isinstance(value, int | float):
                arguments[param.name] = value
    return arguments
