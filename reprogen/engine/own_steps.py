"""For a command that writes a script's job anew, and so leaves out what was edited there."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path

from ..model.failure import failure_of
from ..model.options import RunOptions
from ..model.reproducer import Script
from ..script.layout import split_at_marker
from ..script.rewrite import changed_steps
from ..system.errors import ReprogenError
from .pool import Pool
from .running import run_or_skip
from .setup import Setup


def require_same_outcome(
    path: Path, text: str, script: Script, options: RunOptions, python: str | None
) -> None:
    """With the file's own job, and with one written from `script`, which is ready to render."""
    names = ", ".join(f"{name}()" for name in changed_steps(text, script))
    if not names:
        return
    options, setup = replace(options, check_only=True), Setup(path.resolve())
    with Pool(python=python) as pool:
        own, fresh = (
            run_or_skip(script, options, pool, replace(setup, code=code))
            for code in (split_at_marker(text)[0], None)
        )
    if (own.status, failure_of(own)) != (fresh.status, failure_of(fresh)):
        raise ReprogenError(
            f"{path}: its outcome depends on its own {names}, and this command writes the "
            "job anew from the settings. Attach the script itself, or give your code to "
            "`generate` with --store-schedule, --reference or --inputs."
        )
    warnings.warn(f"{path}: what differs in its own {names} is left out", stacklevel=2)
