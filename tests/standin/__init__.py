"""A stand-in CUDA driver that executes TVM's CUDA source on the host.

It checks numbers and control flow, with the errors of fast math (fast_math.h). Its times mean nothing
and are never reported.

Settings are environment variables:

STANDIN_SM             the card's architecture (86)
STANDIN_MEMORY_MIB     its memory (8192)
STANDIN_GPUS           how many there are (1)
STANDIN_DRIVER         the driver's CUDA version (13000)
STANDIN_FAULT          out_of_memory, illegal_address, launch_failure, no_kernel_image or hang
STANDIN_DROP_BARRIERS  leave out every __syncthreads
STANDIN_LAZY           run only those launches whose results are read back
STANDIN_LOG            a file that gets a line for each call
"""

import importlib.util
import os
import platform
import runpy
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def why_unavailable():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the stand-in driver needs x86-64 Linux"
    probe = ["g++", "-fsyntax-only", "-xc++", "-"]
    if (
        not shutil.which("g++")
        or subprocess.run(probe, input=b"_Float16 x;").returncode
    ):
        return "the stand-in driver needs g++ 12 or later"
    return None


def build(folder):
    """Build the driver in `folder`, and return the environment variables that switch it on."""
    folder = Path(folder)
    [cuda] = importlib.util.find_spec("nvidia.cu13").submodule_search_locations
    (folder / "symbols.map").write_text("libcudart.so.13 { global: cu*; local: *; };")
    for name, link in (
        ("libcudart.so.13", f",--version-script={folder / 'symbols.map'}"),
        ("libcuda.so.1", ",-Bsymbolic"),
    ):
        command = [
            "gcc",
            "-O1",
            "-shared",
            "-fPIC",
            f"-I{cuda}/include",
            HERE / "driver.c",
        ]
        subprocess.run(
            [*command, f"-Wl,-soname,{name}{link}", "-o", folder / name], check=True
        )
    libraries = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "PYTHONPATH": str(HERE / "site"),
        "STANDIN_DIR": str(folder),
    }


def toolkit(folder):
    """A CUDA_PATH made of pip's packages."""
    [cuda] = importlib.util.find_spec("nvidia.cu13").submodule_search_locations
    (folder / "toolkit/targets").mkdir(parents=True)
    (folder / "toolkit/targets/x86_64-linux").symlink_to(cuda)
    return str(folder / "toolkit")


def run_program(source, folder):
    """Build an exported .cu file for the host and run it."""
    host_source = runpy.run_path(str(HERE / "site/sitecustomize.py"))["host_source"]
    code = host_source(source).replace("threads.h", "runtime.h", 1)
    flags = ["-std=c++17", "-O1", "-mf16c", "-w", "-fno-strict-aliasing"]
    subprocess.run(
        ["g++", *flags, "-xc++", "-", "-o", folder / "program"],
        input=code,
        text=True,
        check=True,
    )
    return subprocess.run([folder / "program"], capture_output=True, text=True)
