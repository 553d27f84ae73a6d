"""Sizes and limits are Python formulas in a kernel's dynamic variables."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Mapping
from types import CodeType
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
    names = {"__builtins__": {"min": min, "max": max}}
    return eval(_compiled(formula), names, dict(sizes))


@functools.lru_cache(maxsize=4096)
def _compiled(formula: str) -> CodeType:
    """A stranger's script may hold it. With no attributes, it can reach nothing."""
    tree = ast.parse(formula.strip(), mode="eval")
    if any(isinstance(node, ast.Attribute) for node in ast.walk(tree)):
        raise ValueError(f"{formula!r} is no formula of sizes")
    return compile(tree, "<formula>", "eval")


def broken_limits(limits: Iterable[str], sizes: Mapping[str, int]) -> list[str]:
    broken = []
    for limit in limits:
        try:
            if not evaluate(limit, sizes):
                broken.append(limit)
        except ZeroDivisionError:
            broken.append(limit)
    return broken
