"""Whether an index stays inside its buffer: at given sizes, or as a formula of them."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Container, Iterator

from ..ir.expr import Expr, conjuncts, variable
from ..ir.linear import Linear, linear
from .flow import Access, Flow, Guards, Range
from .intervals import IntervalRun

_MOST_PARTS = 100  # that one search looks at: enough to halve three loops of any length

Spans = dict[str, tuple[float, float]]
"""The least and the greatest value of some loop variables."""


def extreme(value: Linear, flow: Flow, highest: bool) -> Linear | None:
    """The largest or least that `value` gets over all loops, if that is a formula."""
    while loops := [term for term in value.terms if term.op == "var"]:
        innermost = max(loops, key=lambda term: list(flow.ranges).index(term.value))
        factor, loop = value.terms[innermost], flow.ranges[innermost.value]
        end = linear(loop.start)
        if (factor > 0) == highest:
            end += linear(loop.extent) - 1
        value = value.without(innermost) + end * factor
    return value if value.is_formula else None


def index_and_extent(access: Access) -> tuple[Linear, Linear]:
    """Both in linear form. ``i // 8 < n`` comes back as ``i < n * 8``."""
    index, scale = access.index, 1
    while index.op == "//" and not linear(index).is_formula:
        if index.args[1].op != "const" or index.args[1].value < 1:
            break
        index, scale = index.args[0], scale * index.args[1].value
    return linear(index), linear(access.extent) * scale


def proved_inside(run: IntervalRun, access: Access) -> bool:
    """Whether it is inside whatever the loop variables are, its guards aside."""
    index = run.value(access.index)
    return index.low >= 0 and index.high < run.value(access.extent).low


def proved_by_guards(run: IntervalRun, access: Access) -> bool:
    """Whether it is inside, given tests such as ``-1 <= i and i < 8`` for ``A[i + 1]``."""
    tested, offset = access.index, 0.0
    if tested.op == "+" and (added := run.value(tested.args[1])).is_constant:
        tested, offset = tested.args[0], added.low
    low, high = run.value(tested).low, run.value(tested).high
    for less, gap, more in _inequalities(access.guards):
        if more is tested:
            low = max(low, run.value(less).low + gap)
        if less is tested:
            high = min(high, run.value(more).high - gap)
    return low + offset >= 0 and high + offset < run.value(access.extent).low


def _inequalities(guards: Guards) -> Iterator[tuple[Expr, int, Expr]]:
    """Each a, gap and b for which the guards say that a + gap <= b, among integers."""
    for test in (test for guard in guards for test in conjuncts(guard)):
        if test.op in ("<", "<="):
            yield test.args[0], int(test.op == "<"), test.args[1]
        elif test.op in (">", ">="):
            yield test.args[1], int(test.op == ">"), test.args[0]


def found_outside(run: IntervalRun, access: Access) -> bool:
    """Whether some iteration passes the guards and has no proof of being inside.

    The loops are halved until each part is proved. In each part, its first and last
    iteration are tried. A search that runs long gives up and has found nothing.
    """
    guards = [guard for guard in access.guards if not guard.buffers]
    loops = _loops_in(run.flow, [access.index, access.extent, *guards])
    whole = {loop.name: run.value(variable(loop.name)) for loop in loops}
    parts: deque[Spans] = deque([{n: (v.low, v.high) for n, v in whole.items()}])

    def is_safe(spans: Spans) -> bool:
        view = run.narrowed(spans)
        excluded = any(view.value(guard).size == 0 for guard in guards)
        return (
            excluded or not _occurs(view, loops, spans) or proved_inside(view, access)
        )

    for _ in range(_MOST_PARTS):
        if not parts:
            break
        if is_safe(part := parts.popleft()):
            continue
        if not all(math.isfinite(end) for span in part.values() for end in span):
            return True
        for end in (0, 1):
            if not is_safe({name: (span[end],) * 2 for name, span in part.items()}):
                return True
        parts += _halves(part, access.index.variables)
    return False


def _loops_in(flow: Flow, exprs: list[Expr]) -> list[Range]:
    """The loops that the expressions mention, and those that their ranges mention."""
    names, loops = {name for expr in exprs for name in expr.variables}, []
    for loop in reversed(flow.ranges.values()):
        if loop.name in names:
            names |= loop.start.variables | loop.extent.variables
            loops.append(loop)
    return loops


def _occurs(view: IntervalRun, loops: list[Range], spans: Spans) -> bool:
    """An inner loop's range may depend on an outer loop's variable."""
    for loop in loops:
        start, extent = view.value(loop.start), view.value(loop.extent)
        low, high = spans[loop.name]
        if high < start.low or low >= start.high + extent.high:
            return False
    return True


def _halves(spans: Spans, preferred: Container[str]) -> list[Spans]:
    def merit(name: str) -> tuple[bool, float]:
        width = spans[name][1] - spans[name][0]
        return width > 0 and name in preferred, width

    name = max(spans, key=merit)
    low, high = spans[name]
    middle = (low + high) // 2
    return [spans | {name: (low, middle)}, spans | {name: (middle + 1, high)}]
