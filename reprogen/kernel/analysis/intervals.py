"""Runs a kernel on intervals in place of numbers, to see what its inputs can cause."""

from __future__ import annotations

import ast
import copy
import math
import re
from collections.abc import Mapping

from ..text.syntax import callee, dotted, elements
from .arithmetic import OPERATORS, Operation
from .flow import Effect, Flow, same
from .observations import Findings, StrainKind, Sum
from .values import INF, MASK, Value, constant, join, times, type_range


class Run:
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
        self._found = Findings()
        self._seen: dict[int, tuple[ast.expr, Value]] = {}
        self._spans: Mapping[str, tuple[float, float]] = {}
        self._last: dict[int, Value] = {}
        """What each effect stored or added in the sweep before."""
        self._maxima: dict[str, str] = {}
        """For a buffer that holds the maximum of each row: of what."""
        growing = self._sweep() and flow.feeds_back
        while growing:
            growing = self._sweep()
        self.found, self._found = self._found, Findings()

    def narrowed(self, spans: Mapping[str, tuple[float, float]]) -> Run:
        """A view in which these loop variables keep to a part of their ranges."""
        view = copy.copy(self)
        view._seen, view._spans, view._found = {}, spans, Findings()
        return view

    def _sweep(self) -> bool:
        """Whether anything grew. What grows a second time becomes unbounded."""
        self._found, grew = Findings(), False
        for effect in self.flow.effects:
            self._seen.clear()
            if (name := effect.buffer) is None:
                self._evaluate(effect)
                continue
            before = self.held.get(name)
            reduction = effect.reduction if before else None
            value = self.value(reduction.term if reduction else effect.value)
            # How often a while loop runs is as good as a source of what it stores.
            tests = [self.value(test).sources for test in effect.context.while_tests]
            value = value._replace(sources=value.sources.union(*tests))
            last = self._last.get(id(effect))
            value = self._last[id(effect)] = _widened(last, value) if last else value
            grew |= not last or _reach(last) != _reach(value)
            if reduction and before:
                value = self._reduce(effect, before, reduction.kind, value)
            elif before:
                value = join([before, value])
            if buffer := self.flow.buffers.get(name):
                value = Operation(self._found, effect.value).stored(value, buffer.dtype)
            self.held[name] = value
        self._seen.clear()
        return grew

    def _evaluate(self, effect: Effect) -> None:
        value = self.value(effect.value)
        if effect.is_assertion and value.low <= 0:
            self._found.hazard(StrainKind.INVALID, effect.value, value)
            self._found.asserted |= value.sources

    def _reduce(self, effect: Effect, before: Value, kind: str, term: Value) -> Value:
        assert effect.target and effect.reduction
        both, context = join([before, term]), effect.context
        # Whether what is read later has taken in every term.
        complete = not (context.guards or context.predicated or self.flow.feeds_back)
        complete &= term.is_float and not self.flow.unknown
        if kind != "+":
            self._found.extremes.setdefault(kind, set()).update(term.sources)
            if not (complete and before.low == before.high and before.size >= MASK):
                return both
            if kind == "max":
                row = _row(effect.reduction.term, effect.target)
                self._maxima[dotted(effect.target.value)] = row
            return term
        extents = effect.reduced_extents
        count = math.prod(max(self.value(extent).high, 1) for extent in extents)
        error, most = 4 * both.roundoff * math.sqrt(count), count
        if term.is_float:
            self._found.sums.append(Sum(effect, term, extents))
            if term.low < 0 < term.high:  # signs cancel: four standard deviations
                error, most = error / 8, min(count, 2 * math.sqrt(count))
            both = both._replace(depth=both.depth + 1, error=both.error + error)
        low, high = times(term.low, most), times(term.high, most)
        if not complete:
            low, high = min(low, 0), max(high, 0)
        elif term.reaches_high and term.low >= 0:
            low = max(low, term.high)
        both = both.spanning(before.low + low, before.high + high)
        return both._replace(exact=not term.is_float, summed=True)

    def value(self, node: ast.expr) -> Value:
        if id(node) not in self._seen:
            self._seen[id(node)] = node, self._value(node)
        return self._seen[id(node)][1]

    def _value(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Constant):
            return constant(node.value)
        if isinstance(node, ast.Name):
            return self._variable(node.id)
        if isinstance(node, ast.Subscript):
            if not self.floats_only or self.flow.is_computed(node):
                for index in elements(node.slice):
                    self.value(index)
            return self._loaded(dotted(node.value))
        operation, name = Operation(self._found, node), callee(node)
        if isinstance(node, ast.Call) and name in (
            "Cast",
            "reinterpret",
            "FloatImm",
            "IntImm",
        ):
            dtype, value = str(getattr(node.args[0], "value", "")), node.args[1]
            if name.endswith("Imm"):
                return operation.apply(dtype, [self.value(value)])
            convert = operation.cast if name == "Cast" else operation.reinterpret
            return convert(dtype, self.value(value))
        if isinstance(node, ast.Call):
            return operation.apply(name, [self.value(arg) for arg in node.args])
        children = ast.iter_child_nodes(node)
        values = [self.value(each) for each in children if isinstance(each, ast.expr)]
        sign = node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", 0)
        name = OPERATORS.get(type(sign), "unknown")
        if isinstance(node, ast.BinOp):
            if name == "*" and values[0] == values[1] and same(node.left, node.right):
                return operation.square(values[0])
            if name == "-" and self._is_maximum_of(node.right, node.left):
                return operation.less_maximum(*values)
            if self.floats_only and _is_normalised(name, *values):
                return operation.normalised(name, *values)
        return operation.apply(name, values)

    def _variable(self, name: str) -> Value:
        if name in self._spans:
            return Value(*self._spans[name])
        if not (loop := self.flow.ranges.get(name)):
            return constant(self.sizes.get(name))
        start, extent = self.value(loop.start), self.value(loop.extent)
        last = start.high + max(extent.high - 1, 0)
        if not (start.sources or extent.sources):
            return Value(start.low, max(last, start.low))
        return join([start, extent])._replace(dtype=None).spanning(start.low, last)

    def _loaded(self, name: str) -> Value:
        buffer, held = self.flow.buffers.get(name), self.held.get(name)
        if buffer is None:
            return held or Value(is_float=True, exact=False)
        if "float" in buffer.dtype:
            return held or Value(is_float=True, exact=False, dtype=buffer.dtype)
        if held and name not in self.flow.opaque:
            return held
        sources = frozenset().union(
            *(self.held[each].sources for each in self.flow.opaque & self.held.keys())
        )
        return Value(*type_range(buffer.dtype), sources=sources, dtype=buffer.dtype)

    def _is_maximum_of(self, maximum: ast.expr, element: ast.expr) -> bool:
        if not isinstance(maximum, ast.Subscript):
            return False
        row = self._maxima.get(dotted(maximum.value))
        return row is not None and row == _row(element, maximum)


def _row(element: ast.expr, maximum: ast.Subscript) -> str:
    """`element`, with the loop variables of `maximum` numbered and the others as stars."""
    numbers = {dotted(each): str(n) for n, each in enumerate(elements(maximum.slice))}
    return re.sub(
        r"\w+@\d+", lambda name: numbers.get(name[0], "*"), ast.unparse(element)
    )


def _is_normalised(name: str, a: Value, b: Value) -> bool:
    """As x / sum(x * x) ** 0.5, or x * rsqrt(sum(x * x))."""
    if not (a.is_float and a.sources & b.sources):
        return False
    if name == "*":
        return a.is_inverse_norm != b.is_inverse_norm
    return name == "truncdiv" and b.summed and b.low > 0


def _reach(value: Value) -> tuple[float, float, frozenset[str]]:
    return value.low, value.high, value.sources


def _widened(last: Value, new: Value) -> Value:
    low = -INF if new.low < last.low else last.low
    high = INF if new.high > last.high else last.high
    return join([last, new]).spanning(low, high)
