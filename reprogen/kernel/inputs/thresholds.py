"""The constants that a kernel compares with, clamps to or rounds at, as input values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..analysis.intervals import IntervalRun
from ..ir.expr import COMPARISONS, ROUNDERS, Buffer, Expr

_TIES = (0.5, 1.5, -0.5, 1.0)
_MOST_VISITS = 5000  # a loop that feeds back would give new values without end


@dataclass(frozen=True)
class Threshold:
    value: float
    source: str = ""
    """The input that reaches the constant when it has this value."""
    computed: bool = False
    """Whether arithmetic lies between the two."""
    equality: bool = False


def find_thresholds(run: IntervalRun) -> list[Threshold]:
    """Outer ones first, within each statement."""
    tracer = _Tracer(run)
    parts = (part for effect in run.flow.effects for part in reversed(effect.parts))
    return list(dict.fromkeys(each for part in parts for each in tracer.met_at(part)))


class _Tracer:
    def __init__(self, run: IntervalRun) -> None:
        self.run = run
        self.visited: set[tuple[Expr | Buffer, Threshold]] = set()

    def met_at(self, part: Expr) -> Iterator[Threshold]:
        if part.op in (*COMPARISONS, "min", "max"):
            equality = part.op in ("==", "!=")
            for one, other in (part.args, part.args[::-1]):
                if (bound := self.run.value(one)).is_constant:
                    yield from self.back(other, Threshold(bound.low, equality=equality))
        elif part.op == "isinf":
            for value in (math.inf, -math.inf):
                yield from self.back(part.args[0], Threshold(value, equality=True))
        elif part.op in ROUNDERS or (part.op == "cast" and not part.is_float):
            for value in _TIES if part.args[0].is_float else ():
                yield from self.back(part.args[0], Threshold(value))

    def back(self, part: Expr, wanted: Threshold) -> Iterator[Threshold]:
        """What inputs give `part` that value, if the other inputs change nothing."""
        visit = part.value if part.op == "load" else part, wanted
        if visit in self.visited or len(self.visited) > _MOST_VISITS:
            return
        if not self.run.value(part).sources or math.isnan(wanted.value):
            return
        self.visited.add(visit)
        if part.op == "load":
            yield from self.through_buffer(part.value, wanted)
        elif part.op in ("+", "-", "*", "/", "truncdiv"):
            yield from self.through_operator(part, replace(wanted, computed=True))
        elif part.op in ("cast", "fabs", "select", "min", "max", *ROUNDERS):
            for arg in part.args[1:] if part.op == "select" else part.args:
                yield from self.back(arg, wanted)
        if part.op in ("negative", "fabs"):
            yield from self.back(part.args[0], replace(wanted, value=-wanted.value))

    def through_buffer(self, buffer: Buffer, wanted: Threshold) -> Iterator[Threshold]:
        if buffer.name in self.run.loaded(buffer).sources:
            yield replace(wanted, source=buffer.name)
        for effect in self.run.flow.effects:
            is_sum = effect.reduction and effect.reduction.op == "+"
            if effect.buffer == buffer.name and not is_sum:
                yield from self.back(effect.value, wanted)

    def through_operator(self, part: Expr, wanted: Threshold) -> Iterator[Threshold]:
        neutral, result = int(part.op not in ("+", "-")), wanted.value
        for number, side in enumerate(part.args):
            other = self.run.value(part.args[1 - number])
            by = other.low if other.is_constant else neutral
            if part.op == "+":
                value = result - by
            elif part.op == "-":
                value = by - result if number else result + by
            elif part.op == "*":
                value = result / by if by else math.nan
            else:
                value = math.nan if number else result * by
            yield from self.back(side, replace(wanted, value=value))
