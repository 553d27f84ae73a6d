"""The buffers that a kernel declares: new ones, and views of others."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from ..text.syntax import Param, buffer_param, elements
from .expressions import Scope, View, checked_type
from .tree import ONE, ZERO, Buffer, Expr, UntranslatableError, binary, load


def declared_buffer(
    name: str, call: ast.Call, scope: Scope, new_name: Callable[[str], str]
) -> tuple[View, Buffer | None]:
    """What `name` stands for, and the buffer to allocate if it is no view of another."""
    param = buffer_param(name, call.args, call.keywords)
    named = {each.arg: each.value for each in call.keywords}
    shape = tuple(map(scope.read, param.shape or []))
    if getattr(named.get("scope"), "value", "global") not in ("global", "local"):
        raise UntranslatableError("memory that threads share")
    if "data" in named:
        if named.keys() & {"strides", "elem_offset"}:
            raise UntranslatableError("a view with strides or an offset")
        return _same_type(scope.view(named["data"]), param).reshaped(shape), None
    kept = [axis for axis, size in enumerate(shape) if size is not ONE]
    sizes = tuple(shape[axis] for axis in kept)
    buffer = Buffer(new_name(name), checked_type(param.dtype), sizes)

    def element(indices: Sequence[Expr]) -> Expr:
        return load(buffer, [indices[axis] for axis in kept])

    return View(buffer.dtype, shape, element), buffer


def _same_type(view: View, param: Param) -> View:
    if view.dtype != param.dtype:
        raise UntranslatableError(f"a view of {view.dtype} as {param.dtype}")
    return view


def matched_buffer(source: ast.expr, param: Param, scope: Scope) -> View:
    """``T.match_buffer(A[i, 0:8], (8,))``: its axes are the last ones of the region."""
    shape = tuple(map(scope.read, param.shape or []))
    if not isinstance(source, ast.Subscript):
        return _same_type(scope.view(source), param).reshaped(shape)
    parent = _same_type(scope.view(source.value), param)
    corner = [
        (
            scope.read(each.lower or ast.Constant(0))
            if isinstance(each, ast.Slice)
            else scope.read(each)
        )
        for each in elements(source.slice)
    ]

    def element(indices: Sequence[Expr]) -> Expr:
        steps = [ZERO] * (len(corner) - len(indices)) + list(indices)
        return parent.element(
            [binary("+", *pair) for pair in zip(corner, steps, strict=True)]
        )

    return View(param.dtype, shape, element)
