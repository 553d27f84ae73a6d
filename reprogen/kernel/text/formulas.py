"""A kernel's size expressions as formulas that a script can evaluate."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable

from ...model.formulas import evaluate
from ...model.reproducer import Case
from .syntax import callee, expression, names_in

_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
}


def formula(node: ast.expr) -> str | None:
    """`node` as a formula that a script can evaluate, if it holds only sizes."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return str(node.value)
    if isinstance(node, ast.Name):
        return None if "@" in node.id else node.id
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = formula(node.operand)
        return inner and f"(-{inner})"
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left, right = formula(node.left), formula(node.right)
        return left and right and f"({left} {_OPERATORS[type(node.op)]} {right})"
    if isinstance(node, ast.Call) and is_index_cast(node):
        return formula(node.args[1])
    if isinstance(node, ast.Call) and callee(node) in ("min", "max"):
        parts = [formula(arg) for arg in node.args]
        return (
            None if None in parts else f"{callee(node)}({', '.join(map(str, parts))})"
        )
    return None


def is_index_cast(call: ast.Call) -> bool:
    """A cast to a type that is wide enough for any size. A narrower one may wrap."""
    dtype = getattr(call.args[0], "value", None) if callee(call) == "Cast" else None
    return dtype in ("int32", "int64", "uint32", "uint64")


@functools.lru_cache(maxsize=4096)
def tidy(text: str) -> int | str:
    """A formula without needless brackets, or its value if it has no variables."""
    tree = ast.parse(text, mode="eval")
    if all(n.id in ("min", "max") for n in ast.walk(tree) if isinstance(n, ast.Name)):
        try:
            return int(evaluate(text, {}))
        except ZeroDivisionError:
            pass
    return ast.unparse(tree)


def variables_in(cases: Iterable[Case], known: Iterable[str]) -> list[str]:
    """Those of `known` that the cases' sizes and scalars mention, in that order."""
    args = [arg for case in cases for arg in case.args]
    dims = [dim for arg in args for dim in (*(arg.shape or ()), arg.value)]
    used = names_in(*(expression(dim) for dim in dims if isinstance(dim, str)))
    return [name for name in known if name in used]


def limits_within(limits: Iterable[str], variables: Iterable[str]) -> tuple[str, ...]:
    """The limits that speak of these variables alone."""
    known = set(variables)
    return tuple(each for each in limits if set(names_in(expression(each))) <= known)
