"""Switches the emulator on for every Python that this process starts."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..system.errors import CantEmulateError
from ..system.pip_cuda import as_toolkit
from . import toolchain
from .driver import Heard
from .process import FOLDER_VARIABLE, LIBRARY_NAME, RUNTIME_NAME


@dataclass(frozen=True)
class Session:
    folder: Path

    def heard(self) -> Heard:
        """From all processes, but for what a script has put into its own result."""
        total = Heard()
        for path in sorted(self.folder.glob("*.heard")):
            each: Heard = pickle.loads(path.read_bytes())
            total.hazards += each.hazards
            total.warnings |= each.warnings
            total.refusals += each.refusals
            total.was_asked_for_a_time |= each.was_asked_for_a_time
        return total


@contextlib.contextmanager
def emulating() -> Iterator[Session]:
    """Raises CantEmulateError if this machine lacks something."""
    library, cuda = toolchain.driver_library(), toolchain.cuda_folder()
    if not (_has_nvrtc() or shutil.which("nvcc")):
        raise CantEmulateError(toolchain.GET_CUDA)
    with tempfile.TemporaryDirectory(prefix="reprogen-") as scratch:
        folder = Path(scratch)
        (folder / LIBRARY_NAME).symlink_to(library)
        for runtime in sorted(cuda.glob("lib*/libcudart.so.??"))[-1:]:
            (folder / RUNTIME_NAME).symlink_to(runtime)
        path = [str(toolchain.HERE / "site"), os.environ.get("PYTHONPATH")]
        variables = {
            FOLDER_VARIABLE: scratch,
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
        }
        if not (cuda / "targets").is_dir():
            variables["CUDA_PATH"] = as_toolkit(cuda, folder)
        with _environment(variables):
            yield Session(folder)


def _has_nvrtc() -> bool:
    find = importlib.util.find_spec
    return bool(find("cuda") and find("cuda.bindings"))


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
