"""One attempt at a job, and how it ended"""

from __future__ import annotations

import functools
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .isolating import describe_error, in_child
from .machine import use_pips_cuda
from .samples import format_sizes
from .summary import say
from .trial import Record, Trial, UntestableError, UsageError

Job = Callable[[Trial], None]


def attempt(job: Job, trial: Trial) -> Record:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "log").touch()
        run = functools.partial(run_job, job, trial, scratch)
        if trial.options.in_process:
            result = run(None)
        else:
            result = in_child(run, trial.result, trial.options.timeout)
        log = Path(scratch, "log").read_text(errors="replace")
    say(log, sys.stderr, end="")
    result["log"] = log[-4000:]
    if result.get("signal") == "SIGKILL":  # the system is out of memory
        result["status"] = "skipped"
    # A wrong result stands, whatever has happened to a later sample.
    rows = result["measurements"]
    rows += [row for row in result["extra_samples"] if row["check"] == "mismatched"]
    if wrong := [row for row in rows if row["check"] == "mismatched"]:
        where = format_sizes(wrong[0]["variables"]) or "its one size"
        error = f"wrong result at {where} on {wrong[0]['reason']}"
        result.update(status="failed", stage="check", error=error)
    if wrong or result["status"] != "failed":  # so no step has broken off
        del result["while"], result["running"]
    return result


def run_job(job: Job, trial: Trial, scratch: str, send: Any) -> Record:
    if send:
        log = os.open(Path(scratch, "log"), os.O_WRONLY | os.O_APPEND)
        os.dup2(log, 2)
        sys.breakpointhook = lambda *_, **__: print("breakpoint() needs --in-process")
    trial.send, result = send, trial.result
    try:
        use_pips_cuda(scratch)
        job(trial)
        rows = result["measurements"]
        if rows and not any(row["ran"] for row in rows):
            raise UntestableError(rows[0]["reason"])
        return result | {"ending": "finished", "status": "passed", "stage": None}
    except UsageError as cause:
        return result | {"ending": "usage", "status": "skipped", "error": str(cause)}
    except (UntestableError, BrokenPipeError) as cause:
        return result | {
            "ending": "untestable",
            "status": "skipped",
            "error": str(cause),
        }
    except Exception as error:
        if not send:
            traceback.print_exc()
        return result | describe_error(error)
