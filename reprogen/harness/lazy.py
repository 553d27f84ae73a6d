"""`tvm` for the modules of this package. In a script, load_tvm() sets that name."""

from __future__ import annotations

import importlib
from typing import Any


class LazyTvm:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("tvm"), name)


tvm: Any = LazyTvm()
