"""The job: parse, schedule, build, run, check, time"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from typing import Any

import numpy as np

from .budget import runnable_samples
from .comparing import (
    WIDEST_RTOL,
    least_difference,
    mismatch,
    relative_errors,
    typical_size,
)
from .inputs import blank, guarded, make_inputs, to_device
from .lazy import tvm
from .machine import (
    add_statistics,
    excuse,
    find_device,
    make_target,
    require_threads,
    respelled,
    spread,
)
from .outputs import dump_ir
from .process import pass_watcher
from .trial import (
    SUPPLY_HINT,
    USUAL,
    Record,
    Sample,
    Trial,
    UntestableError,
)

DLIGHT = ["matmul", "gemv", "reduction", "general-reduction", "fallback"]
OTHER_SCHEDULES = ["transpose", "low-batch-gemv", "rmsnorm", "default-gpu", "none"]
MATCHED, MISMATCHED, NOT_CHECKED = "matched", "mismatched", "not checked"
UNDEFINED = " (TIR leaves NaN, infinity and x / 0 undefined: it may be no bug)"
FLUSH_BYTES = 256 << 20  # twice the largest L2 cache
TVM_HOOKS: Record = {}  # as they were before build() wrapped them


def run_job(trial: Trial) -> None:
    target, device = find_device(trial)
    lib = compile_kernel(trial, target, [pass_watcher(trial)])
    if not trial.options.build_only:
        check_and_time(trial, lib, device, time_kernel)


def compile_kernel(trial: Trial, target: Any, instruments: list[Any]) -> Any:
    trial.step("parse", "parsing the kernel")
    mod = parse(trial.script["KERNEL"], trial.analysis["entry"])
    settings = trial.script.get("PASS_CONTEXT", {})
    with target, tvm.transform.PassContext(instruments=instruments, **settings):
        mod = schedule(trial, mod, target)
        dump_ir(trial, mod, "schedule")
        return build(trial, mod, target)


def check_and_time(trial: Trial, lib: Any, device: Any, timer: Any) -> None:
    np.seterr(all="ignore")  # an overflow or a NaN is a value to compare like any other
    verdict = trial.hooks.get("check", check)
    for sample, row in runnable_samples(trial, device):
        try:
            if not row["reason"]:  # which would say why this sample is only timed
                row["check"], row["reason"] = verdict(trial, lib, device, sample)
                row.update(reference=trial.reference, rounds=sample.rounds, ran=True)
            if sample.timed and row["check"] != MISMATCHED:
                inputs = make_inputs(sample, "random", trial.options.seed, 1)
                trial.step("run", f"timing the kernel{sample.where}")
                row.update(timer(trial, lib, device, to_device(inputs.values, device)))
                add_statistics(trial, sample, row)
        except Exception as error:
            row["reason"] = excuse(trial, error)  # raises if the kernel is at fault


def parse(kernel: str, entry: str) -> Any:
    func, helpers = tvm.script.from_source(*respelled(kernel)), {}
    if isinstance(func, tvm.IRModule):
        helpers = {v: f for v, f in func.functions_items() if v.name_hint != entry}
        func = func[entry]
    return tvm.IRModule(helpers | {"main": func.with_attr("global_symbol", "main")})


def schedule(trial: Trial, mod: Any, target: Any) -> Any:
    name, applied = trial.build["schedule"], []
    trial.step("schedule", f"applying the schedule {name}", ("schedule", name))
    if name in trial.script.get("SCHEDULES", {}):
        return trial.hooks["stored schedule"](trial, mod)
    if name == "none" or "gpu" not in target.keys:
        trial.build["applied"] = "none" if name == "none" else "none: it is for GPUs"
        return mod
    if name == "default-gpu":
        trial.build["applied"] = "DefaultGPUSchedule"
        return tvm.s_tir.transform.DefaultGPUSchedule()(mod)
    rules = {k.lower(): v for k, v in vars(tvm.s_tir.dlight.gpu).items() if callable(v)}
    wanted = DLIGHT if name == "dlight" else [name]
    for var, func in mod.functions_items():
        if func.attrs.get("tirx.is_scheduled"):
            applied.append("none: already scheduled")
            continue
        for rule in (rules[each.replace("-", "")] for each in wanted):
            label = f"dlight's {rule.__name__} rule"
            trial.step("schedule", f"applying {label}", ("rule", rule.__name__))
            if found := rule().apply(func, target, False):
                sch = found[0] if isinstance(found, list) else found
                mod[var] = sch.mod["main"].with_attr("tirx.is_scheduled", True)
                trial.build["trace"] = str(sch.trace)
                applied.append(label)
                break
    if not applied and name != "dlight":
        raise UntestableError(f"The {name} rule doesn't apply. Try --schedule dlight.")
    trial.build["applied"] = ", ".join(applied) or "none: no dlight rule applies"
    return mod


def build(trial: Trial, mod: Any, target: Any) -> Any:
    def compile_cuda(source: str, *settings: Any) -> Any:
        trial.build["cuda_source"] = str(source)
        trial.build["tensor_cores"] = bool(re.search(r"mma_sync|mma\.", source))
        trial.step("build", "compiling the CUDA source", ("compiler", "cuda"))
        return TVM_HOOKS[hook](source, *settings)

    trial.step("build", "compiling")
    with contextlib.suppress(Exception):  # TVM's printer has gaps
        trial.scheduled = mod.script()
    require_threads(trial, target)
    TVM_HOOKS.setdefault(hook := "tvm_callback_cuda_compile", tvm.get_global_func(hook))
    tvm.register_global_func(hook, compile_cuda, override=True)
    lib = tvm.tirx.build(mod, target, trial.script.get("TIR_PIPELINE", "default"))
    if target.kind.name == "cuda" and "cuda_source" not in trial.build:
        if not lib.imports:
            raise RuntimeError("no device code: no loop is bound to a GPU thread")
        compile_cuda(lib.imports[0].inspect_source())  # with no GPU, TVM doesn't
    trial.build["compiled"] = True
    return lib


def run(trial: Trial, lib: Any, device: Any, inputs: Sample, guards: Any) -> Record:
    traps = trial.on_cpu and os.name == "posix" and inputs.round != "exact"
    doing = f"running the kernel{inputs.where} on {inputs.round} inputs"
    doing += UNDEFINED if inputs.round == "special" else ""
    trial.step("run", f"{doing}, with a trap past the end of each" if traps else doing)
    given = dict(zip(inputs.args, inputs.values, strict=True))
    for arg in (arg for arg in given if arg.shape is not None):
        tensor = trial.hooks.get("place", guarded)(arg, given[arg], device, traps)
        given[arg] = guards.enter_context(tensor)
    lib["main"](*given.values())
    device.sync()
    return {arg.name: given[arg].numpy() for arg in given if "out" in arg.role}


def check(trial: Trial, lib: Any, device: Any, sample: Sample) -> tuple[str, Any]:
    """A verdict over all rounds, and its reason. Lack of evidence is never a match."""
    seen = {arg.name: set[Any]() for arg in sample.args if "out" in arg.role}
    reasons, expect = Record(), trial.hooks.get("own", reference)
    for number, kind in enumerate(sample.rounds):
        trial.step(None, f"making inputs{sample.where}")
        inputs = make_inputs(sample, kind, trial.options.seed, number)
        got = run(trial, lib, device, inputs, guards := contextlib.ExitStack())
        for name, want in expect(trial, inputs).items() if trial.reference else ():
            verdict, why = compare(trial, inputs, name, got[name], want)
            if verdict == MISMATCHED:
                hint = UNDEFINED if kind == "special" else ""
                return verdict, f"{inputs.round} inputs: {why}{hint}"
            if kind != "special":  # which can refute, and no more
                seen[name] |= {want.min(), want.max()} if verdict == MATCHED else set()
                reasons.setdefault(verdict, why and f"{inputs.round} inputs: {why}")
        trial.step("run", f"looking for stray writes{sample.where} on {kind} inputs")
        guards.close()  # which raises if there is any
    if "doubt" in sample.facts or not all(seen.values()) or not reasons:
        why = reasons.get(NOT_CHECKED, f"no reference: {trial.no_reference}")
        return NOT_CHECKED, f"{sample.facts.get('doubt', why)}. {SUPPLY_HINT}"
    notes = [f"{name} was constant" for name, each in seen.items() if len(each) == 1]
    return MATCHED, "; ".join(filter(None, [*notes, *reasons.values()])) or None


def reference(trial: Trial, inputs: Sample, as_written: bool = False) -> Record:
    """The outputs, with wider floats: by NUMPY_KERNEL, or else by TVM's plain build."""
    trial.step("check", "computing the reference", ("reference", trial.own_form))
    wide = None if as_written else trial.analysis["promote"]
    if trial.own_form == "numpy":
        source = trial.script["NUMPY_KERNEL"]
        values = numpy_outputs(source, inputs.values, wide, trial.hooks.get("np", np))
    else:
        tensors = to_device(widened_copies(inputs.values, wide), tvm.cpu())
        plain_build(trial.script["KERNEL"], trial.analysis["entry"], wide)(*tensors)
        values = [each.numpy() if hasattr(each, "numpy") else each for each in tensors]
    trial.step("check", "comparing the outputs")
    return {a.name: values[n] for n, a in enumerate(inputs.args) if "out" in a.role}


