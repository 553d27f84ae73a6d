"""Which choices and clamps of NUMPY_KERNEL the inputs never reached"""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from .comparing import MASK
from .trial import BEFORE_JOB, Trial


class WatchedNumpy:
    """NumPy, with a warning in the result while a choice has gone one way only."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.outcomes: dict[tuple[int, int, str], set[bool]] = {}
        self.warning = ""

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
        caller: Any = inspect.currentframe()
        caller = caller.f_back.f_back
        place = caller.f_lineno - 1, caller.f_lasti, function
        seen = self.outcomes.setdefault(place, set())
        seen.update([bool(np.any(test)), bool(np.all(test))])
        one_way = [place for place, seen in self.outcomes.items() if len(seen) == 1]
        places = dict.fromkeys(f"{name} in line {line}" for line, _, name in one_way)
        warnings = self.trial.result["warnings"]
        warnings[:] = [text for text in warnings if text != self.warning]
        self.warning = f"a branch was never taken: {', '.join(places)} of NUMPY_KERNEL"
        warnings += [self.warning] if places else []


def is_bound(value: Any) -> bool:
    """A number of the kernel's text, other than one that stands for infinity."""
    return np.ndim(value) == 0 and abs(float(value)) < MASK


def watch_branches(trial: Trial) -> None:
    if trial.analysis.get("branches"):
        trial.hooks["np"] = WatchedNumpy(trial)


BEFORE_JOB.update(branches=watch_branches)
