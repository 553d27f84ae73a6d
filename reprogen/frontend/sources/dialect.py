"""Translates the TVMScript of 2023 to 2025, and what was written around it, to today's."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from ...kernel.text.syntax import callee, dotted, elements, expression

_OLD_KERNELS = re.compile(r"import tir\b|\bT\.block\(|[\"']tir\.noalias|script\.tir\b")
_RENAMED = {
    "block": "sblock",
    "block_attr": "sblock_attr",
    "alloc_buffer": "sblock_alloc_buffer",
}
_BENCHMARK_TOOLS = re.compile(r"dlight_bench|dlight\.benchmark|\bDlightBench\b")
# A script of TVM's own extractor pickles these, with objects of the TVM that wrote it.
_PICKLES = ("DYM_VAR_SAMPLE_FUNC", "INPUT_ARGS", "DYM_VAR_DICT")


def modernise(tree: ast.Module, text: str) -> bool:
    """Rewrite `tree`, the syntax tree of `text`, in place. False if nothing needed it."""
    import tvm

    steps: list[Callable[[ast.Module], object]] = []
    if _BENCHMARK_TOOLS.search(text):
        steps.append(_drop_benchmark_code)
    if _OLD_KERNELS.search(text):
        steps.append(_OldKernels().visit)
    if re.search(r"\b(out_sinfo|sinfo_args)=", text) and not hasattr(
        tvm.relax, "StructInfo"
    ):
        steps.append(_update_calls)
    for step in steps:
        step(tree)
    return bool(steps)


def _drop_benchmark_code(tree: ast.Module) -> None:
    kept = []
    for node in tree.body:
        source = (
            ast.unparse(node)
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Expr)
            else ""
        )
        if isinstance(node, ast.Assign) and dotted(node.targets[0]) in _PICKLES:
            if isinstance(node.value, ast.Call) and node.value.args:
                node.value = node.value.args[0]  # the bytes, and not their loads()
        if not _BENCHMARK_TOOLS.search(source):
            kept.append(node)
    tree.body = kept


class _OldKernels(ast.NodeTransformer):
    def __init__(self) -> None:
        self.aliases = {"T"}

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        node.module = (
            re.sub(r"^(tvm(\.script)?)\.tir\b", r"\1.tirx", node.module or "") or None
        )
        for alias in node.names:
            if alias.name == "tir" and node.module in ("tvm", "tvm.script"):
                alias.name, alias.asname = "tirx", alias.asname or "tir"
                self.aliases.add(alias.asname)
            elif alias.name in ("dlight", "meta_schedule") and node.module == "tvm":
                # They have moved, and no kernel needs them.
                alias.name, alias.asname = "s_tir", "_s_tir"
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if dotted(node.value) in self.aliases:
            node.attr = _RENAMED.get(node.attr, node.attr)
        elif dotted(node) in ("tvm.tir", "tvm.script.tir"):
            node.attr = "tirx"
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        for index, decorator in enumerate(node.decorator_list):
            call = (
                decorator
                if isinstance(decorator, ast.Call)
                else ast.Call(decorator, [], [])
            )
            if dotted(call.func).endswith("prim_func") and all(
                k.arg != "s_tir" for k in call.keywords
            ):
                call.keywords.append(ast.keyword("s_tir", ast.Constant(True)))
                node.decorator_list[index] = call
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if dotted(node.value) == "T.Buffer":  # T.Buffer[(4, 4), "float32"]
            return ast.Call(node.value, elements(node.slice), [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if callee(node) == "var" and isinstance(
            node.args[0], ast.Constant
        ):  # T.var("int32")
            return expression(f"T.{node.args[0].value!s}()")
        if (
            callee(node).endswith("func_attr")
            and node.args
            and isinstance(table := node.args[0], ast.Dict)
        ):
            for index, (key, value) in enumerate(
                zip(table.keys, table.values, strict=True)
            ):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    key.value = re.sub(r"^tir\.", "tirx.", key.value)
                if isinstance(value, ast.Call) and callee(value) == "bool":
                    table.values[index] = value.args[0]
        return node


def _update_calls(tree: ast.Module) -> None:
    """Relax's keywords. Scalars used to follow a kernel's outputs, and now come before."""
    kernels = {
        node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)
    }
    for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
        named = {keyword.arg: keyword for keyword in call.keywords}
        for old, new in (("out_sinfo", "out_ty"), ("sinfo_args", "ty_args")):
            if old in named:
                named[old].arg = new
        shape = named["tir_vars"].value if "tir_vars" in named else None
        if not isinstance(shape, ast.Call) or "out_sinfo" not in named:
            continue
        scalars, inputs = elements(shape.args[0]), elements(call.args[1])
        call.args[1] = ast.Tuple([*inputs, *scalars], ast.Load())
        call.keywords.remove(named["tir_vars"])
        if kernel := kernels.pop(dotted(call.args[0]).rpartition(".")[2], None):
            params, first, last = kernel.args.args, len(inputs), -len(scalars)
            kernel.args.args = [*params[:first], *params[last:], *params[first:last]]
