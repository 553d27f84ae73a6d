"""Copied to sitecustomize.py by `reprogen capture`: starts the watcher once a process imports TVM."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import Any

from reprogen.system.patching import run_hidden_sitecustomize, when_imported

_waiting = contextlib.ExitStack()


def _start_watching(_: Any) -> None:
    folder = os.environ["REPROGEN_CAPTURE"]
    with (
        contextlib.suppress(OSError),
        open(os.path.join(folder, "python"), "w") as file,
    ):
        file.write(sys.executable)
    importlib.import_module("reprogen.faults.watch.build_watcher").watch_process(folder)


if __name__ == "sitecustomize":
    run_hidden_sitecustomize(os.path.dirname(__file__))
    if "REPROGEN_CAPTURE" in os.environ:
        _waiting.enter_context(when_imported("tvm", _start_watching))
