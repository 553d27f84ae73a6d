"""How far a correct kernel may stray from the precise result. See docs/verdicts.md."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from ...model.formulas import Dim, Formula
from ..analysis.cost import count_of
from ..analysis.flow import Flow
from ..analysis.intervals import Run
from ..analysis.observations import Sum
from ..analysis.values import FLOAT_TYPES
from ..text.syntax import callee
from .magnitudes import Search

_ROUNDOFF = {k: v.roundoff for k, v in FLOAT_TYPES.items() if "float8" not in k}
# Twice the most that `functions.fast_math_error` gives for a result that is finite.
_FAST_MATH = {
    "tanh": 2.0**-10,
    **dict.fromkeys(["exp", "exp2", "exp10", "sigmoid", "pow"], 2.0**-15),
    **dict.fromkeys(["log", "log2", "log10", "sin", "cos", "tan"], 2.0**-17),
    **dict.fromkeys(["sqrt", "rsqrt"], 2.0**-21),
}
_SOFTMAX_FILLER, _SOFTMAX_TERMS, _NORM_TERMS = -16, 16, 8
_MOST_ROUNDINGS = 14  # that are counted behind one value
_ONE_ROUNDING = re.compile(r"T\.Cast\(\'b?float16\', \w+\[[^\[\]]*\]\)")


@dataclass(frozen=True)
class Sparse:
    """How the exact round thins one input of the longest sum."""

    argument: str
    filler: int
    terms_kept: int
    of: Sum
    filler_share: float = 0.0
    """How large a filler's term may be, as a share of the largest term."""


class _SumError(NamedTuple):
    """A relative error of ``factor * terms ** power``."""

    factor: float
    terms: Dim
    power: float


class Tolerance:
    def __init__(self, flow: Flow, kernel: str) -> None:
        """`kernel` is the whole text, helpers included."""
        self.flow = flow
        named = {dtype for dtype in _ROUNDOFF if re.search(rf"\b{dtype}", kernel)}
        named |= _ROUNDOFF.keys() & {each.dtype for each in flow.buffers.values()}
        self.unit = max((_ROUNDOFF[dtype] for dtype in named), default=0.0)
        if narrowed := re.findall(r'Cast\("float8_e\dm(\d)', kernel):
            self.unit = 2.0 ** -(int(min(narrowed)) + 1) / 4  # one last rounding
        used = [error for name, error in _FAST_MATH.items() if f"T.{name}(" in kernel]
        used += [2.0**-21] if " / " in kernel else []
        self.fast_math = 0 if named == {"float64"} else max(used, default=0)
        self.only_narrows = "float64" not in named and all(
            _ONE_ROUNDING.fullmatch(ast.unparse(each.value)) for each in flow.effects
        )

    def of_round(self, run: Run, allowance: float = 0) -> Formula:
        sums: list[_SumError] = []
        for each in run.found.sums:
            has_one_sign = not each.term.low < 0 < each.term.high
            sums += self._of_sum(each, alike=has_one_sign)
        return self._formula(run, sums, run.found.sum_allowance + allowance)

    def of_exact_round(self, run: Run, sparse: Sparse | None) -> Formula:
        sums: list[_SumError] = []
        for each in run.found.sums:
            if sparse and each is sparse.of and sparse.filler:
                sums += self._of_softmax(sparse)
            elif not each.term.exact:  # its terms have few values, which may not cancel
                is_lopsided = not math.isclose(-each.term.low, each.term.high)
                sums += self._of_sum(each, alike=is_lopsided)
        return self._formula(run, sums, run.found.sum_allowance if sums else 0)

    def _of_softmax(self, sparse: Sparse) -> list[_SumError]:
        """The fillers are all alike, so each may be lost, or rounded the same way."""
        unit = _roundoff(self.flow, sparse.of)
        terms = count_of(self.flow, sparse.of.extents)
        return [
            _SumError(4 * unit, _SOFTMAX_TERMS, 0.5),
            _SumError(min(unit, sparse.filler_share), terms, 1),
        ]

    def _of_sum(self, each: Sum, alike: bool) -> list[_SumError]:
        """Errors grow with the root of its length, or like terms all round the same way."""
        unit, terms = _roundoff(self.flow, each), count_of(self.flow, each.extents)
        if not alike:
            return [_SumError(4 * unit, terms, 0.5)]
        return [_SumError(4 * unit, terms, 0.5), _SumError(unit, terms, 1)]

    def _formula(self, run: Run, sums: list[_SumError], allowance: float) -> Formula:
        if self.only_narrows:  # IEEE 754 leaves one right answer
            return 0.0
        depth = max((value.depth for value in run.held.values()), default=0)
        if self.flow.opaque and self.unit:  # sums may hide there, as long as any axis
            shapes = [each.shape or [] for each in self.flow.tensors.values()]
            dims = {
                str(count_of(self.flow, [dim])) for shape in shapes for dim in shape
            }
            depth = _MOST_ROUNDINGS
            longest = f"max(1, 1, {', '.join(sorted(dims))})"
            sums = [*sums, _SumError(4 * self.unit, longest, 0.5)]
        base = (2 + min(depth, _MOST_ROUNDINGS)) * self.unit if depth else 0.0
        base += self.fast_math + allowance + run.found.function_allowance
        parts = []
        for factor, terms, power in dict.fromkeys(sums):
            if isinstance(terms, int):
                base += factor * terms**power
            else:
                raised = f"({terms})" if power == 1 else f"({terms}) ** {power}"
                parts.append(f"{factor:.3g} * {raised}")
        rounded = float(f"{min(base, 1e9):.3g}")
        if not parts:
            return rounded
        return ast.unparse(ast.parse(" + ".join([repr(rounded), *parts])))


