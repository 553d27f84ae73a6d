"""One script that is to be tuned, and how far that has got."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ...model.formulas import Sizes
from ...model.reproducer import Reproducer
from ...model.target import Target


@dataclass
class Task:
    path: Path
    reproducer: Reproducer
    sample: Sizes = field(default_factory=dict)
    target: Target | None = None
    """What it is tuned for, once its own schedule has run."""
    baseline: float | None = None
    """Seconds under the script's own schedule."""
    trials: int = 0
    best: float | None = None
    tuned: Reproducer | None = None
    wrong: list[Reproducer] = field(default_factory=list)
    """Candidates that gave a wrong result."""
    wrong_scripts: list[Path] = field(default_factory=list)
    note: str | None = None
    untestable: bool = False

    @property
    def failed(self) -> bool:
        tried = self.target is not None and not self.untestable
        return bool(self.wrong) or (tried and not self.tuned)
