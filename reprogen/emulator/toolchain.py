"""Compiles the driver and each kernel for this machine, once, into the cache."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..system.errors import CantEmulateError
from ..system.files import cache_folder
from ..system.pip_cuda import has_headers, pip_cuda
from .reports import NotModelledError

HERE = Path(__file__).resolve().parent
GET_CUDA = (
    "The emulator needs CUDA's compiler and headers. "
    'Install reprogen with its extra: pip install ".[cuda]"'
)
_LIBRARY = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-w", "-xc++"]
_DRIVER = ["-O3", "-pthread", "-U_FORTIFY_SOURCE", "-Wl,-soname,libcuda.so.1"]
# With -nostdlib the sanitizers' own libraries stay out, and their calls go to the driver.
_KERNEL = [
    *("-O1", "-fsanitize=thread,alignment,integer-divide-by-zero", "-nostdlib"),
    *("-fno-strict-aliasing", "-fwrapv", "-fsigned-char", "-ffp-contract=off"),
    *("-fno-exceptions", "-fno-plt", "-fno-stack-protector", "-Wno-narrowing"),
]


@functools.cache
def compiler() -> list[str]:
    if named := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(named[0]):
            raise CantEmulateError(
                f"CXX names {named[0]}, which isn't here. Correct it."
            )
        return named
    if found := next(filter(shutil.which, ["g++", "clang++", "c++"]), None):
        return [found]
    raise CantEmulateError(
        "The emulator needs a C++ compiler. Install g++ or clang++, or name one in CXX."
    )


def cuda_folder() -> Path:
    """Of pip's packages, or else of a toolkit."""
    folder = pip_cuda() or Path(os.environ.get("CUDA_PATH") or "/usr/local/cuda")
    if not has_headers(folder):
        raise CantEmulateError(GET_CUDA)
    return folder


def driver_library() -> Path:
    if sys.platform != "linux":
        raise CantEmulateError(
            "The emulator needs Linux, as TVM's CUDA runtime does. On Windows, use WSL2."
        )
    flags = [*_DRIVER, f"-I{cuda_folder()}/include", f"-I{HERE}/runtime"]
    try:
        return _library('#include "runtime.cc"', flags, ["-ldl"])
    except subprocess.CalledProcessError as error:
        raise CantEmulateError(
            f"{compiler()[0]} can't build the emulator ({_first_error(error.stderr)}). "
            "Name GCC 12, Clang 14 or a later one in CXX."
        ) from None


def kernel_library(source: str, more_flags: Sequence[str] = ()) -> Path:
    flags = [*_KERNEL, f"-I{HERE}/device", *more_flags]
    if b"clang" in _version():  # which would else leave out the read of `x += 1`
        flags += ["-mllvm", "-tsan-instrument-read-before-write"]
    try:
        return _library(source, flags)
    except subprocess.CalledProcessError as error:
        raise NotModelledError(
            f"some of this CUDA ({_first_error(error.stderr)})"
        ) from None


def _first_error(output: str) -> str:
    match = re.search(r"error: (.*)", output)
    return (
        match[1] if match else output.strip().rpartition("\n")[2] or "it says nothing"
    )


@functools.cache
def _version() -> bytes:
    return subprocess.run([*compiler(), "--version"], capture_output=True).stdout


@functools.cache
def _own_digest() -> bytes:
    sources = sorted([*HERE.glob("*/*.h"), *HERE.glob("*/*.cc")])
    parts = [_version(), platform.machine().encode(), *map(Path.read_bytes, sources)]
    return hashlib.sha256(b"".join(parts)).digest()


@functools.cache
def _folder() -> Path:
    folder = cache_folder() / "emulator"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise CantEmulateError(
            f"{folder}: the emulator can't be built there ({error.strerror}). "
            "Name another folder in XDG_CACHE_HOME."
        ) from None
    return folder


def _library(source: str, flags: Sequence[str], libraries: Sequence[str] = ()) -> Path:
    key = hashlib.sha256(_own_digest() + repr([source, flags]).encode()).hexdigest()
    library = _folder() / f"{key[:24]}.so"
    if _is_whole(library):
        library.touch()  # the cache is pruned by age
        return library
    with tempfile.TemporaryDirectory(dir=_folder()) as scratch:
        partial = Path(scratch, library.name)
        command = [*compiler(), *_LIBRARY, *flags, "-", "-o", str(partial), *libraries]
        subprocess.run(
            command, input=source, capture_output=True, text=True, check=True
        )
        code = partial.read_bytes()
        partial.write_bytes(code + hashlib.sha256(code).digest())
        partial.replace(library)
    return library


def _is_whole(library: Path) -> bool:
    """By the checksum at its end. To load one that is cut short would crash."""
    content = library.read_bytes() if library.exists() else b""
    return content[-32:] == hashlib.sha256(content[:-32]).digest()
