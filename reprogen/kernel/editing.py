"""Edits of a kernel's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from ..model.formulas import evaluate
from ..model.reproducer import Case
from .arguments import passed_for
from .ir.reader import read_kernel
from .ir.scope import Scope
from .text.portable import portable
from .text.syntax import as_printed, callee, declared, entry_of, expression


def kernel_text(tree: ast.Module) -> str:
    """The tree in the portable form, with the printer's double quotes."""
    return portable(as_printed(ast.fix_missing_locations(tree)), entry_of(tree).name)


def specialised(
    kernel: str, case: Case, sample: Mapping[str, int], keep_scalars: bool = True
) -> str:
    """The kernel with constants for its sizes, and for the scalars that are sizes.

    Without `keep_scalars`, every scalar becomes a constant and leaves the signature.
    """
    signature, tree = read_kernel(kernel), ast.parse(kernel)
    dims = (dim for each in signature.parameters for dim in each.shape or ())
    in_shapes = {name for dim in dims for name in dim.variables}
    scalars = {
        name: dtype
        for (name, dtype, _), arg in zip(signature.parameters, case.args, strict=True)
        if arg.shape is None
        and (isinstance(arg.value, str) or not keep_scalars or name in in_shapes)
    }
    dtypes, function = {**signature.sizes, **scalars}, entry_of(tree)
    if not keep_scalars:
        function.args.args = [a for a in function.args.args if a.arg not in scalars]
    values = {
        name: f"T.{dtypes[name]}({evaluate(passed, sample)})"
        for name, passed in passed_for(signature, case).items()
        if name in dtypes
    }

    class Fix(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return expression(values[node.id]) if node.id in values else node

        def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
            self.generic_visit(node)
            types = {callee(side) for side in (node.left, node.right)}
            if types == {"int64"} and (folded := Scope().read(node)).op == "const":
                return expression(f"T.int64({folded.value})")
            return node

    function.body = [s for s in function.body if not declared(s).keys() & values.keys()]
    return kernel_text(Fix().visit(tree))
