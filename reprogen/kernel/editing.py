"""Edits of a kernel's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from ..model.formulas import evaluate
from ..model.reproducer import Case
from .arguments import bind_sizes
from .text.formulas import formula, tidy
from .text.portable import portable
from .text.syntax import (
    as_printed,
    callee,
    declared,
    entry_of,
    expression,
    names_in,
    read_function,
    substitute,
)


def kernel_text(tree: ast.Module) -> str:
    """The tree in the portable form, with the printer's double quotes."""
    return portable(as_printed(ast.fix_missing_locations(tree)), entry_of(tree).name)


def specialised(
    kernel: str, case: Case, sample: Mapping[str, int], keep_scalars: bool = True
) -> str:
    """The kernel with constants for its sizes, and for the scalars that are sizes.

    Without `keep_scalars`, every scalar becomes a constant and leaves the signature.
    """
    tree = ast.parse(kernel)
    function = read_function(entry_of(tree))
    scalars = {
        param.name: param.dtype
        for param, arg in zip(function.params, case.args, strict=True)
        if arg.shape is None
        and (
            isinstance(arg.value, str)
            or not keep_scalars
            or any(param.name in names_in(*p.shape or []) for p in function.params)
        )
    }
    dtypes = function.sizes | scalars
    if not keep_scalars:
        function.node.args.args = [
            arg for arg in function.node.args.args if arg.arg not in scalars
        ]
    bound = {
        name: size
        for name, size in bind_sizes(function, case).items()
        if name in dtypes
    }
    values = {
        name: f"T.{dtypes[name]}({evaluate(ast.unparse(size), sample)})"
        for name, size in bound.items()
    }

    class Fix(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return expression(values[node.id]) if node.id in values else node

        def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
            self.generic_visit(node)
            types = {callee(side) for side in (node.left, node.right)}
            if (
                types == {"int64"}
                and (text := formula(substitute(node, str)))
                and isinstance(value := tidy(text), int)
            ):
                return expression(f"T.int64({value})")
            return node

    function.node.body = [
        s for s in function.node.body if not declared(s).keys() & values.keys()
    ]
    return kernel_text(Fix().visit(tree))