def numpy_outputs(source: str, given: Any, wide: Any, numpy: Any = None) -> list[Any]:
    """The arguments after that function's run. With no wide type, in the kernel's own."""
    scope: Record = {"np": numpy or np}
    exec(source, scope)
    values = widened_copies(given, wide)
    narrow = None if wide else scope["reference"].__kwdefaults__
    scope["reference"](*values, **{name: np.dtype(name).type for name in narrow or ()})
    return values


def widened_copies(values: Any, wide: Any) -> list[Any]:
    def copy(array: Any) -> Any:
        return array.astype(
            wide if wide and "float" in array.dtype.name else array.dtype
        )

    return [copy(each) if hasattr(each, "dtype") else each for each in values]


@functools.cache
def plain_build(kernel: str, entry: str, wide: Any) -> Any:
    """Unscheduled, for this CPU, with that float type except in bit patterns."""
    no_dtype = r'(?m)([Bb]uffer\([^"\n]*?\))(?=\)$|, (?!dtype)\w+=)'  # means float32
    narrow = r'(?<!reinterpret\(")(?<=[".])b?float(16|32|8_[a-z0-9]+?)(?=x\d+\b|\b)'
    if wide:
        kernel = re.sub(narrow, wide, re.sub(no_dtype, r'\1, "float32"', kernel))
    settings = {"fast-math-reassoc": True} if wide else {"opt-level": 1}
    with make_target("native", **settings) as target:
        return tvm.tirx.build(parse(kernel, entry), target=target)["main"]


