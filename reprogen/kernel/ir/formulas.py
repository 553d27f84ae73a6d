"""Between expressions of sizes and the formulas that a script evaluates."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable

from ...model.formulas import Dim, evaluate
from ...model.reproducer import Case
from ..text.syntax import expression, names_in
from .expr import COMPARISONS, Expr, size
from .scope import Scope

_FORMS = {
    **{op: f"({{}} {op} {{}})" for op in ("+", "-", "*", "//", "%", *COMPARISONS)},
    "negative": "(-{})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "select": "({1} if {0} else {2})",
}


@functools.lru_cache(maxsize=1024)
def read_formula(text: Dim) -> Expr:
    """Each name in it is a size."""
    node = expression(text)
    return Scope({name: size(name) for name in names_in(node)}).read(node)


@functools.lru_cache(maxsize=4096)
def formula(expr: Expr) -> str | None:
    """With all its brackets. None unless it is integer arithmetic on sizes."""
    if expr.is_float:
        return None
    if expr.op in ("const", "size", "scalar"):
        return str(expr.value)
    if is_index_cast(expr):
        return formula(expr.args[0])
    args = [formula(arg) for arg in expr.args] if expr.op in _FORMS else [None]
    if None in args:
        return None
    if expr.op in ("min", "max") and expr.args[0].op == expr.op:
        return (
            f"{str(args[0]).removesuffix(')')}, {args[1]})"  # one call takes them all
        )
    return _FORMS[expr.op].format(*args)


def is_index_cast(expr: Expr) -> bool:
    """A cast of an integer to a type that holds any size. A narrower one may wrap."""
    is_wide = expr.dtype in ("int32", "int64", "uint32", "uint64")
    return expr.op == "cast" and is_wide and not expr.args[0].is_float


@functools.lru_cache(maxsize=4096)
def tidy(text: str) -> Dim:
    """A formula without needless brackets, or its value if it has no variables."""
    node = expression(text)
    if not names_in(node):
        try:
            return int(evaluate(text, {}))
        except ZeroDivisionError:
            pass
    return ast.unparse(node)


def variables_in(cases: Iterable[Case], known: Iterable[str]) -> list[str]:
    """Those of `known` that the cases' sizes and scalars mention, in that order."""
    args = [arg for case in cases for arg in case.args]
    dims = [dim for arg in args for dim in (*(arg.shape or ()), arg.value)]
    used = names_in(*(expression(dim) for dim in dims if isinstance(dim, str)))
    return [name for name in known if name in used]


def limits_within(limits: Iterable[str], variables: Iterable[str]) -> tuple[str, ...]:
    """The limits that speak of these variables alone."""
    known = set(variables)
    return tuple(each for each in limits if read_formula(each).variables <= known)
