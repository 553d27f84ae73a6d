"""How far a correct kernel may stray from the precise result. See docs/verdicts.md."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass

from ..model.analysis import Thinning
from ..model.formulas import Dim, Formula
from ..tir.syntax import callee
from .cost import product, total
from .fills import Fills
from .flow import Flow
from .intervals import Run, Sum

# The largest relative error of one rounding.
_ROUNDOFF = {
    "float64": 2.0**-53,
    "float32": 2.0**-24,
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
}
# TVM compiles CUDA with --use_fast_math, which approximates these.
_FAST_MATH = {
    "tanh": 2.0**-10,
    **dict.fromkeys(
        ["exp", "exp2", "exp10", "sigmoid", "log", "log2", "log10", "pow"], 2.0**-17
    ),
    **dict.fromkeys(["sin", "cos", "tan"], 2.0**-17),
}
_SOFTMAX_FILLER, _SOFTMAX_TERMS, _NORM_TERMS = -16, 16, 8


@dataclass(frozen=True)
class Tolerances:
    rtol: Formula
    exact_rtol: Formula
    thinning: Thinning | None
    terms: Dim | None
    """The length of the sum that is thinned."""


def tolerances(flow: Flow, fills: Fills, run: Run, kernel: str) -> Tolerances:
    """`kernel` is the whole text, helpers included."""
    named = {dtype for dtype in _ROUNDOFF if re.search(rf"\b{dtype}", kernel)}
    named |= {
        buffer.dtype for buffer in flow.buffers.values() if buffer.dtype in _ROUNDOFF
    }
    unit = max((_ROUNDOFF[dtype] for dtype in named), default=0.0)
    if narrowed := re.findall(r'Cast\("float8_e\dm(\d)', kernel):
        unit = 2.0 ** -(int(min(narrowed)) + 1) / 4  # one last rounding, not a chain
    depth = (
        14
        if flow.opaque
        else max((value.depth for value in run.held.values()), default=0)
    )
    base = (2 + min(depth, 14)) * unit if depth else 0.0
    if named != {"float64"}:
        base += max(
            (e for name, e in _FAST_MATH.items() if f"T.{name}(" in kernel), default=0
        )
    thinned_terms = None
    random: list[tuple[float, Dim]] = []
    exact: list[tuple[float, Dim]] = []
    longest = max(run.sums, key=lambda each: _length(run, each), default=None)
    sparse = _sparse(flow, fills, run, longest) if longest else None
    for each in run.sums:
        # Rounding errors of a sum grow with the root of its length.
        step = 4 * _roundoff(flow, each)
        terms = total([(1, product(flow, each.extents))])
        random.append((step, terms))
        if each is longest and sparse:
            thinned_terms = terms
        if each is longest and sparse and sparse.filler:
            exact.append((step, _SOFTMAX_TERMS))
        elif not each.term.exact:
            exact.append((step, terms))
    if flow.opaque and unit:  # sums may hide there, as long as the longest axis
        dims = [
            total([(1, product(flow, [d]))])
            for p in flow.tensors.values()
            for d in p.shape or []
        ]
        hidden = (4 * unit, f"max(1, 1, {', '.join(map(str, dict.fromkeys(dims)))})")
        random, exact = [*random, hidden], [*exact, hidden]
    return Tolerances(
        _formula(base, random), _formula(base, exact), sparse, thinned_terms
    )


def _length(run: Run, each: Sum) -> float:
    return math.prod(run.value(extent).high for extent in each.extents)


def _roundoff(flow: Flow, each: Sum) -> float:
    buffer = flow.buffers.get(each.effect.buffer or "")
    return _ROUNDOFF.get(buffer.dtype if buffer else "", _ROUNDOFF["float16"])


def _sparse(flow: Flow, fills: Fills, run: Run, longest: Sum) -> Thinning | None:
    """Which input to thin in the exact round, what to put in the gaps, how many terms stay."""
    signed = [n for n in sorted(longest.term.sources) if "float" in flow.buffers[n].dtype and fills.ranges[n][0] < 0]  # type: ignore[operator]
    if not signed:
        return None
    name = max(
        signed,
        key=lambda n: math.prod(run.value(d).high for d in flow.buffers[n].shape or []),
    )
    for effect in flow.effects:
        for call in (n for n in ast.walk(effect.value) if isinstance(n, ast.Call)):
            if callee(call) == "exp" and isinstance(
                getattr(call.args[0], "op", None), ast.Sub
            ):
                shifted = run.value(call.args[0])
                if name in shifted.sources and not shifted.summed:  # a softmax
                    return Thinning(name, _SOFTMAX_FILLER, _SOFTMAX_TERMS)
    if longest.term.low >= 0:  # a norm: among few terms, each one moves the result
        return Thinning(name, 0, _NORM_TERMS)
    return Thinning(name, 0, int(min(0.5 / _roundoff(flow, longest), 2**20)))


def _formula(base: float, sums: list[tuple[float, Dim]]) -> float | str:
    parts = []
    for step, terms in dict.fromkeys(sums):
        if isinstance(terms, int):
            base += step * math.sqrt(terms)
        else:
            parts.append(f"{step:.3g} * ({terms}) ** 0.5")
    rounded = float(f"{base:.3g}")
    return (
        ast.unparse(ast.parse(" + ".join([repr(rounded), *parts])))
        if parts
        else rounded
    )
