"""Blaming the kernel only for what it did"""

from __future__ import annotations

import functools
from typing import Any

from .attempt import Job, attempt
from .building import BUILT_IN_SCHEDULES
from .device import Device
from .inputs import Round, draw
from .lazy import np
from .machine import GET_CUDA, PIP
from .samples import Argument, Sample, recording
from .trial import Record, Trial
from .verdict import Verdict

TRIVIAL_KERNEL = """@T.prim_func(s_tir=True)
def trivial(one: T.Buffer((), "float16")):
    with T.sblock("one"):
        v = T.axis.spatial(1, 0)
        one[()] = T.float16(1)"""


def judge(job: Job, control: Job | None, options: Any) -> Record:
    result = attempt(job, Trial(options))
    if was_running(result, "reference"):
        trial = Trial(options)  # the kernel can still be run and timed
        trial.no_reference = f"it failed: {result['error']}"
        result = attempt(job, trial)
    if result["status"] == "failed":
        result |= outside_the_kernel(result)
    if result["status"] == "failed" and control:
        why = what_a_control_shows(control, options, result)
        if why:
            result.update(ending="untestable", status="skipped", error=why)
            result["measurements"] = []
    if result["status"] == "failed" and result["stage"] == "parse":
        error = f"KERNEL was edited and doesn't parse: mend it. {result['error']}"
        result.update(ending="usage", status="skipped", error=error)
    for key in ("status", "stage", "error"):
        result["builds"][0][key] = result[key]
    return result


def was_running(result: Record, kind: str) -> bool:
    return bool(result.get("running")) and result["running"]["kind"] == kind


def outside_the_kernel(result: Record) -> Record:
    """What to change in a failure that came while the kernel had no part in it."""
    error, doing = result["error"], result.get("while")
    if result["stage"] == "parse" and not result.get("edited"):
        error = f"This TVM can't read the TVMScript: use the script's own. {error}"
        return {"ending": "untestable", "status": "skipped", "error": error}
    if result["stage"] not in (None, "check") or not doing:
        return {}
    if result["ending"] == "exception" and "tvm" not in result["environment"]:
        error = f"the constants disagree ({error}): run reprogen upgrade"
        return {"ending": "usage", "status": "skipped", "error": error}
    # A write far past the guards kills the process later, in NumPy or in Python.
    if result["builds"][0]["compiled"] and result.get("signal") in (
        "SIGSEGV",
        "SIGABRT",
    ):
        error = f"{error} {doing}: the kernel damaged its memory"
        return {"stage": "run", "error": error}
    return {"status": "skipped", "error": f"The script itself failed, {doing}: {error}"}


def what_a_control_shows(control: Job, options: Any, result: Record) -> str | None:
    """Why the failure says nothing of the kernel, if a trivial one has it too."""
    if options.in_process and result["stage"] in ("run", "check"):
        return None  # its process would share a GPU that has been used
    trial = Trial(options)
    trial.doubted, trial.schedule = result, "dlight"
    if result["stage"] == "schedule":
        name = result["builds"][0]["schedule"]
        trial.schedule = name if name in BUILT_IN_SCHEDULES else "none"
    trivial = attempt(control, trial)
    if trivial["status"] != "failed":
        return None
    if trivial.get("signal") and trivial["stage"] is None:
        good = "0.1.12" if "0.25." in result["environment"]["tvm"] else "0.1.14.post1"
        return f"TVM crashes whatever the kernel. {PIP} apache-tvm-ffi=={good}"
    trivial |= outside_the_kernel(trivial)
    if how_far(trivial) != how_far(result):
        return None
    fix = "" if trivial["environment"].get("compiler", True) else f"\n{GET_CUDA}"
    return f"A trivial kernel fails here too: {trivial['error'][-500:]}{fix}"


def how_far(result: Record) -> tuple[str, bool]:
    return result["stage"], "cuda_source" in result["builds"][0]


def run_trivial_kernel(trial: Trial, lib: Any, device: Device) -> None:
    """As far as the kernel in doubt has come."""
    if trial.doubted["stage"] not in ("run", "check"):
        return
    sample = Sample(0, {}, [Argument("one", "out", "float16", [])])
    inputs = draw(sample, Round("random", 0, {}), seed=0, number=0)
    with recording(trial, sample):
        with device.guarded(inputs) as tensors:
            lib["main"](tensors["one"])
            device.handle.sync()
            got = tensors["one"].numpy()
            output = device.compare(inputs, "one", got, np.ones(()))
            Verdict(trial, sample).add(output)
        sample.row["ran"] = True
        if was_running(trial.doubted, "timer"):
            evaluator = functools.partial(lib.time_evaluator, "main", device.handle)
            device.time(evaluator, inputs)
