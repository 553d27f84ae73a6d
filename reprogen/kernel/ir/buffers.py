"""The buffers that a kernel declares: new ones, and views of others."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from ..text.syntax import buffer_param, callee, elements
from .expr import ZERO, Buffer, Expr, binary, opaque, pointer
from .scope import Scope, View, whole
from .tree import Allocation, Opaque, Statement

# Each function that declares a buffer, with the memory that it takes if none is named.
DECLARERS = {
    "sblock_alloc_buffer": "global",
    "alloc_buffer": "global",
    "decl_buffer": "global",
    "Buffer": "global",
    "match_buffer": "global",
    "alloc_local": "local",
    "alloc_shared": "shared",
}


def declared_buffer(
    name: str, call: ast.Call, scope: Scope, new_name: Callable[[str], str]
) -> tuple[View, list[Statement]]:
    """What `name` stands for, and the statements that it takes to make that."""
    named = {each.arg: each.value for each in call.keywords}
    args, source = call.args, named.get("data")
    if callee(call) == "match_buffer":
        source, *args = args
    param = buffer_param(name, args, call.keywords)
    shape = tuple(map(scope.read, param.shape or []))
    if source is None:
        memory = getattr(named.get("scope"), "value", DECLARERS[callee(call)])
        buffer = Buffer(new_name(name), param.dtype, shape)
        return whole(buffer), [Allocation(buffer, memory not in ("global", "local"))]

    parent = scope.view(source.value if isinstance(source, ast.Subscript) else source)
    if not parent:
        what = "a view of a raw pointer"
    elif parent.buffer.dtype != param.dtype:
        what = f"a view of {parent.buffer.dtype} as {param.dtype}"
    elif isinstance(source, ast.Subscript):
        return _region(parent, source, shape, scope), []
    elif "data" in named and named.keys() & {"strides", "elem_offset"}:
        what = "a view with strides or an offset"
    else:
        return parent.reshaped(shape), []
    alias = Buffer(new_name(name), param.dtype, shape)
    both = [*scope.pointers_in(source), pointer(alias)]
    return whole(alias), [Opaque(opaque(what, both)), Allocation(alias)]


def _region(
    parent: View, region: ast.Subscript, shape: tuple[Expr, ...], scope: Scope
) -> View:
    """``T.match_buffer(A[i, 0:8], (8,))``: its axes are the last ones of the region."""
    corner = []
    for each in elements(region.slice):
        start = each.lower if isinstance(each, ast.Slice) else each
        corner.append(scope.read(start) if start else ZERO)

    def element(indices: Sequence[Expr]) -> Expr:
        steps = [ZERO] * (len(corner) - len(indices)) + list(indices)
        return parent.element(
            [binary("+", *pair) for pair in zip(corner, steps, strict=True)]
        )

    return View(parent.buffer, shape, element)
