"""Runs variants of one script, for their verdicts and not for their times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..model.failure import Failure, failure_of
from ..model.options import RunOptions
from ..model.reproducer import Reproducer
from ..model.result import Result
from .pool import Pool
from .running import BadUsageError, run, run_or_skip
from .setup import Setup
from .timers import FixedTimer


@dataclass(frozen=True)
class Probe:
    pool: Pool
    options: RunOptions
    script_path: Path | None = None
    doubts_failures: bool = True

    def __call__(self, variant: Reproducer) -> Result:
        return run_or_skip(variant, self.options, self.pool, self._setup)

    def original(self, reproducer: Reproducer) -> Result:
        """For the script as its user gave it, bad usage is an error."""
        try:
            return run(reproducer, self.options, self.pool, self._setup)
        except BadUsageError as error:
            raise BadUsageError(f"{self.script_path}: {error}") from None

    def fails_with(self, failure: Failure) -> Callable[[Reproducer], bool]:
        return lambda variant: failure_of(self(variant)) == failure

    def with_options(self, **changes: Any) -> Probe:
        return replace(self, options=replace(self.options, **changes))

    @property
    def _setup(self) -> Setup:
        return Setup(
            self.script_path and self.script_path.resolve(),
            timer=FixedTimer(),
            doubts_failures=self.doubts_failures,
        )
