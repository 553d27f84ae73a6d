"""Faults of the kinds that compilers make, each put into a kernel's text or into TVM."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from reprogen.kernel.text.syntax import (
    Param,
    callee,
    dotted,
    entry_of,
    expression,
    read_function,
)
from reprogen.model.analysis import Role
from reprogen.model.reproducer import Reproducer

from .mutants import replacing_schedule

Rewrite = Callable[[ast.expr], str | None]


@dataclass(frozen=True)
class Mutant:
    kind: str
    schedule: str
    """The source of a stored schedule that makes the fault."""


def subtle_mutants(reproducer: Reproducer) -> Iterator[Mutant]:
    kernel = reproducer.pair.kernel
    for kind, rewrite in _REWRITES.items():
        if (text := _rewritten(kernel, rewrite)) and not _changes_nothing(text):
            yield Mutant(kind, replacing_schedule(text))
    for kind, statement in _added_statements(reproducer):
        yield Mutant(kind, replacing_schedule(f"{kernel}    {statement}\n"))
    for name, wrong in _LOWERINGS.items():
        if f"T.{name}(" in kernel:
            yield Mutant("lowering that every build shares", _lowering(name, wrong))


def _changes_nothing(text: str) -> bool:
    """Unsigned numbers have the same remainder under either rounding."""
    return "T.truncmod" in text and "'uint" in text


def _rewritten(kernel: str, rewrite: Rewrite) -> str | None:
    """With the first expression that `rewrite` has another text for, wherever it stands.

    TVM prints a shared expression once for each use, and a fault in it is in all of them.
    """
    tree, first = ast.parse(kernel), list[str]()

    class Rewriter(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> ast.AST:
            return node  # T.reads and its kin

        def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
            is_load = isinstance(node.ctx, ast.Load)
            return self.generic_visit(node) if is_load else node

        def generic_visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.expr) and (text := rewrite(node)):
                first[:] = first or [text]
                if text == first[0]:
                    return expression(text)
            return super().generic_visit(node)

    Rewriter().visit(tree)
    return ast.unparse(tree) + "\n" if first else None


def _number(node: ast.expr) -> float | None:
    found = re.fullmatch(r"T\.\w+\((-?[\d.e+-]+)\)", ast.unparse(node))
    return float(found[1]) if found else None


def _of_data(node: ast.expr) -> bool:
    return "[" in ast.unparse(node)


def _arguments(node: ast.expr, *names: str) -> list[ast.expr]:
    return node.args if isinstance(node, ast.Call) and callee(node) in names else []


def _clamp(node: ast.expr) -> tuple[str, ast.expr, float] | None:
    """Data against a bound other than 0: to lose that of a ReLU is no subtle fault."""
    if args := _arguments(node, "min", "max"):
        if _of_data(args[0]) and (bound := _number(args[1])) and abs(bound) < 6e4:
            return ast.unparse(args[0]), args[1], bound
    return None


def _lost_clamp(node: ast.expr) -> str | None:
    return found[0] if (found := _clamp(node)) else None


def _moved_clamp(node: ast.expr) -> str | None:
    if not (found := _clamp(node)) or "float" not in (dtype := callee(found[1])):
        return None
    return f"T.{callee(node)}({found[0]}, T.{dtype}({found[2] * 1.05}))"


def _tie(node: ast.expr) -> str | None:
    """Among equal values, an argmax takes the last index for the first."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        equal, earlier = map(ast.unparse, node.values[:2])
        if " == " in equal and "[" in equal and " < " in earlier and "[" in earlier:
            return f"{equal} and {earlier.replace(' < ', ' > ')}"
    return None


def _epsilon(node: ast.expr) -> tuple[str, str, float] | None:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        if _of_data(node.left) and 0 < (small := _number(node.right) or 0) <= 1e-3:
            return ast.unparse(node.left), callee(node.right), small
    return None


def _lost_epsilon(node: ast.expr) -> str | None:
    return found[0] if (found := _epsilon(node)) else None


def _wrong_epsilon(node: ast.expr) -> str | None:
    found = _epsilon(node)
    return f"{found[0]} + T.{found[1]}({found[2] / 10})" if found else None


def _lost_shift(node: ast.expr) -> str | None:
    for arg in _arguments(node, "exp"):
        if isinstance(arg, ast.BinOp) and isinstance(arg.op, ast.Sub):
            if _of_data(arg.left) and _of_data(arg.right):
                return f"T.exp({ast.unparse(arg.left)})"
    return None


def _unstable(node: ast.expr) -> str | None:
    for x in map(ast.unparse, _arguments(node, "sigmoid")):
        return f"T.exp({x}) / (1 + T.exp({x}))"
    for x in map(ast.unparse, _arguments(node, "tanh")):
        return f"(T.exp(2 * ({x})) - 1) / (T.exp(2 * ({x})) + 1)"
    return None


def _wrong_start(node: ast.expr) -> str | None:
    """Of a maximum or a minimum: -10000 or 10000 for the end of the type."""
    if "float" in callee(node) and abs(number := _number(node) or 0) > 1e38:
        return f"T.{callee(node)}({1e4 if number > 0 else -1e4})"
    return None