def compare(trial: Trial, inputs: Sample, name: str, got: Any, want: Any) -> Any:
    """An element may differ by rtol * (|expected| + the size of a typical output)."""
    options, strict, is_float = trial.options, trial.strict, "float" in got.dtype.name
    rtol = inputs.rtols[name] if options.rtol is None else options.rtol
    scale = typical_size(want, inputs.round not in USUAL) if options.atol is None else 0
    floor = least_difference(got.dtype, may_flush=not trial.on_cpu)
    atol = floor if options.atol is None else options.atol
    errors = relative_errors(got, want, scale, 0 if strict else rtol, atol)
    if errors.max(initial=0) > rtol and not strict and "second look" in trial.hooks:
        errors, rtol = trial.hooks["second look"](trial, inputs, name, got, want)
    blanks = np.isnan(got) if is_float else got == blank(got.dtype.name, inputs.round)
    if (wrong := errors > rtol).any():
        text = (
            "; ".join(mismatch(name, got, want, errors, rtol)) + f" (rtol {rtol:.2g})"
        )
        if lost := int((wrong & blanks).sum()):
            text += f"; {lost} are NaN or were never written"
        return MISMATCHED, text
    if rtol > WIDEST_RTOL and not strict and (is_float or rtol == np.inf):
        return NOT_CHECKED, f"the kernel's rounding of {name} could hide a fault"
    both = blanks.sum() if is_float or got.itemsize > 1 else 0
    note = f"{both} of {name} are NaN or unwritten in both" if both else ""
    return NOT_CHECKED if both == got.size else MATCHED, note


def time_kernel(trial: Trial, lib: Any, device: Any, tensors: list[Any]) -> Record:
    """Warm up, then repeat until the median is known to 0.5% or --max-time is up."""
    limit, cold = trial.options.max_time, trial.options.cold

    def batch(runs: int, count: int, flush: int = FLUSH_BYTES if cold else 0) -> Any:
        timer = lib.time_evaluator("main", device, runs, count, cache_flush_bytes=flush)
        return [float(seconds) for seconds in timer(*tensors).results]

    deadline, times = time.monotonic() + limit, batch(1, 3)
    once, runs, stable = max(min(times), 1e-7), 1, False
    if 3 * once < limit:  # else there is time for those three alone
        once = max(batch(int(min(0.025 / once, 1000)) + 1, 1, flush=0)[0], 1e-9)
        runs = 1 if cold else int(min(1e-3 / once, 10000)) + 1  # for each flush
        count, times = int(min(max(limit / (4 * runs * once), 3), 10)), []
        while not times or (not stable and time.monotonic() < deadline):
            times += batch(runs, count)
            stable = len(times) >= 20 and spread(times) / len(times) ** 0.5 < 0.005
    return {"times": times, "stable": stable, "runs_per_time": runs, "cold": cold}
