# /// script
# requires-python = ">=3.10,<3.15"
# dependencies = [
#     "apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post1", "numpy",
#     "cuda-bindings==13.*; sys_platform == 'linux'",
#     "cuda-toolkit[cccl,crt,cudart,nvrtc]==13.*; sys_platform == 'linux'",
# ]
# ///

# SPDX-License-Identifier: Apache-2.0
"""One TVM kernel, with all that it takes to build, check and time it. Made by reprogen.

    uv run THIS_FILE                  on the GPU here, installing what is needed
    python THIS_FILE --target native  on the CPU; --help lists the other options

Exit code: 0 passed, 1 the kernel failed, 2 bad usage, 125 can't be tested here."""

from __future__ import annotations

FORMAT = 2
MODEL_NAME = "llama7b_layer"
RELAX_FUNC_NAME = "decode"
PRIM_FUNC_NAME = "softmax"
FUNC_HASH = "85f1564187f9dbef"
WEIGHT = 1
TARGET = "nvidia/geforce-rtx-3070"
SCHEDULE = "dlight"
DYM_VAR_DICT = {"n": "int64"}
BOUNDS = []
SAMPLES = [{"n": 1}, {"n": 131}, {"n": 512}, {"n": 2048}]

# Each distinct call. An argument is a pickle of (shape, dtype) or (None, dtype, value).
INPUT_ARGS = [
    {"calls": 1, "outputs": [1], "args": [
        b"((I32\nI1\nVn\ntVfloat16\nt.",  # float16[32, 1, n]
        b"((I32\nI1\nVn\ntVfloat16\nt.",  # float16[32, 1, n]
    ]},
]  # fmt: skip

KERNEL = r"""
@T.prim_func(private=True, s_tir=True)
def softmax(var_gv6: T.handle, var_softmax: T.handle):
    T.func_attr({"tirx.noalias": True})
    n = T.int64()
    gv6 = T.match_buffer(var_gv6, (T.int64(32), T.int64(1), n), "float16")
    softmax = T.match_buffer(var_softmax, (T.int64(32), T.int64(1), n), "float16")
    # with T.sblock("root"):
    top = T.sblock_alloc_buffer((T.int64(32), T.int64(1)))
    exps = T.sblock_alloc_buffer((T.int64(32), T.int64(1), n))
    total = T.sblock_alloc_buffer((T.int64(32), T.int64(1)))
    for h, i, k in T.grid(T.int64(32), T.int64(1), n):
        with T.sblock("top"):
            v_h, v_i, v_k = T.axis.remap("SSR", [h, i, k])
            T.reads(gv6[v_h, v_i, v_k])
            T.writes(top[v_h, v_i])
            with T.init():
                top[v_h, v_i] = T.float32(-340282346638528859811704183484516925440.0)
            top[v_h, v_i] = T.max(top[v_h, v_i], T.Cast("float32", gv6[v_h, v_i, v_k]))
    for h, i, c in T.grid(T.int64(32), T.int64(1), n):
        with T.sblock("exps"):
            v_h, v_i, v_c = T.axis.remap("SSS", [h, i, c])
            T.reads(gv6[v_h, v_i, v_c], top[v_h, v_i])
            T.writes(exps[v_h, v_i, v_c])
            exps[v_h, v_i, v_c] = T.exp(T.Cast("float32", gv6[v_h, v_i, v_c]) - top[v_h, v_i])
    for h, i, k in T.grid(T.int64(32), T.int64(1), n):
        with T.sblock("total"):
            v_h, v_i, v_k = T.axis.remap("SSR", [h, i, k])
            T.reads(exps[v_h, v_i, v_k])
            T.writes(total[v_h, v_i])
            with T.init():
                total[v_h, v_i] = T.float32(0.0)
            total[v_h, v_i] = total[v_h, v_i] + exps[v_h, v_i, v_k]
    for h, i, c in T.grid(T.int64(32), T.int64(1), n):
        with T.sblock("softmax"):
            v_h, v_i, v_c = T.axis.remap("SSS", [h, i, c])
            T.reads(exps[v_h, v_i, v_c], total[v_h, v_i])
            T.writes(softmax[v_h, v_i, v_c])
            softmax[v_h, v_i, v_c] = T.Cast("float16", exps[v_h, v_i, v_c] / total[v_h, v_i])
"""

# The same kernel in NumPy, with wider floats: what its outputs are checked against.
NUMPY_KERNEL = r"""
def reference(gv6, softmax, *, float16=np.float32, float32=np.float32):
    top = np.maximum(np.float32(-3.4028235e+38), float32(gv6[:, 0]).max(axis=1))
    exps = np.exp(float32(gv6[:, 0]) - top[:, None])
    total = exps.sum(axis=1)
    softmax[:, 0] = float16(exps / total[:, None])
"""

# Worked out from the kernel: valid inputs, tolerances, and what a run costs.
ANALYSIS = {
    "version": 6, "checksum": 3732437701, "entry": "softmax", "promote": "float32", "extra_samples": [{"n": 3}, {"n": 63}, {"n": 65}, {"n": 6}, {"n": 12}, {"n": 24}, {"n": 48}, {"n": 96}],
    "cases": [{
        "variables": ["n"], "sums_in_half": False, "thinned": ("gv6", 2, 1),
        "fill": {"gv6": ("in", -1, 1), "softmax": ("out",)},
        "cost": {"work": "n * 448", "flops": "n * 160", "bytes": "n * 128", "run": "n * 448 * 2e-08", "check": "2e-05 + 4e-07 * n + n * 128 * 5e-09"},
        "rounds": {
            "exact": ("0.00394 + 5.96e-08 * n", {"gv6": "RNG.choice(np.repeat([-1, 1, -16], [16, 16, max(2 * n - 32, 16)]), COUNT)"}),
            "random": ("0.00394 + 2.38e-07 * n ** 0.5 + 5.96e-08 * n", {"gv6": "RNG.uniform(-1, 1, COUNT)"}),
            "medium": ("0.00394 + 2.38e-07 * n ** 0.5 + 5.96e-08 * n", {"gv6": "RNG.uniform(-8, 8, COUNT)"}),
            "wide": ("0.00394 + 2.38e-07 * n ** 0.5 + 5.96e-08 * n", {"gv6": "RNG.uniform(-65504, 65504, COUNT)"}),
            "negative": ("0.00394 + 2.38e-07 * n ** 0.5 + 5.96e-08 * n", {"gv6": "RNG.uniform(-65504, -32752.0, COUNT)"}),
            "special": ("0.00394 + 2.38e-07 * n ** 0.5 + 5.96e-08 * n", {"gv6": "RNG.choice(np.repeat([-1, 1, 0, np.nan, np.inf, -np.inf], [2 * n, 2 * n, 1, 1, 1, 1]), COUNT)"}),
}}]}  # fmt: skip

# ======== reprogen harness: nothing below depends on the kernel ========
# ruff: noqa: B904, BLE001, E402, RUF100, S102
#   1. The job: parse, schedule, build, run, check, time
#   2. When an output is right: the one comparison, for kernels, modules and diagnoses
#   3. The inputs of each round, and the guards around them
#   4. What the job works on: the constants above, as samples and arguments
#   5. Which samples can be checked within --cpu-budget, and what stands for the others
#   6. The machine: TVM, a CUDA compiler, a device, and when they are to blame
#   7. Watching over the job, so that the kernel is blamed only for what it did
#   8. The child process, in which a crash or a hang is an ending like any other
#   9. The command line
#   10. The files that --json and --dump-ir write, which never replace somebody else's
#   11. The result as text, and as a bug report
#   12. What must stay out of a report: folders, names, and the numbers of private values
#   13. Cheap sizes that take the same path through the kernel as those that cost too much

import os
import sys

# A file beside this one, such as another kernel's copy.py, must not hide a library.
while sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

import argparse
import ast
import contextlib
import ctypes
import dataclasses
import errno
import functools
import getpass
import inspect
import itertools
import json
import mmap
import multiprocessing
import operator
import pickle
import platform
import re
import shlex
import signal
import tempfile
import time
import traceback
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# ---- 1. The job: parse, schedule, build, run, check, time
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


