"""Finding TVM and CUDA, and when the machine is to blame"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import inspect
import json
import os
import platform
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from .lazy import tvm
from .trial import EDITED, Record, Trial, UntestableError, UsageError

TVM_PACKAGES = ["apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post1", "numpy"]
CUDA_PACKAGES = ["cuda-bindings==13.*", "cuda-toolkit[cccl,crt,cudart,nvrtc]==13.*"]
PIP = f"Run this file with `uv run`, or first run:\n  {sys.executable} -m pip install"
GET_CUDA = f"{PIP} {shlex.join(CUDA_PACKAGES)}"
EMULATE = "check it with: reprogen emulate -- python THIS_FILE"
MACHINE_ERRORS = {
    "NO_BINARY_FOR_GPU|no kernel image": "The code doesn't load on this card",
    "busy or unavailable|DEVICE_UNAVAILABLE": "The card is busy",
    "(?s)Cannot find function.*global registry": "The kernel needs a missing library",
}


def use_pips_cuda(scratch: str) -> None:
    """TVM doesn't find it by itself. What fails here is reported once it is needed."""
    roots = (Path(entry, "nvidia/cu13").absolute() for entry in sys.path)
    root = next((each for each in roots if (each / "include/cccl").exists()), None)
    if not root:
        return
    for library in ("libcudart.so.13", f"{root}/lib/libcudart.so.13"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
            break
    toolkit = os.environ.get("CUDA_PATH", scratch)
    if not Path(toolkit, "targets").is_dir():
        with contextlib.suppress(OSError):
            Path(scratch, "targets").mkdir()
            Path(scratch, f"targets/{platform.machine()}-linux").symlink_to(root)
            os.environ["CUDA_PATH"] = scratch


def load_tvm(trial: Trial, packages: list[str] = TVM_PACKAGES) -> None:
    """Only now, so that a TVM that is missing, or crashes, is a result too."""
    global np, tvm
    trial.step(None, "importing TVM")
    for name in ("importlib._bootstrap", "importlib._bootstrap_external"):
        inspect.modulesbyfile[f"<frozen {name}>"] = name  # spares TVM a slow search
    try:
        import numpy as np
        import tvm.s_tir.dlight
        import tvm_ffi
    except Exception as error:
        fix = f"{GET_CUDA} {shlex.join(packages)}"
        raise UntestableError(f"TVM 0.25 or later can't be imported ({error}). {fix}")
    about = trial.environment
    about.update(tvm=tvm.__version__, tvm_ffi=tvm_ffi.__version__)
    about["tvm_commit"] = getattr(sys.modules.get("tvm._version"), "commit_id", None)
    about["python"] = platform.python_version()
    about["platform"] = f"{platform.system()} {platform.machine()}"
    if trial.doubted.get("signal"):  # with the wrong tvm-ffi, this crashes too
        trial.step(None, "trying tvm-ffi")
        tvm.ir.save_json(tvm.te.placeholder((1,)))


def make_target(name: str, **settings: Any) -> Any:
    native = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    try:
        return tvm.target.Target(native | settings if name == "native" else name)
    except Exception:
        raise UsageError(f"unknown target {name!r}: give native, a TVM tag or JSON")


def choose_target(named: str, given: str | None, gpu: Any, arch: str) -> str:
    """What to build for: the target as given, else the card here, else as named."""
    name = given or named
    target = make_target(name)
    if target.kind.name != "cuda" or given not in (None, "cuda"):
        return name
    if gpu is None:  # for plain "cuda", TVM would assume sm_50, which CUDA 13 rejects
        usable = named != "cuda" and make_target(named).kind.name == "cuda"
        return named if usable else "nvidia/geforce-rtx-3070"
    if name != "cuda" and target.attrs["arch"].rstrip("af") == arch.rstrip("af"):
        return name
    card = {"kind": "cuda", "arch": arch}
    for limit in ("max_threads_per_block", "max_shared_memory_per_block"):
        card[limit] = getattr(gpu, limit)
    return json.dumps(card)


def look_at_cuda(about: Record) -> None:
    """Notes the driver, and chooses a compiler that it and the card can use."""
    if platform.system() == "Windows":
        raise UntestableError("On Windows, use WSL2 for CUDA, or add --target llvm.")
    driver = ctypes.c_int(0)
    with contextlib.suppress(OSError, AttributeError):  # there is none
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
        about["driver_error"] = ctypes.CDLL("libcuda.so.1").cuInit(0) or None
    about["driver"] = driver.value or None
    is_old_card = int(about["arch"][3:].rstrip("af")) < 75
    choose_compiler(about, newest=12 if is_old_card else driver.value // 1000 or 99)
    if is_old_card and float(about.get("compiler_version") or 0) >= 13:
        raise UntestableError(f"{about['arch']} is too old for CUDA 13: use CUDA 12.")


def choose_compiler(about: Record, newest: int) -> None:
    """NVRTC if it is whole, else nvcc, unless TVM_CUDA_COMPILE_MODE has chosen."""
    versions, about["compiler"] = {}, None
    try:
        from cuda.bindings import nvrtc

        os.listdir(f"{tvm.support.nvcc.find_cuda_path()}/targets")  # for its headers
        _, major, minor = nvrtc.nvrtcVersion()
        versions["nvrtc"] = f"{major}.{minor}"
    except Exception as error:
        about["nvrtc_error"] = f"{type(error).__name__}: {error}"
    if release := re.search(r"release (\d+\.\d+)", os.popen("nvcc -V 2>&1").read()):
        versions["nvcc"] = release[1]
    if versions:
        usable = [mode for mode in versions if float(versions[mode]) < newest + 1]
        mode = os.environ.setdefault("TVM_CUDA_COMPILE_MODE", [*usable, *versions][0])
        about.update(compiler=mode, compiler_version=versions.get(mode, ""))


def require_gpu(about: Record, gpu: Any) -> None:
    driver = (about["driver"] or 0) // 1000
    code = about.get("driver_error")
    needed = 13  # by TVM's wheel, which otherwise sees no GPU
    if gpu is not None:
        needed = int(float(about.get("compiler_version") or 0))
    if 0 < driver < needed:
        fix = "Install driver 580, cuda-compat (data-centre cards), or all of CUDA 12."
        raise UntestableError(f"The driver is too old for CUDA {needed}. {fix}")
    if code not in (None, 100):  # 100 is for no device
        why = ": it doesn't match its kernel module, so reboot" if code == 803 else ""
        raise UntestableError(f"The driver fails with CUDA error {code}{why}.")
    if gpu is None and driver and not tvm.runtime.enabled("cuda"):
        raise UntestableError(f"TVM could not load the CUDA runtime. {GET_CUDA}")
    if gpu is None:
        raise UntestableError(
            f"No CUDA GPU was found. Add --target native, or {EMULATE}"
        )


def excuse(trial: Trial, error: Exception) -> str:
    """Why a sample can't run here. An error of the kernel's is raised again."""
    is_refusal = isinstance(error, TypeError | ValueError)  # of an argument, by TVM
    if trial.is_edited and is_refusal and trial.result["stage"] == "run":
        raise UsageError(f"{EDITED}. With the old INPUT_ARGS, TVM says: {error}")
    for pattern, cause in MACHINE_ERRORS.items():
        if re.search(pattern, str(error)):
            raise UntestableError(f"{cause}: {error}")
    is_full = isinstance(error, OSError) and error.errno == errno.ENOMEM
    is_full |= isinstance(error, MemoryError)
    if is_full or re.search("(?i)out.of.memory", str(error)):
        return "not run to the end: too large for this machine's memory"
    raise error
