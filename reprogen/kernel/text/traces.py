"""A schedule's trace, as the statements of a Python function."""

from __future__ import annotations

import ast

from .syntax import names_in


def without_steps(steps: list[ast.stmt], dropped: list[ast.stmt]) -> list[ast.stmt]:
    """Those that use what a dropped one defines go too."""
    undefined: set[str] = set()
    kept = []
    for step in steps:
        used = {node.id for node in ast.walk(step) if isinstance(node, ast.Name)}
        if step in dropped or used & undefined:
            undefined.update(names_in(*getattr(step, "targets", [])))
        else:
            kept.append(step)
    return kept
