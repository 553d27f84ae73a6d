"""Runs a file as it is: a script whose harness may not be ours, or a plain program."""

from __future__ import annotations

import json
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path

from ..harness.process import supervise
from ..harness.trial import Record, Trial
from ..model.options import RunOptions
from ..model.reproducer import Reproducer
from ..model.result import Ending, Result, Stage
from ..model.result_json import result_from_json
from ..script.travel import runnable
from ..system.errors import describe
from . import worker
from .commands import run_command
from .locks import locked
from .pool import Pool
from .running import result_without_run
from .setup import Setup

_NO_KERNEL: Record = {
    **dict.fromkeys(["MODEL_NAME", "RELAX_FUNC_NAME", "PRIM_FUNC_NAME", "FUNC_HASH"]),
    "TARGET": None,
    "KERNEL": "",
    "DYM_VAR_DICT": {},
    "SAMPLES": [],
    "INPUT_ARGS": [],
    "ANALYSIS": {"cases": []},
    "DOUBTED": {},  # so that no trivial kernel is tried in its place
}


def run_script_file(
    path: Path,
    reproducer: Reproducer | None,
    options: RunOptions,
    pool: Pool,
    setup: Setup,
) -> Result:
    """`reproducer` is what could be read of it."""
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
            return result_without_run(
                reproducer, options, Ending.HANG, error, Stage.RUN
            )
        if saved.exists():
            try:
                return result_from_json(json.loads(saved.read_text()))
            except ValueError as cause:
                error = f"the script's result can't be read ({describe(cause)})"
                return result_without_run(reproducer, options, Ending.UNTESTABLE, error)
        output = log.read_text(errors="replace").strip()
    error = f"the script ended with code {code} and no result"
    if output:
        error += f": {_cause_in(output)}"
    # A kernel's failure always has a result. So this is the file's own.
    ending = Ending.USAGE if code == 2 else Ending.BROKEN_SCRIPT
    if code in (125, -signal.SIGKILL):  # the second is from outside
        ending = Ending.UNTESTABLE
    return result_without_run(reproducer, options, ending, error)


def _cause_in(output: str) -> str:
    """A script's own complaint, which may have several lines, else the last line."""
    _, found, complaint = f"\n{output}".rpartition("\nerror: ")
    return complaint if found else output.splitlines()[-1]


def run_program(program: str | Path, pool: Pool, timeout: float, *flags: str) -> Result:
    """Any Python text or file, watched as a kernel is. Its failure is at stage run."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(program, str):
            Path(folder, "program.py").write_text(program, "utf-8")
            program = Path(folder, "program.py")
        program = runnable(program, Path(folder))
        return result_from_json(pool.call(_supervise_program, program, timeout, flags))


def _supervise_program(program: Path, timeout: float, flags: tuple[str, ...]) -> Record:
    worker.silence()

    def job(trial: Trial) -> None:
        trial.step("run", "running the program")
        sys.argv = [str(program), *flags]
        try:
            runpy.run_path(str(program), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise

    options = worker.harness_options(RunOptions(timeout=timeout))
    return supervise(job, Trial(_NO_KERNEL, options, "none"))
