"""One self-contained, runnable reproducer for each kernel of an Apache TVM model.

The names in ``__all__`` are the whole public API; docs/python-api.md describes them.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .system.errors import ReprogenError

if TYPE_CHECKING:
    from .compat.dlight_bench import DlightBench
    from .compat.extraction_functions import (
        extract_all_func_info_from_relax,
        extract_from_relax,
        extract_func_info_from_prim_func,
        extract_prim_func,
    )
    from .compat.timing_functions import (
        benchmark,
        benchmark_prim_func,
        benchmark_relax_func,
    )
    from .faults.capture import capture
    from .faults.verify.verifying import verify
    from .generation.public import generate, list_pairs
    from .kernel.inputs.samplers import grid_sampler, list_sampler, random_sampler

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
    "verify",
]
_MODULE_OF = {
    "DlightBench": "compat.dlight_bench",
    "benchmark": "compat.timing_functions",
    "benchmark_prim_func": "compat.timing_functions",
    "benchmark_relax_func": "compat.timing_functions",
    "capture": "faults.capture",
    "extract_all_func_info_from_relax": "compat.extraction_functions",
    "extract_from_relax": "compat.extraction_functions",
    "extract_func_info_from_prim_func": "compat.extraction_functions",
    "extract_prim_func": "compat.extraction_functions",
    "generate": "generation.public",
    "grid_sampler": "kernel.inputs.samplers",
    "list_pairs": "generation.public",
    "list_sampler": "kernel.inputs.samplers",
    "random_sampler": "kernel.inputs.samplers",
    "verify": "faults.verify.verifying",
}


def __getattr__(name: str) -> Any:
    """Load the API on first use, so that commands that need none of it start quickly."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
