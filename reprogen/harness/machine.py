"""What this machine has: TVM, a CUDA compiler, a GPU."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import inspect
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from .spec import Record, UntestableError, UsageError

TVM_PACKAGES = ["apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post1", "numpy"]
CUDA_PACKAGES = ["cuda-bindings==13.*"] + [
    f"nvidia-cuda-{part}==13.*" for part in ("cccl", "crt", "nvrtc", "runtime")
]


def install_hint(packages: list[str]) -> str:
    pip = [sys.executable, "-m", "pip", "install"]
    if not importlib.util.find_spec("pip") and shutil.which("uv"):
        pip = ["uv", "pip", "install", "--python", sys.executable]
    return "To fix it, run:\n  " + shlex.join(pip + packages)


def speed_up_parsing() -> None:
    """TVMScript calls inspect.stack() for each function, which searches every module for each
    frame that has no file. Spared that, the tensor-core intrinsics import in seconds.
    """
    for name in ("importlib._bootstrap", "importlib._bootstrap_external", "runpy"):
        inspect.modulesbyfile[f"<frozen {name}>"] = name
    inspect.modulesbyfile["<string>"] = "__main__"


def load_tvm(scratch: str) -> Record:
    """Import TVM, with CUDA from pip's packages if they are there. Describe the install."""
    roots = [Path(entry, "nvidia", "cu13") for entry in sys.path]
    root = next((r for r in roots if (r / "include/cuda_runtime.h").exists()), None)
    if root:
        # TVM finds neither pip's libcudart nor, outside a toolkit's layout, its headers.
        for library in ("libcudart.so.13", str(root / "lib/libcudart.so.13")):
            with contextlib.suppress(OSError):
                ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
                break
        toolkit = Path(scratch, "targets", f"{platform.machine()}-linux")
        if (root / "include/cccl").exists() and not toolkit.exists():
            toolkit.parent.mkdir()
            toolkit.symlink_to(root.resolve())
            os.environ.setdefault("CUDA_PATH", scratch)
    speed_up_parsing()
    try:
        import tvm.s_tir.dlight
        import tvm_ffi
    except Exception as error:
        raise UntestableError(
            f"TVM 0.25 or later can't be imported ({error}). "
            + install_hint(TVM_PACKAGES + CUDA_PACKAGES)
        ) from None
    return {
        "tvm": tvm.__version__,
        "tvm_commit": getattr(sys.modules.get("tvm._version"), "commit_id", None),
        "tvm_ffi": tvm_ffi.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def broken_install(environment: Record) -> str | None:
    """Why a failure here says nothing about the kernel, if TVM crashes without it too."""
    tvm, ffi = environment.get("tvm", ""), environment.get("tvm_ffi")
    good = "0.1.12" if tvm.startswith("0.25") else "0.1.14.post1"
    probe = "import tvm; tvm.ir.save_json(tvm.te.placeholder((1,)))"
    command = [sys.executable, "-c", probe]
    if (
        ffi == good
        or not subprocess.run(command, capture_output=True, check=False).returncode
    ):
        return None
    hint = install_hint([f"apache-tvm-ffi=={good}"])
    return f"TVM {tvm} crashes with apache-tvm-ffi {ffi}, whatever the kernel. {hint}"


def choose_compiler() -> Record:
    """NVRTC if it is whole, else nvcc, unless TVM_CUDA_COMPILE_MODE has chosen."""
    versions = {}
    with contextlib.suppress(Exception):
        from cuda.bindings import nvrtc
        from tvm.support.nvcc import find_cuda_path

        if any(Path(find_cuda_path()).glob("targets/*/include/cuda_runtime.h")):
            versions["nvrtc"] = "{1}.{2}".format(*nvrtc.nvrtcVersion())
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        banner = subprocess.check_output(["nvcc", "--version"], text=True)
        versions["nvcc"] = banner.partition("release ")[2].partition(",")[0]
    if not versions:
        return {"compiler": None}
    mode = os.environ.setdefault("TVM_CUDA_COMPILE_MODE", next(iter(versions)))
    return {"compiler": mode, "compiler_version": versions.get(mode, "")}


def driver_version() -> int:
    """The newest CUDA that the driver runs (13000 is 13.0), or 0 if there is no driver."""
    version = ctypes.c_int(0)
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def why_no_gpu() -> str:
    import tvm

    driver = driver_version()
    if 0 < driver < 13000:
        return (
            f"The NVIDIA driver supports CUDA {driver / 1000:.0f}.x and TVM's wheel needs "
            "CUDA 13: install driver 580 or later, or a TVM built for CUDA 12."
        )
    if driver and not tvm.runtime.enabled("cuda"):
        return f"TVM could not load the CUDA runtime. {install_hint(CUDA_PACKAGES)}"
    return "No CUDA GPU was found. To run and check on the CPU, add --target llvm."


def make_target(name: str) -> Any:
    import difflib

    import tvm

    try:
        return tvm.target.Target(name)
    except Exception:
        tags = ["llvm", "cuda", *map(str, tvm.target.list_tags())]
        near = [tag for tag in tags if name.lower() in tag]
        near = sorted(near, key=len) or difflib.get_close_matches(name, tags, 1, 0)
        raise UsageError(
            f"unknown target {name!r}: did you mean {near[0]}? Give a TVM target tag, "
            """llvm, or JSON such as '{"kind": "cuda", "arch": "sm_89"}'"""
        ) from None


def foreign_cpu(name: str) -> str | None:
    """What an llvm target asks for that this CPU may lack."""
    import tvm

    wanted, codegen = make_target(name).attrs, tvm.target.codegen
    here = {
        "mcpu": codegen.llvm_get_system_cpu(),
        "mtriple": make_target("llvm").attrs.get("mtriple"),
    }
    other = [
        str(wanted[key]) for key in here if key in wanted and wanted[key] != here[key]
    ]
    return ", ".join([*other, *map(str, wanted.get("mattr", []))]) or None


def choose_target(named: str, given: str | None, device: Any) -> tuple[Any, str]:
    """The target to build for and its label: as given, else the card here, else as named."""
    import tvm

    label = given or named
    target = make_target(label)
    if target.kind.name != "cuda" or (given and given != "cuda"):
        return target, label
    if device is None:
        if label == "cuda":  # TVM would assume sm_50, which CUDA 13 rejects
            usable = named != "cuda" and make_target(named).kind.name == "cuda"
            label = named if usable else "nvidia/geforce-rtx-3070"
        return make_target(label), label
    arch = "sm_" + device.compute_version.replace(".", "")
    if label != "cuda" and str(target.attrs["arch"]).rstrip("af") == arch:
        return target, label
    card = {
        "kind": "cuda",
        "arch": arch,
        "max_threads_per_block": device.max_threads_per_block,
        "max_shared_memory_per_block": device.max_shared_memory_per_block,
    }
    return tvm.target.Target(card), json.dumps(card)
