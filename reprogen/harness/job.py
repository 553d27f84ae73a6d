"""The job: parse, schedule, build, run, check, time"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import math
import re
import time
from typing import Any

import numpy as np

from .machine import (
    add_statistics,
    cuda_compiler,
    excuse,
    find_device,
    runnable_samples,
    spread,
)
from .process import dump_ir, pass_watcher
from .trial import (
    SUPPLY_HINT,
    Argument,
    Record,
    Sample,
    Trial,
    UntestableError,
    tvm,
)

DLIGHT = ["matmul", "gemv", "reduction", "general-reduction", "fallback"]
MATCHED, MISMATCHED, NOT_CHECKED = "matched", "mismatched", "not checked"
WIDEST_RTOL = 0.25  # a wider tolerance can refute a result, but not confirm it
FLUSH_BYTES = 256 << 20  # twice the largest L2 cache


def run_job(trial: Trial) -> None:
    """Take the kernel through one schedule. The outcome goes into trial.result."""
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
    for sample, row in runnable_samples(trial, device):
        try:
            if not row["reason"]:  # which would say why this sample is only timed
                row["check"], row["reason"] = check(trial, lib, device, sample)
            if row["check"] != MISMATCHED:
                inputs = make_inputs(sample, trial.options.seed, trial.options.rounds)
                trial.step("run", f"timing the kernel{sample.where}")
                row.update(timer(trial, lib, device, to_device(inputs.values, device)))
                add_statistics(trial, sample, row)
        except Exception as error:
            row["reason"] = excuse(trial, error)  # raises if the kernel is at fault


def parse(kernel: str, entry: str) -> Any:
    """A fresh IRModule, in which the kernel is called main."""
    func, helpers = tvm.script.from_source(kernel), {}
    if isinstance(func, tvm.IRModule):
        helpers = {v: f for v, f in func.functions_items() if v.name_hint != entry}
        func = func[entry]
    return tvm.IRModule(helpers | {"main": func.with_attr("global_symbol", "main")})


def schedule(trial: Trial, mod: Any, target: Any) -> Any:
    name, applied = trial.build["schedule"], []
    trial.step("schedule", f"applying the schedule {name}", ("schedule", name))
    if source := trial.script.get("SCHEDULES", {}).get(name):
        if "tensorize(" in source:
            importlib.import_module("tvm.s_tir.tensor_intrin")
        scope = {"tvm": tvm, "s_tir": tvm.s_tir, "T": tvm.script.parser.tirx}
        exec(compile(source, f"<schedule {name}>", "exec"), scope)
        sch = tvm.s_tir.Schedule(mod)
        sch.work_on("main")
        if isinstance(returned := scope["schedule"](sch), tvm.s_tir.Schedule):
            sch = returned
        trial.build.update(applied="stored in the script", trace=str(sch.trace))
        return sch.mod
    if name == "none" or "gpu" not in target.keys:
        trial.build["applied"] = "none" if name == "none" else "none: it is for GPUs"
        return mod
    if name == "default-gpu":
        trial.build["applied"] = "DefaultGPUSchedule"
        return tvm.s_tir.transform.DefaultGPUSchedule()(mod)
    for var, func in mod.functions_items():
        if func.attrs.get("tirx.is_scheduled"):
            applied.append("none: already scheduled")
            continue
        for rule in map(dlight_rule, DLIGHT if name == "dlight" else [name]):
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


def dlight_rule(name: str) -> Any:
    rules = {k.lower(): v for k, v in vars(tvm.s_tir.dlight.gpu).items() if callable(v)}
    return rules[name.replace("-", "")]


def build(trial: Trial, mod: Any, target: Any) -> Any:
    trial.step("build", "compiling")
    with cuda_compiler(trial) as compile_cuda:
        lib = tvm.tirx.build(mod, target=target)
        if target.kind.name == "cuda" and "cuda_source" not in trial.build:
            if not lib.imports:
                raise RuntimeError("no device code: no loop is bound to a GPU thread")
            compile_cuda(lib.imports[0].inspect_source())  # with no GPU, TVM doesn't
    trial.build["compiled"] = True
    return lib


@functools.lru_cache(maxsize=1)  # the timing takes the last round's inputs again
def make_inputs(sample: Sample, seed: int, number: int) -> Sample:
    """The sample with values. In round 0 they have so few bits that sums are exact."""
    values, terms = [arg.value for arg in sample.args], sample.facts["terms"]
    for index, arg in enumerate(sample.args):
        rng = np.random.default_rng([seed, number, index])
        if arg.value is not None or arg.shape is None:
            continue
        if arg.role == "out":
            value = np.full(arg.shape, blank(arg.dtype, exact=number == 0))
        elif arg.role == "distinct":
            value = arg.low + rng.choice(arg.high - arg.low + 1, arg.shape, False)
        elif "float" not in arg.dtype:
            value = rng.integers(arg.low, arg.high, arg.shape, arg.dtype, endpoint=True)
        elif number > 0:
            value = arg.low + rng.random(arg.shape, "float32") * (arg.high - arg.low)
        else:
            pair, kept, filler = exact_values(sample, arg)
            value = np.array(pair, "float32")[rng.integers(0, 2, arg.shape, "uint8")]
            if kept < 1:
                value[rng.random(arg.shape, "float32") > kept] = filler
                if axes := [axis for axis, n in enumerate(arg.shape) if n == terms]:
                    np.moveaxis(value, axes[-1], 0)[[0, -1]] = pair[1]  # a sum's ends
        values[index] = np.asarray(value).astype(arg.dtype, copy=False)
    rtol = sample.facts["rtol" if number or sample.supplied else "exact_rtol"]
    return dataclasses.replace(sample, values=values, exact=number == 0, rtol=rtol)


def exact_values(sample: Sample, arg: Argument) -> tuple[list[float], float, float]:
    """Two values. A long sum keeps only a share of them, and the rest is a filler."""
    top, kept = 2.0 ** math.floor(math.log2(arg.high)), 1.0
    thinned, filler, count = sample.facts.get("sparse", (None, 0, 0))
    if arg.name == thinned and arg.shape:
        kept = min(2 / 3, count / max(sample.facts["terms"], 1))
    return [-top if arg.low < 0 else max(top / 2, arg.low), top], kept, filler


def blank(dtype: str, exact: bool) -> Any:
    """What an output holds beforehand, so that an element that isn't written shows."""
    if "float" in dtype:
        return np.float32("nan")
    return exact if dtype == "bool" else np.iinfo(dtype).max // 3 + exact


