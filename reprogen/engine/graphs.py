"""Running a module script."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ..model.failure import Cause
from ..model.graph import GraphReproducer
from ..system.writing import write_files
from .isolation import cause_in, run_program
from .pool import Pool


def failure_of_graph(
    script: GraphReproducer | Path, pool: Pool, timeout: float
) -> Cause | None:
    with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
        if not isinstance(script, Path):
            from ..script.graph_script import graph_files  # it needs jinja2

            files = graph_files(script, "case.py")
            write_files({Path(folder, name): data for name, data in files.items()})
            script = Path(folder, "case.py")
        end = run_program(script, pool, timeout, "--in-process")
    return None if end.signal == "SIGKILL" else cause_in(end)  # that is from outside
