"""What a run of TVMScript statements may write to."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..text.syntax import dotted, names_in
from .expressions import Scope, View
from .tree import ZERO, Expr


def assigned_names(nodes: Sequence[ast.stmt]) -> list[str]:
    """The names that are assigned to, or whose elements are."""
    return [
        dotted(getattr(each.targets[0], "value", each.targets[0]))
        for node in nodes
        for each in ast.walk(node)
        if isinstance(each, ast.Assign)
    ]


def may_change(
    values: list[Expr], nodes: Sequence[ast.stmt], scope: Scope | None
) -> bool:
    """Whether the statements may write to a buffer that the values read."""
    if not (read := set().union(*(value.buffers for value in values))):
        return False
    if scope is None:
        return bool(assigned_names(nodes))
    for each in (each for node in nodes for each in ast.walk(node)):
        if isinstance(each, ast.Attribute) and each.attr in ("data", "match_buffer"):
            return True
    for name in set(assigned_names(nodes)) & set(names_in(*nodes)):
        known = scope.names.get(name, ZERO)
        element = (
            known.element([ZERO] * len(known.shape))
            if isinstance(known, View)
            else known
        )
        if element.buffers & read:
            return True
    return False
