"""A stored script with all that its job can be written from."""

from __future__ import annotations

from pathlib import Path

from ..kernel.refit import analysed
from ..model.reproducer import Reproducer, Script
from ..system.errors import ReprogenError, describe
from .read import read_file
from .render import Renderer
from .supplied import supplied_arrays


def open_kernel(path: Path) -> Reproducer:
    return with_analysis(read_file(path), path)


def with_analysis(script: Script, path: Path) -> Reproducer:
    """A script doesn't hold its analysis, which follows from its kernel and its values."""
    if script.module:
        raise ReprogenError(f"{path}: it holds a Relax module and no one kernel.")
    supplied = supplied_arrays(script.inputs, path) if script.inputs else {}
    try:
        reproducer = analysed(script, supplied)
        Renderer().job(reproducer)  # which refuses code and formulas that aren't Python
    except RecursionError:
        raise ReprogenError(
            f"{path}: an expression of its KERNEL is nested too deeply. Split it up."
        ) from None
    except (SyntaxError, ValueError, LookupError, NameError, TypeError) as error:
        raise ReprogenError(
            f"{path}: its KERNEL, sizes or code can't be analysed ({describe(error)}). "
            "Fix that first."
        ) from None
    return reproducer


def ready_to_render(script: Script, path: Path) -> Script:
    return script if script.module else with_analysis(script, path)