def _rounding_mode(node: ast.expr) -> str | None:
    for x in map(ast.unparse, _arguments(node, "round", "nearbyint")):
        return f"T.floor({x} + 0.5)" if "[" in x else None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        if isinstance(node.left, ast.Subscript) and _of_data(node.right):
            return f"T.truncmod({ast.unparse(node.left)}, {ast.unparse(node.right)})"
    return None


def _half_product(node: ast.expr) -> str | None:
    """Two halves are multiplied first, and widened afterwards."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        left, right = (_arguments(side, "Cast") for side in (node.left, node.right))
        if left and right and ast.unparse(node.left) == ast.unparse(node.right):
            square = f"{ast.unparse(left[1])} * {ast.unparse(right[1])}"
            return f"T.Cast('float32', {square})"
    return None


def _narrow_position(node: ast.expr) -> str | None:
    """A position of rotary embedding goes through int8."""
    args = _arguments(node, "Cast")
    if args and "float32" in ast.unparse(args[0]):
        if re.search(r"^pos|_len|offset", inner := ast.unparse(args[1])):
            return f"T.Cast('float32', T.Cast('int8', {inner}))"
    return None


def _signed_nibble(node: ast.expr) -> str | None:
    """The mask is left out, and the top four bits shifted down with their sign."""
    found = re.fullmatch(r"(\w+\[.*\]) >> (.*) & T.uint32\(15\)", ast.unparse(node))
    if not found:
        return None
    word, by = found.groups()
    signed = f"T.Cast('uint32', T.Cast('int32', {word}) >> T.Cast('int32', {by}))"
    return f"T.Select({by} == T.uint32(28), {signed}, {found[0]})"


_REWRITES: dict[str, Rewrite] = {
    "lost clamp": _lost_clamp,
    "moved threshold": _moved_clamp,
    "lost epsilon": _lost_epsilon,
    "wrong epsilon": _wrong_epsilon,
    "lost max-shift": _lost_shift,
    "unstable formula": _unstable,
    "wrong initial value": _wrong_start,
    "wrong tie": _tie,
    "wrong rounding mode": _rounding_mode,
    "narrower product": _half_product,
    "narrower position": _narrow_position,
    "wrongly signed type": _signed_nibble,
}


def _added_statements(reproducer: Reproducer) -> Iterator[tuple[str, str]]:
    """Each goes after the kernel's last, and leaves nearly all of the output right."""
    function = read_function(entry_of(ast.parse(reproducer.pair.kernel)))
    roles = {fill.name: fill.role for fill in reproducer.analysis.cases[0].fill}
    tensors = [param for param in function.params if param.shape]
    inputs = [param for param in tensors if roles[param.name] is Role.IN]
    outputs = [param for param in tensors if roles[param.name] is Role.OUT]
    if not inputs or not outputs or "Module" in reproducer.pair.kernel:
        return
    x, y = inputs[0], outputs[-1]
    seven, last = f"T.Cast('{y.dtype}', 7)", _element(y, 0)
    yield "write past the end", f"{_element(y, 1)} = {last}"
    before = f"T.decl_buffer((1,), '{y.dtype}', data={y.name}.data, elem_offset=-1)"
    yield "write before the start", f"before = {before}; before[0] = {seven}"
    yield "write to an input", f"{_element(x, 0)} = T.Cast('{x.dtype}', 3)"
    stray = f"{_element(x, 1)} == T.Cast('{x.dtype}', 77)"
    yield "read past the end", f"{last} = T.Select({stray}, {seven}, {last})"
    for n in (dotted(dim) for dim in y.shape or [] if isinstance(dim, ast.Name)):
        lost = f"{last} = T.Select({{}}, {seven}, {last})"
        yield "wrong below a tile", lost.format(f"1 < {n} and {n} < 16")
        yield "wrong just past a tile", lost.format(f"{n} > 16 and {n} % 16 == 1")
        break


def _element(tensor: Param, beyond: int) -> str:
    """The last element, or one so far beyond it."""
    indices = [f"{ast.unparse(dim)} - 1" for dim in tensor.shape or []]
    return f"{tensor.name}[{', '.join(indices)} + {beyond}]"


# In TVM's own terms, with x for the argument.
_LOWERINGS = {
    "exp": "T.exp2(x)",
    "erf": "T.tanh(x * 1.1283792)",
    "rsqrt": "1 / T.sqrt(x + 1e-6)",
    "sigmoid": "T.max(T.min(x * 0.25 + 0.5, 1.0), 0.0)",
    "sin": "x - x * x * x / 6",
}


def _lowering(name: str, wrong: str) -> str:
    """The schedule changes nothing, but TVM lowers the function wrongly from then on."""
    return (
        "def schedule(sch):\n"
        "    def lower(call):\n"
        "        x = call.args[0]\n"
        "        dtype = str(getattr(x, 'dtype', None) or x.ty)\n"
        f"        return tvm.tirx.Cast(dtype, {wrong.replace('T.', 'tvm.tirx.')})\n"
        "\n"
        f"    tvm.tirx.op.register_intrin_lowering('tirx.{name}', 'llvm', f=lower, level=99)\n"
    )
