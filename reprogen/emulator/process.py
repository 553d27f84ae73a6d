"""Sets the emulator up in a Python that was started under it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import pickle
import re
import sys
from pathlib import Path
from typing import Any

from ..system.errors import ReprogenError
from ..system.patching import hooked, when_imported
from ..system.writing import any_file, write_files
from .driver import USUAL_ARCHITECTURE, Driver
from .images import LoadedImage, with_source

FOLDER_VARIABLE = "REPROGEN_EMULATOR"
LIBRARY_NAME, RUNTIME_NAME = "driver.so", "runtime.so"

driver: Driver | None = None
_patches = contextlib.ExitStack()


def is_on() -> bool:
    """For the processes that this one starts."""
    return FOLDER_VARIABLE in os.environ


def start() -> None:
    global driver
    folder = Path(os.environ.get(FOLDER_VARIABLE, ""))
    if not is_on() or not (folder / LIBRARY_NAME).exists():
        return  # the command that set the variable has ended
    driver = Driver(folder / LIBRARY_NAME)
    driver.on_news = functools.partial(_tell_the_session, driver, folder)
    with contextlib.suppress(OSError):  # TVM links to it, and calls none of it
        ctypes.CDLL(str(folder / RUNTIME_NAME))
    if not importlib.util.find_spec("cuda"):
        os.environ.setdefault("TVM_CUDA_COMPILE_MODE", "nvcc")
    keep_sources()
    _patches.enter_context(when_imported("tvm", _join_a_script))


def keep_sources() -> None:
    """From now on, each image that TVM compiles has its CUDA source behind it."""

    def hook(nvcc: Any) -> None:
        _patches.enter_context(hooked(nvcc, "compile_cuda", _compile))

    _patches.enter_context(when_imported("tvm.support.nvcc", hook))


def _compile(real: Any, code: str, *arguments: Any, **options: Any) -> bytearray:
    import tvm

    image = bytes(real(code, *arguments, **options))
    target = tvm.target.Target.current(allow_none=True)
    arch = target.attrs.get("arch") if target else None
    digits = re.sub(r"\D", "", arch or tvm.cuda().compute_version)
    module = LoadedImage(str(code), int(digits or USUAL_ARCHITECTURE))
    return bytearray(with_source(image, module))


def _tell_the_session(own: Driver, folder: Path) -> None:
    with contextlib.suppress(ReprogenError):  # the program gets its error all the same
        write_files(
            {folder / f"{os.getpid()}.heard": pickle.dumps(own.heard)}, any_file
        )


def _join_a_script(_: Any) -> None:
    """A script imports TVM just before it looks for its device."""
    script = sys.modules.get("__main__")
    if hasattr(script, "FUNC_HASH") and hasattr(script, "run_command_line"):
        join(script)


def join(script: Any) -> None:
    """Has the job check its kernel under the emulator, if that is on."""
    if driver:
        from .checking import find_emulated_device

        own = script.find_device
        script.find_device = functools.partial(
            find_emulated_device, driver, script, own
        )
