"""Runs a kernel on intervals in place of numbers, to see what its inputs can cause."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping

from ..ir.dtypes import is_float, type_range
from ..ir.expr import Buffer, Expr, rewritten, variable
from .arithmetic import Operation
from .flow import Effect, Flow
from .observations import Observations, Place, StrainKind, Sum
from .values import INF, MASK, Value, constant, join, times


class IntervalRun:
    """One pass over `flow` with the given sizes and input ranges."""

    def __init__(
        self,
        flow: Flow,
        sizes: Mapping[str, int],
        inputs: Mapping[str, Value],
        floats_only: bool = False,
    ) -> None:
        """With `floats_only` it proves no index, and takes a normalised value to be small."""
        self.flow, self.sizes, self.floats_only = flow, sizes, floats_only
        self.held = dict(inputs)
        self._found = Observations()
        self._effect: Effect | None = None
        self._seen: dict[Expr, Value] = {}
        self._spans: Mapping[str, tuple[float, float]] = {}
        self._last: dict[Effect, Value] = {}
        """What each effect stored or added in the sweep before."""
        self._maxima: dict[Buffer, Expr] = {}
        """For a buffer that holds the maximum of each row: of what."""
        growing = self._sweep() and flow.feeds_back
        while growing:
            growing = self._sweep()
        self.found, self._found = self._found, Observations()

    def narrowed(self, spans: Mapping[str, tuple[float, float]]) -> IntervalRun:
        """A view in which these loop variables keep to a part of their ranges."""
        view = copy.copy(self)
        view._seen, view._spans, view._found = {}, spans, Observations()
        return view

    def count(self, extents: Iterable[Expr]) -> float:
        """The most elements or iterations that those extents span."""
        return math.prod(max(self.value(extent).high, 1) for extent in extents)

    def _sweep(self) -> bool:
        """Whether anything grew. What grows a second time becomes unbounded."""
        self._found, grew = Observations(), False
        for effect in self.flow.effects:
            self._effect, self._seen = effect, {}
            if effect.target:
                grew |= self._store(effect, effect.target)
            elif (value := self.value(effect.value)).low <= 0 and effect.is_assertion:
                place = Place(effect, effect.value)
                self._found.hazard(StrainKind.INVALID, place, value)
                self._found.asserted |= value.sources
        self._seen = {}
        return grew

    def _store(self, effect: Effect, target: Expr) -> bool:
        before = self.held.get(target.value.name)
        reduction = effect.reduction if before else None
        value = self.value(reduction.term if reduction else effect.value)
        # How often a while loop runs is as good as a source of what it stores.
        tests = [self.value(test).sources for test in effect.context.while_tests]
        value = value._replace(sources=value.sources.union(*tests))
        last = self._last.get(effect)
        value = self._last[effect] = _widened(last, value) if last else value
        grew = not last or _reach(last) != _reach(value)
        if reduction and before:
            reduce = self._summed if reduction.op == "+" else self._chosen
            value = reduce(effect, before, value)
        elif before:
            value = join([before, value])
        operation = Operation(self._found, Place(effect, effect.value))
        self.held[target.value.name] = operation.stored(value, target.dtype)
        return grew

    def _is_complete(self, effect: Effect, term: Value) -> bool:
        """Whether what is read of a reduction later has taken in every term."""
        may_skip = effect.context.guards or self.flow.feeds_back or self.flow.may_jump
        return term.is_float and not may_skip

    def _chosen(self, effect: Effect, before: Value, term: Value) -> Value:
        """A maximum or a minimum."""
        assert effect.target
        assert effect.reduction
        self._found.extremes.setdefault(effect.reduction.op, set()).update(term.sources)
        starts_beyond_all = before.low == before.high and before.size >= MASK
        if not (starts_beyond_all and self._is_complete(effect, term)):
            return join([before, term])
        if effect.reduction.op == "max":
            self._maxima[effect.target.value] = _row(
                effect.reduction.term, effect.target
            )
        return term

    def _summed(self, effect: Effect, before: Value, term: Value) -> Value:
        both, extents = join([before, term]), self.flow.reduced_extents(effect)
        count = self.count(extents)
        error, most = 4 * both.roundoff * math.sqrt(count), count
        if term.is_float:
            self._found.sums.append(Sum(effect, term, extents))
            if term.low < 0 < term.high:  # signs cancel: four standard deviations
                error, most = error / 8, min(count, 2 * math.sqrt(count))
            both = both._replace(depth=both.depth + 1, error=both.error + error)
        low, high = times(term.low, most), times(term.high, most)
        if not self._is_complete(effect, term):
            low, high = min(low, 0), max(high, 0)
        elif term.reaches_high and term.low >= 0:
            low = max(low, term.high)
        both = both.spanning(before.low + low, before.high + high)
        return both._replace(exact=not term.is_float, summed=True)

    def value(self, expr: Expr) -> Value:
        if (value := self._seen.get(expr)) is None:
            value = self._seen[expr] = self._value(expr)
        return value

    def _value(self, expr: Expr) -> Value:
        if expr.op == "const":
            return constant(expr.value, expr.dtype)
        if expr.op == "size":
            return constant(self.sizes.get(expr.value, math.nan), expr.dtype)
        if expr.op == "var":
            return self._variable(expr.value)
        if expr.op == "load":
            for index in expr.args:  # for what is noticed on the way
                if index.buffers or not self.floats_only:
                    self.value(index)
            return self.loaded(expr.value)
        operation = Operation(self._found, Place(self._effect, expr))
        values = [self.value(arg) for arg in expr.args]
        if expr.op == "*" and expr.args[0] is expr.args[1]:
            return operation.square(values[0])
        if expr.op == "-" and self._is_less_its_maximum(*expr.args):
            return operation.less_maximum(*values)
        if (
            self.floats_only
            and expr.op in ("*", "/")
            and _is_normalised(expr.op, *values)
        ):
            return operation.normalised(*values)
        return operation.apply(values)

    def _variable(self, name: str) -> Value:
        if name in self._spans:
            return Value(*self._spans[name])
        loop = self.flow.ranges[name]
        start, extent = self.value(loop.start), self.value(loop.extent)
        last = start.high + max(extent.high - 1, 0)
        if not (start.sources or extent.sources):
            return Value(start.low, max(last, start.low))
        return join([start, extent])._replace(dtype=None).spanning(start.low, last)

    def loaded(self, buffer: Buffer) -> Value:
        held = self.held.get(buffer.name)
        if is_float(buffer.dtype):
            return held or Value(is_float=True, exact=False, dtype=buffer.dtype)
        if held and buffer.name not in self.flow.opaque:
            return held
        sources = frozenset().union(
            *(self.held[each].sources for each in self.flow.opaque & self.held.keys())
        )
        return Value(*type_range(buffer.dtype), sources=sources, dtype=buffer.dtype)

    def _is_less_its_maximum(self, element: Expr, maximum: Expr) -> bool:
        if maximum.op != "load" or maximum.value not in self._maxima:
            return False
        return self._maxima[maximum.value] is _row(element, maximum)


def _row(element: Expr, maximum: Expr) -> Expr:
    """`element`, with the loop variables of `maximum` numbered and all others alike."""
    numbers = {index: str(number) for number, index in enumerate(maximum.args)}
    return rewritten(
        element, lambda e: variable(numbers.get(e, "other")) if e.op == "var" else e
    )


def _is_normalised(op: str, a: Value, b: Value) -> bool:
    """As x / sum(x * x) ** 0.5, or x * rsqrt(sum(x * x))."""
    if not (a.is_float and a.sources & b.sources):
        return False
    return (
        a.is_inverse_norm != b.is_inverse_norm if op == "*" else b.summed and b.low > 0
    )


def _reach(value: Value) -> tuple[float, float, frozenset[str]]:
    return value.low, value.high, value.sources


def _widened(last: Value, new: Value) -> Value:
    low = -INF if new.low < last.low else last.low
    high = INF if new.high > last.high else last.high
    return join([last, new]).spanning(low, high)
