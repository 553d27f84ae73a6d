"""The machine: TVM, a CUDA compiler, a device, and when they are to blame"""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import json
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .trial import (
    EDITED,
    SUPPLY_HINT,
    USUAL,
    Record,
    Sample,
    Trial,
    UntestableError,
    UsageError,
    tvm,
)

TVM_PACKAGES = ["apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post1", "numpy"]
CUDA_PACKAGES = ["cuda-bindings==13.*", "cuda-toolkit[cccl,crt,cudart,nvrtc]==13.*"]
PIP = f"Run this file with `uv run`, or first run:\n  {sys.executable} -m pip install"
GET_CUDA = f"{PIP} {shlex.join(CUDA_PACKAGES)}"
WITHOUT_A_GPU = "Add --target native, or run: reprogen emulate -- python THIS_FILE"
FROZEN = ("importlib._bootstrap", "importlib._bootstrap_external", "runpy")
NO_FILE = {f"<frozen {name}>": name for name in FROZEN} | {"<string>": "__main__"}
PEAKS = {  # nominal GB/s, then dense TFLOP/s in float32 and on float16 tensor cores
    "Tesla T4": (320, 8.1, 65),
    "NVIDIA L4": (300, 30.3, 121),
    "NVIDIA GeForce RTX 3070": (448, 20.3, 81.3),
    "NVIDIA GeForce RTX 3090": (936, 35.6, 142),
    "NVIDIA GeForce RTX 4090": (1008, 82.6, 330),
    "NVIDIA A100-SXM4-40GB": (1555, 19.5, 312),
    "NVIDIA A100-SXM4-80GB": (2039, 19.5, 312),
    "NVIDIA H100 80GB HBM3": (3350, 67, 989),
    "NVIDIA H200": (4800, 67, 989),
}


def load_tvm(scratch: str, about: Record, recorded: Record) -> None:
    """Import TVM, with pip's CUDA if it is there: TVM doesn't find that by itself."""
    roots = [Path(entry, "nvidia/cu13").absolute() for entry in sys.path]
    if root := next((r for r in roots if (r / "include/cccl").exists()), None):
        for library in ("libcudart.so.13", f"{root}/lib/libcudart.so.13"):
            with contextlib.suppress(OSError):  # require_device() tells if none loads
                ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
                break
        if not os.path.isdir(os.environ.get("CUDA_PATH", "")):
            Path(scratch, "targets").mkdir()
            Path(scratch, f"targets/{platform.machine()}-linux").symlink_to(root)
            os.environ["CUDA_PATH"] = scratch
    # This spares TVMScript's inspect.stack() a search of all modules for each frame.
    inspect.modulesbyfile.update(NO_FILE)
    try:
        import tvm.s_tir.dlight
        import tvm_ffi
    except Exception as error:
        fix = f"{GET_CUDA} {shlex.join(recorded.get('packages', TVM_PACKAGES))}"
        raise UntestableError(f"TVM 0.25 or later can't be imported ({error}). {fix}")
    commit = getattr(sys.modules.get("tvm._version"), "commit_id", None)
    about.update(tvm=tvm.__version__, tvm_commit=commit, tvm_ffi=tvm_ffi.__version__)
    about["python"] = platform.python_version()
    about["platform"] = f"{platform.system()} {platform.machine()}"


def broken_install(about: Record) -> str | None:
    """Why a failure says nothing of the kernel, if TVM crashes without it too."""
    good = "0.1.12" if about["tvm"].startswith("0.25") else "0.1.14.post1"
    probe = "import tvm; tvm.ir.save_json(tvm.te.placeholder((1,)))"
    command, fix = [sys.executable, "-c", probe], f"{PIP} apache-tvm-ffi=={good}"
    if about["tvm_ffi"] != good and subprocess.call(command, stderr=subprocess.DEVNULL):
        return f"With this tvm-ffi, TVM crashes whatever the kernel. {fix}"
    return None


def make_target(name: str, **settings: Any) -> Any:
    native = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    try:
        return tvm.target.Target(native | settings if name == "native" else name)
    except Exception:
        raise UsageError(f"unknown target {name!r}: give native, a TVM tag or JSON")


