"""One self-contained, runnable reproducer for each kernel of an Apache TVM model.

The names in ``__all__`` are the whole public API; docs/python-api.md describes them.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .errors import ReprogenError

if TYPE_CHECKING:
    from .api.dlight_extract import (
        extract_all_func_info_from_relax,
        extract_from_relax,
        extract_func_info_from_prim_func,
        extract_prim_func,
    )
    from .api.public import generate, list_pairs

__all__ = [
    "ReprogenError",
    "extract_all_func_info_from_relax",
    "extract_from_relax",
    "extract_func_info_from_prim_func",
    "extract_prim_func",
    "generate",
    "list_pairs",
]


def __getattr__(name: str) -> Any:
    """Load the API on first use, so that commands that need none of it start quickly."""
    for home in ("public", "dlight_extract") if name in __all__ else ():
        module = importlib.import_module(f".api.{home}", __name__)
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
