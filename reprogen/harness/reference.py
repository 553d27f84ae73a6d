"""The reference: the unscheduled kernel on the CPU, in higher precision."""

from __future__ import annotations

import ast
import re
from typing import Any

import numpy as np

from .build import parse_kernel
from .inputs import is_float, run_once, to_device
from .spec import Constants, Sample

FLOAT_TYPE = re.compile(r"b?float(?:16|32|8_[a-z0-9]+?)(x\d+)?")
# The printer leaves out the dtype float32. It would be this argument.
DTYPE_POSITION = {"Buffer": 1, "alloc_buffer": 1, "decl_buffer": 1, "match_buffer": 2}


class Promote(ast.NodeTransformer):
    """Rewrite every floating-point type in a kernel's text to `wide`."""

    def __init__(self, wide: str) -> None:
        self.wide = wide

    def widen(self, name: Any) -> Any:
        match = isinstance(name, str) and FLOAT_TYPE.fullmatch(name)
        return self.wide + (match[1] or "") if match else name

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(self.widen(node.value))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Attribute(self.visit(node.value), self.widen(node.attr), node.ctx)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func).removeprefix("T.").removeprefix("sblock_")
        if name == "reinterpret" and is_float(dtype := ast.unparse(node.args[0])):
            bits = f"T.reinterpret({dtype}, {ast.unparse(self.visit(node.args[1]))})"
            return ast.parse(f"T.Cast({self.wide!r}, {bits})", mode="eval").body
        typed = any(keyword.arg == "dtype" for keyword in node.keywords)
        if DTYPE_POSITION.get(name) == len(node.args) and not typed:
            node.args.append(ast.Constant(self.wide))
        return self.generic_visit(node)


class Reference:
    """Builds the CPU kernels when first asked, each from a fresh parse."""

    def __init__(self, script: Constants) -> None:
        self.script = script
        self.missing: str | None = script["ANALYSIS"].get("no_reference")
        self.libs: dict[str | None, Any] = {}

    def expected(self, sample: Sample, values: list[Any]) -> dict[str, Any]:
        return self.precise(sample, values)

    def precise(self, sample: Sample, values: list[Any]) -> dict[str, Any]:
        return self.run(sample, values, self.script["ANALYSIS"]["promote"])

    def run(
        self, sample: Sample, values: list[Any], wide: str | None
    ) -> dict[str, Any]:
        """The outputs with floats promoted to `wide`, or as written if that is None."""
        import tvm

        if wide not in self.libs:
            text = self.script["KERNEL"]
            target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
            if wide:
                text = ast.unparse(Promote(wide).visit(ast.parse(text)))
            target |= {"fast-math-reassoc": True} if wide else {"opt-level": 1}
            with tvm.target.Target(target) as cpu:
                mod = parse_kernel(text, self.script["ANALYSIS"])
                self.libs[wide] = tvm.tirx.build(mod, target=cpu)
        if wide:
            floats = [isinstance(v, np.ndarray) and is_float(v.dtype) for v in values]
            values = [
                v.astype(wide) if f else v for v, f in zip(values, floats, strict=True)
            ]
        return run_once(
            self.libs[wide], sample, to_device(values, tvm.cpu()), tvm.cpu()
        )
