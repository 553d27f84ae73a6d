"""Running a module script."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ..model.failure import Cause, failure_of
from ..model.graph import GraphReproducer, wrong_result
from ..model.options import RunOptions
from ..model.result import Stage
from ..script.graph_script import script_of
from ..system.writing import write_files
from .pool import Pool
from .running import run_or_skip
from .setup import Setup


def failure_of_graph(case: GraphReproducer, pool: Pool, timeout: float) -> Cause | None:
    """What its script would fail with."""
    script, beside = script_of(case, "case.py")
    with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
        write_files({Path(folder, name): data for name, data in beside.items()})
        setup = Setup(Path(folder, "case.py"), doubts_failures=False)
        options = RunOptions(check_only=True, timeout=timeout)
        result = run_or_skip(script, options, pool, setup)
    if not (failure := failure_of(result)):
        return None
    if failure.stage is Stage.CHECK:
        return wrong_result(str(result.measurements[0].reason).partition(": ")[2])
    return failure.cause
