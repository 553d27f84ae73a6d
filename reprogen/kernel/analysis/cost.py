"""How much a kernel computes and moves, as formulas in the dynamic variables."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ...model.formulas import Dim, Formula
from ..ir.linear import extreme, linear
from ..text.formulas import tidy
from ..text.syntax import SCALAR_TYPE, callee, dotted, expression
from .flow import Effect, Flow, loads_in
from .intervals import Run

_FREE = {"Cast", "reinterpret", "Select", "if_then_else"}
_CHEAP = {"min", "max", "abs", "fabs"}
_LIBM_CALL = 10  # in multiply-adds

Product = tuple[int, tuple[str, ...]]


def count_of(flow: Flow, extents: Iterable[ast.expr]) -> Dim:
    """How many elements or iterations those extents span, as a number or a formula."""
    return _total([(1, _product(flow, extents))])


def _product(flow: Flow, extents: Iterable[ast.expr]) -> Product:
    """A constant and symbolic factors. An extent that depends on data counts as 1."""
    constant, factors = 1, []
    for extent in extents:
        most = extreme(linear(extent), flow, True)
        if most and not most.terms:
            constant *= most.constant
        elif most and not most.loads:
            factors.append(f"({most})")
    return constant, tuple(sorted(factors))


def _total(products: Iterable[tuple[int, Product]]) -> Dim:
    """The sum of weighted products."""
    sums: Counter[tuple[str, ...]] = Counter()
    for weight, (constant, factors) in products:
        sums[factors] += weight * constant
    parts = [
        " * ".join([*f, str(c)] if c != 1 or not f else f)
        for f, c in sorted(sums.items())
        if c
    ]
    return tidy(" + ".join(parts) or "0")


@dataclass(frozen=True)
class Costs:
    work: Dim
    flops: Dim
    bytes: Dim


def costs(run: Run) -> Costs:
    flow = run.flow
    work, flops = [], []
    for effect in flow.effects:
        cheap, calls = _operations(effect.value, run)
        times = _iterations(flow, effect)
        if not effect.context.init:
            work.append((1 + _LIBM_CALL * calls, times))
        flops.append((cheap + calls, times))
    if flow.opaque:
        work += [(1, _product(flow, p.shape or [])) for p in flow.tensors.values()]
    return Costs(_total(work), 0 if flow.opaque else _total(flops), _bytes(flow))


def run_seconds(work: Formula, dtypes: Iterable[str]) -> Formula:
    """A plain x86 CPU emulates float16 in software."""
    rate = 2e-8 if any("float16" in dtype for dtype in dtypes) else 2e-9
    return _sum_of([(rate, work)])


def check_seconds(work: Formula, size: Formula, numpy: Formula | None) -> Formula:
    """`size` is in bytes. Without the seconds of a NumPy reference, it is TVM's."""
    return _sum_of([(5e-10, work) if numpy is None else (1, numpy), (5e-9, size)])


def _sum_of(parts: list[tuple[float, Formula]]) -> Formula:
    if not any(isinstance(amount, str) for _, amount in parts):
        return float(f"{sum(rate * float(amount) for rate, amount in parts):.2g}")
    texts = [
        f"({amount})" if rate == 1 else f"({amount}) * {rate}" for rate, amount in parts
    ]
    return ast.unparse(expression(" + ".join(texts)))


def _iterations(flow: Flow, effect: Effect) -> Product:
    return _product(flow, (loop.extent for loop in effect.context.loops))


def _operations(node: ast.AST, run: Run) -> tuple[int, int]:
    """Floating-point operations: plain ones, and library calls."""
    if isinstance(node, ast.Subscript):
        return 0, 0
    name = callee(node)
    counts = [_operations(child, run) for child in ast.iter_child_nodes(node)]
    if isinstance(node, ast.BinOp | ast.Call) and run.value(node).is_float:
        if name not in _FREE and not SCALAR_TYPE.fullmatch(name):
            counts.append((0, 1) if name and name not in _CHEAP else (1, 0))
    return sum(c[0] for c in counts), sum(c[1] for c in counts)


def _bytes(flow: Flow) -> Dim:
    """Each argument once, or as much of it as is touched: a lookup reads a few rows."""
    touched: dict[str, list[tuple[int, Product]]] = {name: [] for name in flow.tensors}
    for effect in flow.effects:
        for node in filter(None, (effect.target, effect.value)):
            for load in loads_in(node):
                touched.get(dotted(load.value), []).append(
                    (1, _iterations(flow, effect))
                )
    whole, partial = [], []
    for name, param in flow.tensors.items():
        width, size = _width(param.dtype), _product(flow, param.shape or [])
        covered = any(
            times[0] >= size[0] and not Counter(size[1]) - Counter(times[1])
            for _, times in touched[name]
        )
        if covered or name in flow.opaque:
            whole.append((width, size))
        elif touched[name]:
            partial.append(
                f"min({_total([(1, size)])}, {_total(touched[name])}) * {width}"
            )
    return tidy(" + ".join([str(_total(whole)), *partial]))


def _width(dtype: str) -> int:
    """In bytes."""
    match = re.fullmatch(r"(?:u?int|b?float)(\d+)", dtype)
    return max(int(match[1]) // 8, 1) if match else 1
