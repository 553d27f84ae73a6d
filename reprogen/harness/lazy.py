"""`np` and `tvm` for code that is imported before them. A whole script has no need of it"""

from __future__ import annotations

import importlib
from typing import Any


class LateImport:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


np: Any = LateImport("numpy")
tvm: Any = LateImport("tvm")
