"""The rules of a module script's harness, and running such a script."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from ..harness.graph import (
    TRIVIAL_MODULE,
    apply_pass,
    difference,
    lower_plainly,
    parse_module,
    relative_errors,
    run_plainly,
    start_as_nan,
    to_arrays,
    to_tvm,
)
from ..model.failure import Cause, failure_of
from ..model.graph import WRONG_RESULT, GraphReproducer, wrong_result
from ..model.result import Result
from ..system.writing import write_files
from .files import run_program
from .pool import Pool

__all__ = [
    "apply_pass",
    "cause_in",
    "difference",
    "failure_of_graph",
    "lower_plainly",
    "parse_module",
    "relative_errors",
    "run_plainly",
    "start_as_nan",
    "to_arrays",
    "to_tvm",
    "trivial_module",
]


def trivial_module() -> Any:
    """Its `main` doubles two floats."""
    return parse_module({"MODULE": TRIVIAL_MODULE}, {})


def failure_of_graph(
    script: GraphReproducer | Path, pool: Pool, timeout: float
) -> Cause | None:
    with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
        if not isinstance(script, Path):
            from ..script.graph_script import graph_files  # it needs jinja2

            files = graph_files(script, "case.py")
            write_files({Path(folder, name): data for name, data in files.items()})
            script = Path(folder, "case.py")
        return cause_in(run_program(script, pool, timeout, "--in-process"))


def cause_in(result: Result) -> Cause | None:
    name, _, detail = (result.error or "").partition(": ")
    if name == WRONG_RESULT:
        return wrong_result(detail)
    failure = failure_of(result)
    return failure.cause if failure else None