def choose_target(named: str, given: str | None, gpu: Any) -> str:
    """What to build for: the target as given, else the card here, else as named."""
    target = make_target(name := given or named)
    if target.kind.name != "cuda" or given not in (None, "cuda"):
        return name
    if gpu is None:  # for plain "cuda", TVM would assume sm_50, which CUDA 13 rejects
        usable = named != "cuda" and make_target(named).kind.name == "cuda"
        return named if usable else "nvidia/geforce-rtx-3070"
    card = {"kind": "cuda", "arch": "sm_" + gpu.compute_version.replace(".", "")}
    if name != "cuda" and target.attrs["arch"].rstrip("af") == card["arch"]:
        return name
    limits = ("max_threads_per_block", "max_shared_memory_per_block")
    return json.dumps(card | {limit: getattr(gpu, limit) for limit in limits})


def find_device(trial: Trial, local: bool = True) -> tuple[Any, Any]:
    """The target, and the device to run on if there is one."""
    has_gpu = local and tvm.runtime.enabled("cuda") and tvm.cuda(0).exist
    gpu, about = tvm.cuda(0) if has_gpu else None, trial.environment
    name = choose_target(trial.script["TARGET"], trial.options.target, gpu)
    target, driver = make_target(name), ctypes.c_int(0)
    if (kind := str(target.kind.name)) not in ("cuda", "llvm"):
        raise UntestableError(f"Scripts run on cuda and llvm targets, not on {kind}.")
    about.update(target=name, target_kind=kind, arch=target.attrs.get("arch"))
    if kind == "llvm":
        about["device"], trial.on_cpu = f"CPU ({make_target('native').mcpu})", True
        return target, tvm.cpu()
    with contextlib.suppress(OSError, AttributeError):  # there is no driver
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
    about.update(device=gpu and str(gpu.device_name), driver=driver.value or None)
    choose_compiler(about)
    return target, gpu


def choose_compiler(about: Record) -> None:
    """NVRTC if it is whole, else nvcc, unless TVM_CUDA_COMPILE_MODE has chosen."""
    versions, about["compiler"] = {}, None
    try:
        from cuda.bindings import nvrtc

        os.listdir(f"{tvm.support.nvcc.find_cuda_path()}/targets")  # for its headers
        versions["nvrtc"] = "{1}.{2}".format(*nvrtc.nvrtcVersion())
    except Exception as error:
        about["nvrtc_error"] = f"{type(error).__name__}: {error}"
    if release := re.search(r"release ([\d.]+)", subprocess.getoutput("nvcc -V")):
        versions["nvcc"] = release[1]
    if versions:
        mode = os.environ.setdefault("TVM_CUDA_COMPILE_MODE", next(iter(versions)))
        about.update(compiler=mode, compiler_version=versions.get(mode, ""))


@contextlib.contextmanager
def cuda_compiler(trial: Trial) -> Iterator[Any]:
    """Keeps the CUDA source. A compiler that rejects an empty kernel is to blame."""
    tvm_compile = tvm.get_global_func(hook := "tvm_callback_cuda_compile")

    def compile_cuda(source: str) -> Any:
        trial.build["cuda_source"] = str(source)
        trial.step("build", "compiling the CUDA source", ("compiler", "cuda"))
        return tvm_compile(source)

    tvm.register_global_func(hook, compile_cuda, override=True)
    try:
        yield compile_cuda
    except Exception:
        try:
            if "cuda_source" in trial.build:
                tvm_compile("#include <cuda_fp16.h>\n__global__ void empty() {}")
        except Exception as error:
            fix = f"For the CPU, add --target native. {GET_CUDA}"
            if int((arch := trial.environment["arch"])[3:].rstrip("af")) < 75:
                fix = f"{arch} is too old for CUDA 13: use a TVM built for CUDA 12."
            cause = str(error).strip("\n\0").rpartition("\n")[2]
            raise UntestableError(f"No CUDA compiler works here ({cause}). {fix}")
        raise
    finally:
        tvm.register_global_func(hook, tvm_compile, override=True)


def require_device(trial: Trial, device: Any) -> None:
    trial.step(None, "looking for a device")
    driver = trial.environment.get("driver")
    if device is None and driver and driver < 13000:
        raise UntestableError("Install driver 580 or later, or a TVM for CUDA 12.")
    if device is None and driver and not tvm.runtime.enabled("cuda"):
        raise UntestableError(f"TVM could not load the CUDA runtime. {GET_CUDA}")
    if device is None:
        raise UntestableError(f"No CUDA GPU was found. {WITHOUT_A_GPU}")


