"""How far each output of a correct kernel may stray from the precise result.

docs/verdicts.md derives the terms.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable
from typing import NamedTuple

from ...model.formulas import Dim, Formula
from ..analysis.cost import count_of
from ..analysis.flow import Effect, Flow
from ..analysis.intervals import IntervalRun
from ..analysis.observations import Sum
from ..ir.dtypes import bits_of, rounded, roundoff
from ..ir.expr import Expr, parts_of
from .sparse import Sparse

# Twice the most that `functions.fast_math_error` gives for a result that is finite.
_FAST_MATH = {
    "tanh": 2.0**-10,
    **dict.fromkeys(["exp", "exp2", "exp10", "sigmoid", "pow"], 2.0**-15),
    **dict.fromkeys(["log", "log2", "log10", "sin", "cos", "tan"], 2.0**-17),
    **dict.fromkeys(["sqrt", "rsqrt", "/"], 2.0**-21),
}
# Errors of many roundings grow as a root: 16 of them cover chains of any usual length.
_MOST_ROUNDINGS = 14
# A result that is narrowed only at its end is held to this share of a narrow rounding. For
# float16 that is still 32 of float32's, which leaves room for a reference in float32.
_SHARE_OF_A_LAST_ROUNDING = 1 / 256
_NEVER_ROUND = {"load", "select", "min", "max", "negative", "fabs"}

Rtols = dict[str, Formula]


class _SumError(NamedTuple):
    """A relative error of ``factor * terms ** power``."""

    factor: float
    terms: Dim
    power: float


class Tolerances:
    """For each round, an rtol for each output."""

    def __init__(self, flow: Flow, outputs: Iterable[str], is_sensitive: bool) -> None:
        self.outputs = {name: _Output(flow, name, is_sensitive) for name in outputs}

    def of_round(self, run: IntervalRun, allowance: float = 0) -> Rtols:
        return {n: each.of_round(run, allowance) for n, each in self.outputs.items()}

    def of_exact_round(self, run: IntervalRun, sparse: Sparse | None) -> Rtols:
        return {n: each.of_exact_round(run, sparse) for n, each in self.outputs.items()}


class _Output:
    """Only what an output is computed from counts towards its tolerance."""

    def __init__(self, flow: Flow, name: str, is_sensitive: bool) -> None:
        self.flow, self.effects = flow, flow.effects_behind(name)
        parts = [part for effect in self.effects for part in effect.parts]
        self.buffers = {name, *filter(None, (each.buffer for each in self.effects))}
        self.buffers |= flow.opaque
        dtypes = {part.dtype for part in parts}
        dtypes |= {flow.buffers[each].dtype for each in self.buffers}
        self.unit = max(
            roundoff(dtype) if bits_of(dtype) > 8 else 0 for dtype in dtypes
        )
        errors = [_FAST_MATH.get(part.op, 0) for part in parts]
        self.fast_math = max(errors, default=0) * (self.unit != roundoff("float64"))

        # A comparison itself allows for the last rounding, to the output's own type.
        is_read = any(part.op == "load" and part.value.name == name for part in parts)
        earlier = parts_of(*(_before_last_cast(e, name, is_read) for e in self.effects))
        earlier_unit = max(map(_rounding_of, earlier), default=0)
        has_sum = any(
            each.reduction and each.reduction.op == "+" for each in self.effects
        )
        self.is_exact = False
        if tiny := [
            p.dtype for p in parts if p.op == "cast" and _is_tiny_float(p.dtype)
        ]:
            self.unit = max(map(_roundoff_of_tiny, tiny)) / 4  # in all, one rounding
        elif flow.is_understood and not earlier_unit and "float64" not in dtypes:
            # IEEE 754 leaves one right answer. From float64, TVM may round twice.
            self.is_exact = True
        elif (
            not has_sum and not is_sensitive
        ):  # tensor cores sum less exactly than that
            self.unit = max(earlier_unit, self.unit * _SHARE_OF_A_LAST_ROUNDING)

    def of_round(self, run: IntervalRun, allowance: float) -> Formula:
        errors: list[_SumError] = []
        for each in self._sums(run):
            has_one_sign = not each.term.low < 0 < each.term.high
            errors += self._of_sum(each, alike=has_one_sign)
        through_curves = run.found.sum_allowance if errors else 0
        return self._formula(run, errors, allowance + through_curves)

    def of_exact_round(self, run: IntervalRun, sparse: Sparse | None) -> Formula:
        errors: list[_SumError] = []
        for each in self._sums(run):
            if sparse and each is sparse.of and sparse.filler:
                errors += self._of_softmax(sparse)
            elif not each.term.exact:  # its terms have few values, which may not cancel
                is_lopsided = not math.isclose(-each.term.low, each.term.high)
                errors += self._of_sum(each, alike=is_lopsided)
        return self._formula(run, errors, run.found.sum_allowance if errors else 0)

    def _sums(self, run: IntervalRun) -> list[Sum]:
        return [each for each in run.found.sums if each.effect in self.effects]

    def _of_softmax(self, sparse: Sparse) -> list[_SumError]:
        """The fillers are all alike, so each may be lost, or rounded the same way."""
        unit, terms = sparse.of.roundoff, count_of(self.flow, sparse.of.extents)
        return [
            _SumError(4 * unit, sparse.terms_kept, 0.5),
            _SumError(min(unit, sparse.filler_share), terms, 1),
        ]

    def _of_sum(self, each: Sum, alike: bool) -> list[_SumError]:
        """Errors grow with the root of its length, or like terms all round the same way."""
        terms = count_of(self.flow, each.extents)
        drift = [_SumError(each.roundoff, terms, 1)] if alike else []
        return [_SumError(4 * each.roundoff, terms, 0.5), *drift]

    def _formula(
        self, run: IntervalRun, errors: list[_SumError], allowance: float
    ) -> Formula:
        if self.is_exact and not allowance:
            return 0.0
        depth = max(
            (run.held[n].depth for n in self.buffers & run.held.keys()), default=0
        )
        if self.flow.opaque and self.unit:  # sums may hide there, as long as any axis
            dims = (dim for each in self.flow.tensors.values() for dim in each.shape)
            lengths = sorted({str(count_of(self.flow, [dim])) for dim in dims})
            longest = f"max(1, 1, {', '.join(lengths)})"
            depth, errors = _MOST_ROUNDINGS, [
                *errors,
                _SumError(4 * self.unit, longest, 0.5),
            ]
        base = (2 + min(depth, _MOST_ROUNDINGS)) * self.unit if depth else 0.0
        base += self.fast_math + allowance + run.found.function_allowance
        parts = []
        for factor, terms, power in dict.fromkeys(errors):
            if isinstance(terms, int):
                base += factor * terms**power
            else:
                raised = f"({terms})" if power == 1 else f"({terms}) ** {power}"
                parts.append(f"{factor:.3g} * {raised}")
        rounded = float(f"{min(base, 1e9):.3g}")  # a script's literal can't be infinite
        if not parts:
            return rounded
        return ast.unparse(ast.parse(" + ".join([repr(rounded), *parts])))


def _before_last_cast(effect: Effect, output: str, is_read: bool) -> Expr:
    value = effect.value
    is_last = effect.buffer == output and not is_read and value.op == "cast"
    return value.args[0] if is_last and value.args[0].is_float else value


def _rounding_of(part: Expr) -> float:
    """The relative error that this one operation adds."""
    if part.op in _NEVER_ROUND:
        return 0
    if part.op == "const":  # TVM may keep a narrow one as a float32, or round it
        is_open = (
            bits_of(part.dtype) < 32 and rounded(part.value, part.dtype) != part.value
        )
        return roundoff(part.dtype) if is_open else 0
    source = part.args[0] if part.op == "cast" else None
    widens = source and source.is_float and bits_of(source.dtype) < bits_of(part.dtype)
    return 0 if widens else roundoff(part.dtype)


def _is_tiny_float(dtype: str) -> bool:
    return dtype.startswith("float8_e")


def _roundoff_of_tiny(dtype: str) -> float:
    """From the digits of its mantissa, as in float8_e4m3fnuz."""
    return 2.0 ** -(int(dtype.partition("m")[2][0]) + 1)
