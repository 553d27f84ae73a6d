"""Whether an index stays inside its buffer, at given sizes and input ranges."""

from __future__ import annotations

import ast
import math
from collections import deque
from collections.abc import Iterable, Iterator

from ..text.syntax import names_in
from .flow import Access, Loop, loads_in, same
from .intervals import Run

_MOST_PARTS = 100

Spans = dict[str, tuple[float, float]]
"""The least and the greatest value of some loop variables."""


def proved_inside(run: Run, access: Access) -> bool:
    """Whether it is inside whatever the loop variables are, its guards aside."""
    index = run.value(access.index)
    return index.low >= 0 and index.high < run.value(access.extent).low


def proved_by_guards(run: Run, access: Access) -> bool:
    """Whether it is inside, given tests such as ``-1 <= i and i < 8`` for ``A[i + 1]``."""
    tested, offset = access.index, 0.0
    if isinstance(tested, ast.BinOp) and isinstance(tested.op, ast.Add):
        if (added := run.value(tested.right)).is_constant:
            tested, offset = tested.left, added.low
    low, high = run.value(tested).low, run.value(tested).high
    for less, gap, more in _inequalities(access.guards):
        if same(more, tested):
            low = max(low, run.value(less).low + gap)
        if same(less, tested):
            high = min(high, run.value(more).high - gap)
    return low + offset >= 0 and high + offset < run.value(access.extent).low


def _inequalities(
    guards: Iterable[ast.expr],
) -> Iterator[tuple[ast.expr, int, ast.expr]]:
    """Each a, gap and b for which the guards say that a + gap <= b, among integers."""
    for guard in guards:
        if isinstance(guard, ast.BoolOp) and isinstance(guard.op, ast.And):
            yield from _inequalities(guard.values)
        elif isinstance(guard, ast.Compare):
            sign, left, right = guard.ops[0], guard.left, guard.comparators[0]
            if isinstance(sign, ast.Lt | ast.LtE):
                yield left, int(isinstance(sign, ast.Lt)), right
            elif isinstance(sign, ast.Gt | ast.GtE):
                yield right, int(isinstance(sign, ast.Gt)), left


def found_outside(run: Run, access: Access) -> bool:
    """Whether some iteration passes the guards and has no proof of being inside.

    The loops are halved until each part is proved. In each part, its first and last
    iteration are tried. A search that runs long gives up and has found nothing.
    """
    guards = [guard for guard in access.guards if not any(loads_in(guard))]
    loops = _loops_behind(run, [access.index, access.extent, *guards])
    whole = {loop.name: run.value(ast.Name(loop.name)) for loop in loops}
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
        parts += _halves(part, names_in(access.index))
    return False


def _loops_behind(run: Run, nodes: list[ast.expr]) -> list[Loop]:
    """The loops that the expressions mention, and those that their ranges mention."""
    names, loops = set(names_in(*nodes)), []
    for loop in reversed(run.flow.ranges.values()):
        if loop.name in names:
            names.update(names_in(loop.start, loop.extent))
            loops.append(loop)
    return loops


def _occurs(view: Run, loops: list[Loop], spans: Spans) -> bool:
    """An inner loop's range may depend on an outer loop's variable."""
    for loop in loops:
        start, extent = view.value(loop.start), view.value(loop.extent)
        low, high = spans[loop.name]
        if high < start.low or low >= start.high + extent.high:
            return False
    return True


def _halves(spans: Spans, preferred: list[str]) -> list[Spans]:
    def merit(name: str) -> tuple[bool, float]:
        width = spans[name][1] - spans[name][0]
        return width > 0 and name in preferred, width

    name = max(spans, key=merit)
    low, high = spans[name]
    middle = (low + high) // 2
    return [spans | {name: (low, middle)}, spans | {name: (middle + 1, high)}]
