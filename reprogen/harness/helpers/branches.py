"""A warning for each choice or clamp of the reference that has only gone one way"""

from __future__ import annotations

import inspect
from typing import Any

from ..comparing import MASK
from ..lazy import np
from ..trial import Trial


class WatchedNumpy:
    def __init__(self) -> None:
        self.outcomes: dict[tuple[int, int, str], set[bool]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def where(self, test: Any, a: Any, b: Any) -> Any:
        self.note("np.where", test)
        return np.where(test, a, b)

    def maximum(self, a: Any, b: Any) -> Any:
        if is_bound(a) != is_bound(b):
            self.note("np.maximum", a > b)
        return np.maximum(a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        if is_bound(a) != is_bound(b):
            self.note("np.minimum", a < b)
        return np.minimum(a, b)

    def note(self, function: str, test: Any) -> None:
        frame: Any = inspect.currentframe()
        caller = frame.f_back.f_back
        line = caller.f_lineno - caller.f_code.co_firstlineno + 1
        seen = self.outcomes.setdefault((line, caller.f_lasti, function), set())
        seen.update([bool(np.any(test)), bool(np.all(test))])

    def warn(self, trial: Trial) -> None:
        one_way = [place for place, seen in self.outcomes.items() if len(seen) == 1]
        if places := dict.fromkeys(
            f"{name} in line {line}" for line, _, name in one_way
        ):
            warning = f"a branch was never taken: {', '.join(places)} of the reference"
            trial.result["warnings"].append(warning)


def is_bound(value: Any) -> bool:
    """A number of the kernel's text, other than one that stands for infinity."""
    return np.ndim(value) == 0 and abs(float(value)) < MASK
