"""What TVMScript statements may write to. A let can't be substituted past such a write."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from ..text.syntax import dotted
from .expr import Expr
from .scope import Scope, View

_THROUGH_A_VIEW = "*"  # among assigned names, for a write that may reach any buffer


def assigned_names(statements: Sequence[ast.stmt]) -> frozenset[str]:
    """The names that are assigned to, or whose elements are."""
    return frozenset().union(*map(_assigned_in, statements))


@functools.lru_cache(maxsize=1024)  # each let asks about all the statements after it
def _assigned_in(statement: ast.stmt) -> frozenset[str]:
    if hasattr(statement, "body"):
        return assigned_names([*statement.body, *getattr(statement, "orelse", [])])
    names = set()
    if isinstance(statement, ast.Assign):
        target = statement.targets[0]
        names.add(dotted(getattr(target, "value", target)))
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute) and node.attr in ("data", "match_buffer"):
            names.add(_THROUGH_A_VIEW)
    return frozenset(names)


def while_in_use(name: str, statements: Sequence[ast.stmt]) -> Sequence[ast.stmt]:
    """Those that run before the last use of a let. A store reads before it writes."""
    for number in reversed(range(len(statements))):
        last = statements[number]
        if any(getattr(node, "id", None) == name for node in ast.walk(last)):
            is_store = isinstance(last, ast.Assign) and hasattr(
                last.targets[0], "slice"
            )
            return statements[: number if is_store else number + 1]
    return []


def may_change(value: Expr, statements: Sequence[ast.stmt], scope: Scope) -> bool:
    """Whether the statements may write to a buffer that `value` reads."""
    if not value.buffers:
        return False
    for name in assigned_names(statements):
        known = scope.names.get(name)
        if name == _THROUGH_A_VIEW:
            return True
        if isinstance(known, View) and known.buffer in value.buffers:
            return True
        if isinstance(known, Expr) and known.buffers & value.buffers:
            return True
    return False