# ---- 2. When an output is right: the one comparison, for kernels, modules and diagnoses
MASK = 6e4  # a value this large is likely to stand for minus infinity, as in a mask
WIDEST_RTOL = 0.25  # a wider tolerance can refute a result, but not confirm it
LEAST_NORMAL = 1.2e-38  # of float32: a GPU flushes what is smaller to zero


def typical_size(values: Any, are_large: bool = False) -> float:
    """The upper quartile of the magnitudes, without zeros and without a mask's values.

    Among values that `are_large` on purpose, only the very largest can be a mask's.
    Where there are no others, the large ones count.
    """
    some = np.ravel(values)[
        :: (np.size(values) >> 16) | 1
    ]  # an odd step meets all columns
    sizes = np.abs(some.astype("float64"))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    plain = sizes[sizes < (sizes.max(initial=MASK) if are_large else MASK)]
    return float(np.quantile(plain if plain.size else np.append(sizes, 0), 0.75))


def least_difference(dtype: Any, may_flush: bool = True) -> float:
    """Near zero a type has no relative precision, so a value may be two steps off."""
    if "float" not in dtype.name or dtype.name.endswith("fnu"):  # e8m0fnu has no zero
        return 0.0
    step = np.nextafter(dtype.type(0), dtype.type(1))
    return max(2 * float(step), LEAST_NORMAL if may_flush else 0)


def relative_errors(
    got: Any, want: Any, scale: float, rtol: float = 0, atol: float | None = None
) -> Any:
    """Each element's error, as a share of |want| + scale. One that is over rtol is wrong.

    The error is 0 if a value within rtol rounds to `got` in its own type. It is infinite for
    a wrong integer, NaN or infinity.
    """
    if "float" not in got.dtype.name:
        return np.where(got == want, 0.0, np.inf)
    fits_float32 = max(got.itemsize, want.itemsize) <= 4 and scale < 1e30
    wide = "float32" if fits_float32 and "float" in want.dtype.name else "float64"
    atol = least_difference(got.dtype) if atol is None else atol
    with np.errstate(all="ignore"):
        actual, expected = got.astype(wide).ravel(), want.astype(wide).ravel()
        sizes = np.abs(expected) + scale
        errors = np.maximum(np.abs(actual - expected) - atol, 0) / sizes
        doubtful = np.flatnonzero(~(errors <= rtol))  # so a NaN is too
        actual, expected, error = actual[doubtful], expected[doubtful], errors[doubtful]
        slack = np.nan_to_num(rtol * sizes[doubtful], posinf=0)
        low, high = (expected - slack).astype(got.dtype), (expected + slack).astype(
            got.dtype
        )
        is_right = (low.astype(wide) <= actual) & (actual <= high.astype(wide))
        is_right |= np.isnan(actual) & np.isnan(expected.astype(got.dtype).astype(wide))
        is_right |= np.abs(actual - expected) <= atol
    errors[doubtful] = np.where(is_right, 0, np.where(np.isnan(error), np.inf, error))
    return errors.reshape(got.shape)


def mismatch(
    name: str, got: Any, want: Any, errors: Any, rtol: float
) -> tuple[str, str]:
    """In words: how many elements are wrong, and the worst. The second quotes values."""
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    count = f"{(errors > rtol).sum()} of {errors.size} elements of {name} differ"
    return count, f"worst at {list(at)}: got {got[at]!s}, expected {want[at]!s}"


# ---- 3. The inputs of each round, and the guards around them
def make_inputs(sample: Sample, kind: str, seed: int, number: int) -> Sample:
    values, rounds = [], sample.facts["rounds"]
    draws = rounds["random"][1] | rounds[kind][1]
    thinned, axis, top = sample.facts.get("thinned", (None, 0, 0))
    for index, arg in enumerate(sample.args):
        value = draws.get(arg.name, arg.value) if arg.shape is None else arg.value
        if arg.role == "out":
            value = np.full(arg.shape, blank(arg.dtype, kind), arg.dtype)
        elif value is None:
            names: Any = {"np": np, "RNG": np.random.default_rng([seed, number, index])}
            # A larger tensor repeats this many values: a prime, so that no row does.
            names |= {"COUNT": int(min(np.prod(arg.shape), 1_000_003)), **sample.sizes}
            value = np.resize(eval(draws[arg.name], names).astype(arg.dtype), arg.shape)
            if kind == "exact" and arg.name == thinned:
                np.moveaxis(value, axis, 0)[[0, -1]] = top  # a sum's ends are kept
        values.append(value)
    rtols, given = {}, rounds[kind][0]  # it is one for all outputs, or one for each
    for name in (arg.name for arg in sample.args if "out" in arg.role):
        rtols[name] = evaluate(
            given[name] if isinstance(given, dict) else given, sample.sizes
        )
    return dataclasses.replace(sample, values=values, round=kind, rtols=rtols)


def blank(dtype: str, kind: str) -> Any:
    """What an output holds beforehand, so that an element that isn't written shows."""
    pattern = np.iinfo(dtype).max // 3 if "int" in dtype else 0
    return np.nan if "float" in dtype else pattern + (kind == "exact")


def to_device(values: list[Any], device: Any) -> list[Any]:
    return [tvm.runtime.tensor(v, device) if hasattr(v, "shape") else v for v in values]


@contextlib.contextmanager
def guarded(arg: Argument, array: Any, device: Any, traps: bool) -> Any:
    """The array on the device, between two bands that the kernel must leave alone."""
    band = 1 << 16  # bytes: whole pages on every system
    data, filler = array.ravel().view("uint8"), 0xA5 if "out" in arg.role else 0xFF
    pages = mmap.mmap(-1, (data.size // band + 3) * band, access=mmap.ACCESS_COPY)
    start = (len(pages) - band - data.size) // 64 * 64  # as TVM wants it aligned
    memory, end = np.frombuffer(pages, "uint8"), start + data.size
    memory[:start], memory[start:end], memory[end:] = filler, data, filler
    if traps:  # on the CPU, so that even a read of the last band is fatal
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory[-band:].ctypes.data), band, 0)
    whole = tvm.runtime.from_dlpack(memory) if traps else to_device([memory], device)[0]
    view = whole._create_view(array.shape, str(array.dtype), start)
    # A kernel refuses a DLTensor's byte_offset, so add that to its pointer instead.
    fields = (ctypes.c_uint64 * 6).from_address(view.__chandle__() + 24)
    fields[0], fields[5] = fields[0] + fields[5], 0
    yield view
    after = memory[:-band] if traps else whole.numpy()
    if (after[:start] != filler).any() or (after[end:] != filler).any():
        raise RuntimeError(f"the kernel wrote outside `{arg.name}`")
    if "out" not in arg.role and not np.array_equal(after[start:end], data):
        raise RuntimeError(f"the kernel wrote to its input `{arg.name}`")


# ---- 4. What the job works on: the constants above, as samples and arguments
Record = dict[str, Any]
SUPPLY_HINT = "To supply yours: reprogen generate --inputs FILE, --reference FILE:NAME"
EDITED = "KERNEL was edited: `reprogen upgrade` fits INPUT_ARGS and ANALYSIS to it"
STRICT = "with --rtol or --atol, only the exact and random inputs are tried"
USUAL = ("exact", "random")  # the rounds that every kernel has
BEFORE_JOB: Record = {}  # sections that only some scripts carry add to these two
AFTER_RUN: list[Any] = []


class UsageError(Exception):
    """The command line or the script's constants are wrong: exit 2."""


class UntestableError(Exception):
    """This machine can't test the kernel, which is not to blame: exit 125."""


@dataclasses.dataclass(eq=False)
class Argument:
    name: str
    dtype: str
    shape: Any  # None for a scalar
    value: Any  # of a scalar, or of a tensor that the user supplied
    role: str  # in, out, inout, scalar, or distinct for indices that must not repeat


@dataclasses.dataclass(eq=False)
class Sample:  # one call of the kernel, with a size for every dynamic variable
    case: int
    sizes: dict[str, int]
    facts: Record  # its case's part of ANALYSIS, at these sizes
    args: list[Argument]
    where: str
    timed: bool
    rounds: Any = None  # the names of those that it is checked on
    round: str = ""  # this and the rest are of one round
    values: Any = None
    rtols: Any = None  # by output


