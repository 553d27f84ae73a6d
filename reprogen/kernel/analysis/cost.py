"""How much a kernel computes and moves, as formulas in the dynamic variables."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ...model.formulas import Dim, Formula
from ..ir.dtypes import bits_of
from ..ir.expr import DIVISIONS, Expr, loads_in, parts_of
from ..ir.formulas import tidy
from ..ir.linear import linear
from ..text.syntax import expression
from .bounds import extreme
from .flow import Effect, Flow

_FREE = {"const", "load", "cast", "reinterpret", "select", "negative"}
_CHEAP = {"+", "-", "*", "min", "max", "fabs", *DIVISIONS}
_LIBM_CALL = 10  # in multiply-adds

Product = tuple[int, tuple[str, ...]]


def count_of(flow: Flow, extents: Iterable[Expr]) -> Dim:
    """How many elements or iterations those extents span, as a number or a formula."""
    return _total([(1, _product(flow, extents))])


def _product(flow: Flow, extents: Iterable[Expr]) -> Product:
    """A constant and symbolic factors. An extent that depends on data counts as 1."""
    constant, factors = 1, []
    for extent in extents:
        most = extreme(linear(extent), flow, True)
        if most and not most.terms:
            constant *= most.constant
        elif most:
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


def costs(flow: Flow) -> Costs:
    work, flops = [], []
    for effect in flow.effects:
        cheap, calls = _operations(effect.value)
        times = _iterations(flow, effect)
        if not (effect.context.block and effect.context.block.is_init):
            work.append((1 + _LIBM_CALL * calls, times))
        flops.append((cheap + calls, times))
    if flow.opaque:
        work += [(1, _product(flow, each.shape)) for each in flow.tensors.values()]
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


def _operations(value: Expr) -> tuple[int, int]:
    """Floating-point operations, other than for an index: plain ones, and library calls."""
    of_indices = set(
        parts_of(*(index for each in loads_in(value) for index in each.args))
    )
    ops = [p.op for p in parts_of(value) if p.is_float and p not in of_indices]
    cheap = sum(op in _CHEAP for op in ops)
    return cheap, sum(op not in _FREE for op in ops) - cheap


def _bytes(flow: Flow) -> Dim:
    """Each argument once, or as much of it as is touched: a lookup reads a few rows."""
    touched: dict[str, list[tuple[int, Product]]] = {name: [] for name in flow.tensors}
    for effect in flow.effects:
        for load in [*loads_in(effect.value, *effect.indices), effect.target]:
            if load and load.value.name in touched:
                touched[load.value.name].append((1, _iterations(flow, effect)))
    whole, partial = [], []
    for name, tensor in flow.tensors.items():
        width, size = max(bits_of(tensor.dtype) // 8, 1), _product(flow, tensor.shape)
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
