"""A lock between processes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(path: Path | None) -> Iterator[None]:
    """With no path, nothing is locked."""
    if path is None:
        yield
        return
    import fcntl  # not at the top: `generate` also works where there is none

    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
