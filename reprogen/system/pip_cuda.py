"""The CUDA that the extra `cuda` installs, which TVM doesn't find by itself."""

from __future__ import annotations

import platform
import sys
from pathlib import Path


def pip_cuda() -> Path | None:
    places = (Path(entry, "nvidia/cu13").absolute() for entry in sys.path)
    return next((place for place in places if has_headers(place)), None)


def has_headers(folder: Path) -> bool:
    return all((folder / "include" / name).exists() for name in ("cuda.h", "crt"))


def as_toolkit(cuda: Path, scratch: Path) -> str:
    """A value for CUDA_PATH: `scratch`, with the headers where TVM looks for them."""
    (scratch / "targets").mkdir()
    (scratch / f"targets/{platform.machine()}-linux").symlink_to(cuda)
    return str(scratch)
