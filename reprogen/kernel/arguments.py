"""How a call's arguments and a kernel's parameters fit together."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence

from ..model.formulas import Dim
from ..model.reproducer import Arg, Case
from .text.formulas import formula, tidy
from .text.syntax import Function, dotted, elements, expression, identifier, substitute

# Each differs from the others, so that two scalars that are mixed up show.
_UNKNOWN_FLOATS = (0.5, 0.875, 0.3125, 0.75, 0.5625, 0.375, 0.9375)

Passed = Sequence[Dim | None] | Dim | float | None
"""A tensor's sizes or a scalar's value, with None for what the call site doesn't say."""


def bind_sizes(function: Function, case: Case) -> dict[str, ast.expr]:
    """What the call site passes for the kernel's size variables and scalars."""
    bound: dict[str, ast.expr] = {}
    for param, arg in zip(function.params, case.args, strict=True):
        if arg.shape is None and arg.value is not None:
            finite = str(arg.value).lstrip("-") not in ("inf", "nan")
            value = expression(arg.value) if finite else ast.Constant(arg.value)
            bound.setdefault(param.name, value)
        for dim, passed in zip(param.shape or [], arg.shape or (), strict=False):
            if isinstance(dim, ast.Name):
                bound.setdefault(dim.id, expression(passed))
    return bound


def complete_arguments(
    function: Function,
    passed: Sequence[Passed],
    variables: dict[str, str],
    foreign: dict[str, str],
) -> tuple[Arg, ...]:
    """Fill the gaps in `passed` from the signature, adding its variables to `variables`.

    Names in `foreign` are the caller's, and mean something else than the kernel's.
    """
    if len(passed) != len(function.params):
        raise ValueError(
            f"the call passes {len(passed)} arguments for {len(function.params)} parameters"
        )
    bound: dict[str, Dim] = {}
    for param, given in zip(function.params, passed, strict=True):
        if param.shape is None and isinstance(given, int | str):
            bound.setdefault(param.name, given)
        elif param.shape is not None and isinstance(given, list | tuple):
            if len(given) != len(param.shape):
                raise ValueError(
                    f"{param.name} has {len(param.shape)} dimensions, not {len(given)}"
                )
            for dim, size in zip(param.shape, given, strict=True):
                if isinstance(dim, ast.Name) and size is not None:
                    bound.setdefault(dim.id, size)
    dtypes = function.sizes | {p.name: p.dtype for p in function.params}

    def size_of(name: str) -> Dim:
        if name not in bound:
            variable = identifier(name)
            while variable in foreign:
                variable += "_"
            variables.setdefault(variable, dtypes.get(name, "int64"))
            bound[name] = variable
        return bound[name]

    def own(dim: ast.expr) -> Dim:
        if (text := formula(substitute(dim, size_of))) is None:
            raise ValueError(f"the size {ast.unparse(dim)} is not plain arithmetic")
        return tidy(text)

    args, floats = [], itertools.cycle(_UNKNOWN_FLOATS)
    for param, given in zip(function.params, passed, strict=True):
        if param.shape is not None:
            sizes = (
                given if isinstance(given, list | tuple) else [None] * len(param.shape)
            )
            shape = (
                own(dim) if size is None else size
                for dim, size in zip(param.shape, sizes, strict=True)
            )
            args.append(Arg(param.dtype, tuple(shape)))
        elif isinstance(given, int | float | str):
            args.append(Arg(param.dtype, None, given))
        elif param.name not in bound and _indexes_a_single(function, param.name):
            args.append(Arg(param.dtype, None, 0))
        elif "int" in param.dtype:
            args.append(Arg(param.dtype, None, size_of(param.name)))
        elif "float" in param.dtype:
            args.append(Arg(param.dtype, None, next(floats)))
        else:
            args.append(Arg(param.dtype, None, 1 if param.dtype == "bool" else None))
    return tuple(args)


def _indexes_a_single(function: Function, scalar: str) -> bool:
    """Whether it is the index along an axis of size 1, so that it can only be 0."""
    shapes = {param.name: param.shape or [] for param in function.params}
    nodes = (node for statement in function.body for node in ast.walk(statement))
    return any(
        dotted(index) == scalar and formula(size) == "1"
        for node in nodes
        if isinstance(node, ast.Subscript)
        for index, size in zip(
            elements(node.slice), shapes.get(dotted(node.value), []), strict=False
        )
    )