class Trial:
    """The job under one schedule: what was asked for, and the result so far."""

    def __init__(self, script: Record, options: Any, schedule: str) -> None:
        self.script, self.analysis, self.options = script, script["ANALYSIS"], options
        tuned_at = script.get("TUNED_AT", {}).get(schedule, {})  # it fits one shape
        chosen = {name: [size] for name, size in tuned_at.items()}
        checksum = zlib.crc32("".join(script["KERNEL"].split()).encode())
        self.edited = self.analysis.get("checksum") not in (None, checksum)
        self.samples = list(plan_samples(script, chosen or dict(options.variables)))
        for name in filter(script.get, {"REFERENCE", "SCHEDULES"} - set(BEFORE_JOB)):
            raise UsageError(f"to use {name}, run: reprogen upgrade THIS_FILE")
        # What can run the kernel as written, and what the outputs are compared with.
        form = "numpy" if "NUMPY_KERNEL" in script and not self.edited else "tvm"
        self.no_reference = self.analysis.get("no_reference")  # why there is none
        self.own_form = None if self.no_reference else form
        self.reference = "supplied" if "REFERENCE" in script else self.own_form
        self.strict = (options.rtol, options.atol) != (None, None)  # the user's own
        self.on_cpu, self.dumps = False, 0
        self.scheduled = ""  # the module as TVMScript, once it has its schedule
        self.report: Any = None  # a function that gets the result at each step
        self.hooks: Record = {}  # sections that only some scripts carry add to it
        self.build: Record = {"schedule": schedule, "applied": None, "compiled": False}
        self.environment: Record = {"named_target": script["TARGET"]}
        self.result: Record = {"format": 1, "func_hash": script["FUNC_HASH"]}
        for key in ("model", "relax_func", "prim_func"):
            self.result[key] = script[f"{key.upper()}_NAME"]
        self.result.update(status="passed", error=None, environment=self.environment)
        self.result.update(builds=[self.build], measurements=[], extra_samples=[])
        self.result["warnings"] = [EDITED] * self.edited + [STRICT] * self.strict
        self.step(None, "starting")

    def step(self, stage: str | None, doing: str, running: Any = None) -> None:
        """Say what comes next, and which rule or pass does it: it may be fatal."""
        culprit = running and {"kind": running[0], "name": running[1]}
        self.result.update({"stage": stage, "while": doing, "running": culprit})
        if self.report:
            self.report(self.result)


def evaluate(formula: Any, sizes: dict[str, int]) -> Any:
    return eval(formula, dict(sizes)) if isinstance(formula, str) else formula


