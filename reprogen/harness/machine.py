"""The machine: TVM, a CUDA compiler, a device, and when they are to blame"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import inspect
import itertools
import json
import os
import platform
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .lazy import tvm
from .trial import (
    EDITED,
    Record,
    Sample,
    Trial,
    UntestableError,
    UsageError,
)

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
