"""Runs a reproducer that exists only in memory, for its verdict and not for its time."""

from __future__ import annotations

import contextlib
import json
import os
import runpy
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..harness.machine import choose_compiler
from ..harness.spec import Record
from ..harness.supervisor import error_text, frames_of
from ..harness.timing import statistics_of
from ..model import Reproducer
from ..script.read import constants
from ..script.render import Renderer
from ..suite.job import Job, SuiteTrial, outcome, run_job, trial_options
from ..suite.pool import Pool, WorkerDiedError


class ProbeTrial(SuiteTrial):
    """Says which pass is running, so that even a crash has a culprit."""

    def compile(self, target: Any, instruments: Sequence[Any] = ()) -> Any:
        import tvm

        report, running = self.report, []

        @tvm.instrument.pass_instrument
        class Watch:
            def run_before_pass(self, _: Any, info: Any) -> None:
                running.append(str(info.name))
                report(f"running the pass {running[-1]}")

            def run_after_pass(self, _: Any, info: Any) -> None:
                running.pop()
                report(
                    f"running the pass {running[-1]}" if running else "generating code"
                )

        return super().compile(target, [*instruments, Watch()])

    def time(self, lib: Any, tensors: list[Any], device: Any) -> Record:
        return statistics_of(
            list(
                lib.time_evaluator("main", device, number=1, repeat=1)(*tensors).results
            )
        )


class Prober:
    def __init__(self, pool: Pool, beside: Path | None = None, **options: Any) -> None:
        """`beside` is the script whose folder holds any input values."""
        self.pool, self.options, self.beside = pool, options, beside
        self.renderer = Renderer()

    def __call__(self, reproducer: Reproducer, **options: Any) -> Record:
        values = constants(self.renderer.render(reproducer)) | {
            "__file__": str(self.beside)
        }
        job = Job(
            reproducer.pair.label, values, trial_options(**self.options | options)
        )
        try:
            return self.pool.call(run_job, job, None, ProbeTrial)
        except WorkerDiedError as error:
            return outcome(job, "skipped", None, str(error))

    def plain(self, text: str) -> tuple[str, list[str]] | None:
        """How a Python program fails: its error and frames, as in a result. None if it doesn't."""
        return self.pool.call(_run_plain, text, self.options.get("timeout", 300))


def _run_plain(text: str, timeout: float) -> tuple[str, list[str]] | None:
    choose_compiler()
    with tempfile.TemporaryDirectory() as folder:
        program, saved = Path(folder, "program.py"), Path(folder, "error.json")
        program.write_text(text, "utf-8")
        if not (child := os.fork()):
            try:
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                signal.alarm(int(timeout) + 1)
                sys.argv = [str(program)]
                runpy.run_path(str(program), run_name="__main__")
            except Exception as error:
                saved.write_text(json.dumps([error_text(error), frames_of(error)]))
            finally:
                os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) < 0:
            name = signal.Signals(-code).name
            return (
                f"hang: no progress for {timeout:g} s (--timeout)"
                if name == "SIGALRM"
                else f"the process died with {name}"
            ), []
        with contextlib.suppress(FileNotFoundError):
            message, frames = json.loads(saved.read_text())
            return message, frames
    return None
