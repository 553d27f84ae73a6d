"""Sizes and limits are Python formulas in a kernel's dynamic variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

Dim = int | str
"""A size, or a formula for one such as ``"(n + 7) // 8"``."""
Formula = int | float | str
Sizes = dict[str, int]
"""A value for each dynamic variable."""


def evaluate(formula: Any, sizes: Mapping[str, int]) -> Any:
    """The value of a formula. Anything but text is its own value."""
    if not isinstance(formula, str):
        return formula
    return eval(formula, {"__builtins__": {"min": min, "max": max}}, dict(sizes))


def broken_limits(limits: Iterable[str], sizes: Mapping[str, int]) -> list[str]:
    broken = []
    for limit in limits:
        try:
            if not evaluate(limit, sizes):
                broken.append(limit)
        except ZeroDivisionError:
            broken.append(limit)
    return broken
