"""Copied to sitecustomize.py by `reprogen capture`: starts the spy once a process imports TVM."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _AfterTvm:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "tvm":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_watch(module: Any) -> None:
            execute(module)
            spec.loader.exec_module = execute
            folder = os.environ["REPROGEN_CAPTURE"]
            with (
                contextlib.suppress(OSError),
                open(os.path.join(folder, "python"), "w") as file,
            ):
                file.write(sys.executable)
            importlib.import_module("reprogen.capturing.spy").watch_process(folder)

        spec.loader.exec_module = execute_and_watch
        return spec


def _run_the_sitecustomize_that_this_hides() -> None:
    rest = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if (
        spec := importlib.machinery.PathFinder.find_spec("sitecustomize", rest)
    ) and spec.loader:
        sys.modules["_hidden_sitecustomize"] = module = importlib.util.module_from_spec(
            spec
        )
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _run_the_sitecustomize_that_this_hides()
    if "REPROGEN_CAPTURE" in os.environ:
        sys.meta_path.insert(0, _AfterTvm())