def to_device(values: list[Any], device: Any) -> list[Any]:
    return [tvm.runtime.tensor(v, device) if hasattr(v, "shape") else v for v in values]


def run(lib: Any, device: Any, inputs: Sample, values: list[Any]) -> Record:
    """Call the kernel once, and fetch its outputs by name."""
    tensors = to_device(values, device)
    lib["main"](*tensors)
    device.sync()
    pairs = zip(inputs.args, tensors, strict=True)
    return {arg.name: tensor.numpy() for arg, tensor in pairs if "out" in arg.role}


def check(trial: Trial, lib: Any, device: Any, sample: Sample) -> tuple[str, Any]:
    """A verdict over all rounds, and its reason. Lack of evidence is never a match."""
    reasons = {}
    for number in range(trial.options.rounds + 1):
        trial.step(None, f"making inputs{sample.where}")
        inputs = make_inputs(sample, trial.options.seed, number)
        trial.step("run", f"running the kernel{sample.where}")
        got = run(lib, device, inputs, inputs.values)
        want = (trial.own_reference or reference)(trial, inputs)
        found = {NOT_CHECKED: "the reference is all zero, NaN or unwritten"}
        if any((want[n] != 0)[~unwritten(inputs, want[n])].any() for n in got):
            found = dict(compare(trial, inputs, n, got[n], want[n]) for n in got)
        worst = min(found, key=[MISMATCHED, NOT_CHECKED, MATCHED].index)
        kind = "supplied" if sample.supplied else "random" if number else "exact"
        reasons[worst] = found[worst] and f"{kind} inputs: {found[worst]}"
        if worst == MISMATCHED:
            return MISMATCHED, reasons[MISMATCHED]
    if MATCHED in reasons and not sample.flipped:
        return MATCHED, reasons[MATCHED] or reasons.get(NOT_CHECKED)
    return NOT_CHECKED, f"{reasons[NOT_CHECKED]}. {SUPPLY_HINT}"


def unwritten(inputs: Sample, array: Any) -> Any:
    dtype = str(array.dtype)
    if "float" in dtype:
        return np.isnan(array)
    return (array == blank(dtype, inputs.exact)) & (dtype != "bool")


def reference(trial: Trial, inputs: Sample, as_written: bool = False) -> Record:
    """The outputs of the unscheduled kernel on the CPU, with wider floats."""
    trial.step("check", "computing the reference", ("reference", "tvm"))
    wide = None if as_written else trial.analysis["promote"]
    if wide not in trial.cpu_builds:
        kernel = trial.script["KERNEL"]
        mod = parse(promote(kernel, wide) if wide else kernel, trial.analysis["entry"])
        cpu = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
        cpu |= {"fast-math-reassoc": True} if wide else {"opt-level": 1}
        with tvm.target.Target(cpu) as target:
            trial.cpu_builds[wide] = tvm.tirx.build(mod, target=target)
    values = [widened(v, wide) for v in inputs.values] if wide else inputs.values
    outputs = run(trial.cpu_builds[wide], tvm.cpu(), inputs, values)
    trial.step("check", "comparing the outputs")
    return outputs


