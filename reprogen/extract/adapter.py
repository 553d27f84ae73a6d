"""Relax's types and expressions, the same under every supported TVM."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def kind(node: Any) -> str:
    """The class name, with TVM 0.25's StructInfo called Type as in later versions."""
    return type(node).__name__.replace("StructInfo", "Type")


def type_of(expr: Any) -> Any:
    """None for a scalar expression of TVM 0.25, which has only a dtype."""
    return (
        expr.struct_info if hasattr(expr, "struct_info") else getattr(expr, "ty", None)
    )


def dtype_of(expr: Any) -> str:
    ty = type_of(expr)
    return str((expr if ty is None else ty).dtype)


def output_type(call: Any) -> Any:
    return (call.sinfo_args if hasattr(call, "sinfo_args") else call.ty_args)[0]


def dims_of(ty: Any) -> list[Any] | None:
    """A tensor's or a shape's sizes, where they are known."""
    if kind(ty) == "TensorType":
        return None if ty.shape is None else dims_of(type_of(ty.shape))
    return (
        list(ty.values) if kind(ty) == "ShapeType" and ty.values is not None else None
    )


def leaves(ty: Any) -> list[Any]:
    return (
        [leaf for each in ty.fields for leaf in leaves(each)]
        if kind(ty) == "TupleType"
        else [ty]
    )


def name_of(var: Any) -> str:
    return str(var.name if hasattr(var, "name") else var.name_hint)


def walk(expr: Any) -> Iterator[Any]:
    """Bindings, calls and functions in program order, through branches and nested functions."""
    name = kind(expr)
    if name == "Function":
        yield expr
        yield from walk(expr.body)
    elif name == "SeqExpr":
        for block in expr.blocks:
            for binding in block.bindings:
                yield binding
                yield from walk(binding.value)
        yield from walk(expr.body)
    elif name == "If":
        yield from walk(expr.true_branch)
        yield from walk(expr.false_branch)
    elif name == "Call":
        yield expr


def operator(call: Any) -> str | None:
    return str(call.op.name) if kind(call) == "Call" and kind(call.op) == "Op" else None
