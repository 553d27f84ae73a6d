"""Builds kept between runs, under a digest of all that could change them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from ..errors import ReprogenError
from ..files import write_atomically
from ..harness import build
from ..harness.spec import Record

_MOST_FILES = 4000
_VARIABLES = ("TVM_", "NVCC_", "CUDA_HOME", "PYTHONPATH", "LD_")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reprogen")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@functools.cache
def toolchain() -> str:
    """TVM's libraries and Python files as they are on disk: an edited rule is another TVM."""
    import tvm
    import tvm_ffi

    files = [
        Path(build.__file__).resolve(),
        *(f for m in (tvm, tvm_ffi) for f in Path(m.__file__).parent.rglob("*.py")),
    ]
    files += [Path(library._name) for library in tvm.base._LOADED_LIBS.values()]
    files += [Path(str(m.__file__)) for m in [sys.modules.get("sitecustomize")] if m]
    return digest(
        [
            (str(file), file.stat().st_size, file.stat().st_mtime_ns)
            for file in sorted(files)
        ],
        tvm_ffi.__version__,
    )


class CachedBuild:
    def __init__(
        self,
        script: Any,
        environment: Record,
        target: Any,
        schedule: str,
        build_only: bool,
    ) -> None:
        variables = sorted(
            item for item in os.environ.items() if item[0].startswith(_VARIABLES)
        )
        kernel = (
            script["KERNEL"],
            script["ANALYSIS"]["entry"],
            script.get("PASS_CONTEXT"),
        )
        compiler = (
            environment.get("compiler"),
            environment.get("compiler_version"),
            environment.get("device"),
        )
        self.record = (
            cache_folder()
            / "builds"
            / f"{digest(toolchain(), variables, compiler, kernel, str(target), schedule, build_only)}.json"
        )
        self.library = None if build_only else self.record.with_suffix(".so")

    def load(self) -> tuple[Record, Any] | None:
        import tvm

        with contextlib.suppress(Exception):  # whatever is wrong with it, build anew
            saved = json.loads(self.record.read_text())
            self.record.touch()
            return saved | {"cached": True}, self.library and tvm.runtime.load_module(
                str(self.library)
            )
        return None

    def save(self, record: Record, lib: Any) -> None:
        with contextlib.suppress(
            OSError, RuntimeError, ReprogenError
        ):  # no linker, or no room
            self.record.parent.mkdir(parents=True, exist_ok=True)
            if self.library:
                partial = self.library.with_suffix(f".{os.getpid()}.so")
                lib.export_library(str(partial))
                partial.replace(self.library)
            write_atomically(self.record, json.dumps(record))


def prune() -> None:
    with contextlib.suppress(OSError):
        for path in sorted(
            (cache_folder() / "builds").iterdir(), key=lambda f: -f.stat().st_mtime
        )[_MOST_FILES:]:
            path.unlink()