def widened(value: Any, wide: str) -> Any:
    return value.astype(wide) if "float" in str(getattr(value, "dtype", "")) else value


def promote(kernel: str, wide: str) -> str:
    """The kernel's text with that float type throughout, except for bit patterns."""
    no_dtype = r'(?m)([Bb]uffer\([^"\n]*?\))(?=\)$|, (?!dtype)\w+=)'  # means float32
    narrow = r'(?<!reinterpret\(")\bb?float(16|32|8_[a-z0-9]+?)(?=x\d+\b|\b)'
    return re.sub(narrow, wide, re.sub(no_dtype, r'\1, "float32"', kernel))


def compare(trial: Trial, inputs: Sample, name: str, got: Any, want: Any) -> Any:
    """An element may differ by rtol * (|expected| + the size of a typical output)."""
    rtol, atol = trial.options.rtol, trial.options.atol
    strict = rtol is not None or atol is not None
    rtol = inputs.rtol if rtol is None else rtol
    errors = errors_of(got, want, typical_size(want) if atol is None else 0, atol)
    if errors.max(initial=0) > rtol and not strict:
        scale, rtol = allow_for_rounding(trial, inputs, name, want)
        errors = errors_of(got, want, scale)
    wrong, is_float = errors > rtol, "float" in str(got.dtype)
    if not wrong.any():
        if rtol > WIDEST_RTOL and not strict and (is_float or rtol == np.inf):
            return NOT_CHECKED, f"the kernel's rounding of {name} could hide a fault"
        both = unwritten(inputs, want).sum()
        return MATCHED, f"{both} of {name} are NaN or unwritten in both" if both else ""
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    text = f"{wrong.sum()} of {wrong.size} elements of {name} differ; worst at "
    text += f"{list(at)}: got {got[at]}, expected {want[at]} (rtol {rtol:.2g})"
    if lost := (wrong & unwritten(inputs, got)).sum():
        return MISMATCHED, f"{text}; {lost} are NaN or were never written"
    # Rounding flips a few elements, and other ones in each round. A fault stays put.
    few = wrong.sum() <= max(1, wrong.size // 50)
    stays = (wrong & inputs.flipped.get(name, False)).sum() > wrong.sum() / 2
    if strict or stays or not few or "steps" not in inputs.facts:
        return MISMATCHED, text
    inputs.flipped[name] = wrong
    return NOT_CHECKED, f"{text}, as rounding before a comparison or floor can cause"


def allow_for_rounding(trial: Trial, inputs: Sample, name: str, want: Any) -> Any:
    """A scale and an rtol, from how far the kernel as written strays by itself."""
    scale, noise = typical_size(want), 0.0
    if "no_reference" in trial.analysis:
        return scale, inputs.rtol
    try:
        if want.size < 16:  # so few outputs can all be near zero by chance
            others = [reference(trial, make_inputs(inputs, n, 1)) for n in range(8)]
            scale = typical_size(np.stack([want, *(each[name] for each in others)]))
        written = reference(trial, inputs, as_written=True)[name]
        noise = errors_of(written, reference(trial, inputs)[name], scale).max()
    except Exception as error:
        trial.result["warnings"].append(f"no allowance for rounding: {error!r}")
        trial.step("check", "comparing the outputs")
    return scale, 8 * float(noise) if noise > inputs.rtol / 2 else inputs.rtol


def typical_size(array: Any) -> float:
    """The upper quartile of the magnitudes, leaving out zeros and mask values."""
    sizes = np.abs(array.ravel()[:: (array.size >> 16) | 1].astype("float64"))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    plain = sizes[sizes < 6e4] if (sizes < 6e4).any() else sizes
    return float(np.quantile(plain, 0.75)) if plain.size else 0.0


def errors_of(got: Any, want: Any, scale: float, atol: float | None = None) -> Any:
    """Each element's relative error: infinite for a wrong integer, NaN or infinity."""
    from ml_dtypes import finfo  # comes with TVM

    if "float" not in str(got.dtype):
        return np.where(got == want, 0.0, np.inf)
    if atol is None:  # the spacing of subnormals, which GPUs flush to zero in float32
        atol = max(2 * float(finfo(got.dtype).smallest_subnormal), 1.2e-38)
    with np.errstate(all="ignore"):
        same = got == want.astype(got.dtype)
        want = want.astype("float64" if want.itemsize == 8 else "float32", copy=False)
        gap = np.abs(got.astype(want.dtype) - want)
        same |= (np.isnan(got) & np.isnan(want)) | (gap <= atol)
        error = (gap - atol) / (np.abs(want) + scale)
    return np.where(same, 0, np.where(np.isnan(error), np.inf, error))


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
