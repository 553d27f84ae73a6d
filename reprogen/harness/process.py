"""Watching over the job, so that the kernel is blamed only for what it did"""

from __future__ import annotations

import functools
import os
import pickle
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from .isolating import describe_error, isolated
from .lazy import tvm
from .machine import GET_CUDA, PIP, TRIVIAL_KERNEL, load_tvm
from .outputs import dump_ir
from .summary import say
from .trial import (
    BEFORE_JOB,
    USUAL,
    Record,
    Trial,
    UntestableError,
    UsageError,
    format_sizes,
)


def supervise(job: Any, trial: Trial) -> Record:
    """The result of job(trial), with the kernel blamed only for what it did."""
    with tempfile.TemporaryDirectory() as scratch:
        (log := Path(scratch, "log")).touch()
        runner = attempt if trial.options.in_process else attempt_in_child
        result = runner(job, trial, scratch)
        result["log"] = log.read_text(errors="replace")
    failed, stage = result["status"] == "failed", result["stage"]
    rows = result["measurements"]
    rows += [row for row in result["extra_samples"] if row["check"] == "mismatched"]
    if wrong := [row for row in rows if row["check"] == "mismatched"]:
        where = format_sizes(wrong[0]["variables"]) or "its one size"
        error = f"wrong result at {where} on {wrong[0]['reason']}"
        result.update(status="failed", stage="check", error=error)
    elif failed and stage == "check" and result["running"]:
        trial = Trial(trial.script, trial.options, trial.build["schedule"])
        trial.reference, trial.no_reference = None, f"it failed: {result['error']}"
        return supervise(job, trial)
    elif failed and stage in (None, "check") and died_of_damaged_memory(result):
        error = f"{result['error']} {result['while']}: the kernel damaged its memory"
        result.update(stage="run", error=error)
    elif failed and stage in (None, "check"):  # the kernel was not what was running
        error = f"The script itself failed, {result['while']}: {result['error']}"
        result.update(status="skipped", error=error)
    if result["status"] == "failed" and (why := other_culprit(job, trial, result)):
        result.update(ending="untestable", status="skipped", error=why, measurements=[])
    elif failed and stage == "parse" and trial.edited:
        error = f"KERNEL was edited and doesn't parse: mend it. {result['error']}"
        result.update(ending="usage", status="skipped", error=error)
    if wrong or result["status"] != "failed":
        del result["while"], result["running"]
    say(result["log"], sys.stderr, end="")
    result["builds"][0].update({k: result[k] for k in ("status", "stage", "error")})
    return result | {"log": result["log"][-4000:]}


def died_of_damaged_memory(result: Record) -> bool:
    """A write far past the guards kills the process later, in NumPy or in Python."""
    is_built = result["builds"][0].get("compiled")
    return bool(is_built) and result.get("signal") in ("SIGSEGV", "SIGABRT")