def _roundoff(flow: Flow, each: Sum) -> float:
    buffer = flow.buffers.get(each.effect.buffer or "")
    return _ROUNDOFF.get(buffer.dtype if buffer else "", _ROUNDOFF["float16"])


def sparse_input(search: Search, signed: list[str]) -> Sparse | None:
    """Which of the `signed` inputs to thin, with what, and how many terms stay."""
    run = search.usual
    longest = max(
        run.found.sums,
        key=lambda each: math.prod(run.value(extent).high for extent in each.extents),
        default=None,
    )
    if not longest or not (names := [n for n in signed if n in longest.term.sources]):
        return None
    name = largest_input(run, names)
    for effect in run.flow.effects:
        for call in (n for n in ast.walk(effect.value) if isinstance(n, ast.Call)):
            power = call.args[0] if callee(call) == "exp" else None
            if isinstance(power, ast.BinOp) and isinstance(power.op, ast.Sub):
                shifted = run.value(power)
                if name in shifted.sources and not shifted.summed:  # a softmax
                    share = _filler_share(search, name, power.left)
                    return Sparse(name, _SOFTMAX_FILLER, _SOFTMAX_TERMS, longest, share)
    if longest.term.low >= 0:  # a norm: among few terms, each one moves the result
        return Sparse(name, 0, _NORM_TERMS, longest)
    kept = int(min(0.5 / _roundoff(run.flow, longest), 2**20))
    return Sparse(name, 0, kept, longest)


def _filler_share(search: Search, name: str, logit: ast.expr) -> float:
    """The kernel may scale or cap its input first, and so bring a filler near the rest."""
    filled = search.run({name: (_SOFTMAX_FILLER, _SOFTMAX_FILLER)})
    below = filled.value(logit).high - search.usual.value(logit).high
    return math.exp(max(below, _SOFTMAX_FILLER)) if below < 0 else 1.0


def largest_input(run: Run, names: list[str]) -> str:
    def elements(name: str) -> float:
        return math.prod(run.value(d).high for d in run.flow.buffers[name].shape or [])

    return max(sorted(names), key=elements)
