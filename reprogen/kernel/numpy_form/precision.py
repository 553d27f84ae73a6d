"""The NumPy form in the kernel's own float types, or in wide ones alone.

As it is translated, it has a keyword argument for each narrow float type, whose default
is the wide type that stands in for it.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Sequence
from typing import Any

from ...harness.unscheduled import widened
from .spelling import exact_type


def wide_types(source: str) -> dict[str, str]:
    """For each narrow type that it computes in, the code of the type that stands in."""
    arguments = _function(source).args
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {name.arg: ast.unparse(default) for name, default in pairs if default}


def without_defaults(source: str) -> ast.FunctionDef:
    """It can then be defined before NumPy is imported."""
    function = _function(source)
    function.args.kw_defaults = [None] * len(function.args.kw_defaults)
    return function


def in_wide_types(
    source: str, wide: str, float_tensors: Container[int]
) -> ast.FunctionDef:
    """With no such arguments, and no cast of a tensor that is wide already.

    `float_tensors` has their places among the parameters.
    """
    function = _function(source)
    names = {a.arg for n, a in enumerate(function.args.args) if n in float_tensors}
    function.args.kwonlyargs, function.args.kw_defaults = [], []
    _Widener(wide_types(source), exact_type(wide), names).visit(function)
    return function


def numpy_outputs(source: str, given: Sequence[Any], wide: str | None) -> list[Any]:
    """The arguments after its run. With no wide type, in the kernel's own."""
    import numpy as np

    scope: dict[str, Any] = {"np": np}
    exec(source, scope)
    values = list(
        widened({str(n): each for n, each in enumerate(given)}, wide).values()
    )
    own = {} if wide else {name: np.dtype(name).type for name in wide_types(source)}
    scope["reference"](*values, **own)
    return values


def _function(source: str) -> ast.FunctionDef:
    [function] = ast.parse(source).body
    assert isinstance(function, ast.FunctionDef)
    return function


class _Widener(ast.NodeTransformer):
    def __init__(self, types: dict[str, str], wide: str, tensors: set[str]) -> None:
        self.types, self.wide, self.tensors = types, wide, tensors

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if self.is_part_of_a_tensor(node.targets[0]):  # storing casts it too
            node.value = self.operand_of_cast(node.value) or node.value
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        operand = self.operand_of_cast(node)
        if operand and self.is_part_of_a_tensor(operand):
            return self.generic_visit(operand)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.types:
            return ast.parse(self.types[node.id], mode="eval").body
        return node

    def operand_of_cast(self, node: ast.expr) -> ast.expr | None:
        """None unless it is a cast to the wide type."""
        match node:
            case ast.Call(ast.Name(name), [operand]) if (
                self.types.get(name) == self.wide
            ):
                return operand
        return None

    def is_part_of_a_tensor(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name):
                return name in self.tensors
            case ast.Subscript(whole) | ast.Attribute(whole, "T"):
                return self.is_part_of_a_tensor(whole)
        return False
