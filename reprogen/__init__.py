"""One self-contained, runnable reproducer for each kernel of an Apache TVM model.

The names in ``__all__`` are the whole public API; docs/python-api.md describes them.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .errors import ReprogenError

if TYPE_CHECKING:
    from .api.dlight_bench import DlightBench
    from .api.dlight_benchmark import (
        benchmark,
        benchmark_prim_func,
        benchmark_relax_func,
    )
    from .api.dlight_extract import (
        extract_all_func_info_from_relax,
        extract_from_relax,
        extract_func_info_from_prim_func,
        extract_prim_func,
    )
    from .api.public import generate, list_pairs
    from .kernel.samplers import grid_sampler, list_sampler, random_sampler
    from .triage.capture import capture

__all__ = [
    "DlightBench",
    "ReprogenError",
    "benchmark",
    "benchmark_prim_func",
    "benchmark_relax_func",
    "capture",
    "extract_all_func_info_from_relax",
    "extract_from_relax",
    "extract_func_info_from_prim_func",
    "extract_prim_func",
    "generate",
    "grid_sampler",
    "list_pairs",
    "list_sampler",
    "random_sampler",
]
_HOMES = [
    "kernel.samplers",
    "api.public",
    "api.dlight_extract",
    "api.dlight_benchmark",
    "api.dlight_bench",
    "triage.capture",
]


def __getattr__(name: str) -> Any:
    """Load the API on first use, so that commands that need none of it start quickly."""
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f".{home}", __name__)
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
