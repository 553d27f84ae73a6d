"""The harness's job, with the tool's additions. Everything here runs in a worker."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import inspect
import os
import secrets
import sys
import tempfile
import types
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..emulator import process as emulator
from ..harness import (  # noqa: F401  each adds itself
    branches,
    calls,
    expected,
    finite,
    foreign,
    pipeline,
    rounding,
    stored,
    supplied,
)
from ..harness import job as harness_job
from ..harness.command import run_schedules
from ..harness.job import build, check_and_time, compile_kernel, time_kernel
from ..harness.lazy import tvm
from ..harness.machine import choose_compiler, find_device, load_tvm, make_target
from ..harness.process import pass_watcher
from ..harness.trial import Record, Trial, UntestableError, UsageError
from ..model.options import RunOptions
from ..model.result import Ending
from ..script.constants import Constants
from . import cache
from .launches import BuildLog, compiler_output, host_instrument
from .locks import locked
from .remote import on_a_server
from .rules import speed_up_parsing
from .setup import Scheduled, Setup


def warm_up(intrinsics: bool) -> None:
    """What each worker would otherwise do for itself."""
    try:
        load_tvm(tempfile.mkdtemp(), {}, {})
    except UntestableError:  # each worker meets the same error, and reports it
        return
    cache.toolchain()
    speed_up_parsing()
    inspect.stack()  # which the parser calls: the first time, it indexes every module
    with contextlib.suppress(Exception):  # a worker that needs it says what is wrong
        importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
    if intrinsics:
        import tvm.s_tir.tensor_intrin.cuda  # noqa: F401


def has_tvm() -> bool:
    return "tvm.s_tir.dlight" in sys.modules


def visible_gpus() -> dict[str, str]:
    """Each GPU's model, by the name that CUDA_VISIBLE_DEVICES would give it."""
    models: list[str] = []
    while has_tvm() and tvm.runtime.enabled("cuda") and tvm.cuda(len(models)).exist:
        models.append(str(tvm.cuda(len(models)).device_name))
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = named.split(",") if named else map(str, range(len(models)))
    return dict(zip(names, models, strict=False))


def machine_digest() -> str:
    """Changes with the TVM, the CPU, the cards, their driver or the way that CUDA is compiled."""
    if not has_tvm() or not cache.toolchain():  # so nothing tells that it is the same
        return secrets.token_hex()
    compiler: Record = {}
    choose_compiler(compiler, newest=99)
    machine = make_target("native").mcpu, visible_gpus(), _driver(), compiler
    return cache.digest(cache.toolchain(), cache.variables(), machine)


def _driver() -> tuple[int, str]:
    """The CUDA version that it supports, and on Linux its own."""
    version, own = ctypes.c_int(0), ""
    with contextlib.suppress(OSError, AttributeError):  # there is none
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
        own = Path("/proc/driver/nvidia/version").read_text()
    return version.value, own


def harness_options(options: RunOptions) -> Any:
    target = {"target": options.target and str(options.target)}
    return types.SimpleNamespace(
        **vars(options) | target, in_process=False, dump_ir=None
    )


def execute(constants: Constants, options: RunOptions, setup: Setup) -> Record | str:
    """The result as the script would write it, or why the script would exit 2."""
    if setup.gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = setup.gpu
    silence()
    script = constants | {"__file__": str(setup.script_path)}
    try:
        job = functools.partial(_job, setup)
        result = run_schedules(script, harness_options(options), job)
    except UsageError as error:
        return str(error)
    if result["ending"] == Ending.USAGE:
        return str(result["error"])
    if result.get("lost_server"):
        result["ending"] = Ending.LOST_SERVER.value
    return result


def silence() -> None:
    """The tool shows progress itself, and a result holds its own log."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _job(setup: Setup, trial: Trial) -> None:
    sys.stdout = sys.stderr  # into the log
    if failure := trial.script.get("DOUBTED"):
        setup = _for_the_trivial_kernel(setup, failure)
    emulator.join(harness_job, trial)
    target, device = find_device(trial, local=not setup.tracker)
    lib = _cached_or_compiled(setup, trial, target, device)
    timer = setup.timer or time_kernel
    if trial.options.build_only:
        return
    if setup.tracker:  # a session is the server's alone, so it needs no lock
        with on_a_server(trial, lib, setup.tracker, setup.lock) as (remote, device):
            check_and_time(trial, remote, device, timer)
    elif "check" in trial.hooks:  # the emulator, which times nothing
        check_and_time(trial, lib, device, timer)
    elif target.kind.name == "cuda":  # any use of a GPU disturbs a neighbour's timing
        with _locked_at_stage_run(setup, trial):
            check_and_time(trial, lib, device, timer)
    else:  # a CPU has other cores
        check_and_time(trial, lib, device, functools.partial(_alone, setup, timer))


def _for_the_trivial_kernel(setup: Setup, failure: Record) -> Setup:
    has_no_server = failure.get("lost_server") or failure["ending"] == Ending.HANG
    if not setup.doubts_failures or (setup.tracker and has_no_server):
        raise UntestableError("the failure stands as it is")
    return replace(setup, timer=None, scheduled=None, cache=False)


def _cached_or_compiled(setup: Setup, trial: Trial, target: Any, device: Any) -> Any:
    if setup.scheduled:
        return _build_as_it_is(setup.scheduled, trial, target)
    # A stored schedule is any code at all, so nothing says when its build is stale.
    is_stored = trial.build["schedule"] in trial.script.get("SCHEDULES", {})
    if not setup.cache or is_stored or not cache.toolchain():
        return compile_and_log(trial, target, BuildLog())
    will_run = device is not None and not trial.options.build_only
    entry = cache.CachedBuild(trial, target, will_run)
    if entry.load():
        return entry.lib
    lib = compile_and_log(trial, target, BuildLog())
    entry.save(lib)
    return lib


def compile_and_log(trial: Trial, target: Any, log: BuildLog) -> Any:
    with _logging_launches(trial, target, log) as instruments:
        return compile_kernel(trial, target, instruments)


def _build_as_it_is(scheduled: Scheduled, trial: Trial, target: Any) -> Any:
    trial.build["applied"] = scheduled.applied
    with (
        _logging_launches(trial, target, BuildLog()) as instruments,
        target,
        tvm.transform.PassContext(instruments=instruments),
    ):
        return build(trial, tvm.ir.load_json(scheduled.module_json), target)


@contextlib.contextmanager
def _logging_launches(trial: Trial, target: Any, log: BuildLog) -> Iterator[list[Any]]:
    """Gives the instruments to build with."""
    if target.kind.name != "cuda":
        yield [pass_watcher(trial)]
        return
    with compiler_output(log):
        yield [pass_watcher(trial), host_instrument(log)]
    trial.build["kernels"] = log.kernels()
    trial.result["warnings"] += log.problems


def _alone(setup: Setup, timer: Any, trial: Trial, *arguments: Any) -> Any:
    doing = trial.result["while"]
    trial.step(None, "waiting for the device")
    with locked(setup.lock):
        trial.step("run", doing)
        return timer(trial, *arguments)


@contextlib.contextmanager
def _locked_at_stage_run(setup: Setup, trial: Trial) -> Iterator[None]:
    """The job uses the device at that stage and no other."""
    report = trial.report
    with contextlib.ExitStack() as held:

        def lock_and_report(result: Record) -> None:
            held.close()
            if result["stage"] == "run":
                report(result | {"stage": None, "while": "waiting for the device"})
                held.enter_context(locked(setup.lock))
            report(result)

        trial.report = lock_and_report
        try:
            yield
        finally:
            trial.report = report
