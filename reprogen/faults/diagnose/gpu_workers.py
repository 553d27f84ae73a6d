"""CUDA doesn't outlive a fork, so whatever a search runs on a GPU needs a new process."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ...engine import Pool
from ...engine.pool import WorkerDiedError
from ...model.failure import Cause

_T = TypeVar("_T")


class GpuWorkers:
    """They take seconds to start, and most searches need none."""

    def __init__(self) -> None:
        self._pool: Pool | None = None

    def call(self, function: Callable[..., _T], *args: Any) -> _T | Cause:
        self._pool = self._pool or Pool(python=sys.executable)
        try:
            return self._pool.call(function, *args)
        except WorkerDiedError:
            return Cause((), "the process died")

    def close(self) -> None:
        if self._pool:
            self._pool.close()