def cpu_seconds(trial: Trial, sample: Sample) -> float:
    """Of one round. The rates are fixed, so that all machines pick the same samples."""
    running = sample.facts["run"] / (5 if trial.options.target == "native" else 1)
    checking = sample.facts["work"] * 5e-10 if trial.edited else sample.facts["check"]
    return float(running * trial.on_cpu + checking)


def runnable_samples(trial: Trial, device: Any) -> Iterator[tuple[Sample, Record]]:
    """Adds a row to the result for each sample, and yields those that can run here."""
    trial.hooks.get("require device", require_device)(trial, device)
    options, budget = trial.options, trial.options.cpu_budget
    costs = {sample: cpu_seconds(trial, sample) for sample in trial.samples}
    for sample, cost in costs.items():
        least = min(costs[s] for s in costs if s.case == sample.case)
        sample.rounds = ["exact", *["random"] * options.rounds]
        if cost <= max(least, budget / 400):
            left_out = [*USUAL, "" if options.special_values else "special"]
            left_out += [] if trial.on_cpu else sample.facts.get("cpu_only", [])
            further = [kind for kind in sample.facts["rounds"] if kind not in left_out]
            if trial.edited or trial.strict:  # the others rest on ANALYSIS being right
                further = [kind for kind in further if kind == "special"]
            sample.rounds += further * sample.facts.get("repeats", 1)
        total = cost * (options.rounds + (5 if trial.on_cpu or not sample.timed else 1))
        row: Record = {"schedule": trial.build["schedule"], "case": sample.case}
        row["shapes"] = [a.value if a.shape is None else a.shape for a in sample.args]
        row["weight"] = trial.script["INPUT_ARGS"][sample.case]["calls"] or 1
        row.update(variables=sample.sizes, times=[], check="not checked", ran=False)
        row.update(reference=None, reason="--no-check" if options.no_check else None)
        listed = sample.timed or options.check_only
        trial.result["measurements" if listed else "extra_samples"].append(row)
        sample.timed &= not options.check_only
        if over := cost > least and total > budget:
            row["reason"] = f"about {total:.0f} s of CPU time is over --cpu-budget"
        if invalid := sample.facts.get("no_inputs"):
            row["reason"] = f"not run, no valid inputs: {invalid}. {SUPPLY_HINT}"
        elif not (over and trial.on_cpu):
            yield sample, row
    rows = trial.result["measurements"]
    if not any(row["ran"] for row in rows):
        raise UntestableError(rows[0]["reason"] if rows else "SAMPLES is empty.")


def excuse(trial: Trial, error: Exception) -> str:
    """Why a sample can't run here. An error of the kernel's is raised again."""
    refused = isinstance(error, TypeError | ValueError)  # as TVM refuses an argument
    if trial.edited and refused and trial.result["stage"] == "run":
        raise UsageError(f"{EDITED}. With the old INPUT_ARGS, TVM says: {error}")
    if re.search("NO_BINARY_FOR_GPU|no kernel image", str(error)):
        raise UntestableError("The code doesn't load on this card. Leave out --target.")
    if re.search("(?s)Cannot find function.*global registry", str(error)):
        raise UntestableError(f"The kernel calls a library that isn't here: {error}")
    if isinstance(error, MemoryError) or re.search("(?i)out.of.memory", str(error)):
        return "not run to the end: too large for this machine's memory"
    raise error


def spread(times: list[float]) -> float:
    """The interquartile range, as a share of the median."""
    low, median, high = np.percentile(times, [25, 50, 75]).tolist()
    return float((high - low) / median) if median else 0.0


def add_statistics(trial: Trial, sample: Sample, row: Record) -> None:
    memory, single, half = PEAKS.get(trial.environment["device"], (None, 0, 0))
    compute = half if any("float16" in arg.dtype for arg in sample.args) else single
    row.update(median=(median := float(np.median(row["times"]))), ran=True)
    row.update(spread=spread(row["times"]), deviation=float(np.std(row["times"])))
    for amount, rate in (("bytes", "gb_per_s"), ("flops", "gflop_per_s")):
        row[amount] = sample.facts[amount]
        row[rate] = row[amount] / median / 1e9 if row[amount] and median else None
    row.update(peak_gb_per_s=memory, peak_gflop_per_s=compute * 1e3 or None)
