"""Runs a script as the file that it is, since its harness may not be ours."""

from __future__ import annotations

import json
import signal
import tempfile
import time
from pathlib import Path

from ..model.options import RunOptions
from ..model.reproducer import Script
from ..model.result import Ending, Result, Stage
from ..model.result_json import result_from_json
from ..script.layout import is_of_this_format
from ..script.travel import read_script_text, runnable
from ..system.errors import describe
from .commands import run_command
from .locks import locked
from .pool import Pool
from .running import result_without_run
from .setup import Setup


def run_script_file(
    path: Path,
    stated: Script | None,
    options: RunOptions,
    pool: Pool,
    setup: Setup,
) -> Result:
    """`stated` is what could be read of it."""
    # A script names a step that takes long, and ends a hung step itself. So a long
    # silence is a hang in something that was added to it.
    patience = 2 * options.timeout + 20
    with tempfile.TemporaryDirectory() as folder, locked(setup.lock):
        saved, log = Path(folder, "result.json"), Path(folder, "log")
        gpu = [] if setup.gpu is None else ["env", f"CUDA_VISIBLE_DEVICES={setup.gpu}"]
        script = [pool.python, str(runnable(path, Path(folder))), *options.as_flags()]

        def give_up() -> bool:
            return pool.closed or time.time() - log.stat().st_mtime > patience

        code = run_command([*gpu, *script, f"--json={saved}"], log, give_up)
        if code is None:
            error = f"hang: no progress for {patience:g} s"
            return result_without_run(stated, options, Ending.HANG, error, Stage.RUN)
        if saved.exists():
            try:
                return result_from_json(json.loads(saved.read_text()))
            except ValueError as cause:
                error = f"the script's result can't be read ({describe(cause)})"
                return result_without_run(stated, options, Ending.UNTESTABLE, error)
        output = log.read_text(errors="replace").strip()
    error = f"the script ended with code {code} and no result"
    if output:
        error += f": {_cause_in(output)}"
    if stated and not is_of_this_format(read_script_text(path)):
        error += (
            ". It is of an earlier format, and edited: run `reprogen upgrade` on it"
        )
    # A kernel's failure always has a result. So this is the file's own.
    ending = Ending.USAGE if code == 2 else Ending.BROKEN_SCRIPT
    if code in (125, -signal.SIGKILL):  # the second is from outside
        ending = Ending.UNTESTABLE
    return result_without_run(stated, options, ending, error)


def _cause_in(output: str) -> str:
    """A script's own complaint, which may have several lines, else the last line."""
    _, found, complaint = f"\n{output}".rpartition("\nerror: ")
    return complaint if found else output.splitlines()[-1]