def format_sizes(sizes: dict[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def choose_sizes(samples: Any, chosen: Record, limits: list[str]) -> Any:
    for values in itertools.product(*chosen.values()):
        fixed = dict(zip(chosen, values, strict=True))
        for sizes in [sample | fixed for sample in samples or [{}]]:
            with contextlib.suppress(ZeroDivisionError):  # which breaks a limit too
                if all(evaluate(limit, sizes) for limit in limits):
                    yield sizes
                    break
        else:
            cause = f"{format_sizes(fixed)} is outside this kernel's limits {limits}"
            raise UsageError(f"{cause}: choose other values with --var")


def plan_samples(script: Record, chosen: Record) -> Iterator[Sample]:
    known, analysis = list(script["DYM_VAR_DICT"]), script["ANALYSIS"]
    timed, extra = script["SAMPLES"], analysis.get("extra_samples", [])
    if unknown := [name for name in chosen if name not in known]:
        raise UsageError(f"--var {unknown[0]}: the variables are {known}")
    if chosen:
        positive = [f"{n} > 0" for n in chosen if n not in analysis.get("zero_ok", ())]
        limits = [*script["BOUNDS"], *analysis.get("limits", []), *positive]
        timed, extra = list(choose_sizes(timed, chosen, limits)), []
    cases = zip(script["INPUT_ARGS"], analysis["cases"], strict=True)
    for case, (call, facts) in enumerate(cases):
        used = [{v: each[v] for v in facts["variables"]} for each in [*timed, *extra]]
        for number, sizes in (p for p in enumerate(used) if p[1] not in used[: p[0]]):
            args = []
            for name, pickled in zip(facts["fill"], call["args"], strict=True):
                shape, dtype, *scalar = pickle.loads(pickled)
                shape = shape if shape is None else [evaluate(n, sizes) for n in shape]
                value = evaluate(scalar[0], sizes) if scalar else None
                args.append(Argument(name, dtype, shape, value, facts["fill"][name][0]))
            costs = {key: evaluate(cost, sizes) for key, cost in facts["cost"].items()}
            where = f" at {format_sizes(sizes)}" if sizes else ""
            yield Sample(case, sizes, facts | costs, args, where, number < len(timed))


# ---- 5. Which samples can be checked within --cpu-budget, and what stands for the others
# Whatever the budget is: less would leave a path of an ordinary kernel unchecked.
SECONDS_FOR_A_PATH = 60


def runnable_samples(trial: Trial, device: Any) -> Any:
    """Adds a row to the result for each sample, and yields those that can run here."""
    trial.hooks.get("require device", require_device)(trial, device)
    cheap = [each for each in trial.samples if not is_over_budget(trial, each)]
    unchecked = add_substitutes(trial, cheap)
    for sample in [*trial.samples, *(s for s in cheap if s not in trial.samples)]:
        sample.rounds, row = rounds_for(trial, sample), add_row(trial, sample)
        if sample not in cheap:
            seconds = total_seconds(trial, sample)
            row["reason"] = f"about {seconds:.0f} s of CPU time is over --cpu-budget"
        sample.timed &= not trial.options.check_only
        if (
            sample in cheap
            and sample in trial.samples
            and is_over_budget(trial, sample)
        ):
            sample.timed &= not trial.on_cpu  # it is here only to check its path
        if invalid := sample.facts.get("no_inputs"):
            row["reason"] = f"not run, no valid inputs: {invalid}. {SUPPLY_HINT}"
        elif sample in cheap or not trial.on_cpu:
            yield sample, row
    rows = trial.result["measurements"]
    if not any(row["ran"] for row in rows):
        raise UntestableError(rows[0]["reason"] if rows else "SAMPLES is empty.")
    if sizes := "; ".join(format_sizes(each.sizes) for each in unchecked):
        cause = "No cheap size takes the same path through the kernel"
        raise UntestableError(f"Not checked: {sizes}. {cause}: raise --cpu-budget.")


def add_substitutes(trial: Trial, cheap: list[Sample]) -> list[Sample]:
    """Adds to `cheap` a size for each path that it lacks. Gives the samples that get none."""
    if trial.options.no_check or not trial.reference or "substitute" not in trial.hooks:
        return []
    trial.step(None, "looking for cheap sizes")
    unchecked, limit = [], max(trial.options.cpu_budget, SECONDS_FOR_A_PATH)
    costly = [s for s in trial.samples if s not in cheap and "no_inputs" not in s.facts]
    for sample in sorted(costly, key=lambda each: seconds_per_round(trial, each)):
        if (substitute := trial.hooks["substitute"](trial, sample, cheap)) in cheap:
            continue
        planned = (
            s for s in costly if (s.case, s.sizes) == (sample.case, substitute.sizes)
        )
        if seconds_per_round(trial, substitute) <= limit:
            cheap.append(next(planned, substitute))
        elif sample.timed:
            unchecked.append(sample)
    return unchecked


def seconds_per_round(trial: Trial, sample: Sample) -> float:
    """At fixed rates, so that all machines pick the same samples."""
    checking = sample.facts["work"] * 5e-10 if trial.edited else sample.facts["check"]
    speed = 5 if trial.options.target == "native" else 1
    return float(checking + (sample.facts["run"] / speed if trial.on_cpu else 0))


def total_seconds(trial: Trial, sample: Sample) -> float:
    more = 5 if trial.on_cpu or not sample.timed else 1
    return seconds_per_round(trial, sample) * int(trial.options.rounds + more)


def is_smallest(trial: Trial, sample: Sample) -> bool:
    peers = (
        seconds_per_round(trial, s) for s in trial.samples if s.case == sample.case
    )
    return seconds_per_round(trial, sample) <= min(peers)


def is_over_budget(trial: Trial, sample: Sample) -> bool:
    is_over = total_seconds(trial, sample) > trial.options.cpu_budget
    return is_over and not is_smallest(trial, sample)


def rounds_for(trial: Trial, sample: Sample) -> list[str]:
    options = trial.options
    usual = ["exact", *["random"] * options.rounds]
    is_quick = seconds_per_round(trial, sample) <= options.cpu_budget / 400
    if not is_quick and not is_smallest(trial, sample):
        return usual
    left_out = [*USUAL, "" if options.special_values else "special"]
    left_out += [] if trial.on_cpu else sample.facts.get("cpu_only", [])
    further = [kind for kind in sample.facts["rounds"] if kind not in left_out]
    if trial.edited or trial.strict:  # the others rest on ANALYSIS being right
        further = [kind for kind in further if kind == "special"]
    return usual + further * int(sample.facts.get("repeats", 1))


def add_row(trial: Trial, sample: Sample) -> Record:
    row: Record = {"schedule": trial.build["schedule"], "case": sample.case}
    row["shapes"] = [a.value if a.shape is None else a.shape for a in sample.args]
    row["weight"] = trial.script["INPUT_ARGS"][sample.case]["calls"] or 1
    row.update(variables=sample.sizes, times=[], check="not checked", ran=False)
    row.update(reference=None, reason="--no-check" if trial.options.no_check else None)
    listed = sample.timed or trial.options.check_only
    trial.result["measurements" if listed else "extra_samples"].append(row)
    return row


# ---- 6. The machine: TVM, a CUDA compiler, a device, and when they are to blame
TVM_PACKAGES = ["apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post1", "numpy"]
CUDA_PACKAGES = ["cuda-bindings==13.*", "cuda-toolkit[cccl,crt,cudart,nvrtc]==13.*"]
PIP = f"Run this file with `uv run`, or first run:\n  {sys.executable} -m pip install"
GET_CUDA = f"{PIP} {shlex.join(CUDA_PACKAGES)}"
WITHOUT_A_GPU = "Add --target native, or check with: reprogen emulate -- python FILE"
EMULATE = "With no GPU, check it with: reprogen emulate -- python THIS_FILE"
PEAKS = {  # MiB of L2, GB/s, TFLOP/s in float32, and of float16 summed in 32 or 16 bits
    "Tesla T4": (4, 320, 8.1, 65, 65),
    "NVIDIA L4": (48, 300, 30.3, 121, 121),
    "NVIDIA GeForce RTX 3070": (4, 448, 20.3, 40.6, 81.3),
    "NVIDIA GeForce RTX 3090": (6, 936, 35.6, 71, 142),
    "NVIDIA GeForce RTX 4090": (72, 1008, 82.6, 165, 330),
    "NVIDIA A100-SXM4-40GB": (40, 1555, 19.5, 312, 312),
    "NVIDIA A100-SXM4-80GB": (40, 2039, 19.5, 312, 312),
    "NVIDIA H100 80GB HBM3": (50, 3350, 67, 989, 989),
    "NVIDIA H200": (50, 4800, 67, 989, 989),
}
TRIVIAL_KERNEL = """@T.prim_func(s_tir=True)
def trivial(one: T.Buffer((), "float16")):
    with T.sblock("one"):
        v = T.axis.spatial(1, 0)
        one[()] = T.float16(1)"""


def load_tvm(scratch: str, about: Record, recorded: Record) -> None:
    """Import TVM, with pip's CUDA if it is there: TVM doesn't find that by itself."""
    global np, tvm  # only now, so that one that is missing, or crashes, is a result too
    roots = [Path(entry, "nvidia/cu13").absolute() for entry in sys.path]
    if root := next((r for r in roots if (r / "include/cccl").exists()), None):
        for library in ("libcudart.so.13", f"{root}/lib/libcudart.so.13"):
            with contextlib.suppress(OSError):  # require_device() tells if none loads
                ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
                break
    if root and not os.path.isdir(os.environ.get("CUDA_PATH", "-") + "/targets"):
        with contextlib.suppress(OSError):  # choose_compiler() tells if this failed
            Path(scratch, "targets").mkdir()
            Path(scratch, f"targets/{platform.machine()}-linux").symlink_to(root)
            os.environ["CUDA_PATH"] = scratch
    for name in ("importlib._bootstrap", "importlib._bootstrap_external"):
        inspect.modulesbyfile[f"<frozen {name}>"] = name  # spares TVM a slow search
    try:
        import numpy as np
        import tvm.s_tir.dlight
        import tvm_ffi
    except Exception as error:
        fix = f"{GET_CUDA} {shlex.join(recorded.get('packages', TVM_PACKAGES))}"
        raise UntestableError(f"TVM 0.25 or later can't be imported ({error}). {fix}")
    commit = getattr(sys.modules.get("tvm._version"), "commit_id", None)
    about.update(tvm=tvm.__version__, tvm_commit=commit, tvm_ffi=tvm_ffi.__version__)
    about["python"] = platform.python_version()
    about["platform"] = f"{platform.system()} {platform.machine()}"


def respelled(kernel: str) -> tuple[str, Any]:
    """The kernel and its names, for a TVM after 0.27 too: blocks are in s_tir there."""
    if not hasattr(tvm.script, "s_tir"):
        return kernel, None
    homes = {"Ts": tvm.script.s_tir, "T": tvm.script.tirx, "I": tvm.script.ir}
    aliases = ["Ts", "T"] if "s_tir=True" in kernel else ["T"]
    for name in set(re.findall(r"\bT\.(\w+)", kernel)):
        later = name.replace("prim_func", "function").replace("Buffer", "Tensor")
        options = itertools.product(aliases, [name, later.replace("buffer", "tensor")])
        if found := [f"{a}.{new}" for a, new in options if hasattr(homes[a], new)]:
            kernel = re.sub(rf"\bT\.{name}\b", found[0], kernel)
    return re.sub(r"(@Ts\..*)s_tir=True(, )?", r"\1", kernel), homes


def make_target(name: str, **settings: Any) -> Any:
    native = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    try:
        return tvm.target.Target(native | settings if name == "native" else name)
    except Exception:
        raise UsageError(f"unknown target {name!r}: give native, a TVM tag or JSON")


def choose_target(named: str, given: str | None, gpu: Any, arch: str) -> str:
    """What to build for: the target as given, else the card here, else as named."""
    target = make_target(name := given or named)
    if target.kind.name != "cuda" or given not in (None, "cuda"):
        return name
    if gpu is None:  # for plain "cuda", TVM would assume sm_50, which CUDA 13 rejects
        usable = named != "cuda" and make_target(named).kind.name == "cuda"
        return named if usable else "nvidia/geforce-rtx-3070"
    if name != "cuda" and target.attrs["arch"].rstrip("af") == arch.rstrip("af"):
        return name
    limits = ("max_threads_per_block", "max_shared_memory_per_block")
    card = {limit: getattr(gpu, limit) for limit in limits}
    return json.dumps({"kind": "cuda", "arch": arch} | card)


def find_device(trial: Trial, local: bool = True) -> tuple[Any, Any]:
    has_gpu = local and tvm.runtime.enabled("cuda") and tvm.cuda(0).exist
    gpu, about = tvm.cuda(0) if has_gpu else None, trial.environment
    arch = make_target("cuda").attrs["arch"] if has_gpu else ""  # sm_90a, say
    name = choose_target(trial.script["TARGET"], trial.options.target, gpu, arch)
    target, driver = make_target(name), ctypes.c_int(0)
    if (kind := str(target.kind.name)) not in ("cuda", "llvm"):
        raise UntestableError(f"Scripts run on cuda and llvm targets, not on {kind}.")
    about.update(target=name, target_kind=kind, arch=target.attrs.get("arch"))
    if kind == "llvm":
        about["device"], trial.on_cpu = f"CPU ({make_target('native').mcpu})", True
        return target, tvm.cpu()
    if platform.system() == "Windows":
        raise UntestableError("On Windows, use WSL2 for CUDA, or add --target llvm.")
    with contextlib.suppress(OSError, AttributeError):  # there is no driver
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
        about["driver_error"] = ctypes.CDLL("libcuda.so.1").cuInit(0) or None
    about.update(device=gpu and str(gpu.device_name), driver=driver.value or None)
    is_old_card = int(about["arch"][3:].rstrip("af")) < 75
    choose_compiler(about, newest=12 if is_old_card else driver.value // 1000 or 99)
    if is_old_card and float(about.get("compiler_version") or 0) >= 13:
        raise UntestableError(f"{about['arch']} is too old for CUDA 13: use CUDA 12.")
    return target, gpu


def choose_compiler(about: Record, newest: int) -> None:
    """NVRTC if it is whole, else nvcc, unless TVM_CUDA_COMPILE_MODE has chosen."""
    versions, about["compiler"] = {}, None
    try:
        from cuda.bindings import nvrtc

        os.listdir(f"{tvm.support.nvcc.find_cuda_path()}/targets")  # for its headers
        versions["nvrtc"] = "{1}.{2}".format(*nvrtc.nvrtcVersion())
    except Exception as error:
        about["nvrtc_error"] = f"{type(error).__name__}: {error}"
    if release := re.search(r"release (\d+\.\d+)", os.popen("nvcc -V 2>&1").read()):
        versions["nvcc"] = release[1]
    if modes := sorted(versions, key=lambda mode: float(versions[mode]) >= newest + 1):
        mode = os.environ.setdefault("TVM_CUDA_COMPILE_MODE", modes[0])
        about.update(compiler=mode, compiler_version=versions.get(mode, ""))


def require_device(trial: Trial, device: Any) -> None:
    trial.step(None, "looking for a device")
    about = trial.environment
    needed = 13 if device is None else int(float(about.get("compiler_version") or 0))
    if (driver := (about.get("driver") or 0) // 1000) and driver < needed:
        fix = "Install driver 580, cuda-compat (data-centre cards), or all of CUDA 12."
        raise UntestableError(f"The driver is too old for CUDA {needed}. {fix}")
    if (code := about.get("driver_error")) not in (None, 100):  # 100 is: no device
        why = ": it doesn't match its kernel module, so reboot" if code == 803 else ""
        raise UntestableError(f"The driver fails with CUDA error {code}{why}.")
    if device is None and driver and not tvm.runtime.enabled("cuda"):
        raise UntestableError(f"TVM could not load the CUDA runtime. {GET_CUDA}")
    if device is None:
        raise UntestableError(f"No CUDA GPU was found. {WITHOUT_A_GPU}")


def is_bound_to_threads(tvmscript: str) -> bool:
    """For a module after its schedule, of which the analysis knows nothing."""
    tags = r'(?<!block\()"(blockIdx|threadIdx)\.[xyz]"|"tirx\.device_entry"|T\.device_entry\('
    return bool(re.search(tags, tvmscript))


def require_threads(trial: Trial, target: Any) -> None:
    """A CPU has none. Only if a captured program built it for one is that a fault."""
    if target.kind.name == "llvm" and is_bound_to_threads(trial.scheduled):
        named = trial.script["TARGET"]
        is_for_a_cpu = named != "cuda" and make_target(named).kind.name == "llvm"
        if not (is_for_a_cpu and "RECORDED_TVM" in trial.script):
            raise UntestableError(f"This kernel is bound to GPU threads. {EMULATE}")


def excuse(trial: Trial, error: Exception) -> str:
    """Why a sample can't run here. An error of the kernel's is raised again."""
    refused = isinstance(error, TypeError | ValueError)  # as TVM refuses an argument
    if trial.edited and refused and trial.result["stage"] == "run":
        raise UsageError(f"{EDITED}. With the old INPUT_ARGS, TVM says: {error}")
    if re.search("NO_BINARY_FOR_GPU|no kernel image", str(error)):
        raise UntestableError("The code doesn't load on this card. Leave out --target.")
    if re.search("busy or unavailable|DEVICE_UNAVAILABLE", str(error)):
        raise UntestableError("The card is busy: another process has it to itself.")
    if re.search("(?s)Cannot find function.*global registry", str(error)):
        raise UntestableError(f"The kernel calls a library that isn't here: {error}")
    is_full = (
        isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOMEM
    )
    if is_full or re.search("(?i)out.of.memory", str(error)):
        return "not run to the end: too large for this machine's memory"
    raise error


def spread(times: list[float]) -> float:
    low, median, high = np.percentile(times, [25, 50, 75]).tolist()
    return float((high - low) / median) if median else 0.0


def add_statistics(trial: Trial, sample: Sample, row: Record) -> None:
    cache, memory, *peaks = PEAKS.get(trial.environment["device"], [0] * 5)
    is_half = any("float16" in arg.dtype for arg in sample.args)
    of_halves = {False: peaks[1], True: peaks[2], None: 0}  # by whether it sums in them
    compute = of_halves[sample.facts.get("sums_in_half")] if is_half else peaks[0]
    row.update(median=(median := float(np.median(row["times"]))), ran=True)
    row.update(spread=spread(row["times"]), deviation=float(np.std(row["times"])))
    for amount, rate in (("bytes", "gb_per_s"), ("flops", "gflop_per_s")):
        row[amount] = sample.facts[amount]
        row[rate] = row[amount] / median / 1e9 if row[amount] and median else None
    memory = memory if trial.options.cold or row["bytes"] > cache * 2**20 else 0
    row.update(peak_gb_per_s=memory or None, peak_gflop_per_s=compute * 1e3 or None)


# ---- 7. Watching over the job, so that the kernel is blamed only for what it did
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


# ---- 8. The child process, in which a crash or a hang is an ending like any other
LONGEST_WAIT = 1e6  # seconds: a pipe can't be polled for much longer
SLOW_STEP = 2  # seconds, after which a person wants to know what is going on


@dataclasses.dataclass
class ChildEnd:
    ending: str  # finished, exception, signal, exit or hang
    value: Any  # what the function returned, or else what it last reported
    error: str | None = None
    frames: list[str] | None = None  # of an exception, each as file:function
    signal: str | None = None


def isolated(
    function: Any, timeout: float = LONGEST_WAIT, on_delay: Any = None
) -> ChildEnd:
    """Calls function(report) in a child. Each report(value) starts the timeout anew.

    on_delay(value) is called when a step is slow. If it returns true, that step is no hang.
    """
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else None)
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=child_main, args=(function, writer))
    child.start()
    writer.close()
    latest, timeout = None, min(timeout, LONGEST_WAIT)
    try:
        while True:
            if not reader.poll(min(timeout, SLOW_STEP)):
                may_wait = on_delay and on_delay(latest)
                if not reader.poll(None if may_wait else max(timeout - SLOW_STEP, 0)):
                    return ChildEnd(
                        "hang", latest, f"hang: no progress for {timeout:g} s"
                    )
            kind, value = reader.recv()
            if kind == "finished":
                return ChildEnd(kind, value)
            if kind == "exception":
                return ChildEnd(kind, latest, *value)
            latest = value
    except (EOFError, BrokenPipeError):  # the second is Windows's
        child.join()
        name = signal.Signals(-child.exitcode).name if child.exitcode < 0 else None
        error = f"the process died with {name or f'code {child.exitcode}'}"
        return ChildEnd("signal" if name else "exit", latest, error, signal=name)
    finally:
        child.kill()
        child.join()


def child_main(function: Any, pipe: Any) -> None:
    with contextlib.suppress(OSError, AttributeError, TypeError):  # only Linux can
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # die with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    try:
        message = "finished", function(lambda value: pipe.send(("report", value)))
    except Exception as error:
        message = "exception", describe_error(error)
    with contextlib.suppress(OSError, ValueError):  # nobody is reading
        sys.stdout.flush()
    pipe.send(message)
    os._exit(0)  # after a device fault, CUDA's clean-up can hang


def describe_error(error: BaseException) -> tuple[str, list[str]]:
    """Its text without a compiler's warnings, and its last frames as file:function."""
    text = re.sub(r"(?s)\n(\S+\(\d+\): warning|Remark: ).*?\n(?=\n)", "", str(error))
    text = re.sub(r"\n\n+", "\n", f"{type(error).__name__}: {text}").strip(": \n\0")
    frames = traceback.extract_tb(error.__traceback__)[-30:]
    return text, [f"{Path(frame.filename).name}:{frame.name}" for frame in frames]


def has_phrases(phrases: list[str], error: str, frames: list[str] | None) -> bool:
    """Whether it is the failure that was recorded. A frame stands in for a missing message."""
    text = " ".join([*error.split(), *(frames or [])[-1:]])
    return all(phrase in text for phrase in phrases)


# ---- 9. The command line
def main(script: Record) -> int:
    options = parse_options()
    if not options.in_process:  # so that it cleans up
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(sys.stdout, "reconfigure"):  # so that a print outlives a crash
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    if (json_file := options.json) == "-":  # all else then goes to standard error
        json_file = os.dup(1)
        os.dup2(2, 1)
    if "--max-slowdown" in str(sys.argv) and not options.baseline:
        say("warning: --max-slowdown does nothing without --baseline", sys.stderr)
    try:
        if options.json not in (None, "-"):
            require_room_for_result(Path(options.json), options.baseline)
        runner = run_against_baseline if options.baseline else run_schedules
        if (result := runner(script, options))["ending"] == "usage":
            raise UsageError(result["error"])
        mode = "a" if str(json_file).startswith(OPEN_STREAMS) else "w"
        with open(json_file or os.devnull, mode) as file:
            say(json.dumps(with_text_changed(result, anonymous), indent=1), file)
        for build in result["builds"] if options.show_cuda else ():
            say(build.get("cuda_source", "// no CUDA source was generated"))
        say(bug_report(script, result) if options.report else summarise(result))
    except (UsageError, OSError) as error:
        say(f"error: {error}", sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # a fault of this script must not pass for the kernel's
        traceback.print_exc()
        return 125
    return {"passed": 0, "failed": 1, "skipped": 125}[result["status"]]


def parse_options() -> Any:
    parser = argparse.ArgumentParser(description="Build, check and time a TVM kernel.")
    add, number = parser.add_argument, at_least(0)
    add("--target", help="a tag, native, llvm or JSON; default: the card, else TARGET")
    repeated: Record = {"action": "append", "default": [], "help": "one or several"}
    add("--var", dest="variables", type=variable_values, metavar="n=1,32", **repeated)
    add("--schedule", dest="schedules", metavar="NAME,NAME", **repeated)
    add("--build-only", action="store_true", help="compile and stop")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--no-check", action="store_true", help="only time it")
    only("--check-only", action="store_true", help="only check it")
    add("--special-values", action="store_true", help="try NaN, infinity and x / 0")
    add("--seed", type=at_least(0, int), default=0, help="of the inputs")
    add("--rounds", type=at_least(1, int), default=1, help="sets of random inputs")
    add("--rtol", type=number, help="replace the relative tolerance")
    add("--atol", type=number, help="replace the absolute tolerance")
    add("--cold", action="store_true", help="flush the cache before each timed run")
    add("--max-time", type=number, default=1, help="seconds to time each sample")
    add("--cpu-budget", type=number, default=20, help="CPU seconds for each sample")
    add("--timeout", type=at_least(0.1), default=300, help="seconds until it has hung")
    add("--in-process", action="store_true", help="no child process: for pdb and gdb")
    add("--dump-ir", metavar="DIR", help="write the module after each pass")
    add("--show-cuda", action="store_true", help="print the CUDA source")
    add("--json", metavar="FILE", help="write the result; - is standard output")
    add("--report", action="store_true", help="print a bug report in Markdown")
    add("--baseline", metavar="RESULT.json", help="fail if slower than this")
    add("--max-slowdown", type=percentage, default=0.1, metavar="10%")
    return parser.parse_args()


def at_least(least: float, kind: Any = float) -> Any:
    def number(text: str) -> Any:
        if not least <= kind(text) < 2**63:
            raise argparse.ArgumentTypeError(f"{text}: give a number from {least:g} up")
        return kind(text)

    return number


def percentage(text: str) -> Any:
    if 0 < (value := at_least(0)(text.removesuffix("%"))) < 1 and "%" not in text:
        raise argparse.ArgumentTypeError(f"{text}: give a percentage, such as 10%")
    return value / 100


def variable_values(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.partition("=")
    return name.strip(), [at_least(0, int)(size) for size in sizes.split(",")]


def run_schedules(script: Record, options: Any, job: Any = run_job) -> Record:
    """One result for all schedules: failed if one is, else passed, else skipped."""
    script = {k: v for k, v in script.items() if k.isupper() or k == "__file__"}
    try:
        names = ",".join(options.schedules or [script["SCHEDULE"]]).split(",")
        known = ["dlight", *DLIGHT, *OTHER_SCHEDULES, *script.get("SCHEDULES", {})]
        for name in (name for name in names if name not in known):
            raise UsageError(f"no schedule {name!r}: choose from {', '.join(known)}")
        trials = [Trial(script, options, name) for name in dict.fromkeys(names)]
    except (LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise UsageError(f"the constants disagree ({error!r}): run reprogen upgrade")
    results = [supervise(job, trial) for trial in trials]
    worst = min(results, key=lambda r: (r["ending"] != "usage", r["status"]))
    for key in ("builds", "measurements", "extra_samples", "warnings"):
        worst[key] = [item for result in results for item in result[key]]
    for function in AFTER_RUN:
        function(script, worst)
    return worst


def run_against_baseline(script: Record, options: Any) -> Record:
    """Noise only ever adds time, so a slowdown has to show in three runs of three."""
    path, names = options.baseline, ("relax_func", "prim_func")
    try:
        stored = json.loads(Path(path).read_bytes())
        every = {tuple(map(r.get, names)): r for r in stored.get("results", [stored])}
        old = medians(every[script["RELAX_FUNC_NAME"], script["PRIM_FUNC_NAME"]])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(f"{path} has no result of this kernel: write one with --json")
    best: dict[str, float] = {}
    path = Path(path).name  # from here on it may end up in a report
    for _ in range(3):
        if (result := run_schedules(script, options))["status"] != "passed":
            return result
        for key, median in medians(result).items():
            if old.get(key):
                best[key] = min(median / old[key] - 1, best.get(key, float("inf")))
        if not best:
            error = f"{path} has no time for these samples on this device."
            return result | {"status": "skipped", "error": error}
        result["slowdown"], where = max((value, key) for key, value in best.items())
        if result["slowdown"] <= options.max_slowdown:
            return result
    error = f"{result['slowdown']:.0%} slower than {path} for {where}"
    return result | {"status": "failed", "stage": "run", "error": error}


def medians(result: Record) -> dict[str, float]:
    label = "{schedule} {variables} {shapes} on {device}"
    rows = [row | result["environment"] for row in result["measurements"]]
    return {label.format(**row): row["median"] for row in rows if row["times"]}


# ---- 10. The files that --json and --dump-ir write, which never replace somebody else's
# Those of a script, and of reprogen's commands, differ in their second key.
JSON_REPORT = rb'\{\s*"format": \d+,\s*"(func_hash|model|summary|pairs|total|threshold|compared)":'
OPEN_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
NOT_OURS = "isn't reprogen's to replace. Choose another name, or remove the file."
DUMP_MARK = b"# While this checksum fits, --dump-ir may replace this file: "


def require_room_for_result(path: Path, baseline: str | None) -> None:
    if baseline and path.resolve() == Path(baseline).resolve():
        raise UsageError(f"--json: {path} is the baseline. Choose another name.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"--json: {path} can't be written. Choose another place.")
    if path.is_file() and not str(path).startswith(OPEN_STREAMS):
        with path.open("rb") as file:
            if (head := file.read(1024)) and not re.match(JSON_REPORT, head):
                raise UsageError(f"--json: {path} {NOT_OURS}")


def dump_ir(trial: Trial, mod: Any, after: str) -> None:
    if not (folder := trial.options.dump_ir):
        return
    name, after = (re.sub(r"[^\w.-]", "_", t) for t in (trial.build["schedule"], after))
    trial.dumps += 1
    text = f"{mod.script(show_meta=True)}\n".encode()
    try:
        os.makedirs(folder, exist_ok=True)
        if trial.dumps == 1:  # an earlier run's last files would pass for this run's
            earlier = Path(folder).glob(f"{name}-[0-9][0-9][0-9]-*.py")
            for stale in filter(is_unedited_dump, earlier):
                stale.unlink()
        path = Path(folder, f"{name}-{trial.dumps:03}-{after}.py")
        with path.open("xb") as file:
            file.write(text + DUMP_MARK + b"%d\n" % zlib.crc32(text))
    except FileExistsError as error:
        raise UsageError(f"--dump-ir: {error.filename} {NOT_OURS}")
    except OSError as error:
        raise UsageError(f"--dump-ir: {error}. Choose another folder.")


def is_unedited_dump(path: Path) -> bool:
    text, found, checksum = path.read_bytes().rpartition(DUMP_MARK)
    return bool(found) and checksum.strip() == b"%d" % zlib.crc32(text)


# ---- 11. The result as text, and as a bug report
def summarise(result: Record) -> str:
    about, builds = result["environment"], result["builds"]
    names = filter(None, [result["model"], result["relax_func"], result["prim_func"]])
    lines = [f"kernel    {' / '.join(names)} ({result['func_hash']})"]
    if target := about.get("target"):
        if target != about["named_target"]:
            target += f", in place of {about['named_target']}"
        tools = about.get("compiler") and f", {about['compiler']} for {about['arch']}"
        caveat = ": not GPU times" if about["target_kind"] == "llvm" else ""
        lines.append(f"target    {target} (TVM {about['tvm']}{tools or ''})")
        lines.append(f"device    {about.get('device') or 'none'}{caveat}")
    for build in builds:
        lines.append(f"schedule  {build['schedule']} -> {build['applied'] or '-'}")
        if "tensor_cores" in build:
            lines[-1] += f", with{'' if build['tensor_cores'] else 'out'} tensor cores"
        if len(builds) > 1 and build["error"]:
            lines[-1] += f"; {build['status']}: {build['error']}"
    lines += [f"warning   {text}" for text in dict.fromkeys(result["warnings"])]
    if "expected" in result:
        lines.append("expected  {outcome}; {recorded}".format(**result["expected"]))
    if extra := [r["variables"] for r in result["extra_samples"] if r["reference"]]:
        lines.append(f"also      checked at {'; '.join(map(format_sizes, extra))}")
    lines += ["", *measurement_table(result)] if result["measurements"] else []
    return "\n".join([*lines, "", conclusion(result)])


def measurement_table(result: Record) -> list[str]:
    rows, many = result["measurements"], len(result["builds"]) > 1
    columns = ["variables", "shapes", "median", "spread", "GB/s", "GFLOP/s", "weight"]
    columns += ["weight x time", "check", *(["schedule", "speed-up"] if many else [])]
    table, notes, first = [columns], dict[str, int](), dict[str, float]()
    for row in rows:
        cells = row | {"variables": format_sizes(row["variables"])}
        cells["shapes"] = " ".join(str(s).replace(", ", "x") for s in row["shapes"])
        if row["reason"]:
            cells["check"] += f" [{notes.setdefault(row['reason'], len(notes) + 1)}]"
        if median := row.get("median"):
            cells.update(median=format_time(median), spread=f"{row['spread']:.1%}")
            cells["weight x time"] = format_time(median * row["weight"])
            base = first.setdefault(f"{row['case']} {row['variables']}", median)
            cells["speed-up"] = f"{base / median:.2f}x"
            for column, key in (("GB/s", "gb_per_s"), ("GFLOP/s", "gflop_per_s")):
                cells[column] = row[key] and f"{row[key]:.2f}"
                if row[key] and row[f"peak_{key}"]:
                    cells[column] += f" ({row[key] / row[f'peak_{key}']:.0%} of peak)"
        table.append([str(cells.get(column) or "-") for column in columns])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return lines + [f"[{number}] {text}" for text, number in notes.items()]


def format_time(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.4g} us"


def conclusion(result: Record) -> str:
    rows, error, builds = result["measurements"], result["error"], result["builds"]
    if result["status"] == "failed":
        doing = f", {result['while']}" if "while" in result else ""
        return f"FAILED at stage {result['stage']}{doing}: {error}"
    if result["status"] == "skipped" and any(row["ran"] for row in rows):
        return f"SKIPPED in part. {error}"
    if result["status"] == "skipped" and any(build["compiled"] for build in builds):
        return f"SKIPPED (compiled, but not run, checked or timed). {error}"
    if result["status"] == "skipped":
        return f"SKIPPED (not compiled or run). {error}"
    ran = f"{sum(row['ran'] for row in rows)} of {len(rows)} samples ran"
    if matched := [row["reference"] for row in rows if row["check"] == "matched"]:
        names = {"numpy": "NumPy", "tvm": "TVM's own CPU build", "supplied": "supplied"}
        source, about = names[matched[0]], result["environment"]
        is_plain = not any("trace" in build for build in builds)
        if matched[0] == "tvm" and is_plain and about["target_kind"] == "llvm":
            source += ", so the build was compared with nothing but itself"
        passed = f"PASSED: {ran}, {len(matched)} matched the reference ({source})"
        return "; ".join([passed, *what_was_left_out(rows)])
    return f"RAN, NOT CHECKED: {ran}" if rows else "COMPILED: not run, checked or timed"


def what_was_left_out(rows: list[Record]) -> Any:
    unchecked = (row["variables"] for row in rows if row["check"] == "not checked")
    if sizes := [format_sizes(each) or "one case" for each in unchecked]:
        yield f"not checked: {', '.join(dict.fromkeys(sizes))}"
    blocks, run = (
        sum(row.get(key, 0) for row in rows) for key in ("blocks", "blocks_run")
    )
    if run < blocks:
        yield f"only {run} of {blocks} blocks ran"


def bug_report(script: Record, result: Record) -> str:
    command = shlex.join(["python", Path(script["__file__"]).name, *flags_to_repeat()])
    about = [f"- {key}: {value}" for key, value in result["environment"].items()]
    parts = ["### Expected behavior", "The kernel builds, runs and gives right values."]
    parts += ["### Actual behavior", fenced(anonymous(summarise(result)))]
    parts += ["### Environment", anonymous("\n".join(about))]
    parts += ["### Steps to reproduce", "Run the attached script, with TVM and NumPy."]
    if beside := script.get("INPUTS", {}).get("file"):
        how = (
            "private, and not attached"
            if "sha256" not in script["INPUTS"]
            else "attached"
        )
        parts += [f"It needs {beside} beside it. That file is {how}."]
    parts += [fenced(command, "sh"), fenced(script["KERNEL"], "python")]
    return "\n\n".join([*parts, "### Triage", "- needs-triage"])


def flags_to_repeat() -> list[str]:
    """As they were typed, without those that only write files, and without folders."""
    outputs = argparse.ArgumentParser(add_help=False)
    for flag in ("--json", "--dump-ir", "--baseline"):
        outputs.add_argument(flag)
    outputs.add_argument("--report", action="store_true")
    files, others = outputs.parse_known_args()
    baseline = ["--baseline", Path(files.baseline).name] if files.baseline else []
    return [*map(anonymous, others), *baseline]


def fenced(text: str, language: str = "") -> str:
    if len(text) > 28000:  # two must fit the 65,536 characters of a GitHub comment
        text = f"{text[:14000]}\n[... cut ...]\n{text[-14000:]}"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def say(text: str, stream: Any = None, end: str = "\n") -> None:
    """A closed pipe costs the text, and not the verdict or the result file."""
    try:
        print(text, end=end, file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (stream or sys.stdout).fileno())
        if not isinstance(error, BrokenPipeError):
            raise


# ---- 12. What must stay out of a report: folders, names, and the numbers of private values
# A folder's name may have spaces in it, but it doesn't go on after a file's name.
FOLDER = r"""(?! )(?:(?!\.(?:py|c[cu]|so|json) )[^\n/\\"':]|\b'\b)+(?<! )[/\\]+"""
ABSOLUTE = rf"(?<![\w/.>)\]])(?:[A-Z]:|~)?[/\\]+(?:{FOLDER})+"
IN_QUOTES = rf"""(?<=['"])(?<!\w')(?:{FOLDER})+"""
BEFORE_A_FILE = rf"""(?:{IN_QUOTES}|[^\s='"]+/)(?<!\.\.\./)(?=\w[\w -]*\.[A-Za-z])"""
# One slash alone may be a target's tag or a unit.
RELATIVE = r"(?<![\w/.:-])(?:\.\.?/(?:[\w.-]+/)*|(?:[\w.-]+/){2,})(?=\w)"
LAST_PART = r"""([^\s/\\"':,]*)((?: [\w-]+)*)"""
ONE_ELEMENT = r"; (worst )?at \[[\d, ]*\]:? (got|expected) \S+, \w+ [\w.+-]*\w"
FLOATS = r"\[[-+e\d,\s]*\d\.[-+e\d.,\s]*\]"  # as an error may print a tensor
FREE_TEXT = {"error", "log", "warnings", "reason", "recorded", "nvrtc_error"}


def anonymous(text: str) -> str:
    """Without folders, the user's name or the machine's."""
    text = re.sub(rf"({ABSOLUTE}){LAST_PART}", last_part, text)
    text = re.sub(BEFORE_A_FILE, ".../", text)
    text = re.sub(rf"({RELATIVE}){LAST_PART}", last_part, text)
    names = {platform.node(): "<host>"}
    with contextlib.suppress(KeyError, OSError, ImportError):  # a user with no name
        names[getpass.getuser()] = "<user>"
    for name in names.keys() - {"", "root"}:  # root is nobody, and a block of TVM's
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", names[name], text)
    return text


def last_part(path: re.Match[str]) -> str:
    """It stays, unless it is a folder too. Only the disk knows where that name ends."""
    folders, rest = path[1], path[2] + path[3]
    for end in reversed([word.end() for word in re.finditer(r"\S*[^\s.)]", rest)]):
        if os.path.isdir(os.path.expanduser(folders + rest[:end])):
            return f".../{rest[end:]}"
    return f".../{rest}"


def without_values(text: str) -> str:
    """A comparison quotes its worst element, which is part of somebody's data."""
    return re.sub(FLOATS, "[...]", re.sub(ONE_ELEMENT, "", text))


def with_text_changed(value: Any, change: Any, key: str = "") -> Any:
    """A copy of a result, in which every message has been through `change`."""
    if isinstance(value, dict):
        return {k: with_text_changed(each, change, k) for k, each in value.items()}
    if isinstance(value, list | tuple):
        return [with_text_changed(each, change, key) for each in value]
    return change(value) if isinstance(value, str) and key in FREE_TEXT else value


# ---- 13. Cheap sizes that take the same path through the kernel as those that cost too much
LARGEST_SUBSTITUTE = 1025  # of one variable: a search beyond that would itself be slow


class IndexArithmetic:
    """It stands for T when an expression of sizes and indices is worked out."""

    int32 = int64 = int
    float16 = float32 = float64 = float
    min, max, shift_left, shift_right = min, max, operator.lshift, operator.rshift
    bitwise_and, truncdiv, truncmod = operator.and_, operator.floordiv, operator.mod
    Cast = staticmethod(lambda dtype, value: value)
    Select = if_then_else = staticmethod(lambda test, yes, no: yes if test else no)


def substitute_for(trial: Trial, costly: Sample, cheap: list[Sample]) -> Sample:
    """One of `cheap` that takes its path, else a new one that is as small as can be."""
    functions = (
        n
        for n in ast.walk(ast.parse(trial.scheduled))
        if isinstance(n, ast.FunctionDef)
    )
    if not (main := next((each for each in functions if each.name == "main"), None)):
        return costly
    path = path_through(main, costly)
    for sample in cheap:
        if sample.case == costly.case and path_through(main, sample) == path:
            return sample
    best = costly
    for name, size in costly.sizes.items():
        for smaller in range(1, min(size, LARGEST_SUBSTITUTE)):
            other = sample_at(trial, costly.case, best.sizes | {name: smaller})
            if other and path_through(main, other) == path:
                best = other
                break
    return best


def sample_at(trial: Trial, case: int, sizes: dict[str, int]) -> Sample | None:
    with contextlib.suppress(UsageError):  # these sizes are outside the kernel's limits

        for sample in plan_samples(trial.script, {n: [v] for n, v in sizes.items()}):
            if sample.case == case:
                sample.timed = False
                return sample
    return None


def path_through(main: ast.FunctionDef, sample: Sample) -> list[Any]:
    """Which loops repeat, which indices wrap, and how each test of a size or an index comes out.

    It follows the last iteration of every loop: there a tile is whole or has a remainder.
    """
    known: Record = {}
    for param, arg in zip(main.args.args, sample.args, strict=True):
        if arg.shape is None:
            known[param.arg] = arg.value
        for dim, size in zip(shape_of(param, main), arg.shape or (), strict=False):
            known[ast.unparse(dim).strip("'")] = size  # TVM 0.26 prints "n" for n
    return [step for statement in main.body for step in follow(statement, known)]


def shape_of(param: Any, main: Any) -> list[ast.expr]:
    """From T.match_buffer(NAME, SHAPE), or else from NAME: T.Buffer(SHAPE)."""
    for call in (getattr(statement, "value", None) for statement in main.body):
        if (
            call
            and called(call) == "match_buffer"
            and ast.unparse(call.args[0]) == param.arg
        ):
            return list(getattr(call.args[1], "elts", []))
    shapes = getattr(param.annotation, "args", [])[:1]
    return [dim for shape in shapes for dim in getattr(shape, "elts", [])]


def called(node: Any) -> str:
    """The last part of the function's name, if it is a call."""
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def follow(node: Any, known: Record) -> Any:
    """Yields the steps of the path, and notes in `known` what each name holds."""
    if isinstance(node, ast.For):
        yield from follow_loop(node.target, node.iter, known)
    elif isinstance(node, ast.Assign) and called(node.value) == "launch_thread":
        yield from follow_loop(node.targets[0], node.value, known)
    elif isinstance(node, ast.Assign):
        note(node.targets[0], values_given_by(node.value, known), known)
    elif isinstance(node, ast.AnnAssign) and node.value:
        note(node.target, [value_of(node.value, known)], known)
    elif isinstance(node, ast.Compare):
        yield outcome_of(node, known)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod):
        number, divisor = value_of(node.left, known), value_of(node.right, known)
        yield None not in (number, divisor) and number >= divisor  # it has wrapped
    elif called(node) in ("min", "max"):
        yield value_of(node, known) == value_of(node.args[0], known)
    for child in ast.iter_child_nodes(node):
        yield from follow(child, known)


def outcome_of(test: ast.Compare, known: Record) -> Any:
    """If a test of sizes can't be worked out, only the same sizes surely pass it alike."""
    if (outcome := value_of(test, known)) is not None:
        return outcome
    if any(isinstance(part, ast.Subscript) for part in ast.walk(test)):
        return None
    names = (part.id for part in ast.walk(test) if isinstance(part, ast.Name))
    values = [known.get(name) for name in names if name != "T"]
    return None if None in values else values


def follow_loop(target: Any, call: Any, known: Record) -> Any:
    ends = [a for a in call.args if not isinstance(getattr(a, "value", 0), str)]
    stops = ends if called(call) == "grid" else ends[:2][-1:]  # (start,) stop(, step)
    lasts = [None if (n := value_of(stop, known)) is None else n - 1 for stop in stops]
    note(target, lasts, known)
    yield from (bool(last) for last in lasts)


def values_given_by(source: Any, known: Record) -> list[Any]:
    if called(source) == "remap":
        return [value_of(each, known) for each in source.args[1].elts]
    if called(source) in ("spatial", "reduce", "opaque", "scan"):
        return [value_of(source.args[1], known)]
    is_declaration = called(source) and not source.args  # as n = T.int64()
    return [] if is_declaration else [value_of(source, known)]


def note(target: Any, values: list[Any], known: Record) -> None:
    for name, value in zip(getattr(target, "elts", [target]), values, strict=False):
        if isinstance(name, ast.Name):
            known[name.id] = value


def value_of(node: ast.expr, known: Record) -> Any:
    """None if it depends on a tensor's values, or on more than index arithmetic."""
    try:
        return eval(compiled(node), {"T": IndexArithmetic, "__builtins__": {}}, known)
    except (ArithmeticError, AttributeError, NameError, TypeError, ValueError):
        return None


@functools.cache
def compiled(node: ast.expr) -> Any:
    return compile(ast.Expression(node), "<scheduled kernel>", "eval")


def use_substitutes(trial: Trial) -> None:
    trial.hooks["substitute"] = substitute_for


BEFORE_JOB.update(DYM_VAR_DICT=use_substitutes)


# ---- End of the harness
if __name__ == "__main__":
    sys.exit(main(globals()))

# While this digest fits the file, reprogen may replace or remove it: 999c2a648d30a76f
