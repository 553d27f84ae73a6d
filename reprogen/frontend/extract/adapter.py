"""Relax's types and expressions, the same under every supported TVM."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ...engine.rules import is_well_formed_kernel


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


def bindings_of(function: Any) -> Iterator[Any]:
    """Those of its own body, not of its branches."""
    return (binding for block in function.body.blocks for binding in block.bindings)


def is_variable(node: Any) -> bool:
    return kind(node) in ("Var", "DataflowVar")


def operands_of(value: Any) -> list[Any]:
    """The values that it is made from, with the tuple of a call's inputs opened."""
    if kind(value) == "Call":
        groups = (a.fields if kind(a) == "Tuple" else [a] for a in value.args)
        return [each for group in groups for each in group]
    if kind(value) == "TupleGetItem":
        return [value.tuple_value]
    if kind(value) == "Tuple":
        return list(value.fields)
    return [value] if is_variable(value) else []


def tensor_of(node: Any) -> Any:
    """A Relax constant's tensor, or None for any other node."""
    if kind(node) not in ("Constant", "GenericConst"):
        return None
    tensor = node.data if hasattr(node, "data") else node.value
    return tensor if hasattr(tensor, "numpy") else None


def with_constants(module: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the module, with `change(constant)` for each constant."""
    import tvm
    import tvm_ffi

    if hasattr(tvm.ir, "GenericConst"):
        return tvm_ffi.structural_map(module, [(tvm.ir.GenericConst, change)])

    @tvm.relax.expr_functor.mutator
    class Changer(tvm.relax.PyExprMutator):  # type: ignore[misc]
        def visit_constant_(self, constant: Any) -> Any:
            return change(constant)

    changed = module.clone()
    for var, function in graphs_of(module):
        changed[var] = Changer(module).visit_expr(function)
    return changed


def as_tvmscript(subject: Any) -> str:
    """With its metadata, and without the syntax that needs Python 3.12."""
    config = {"script.use_pep695": False}
    return str(subject.script(show_meta=True, extra_config=config))


def graphs_of(module: Any) -> list[tuple[Any, Any]]:
    """Its Relax functions, each after its global variable."""
    return [item for item in module.functions_items() if kind(item[1]) == "Function"]


def kernels_of(module: Any) -> dict[str, Any]:
    items = module.functions_items()
    return {str(var.name_hint): f for var, f in items if kind(f) == "PrimFunc"}


def is_well_formed(subject: Any) -> bool:
    """A Relax module or a PrimFunc, by TVM's own test."""
    import tvm

    if kind(subject) != "PrimFunc":
        analysis = tvm.relax.analysis
        return bool(
            getattr(analysis, "check_well_formed", analysis.well_formed)(subject)
        )
    return is_well_formed_kernel(subject)