def other_culprit(job: Any, trial: Trial, result: Record) -> str | None:
    """Why a failure says nothing of the kernel: above all, if a trivial one has it."""
    has_run, options = result["stage"] in ("run", "check"), trial.options
    if "DOUBTED" in trial.script or (has_run and options.in_process):
        return None  # this is the trivial one, or its process would share a used GPU
    if result["stage"] == "parse" and not trial.edited:
        return f"This TVM can't read KERNEL: use the kernel's own. {result['error']}"
    facts: Record = {"variables": [], "rounds": dict.fromkeys(USUAL, (0, {}))}
    costs = ("work", "flops", "bytes", "run", "check")
    facts.update(fill={"one": ["out"]}, cost=dict.fromkeys(costs, 0))
    own = ("REFERENCE", "INPUTS", "TUNED_AT", "TIR_PIPELINE")
    script = {name: value for name, value in trial.script.items() if name not in own}
    script.update(KERNEL=TRIVIAL_KERNEL, NUMPY_KERNEL="def reference(y): y[()] = 1")
    script["INPUT_ARGS"] = [{"calls": 1, "args": [pickle.dumps(([], "float16"))]}]
    script["ANALYSIS"] = {"entry": "trivial", "promote": None, "cases": [facts]}
    quick: Record = {"build_only": not has_run, "dump_ir": "", "in_process": False}
    last = (result["measurements"] or [{}])[-1]  # it is checked first, and then timed
    was_timing = (last.get("ran") or last.get("reason")) and not last["times"]
    quick.update(variables=[], check_only=not was_timing)
    options = type(options)(**vars(options) | quick)
    schedule = trial.build["schedule"] if result["stage"] == "schedule" else "dlight"
    trivial = supervise(job, Trial(script | {"DOUBTED": result}, options, schedule))
    if trivial.get("signal") not in (None, "SIGKILL") and not trivial["stage"]:
        good = "0.1.12" if "0.25." in result["environment"]["tvm"] else "0.1.14.post1"
        return f"TVM crashes whatever the kernel. {PIP} apache-tvm-ffi=={good}"
    reached = {(r["stage"], "cuda_source" in r["builds"][0]) for r in (result, trivial)}
    fix = "" if trivial["environment"].get("compiler", True) else f"\n{GET_CUDA}"
    reason = f"A trivial kernel fails here too: {str(trivial['error'])[-500:]}{fix}"
    return reason if trivial["status"] == "failed" and len(reached) == 1 else None


def attempt(job: Any, trial: Trial, scratch: str) -> Record:
    try:
        trial.step(None, "importing TVM")
        load_tvm(scratch, trial.environment, trial.script.get("RECORDED_TVM", {}))
        if trial.script.get("DOUBTED", {}).get("signal"):
            tvm.ir.save_json(tvm.te.placeholder((1,)))  # the wrong tvm-ffi crashes here
        for function in [*BEFORE_JOB.values(), job]:
            function(trial)
        trial.result.update(ending="finished", stage=None)
    except (UsageError, UntestableError, BrokenPipeError) as cause:
        ending = "usage" if isinstance(cause, UsageError) else "untestable"
        trial.result.update(ending=ending, status="skipped", error=str(cause))
    except Exception as error:
        if trial.options.in_process:
            traceback.print_exc()
        text, frames = describe_error(error)
        trial.result.update(error=text, traceback=frames)
        trial.result.update(ending="exception", status="failed")
    return trial.result


def attempt_in_child(job: Any, trial: Trial, scratch: str) -> Record:
    def on_delay(latest: Record | None) -> bool:
        say(f"{(latest or trial.result)['while']}...", sys.stderr)
        return not latest or not latest["stage"]  # it waits for TVM, or for a device

    function = functools.partial(attempt_with_log, job, trial, scratch)
    end = isolated(function, trial.options.timeout, on_delay)
    result: Record = end.value or trial.result
    if end.ending != "finished":
        hint = " (--timeout)" if end.ending == "hang" else ""
        result.update(ending=end.ending, error=f"{end.error}{hint}", signal=end.signal)
        # The system sends SIGKILL when it is out of memory.
        result["status"] = "skipped" if end.signal == "SIGKILL" else "failed"
    return result


def attempt_with_log(job: Any, trial: Trial, scratch: str, report: Any) -> Record:
    os.dup2(os.open(Path(scratch, "log"), os.O_WRONLY | os.O_APPEND), 2)
    sys.breakpointhook = lambda *_, **__: print("breakpoint() needs --in-process")
    trial.report = report
    return attempt(job, trial, scratch)


def pass_watcher(trial: Trial) -> Any:
    """An instrument that reports each pass, so that even a crash has a culprit."""
    steps: list[Any] = [("generating code",)]

    class Watcher:
        def run_before_pass(self, mod: Any, info: Any) -> None:
            steps.append((f"running the pass {info.name}", ("pass", str(info.name))))
            trial.step(trial.result["stage"], *steps[-1])

        def run_after_pass(self, mod: Any, info: Any) -> None:
            dump_ir(trial, mod, info.name)
            steps.pop()
            trial.step(trial.result["stage"], *steps[-1])

    return tvm.instrument.pass_instrument(Watcher)()
