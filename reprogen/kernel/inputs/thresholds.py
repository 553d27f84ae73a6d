"""The constants that a kernel compares with, clamps to or rounds at, as input values."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..analysis.arithmetic import ROUNDERS
from ..analysis.intervals import Run
from ..text.syntax import callee, dotted

_TIES = (0.5, 1.5, -0.5, 1.0)
_MOST_VISITS = 500


@dataclass(frozen=True)
class Threshold:
    value: float
    source: str = ""
    """The input that reaches the constant when it has this value."""
    computed: bool = False
    """Whether arithmetic lies between the two."""
    equality: bool = False


def find_thresholds(run: Run) -> list[Threshold]:
    tracer, found = _Tracer(run), list[Threshold]()
    for effect in run.flow.effects:
        for root in filter(None, (effect.target, effect.value)):
            for node in ast.walk(root):
                found += tracer.met_at(node)
    return list(dict.fromkeys(found))


class _Tracer:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.visited: set[tuple[str, Threshold]] = set()

    def met_at(self, node: ast.AST) -> Iterator[Threshold]:
        name, sides = callee(node), getattr(node, "args", [])
        equality = False
        if isinstance(node, ast.Compare):
            sides = [node.left, node.comparators[0]]
            equality = isinstance(node.ops[0], ast.Eq | ast.NotEq)
        if isinstance(node, ast.Compare) or name in ("min", "max"):
            for one, other in (sides, sides[::-1]):
                if (bound := self.run.value(one)).is_constant:
                    yield from self.back(other, Threshold(bound.low, equality=equality))
        elif name == "isinf":
            for value in (math.inf, -math.inf):
                yield from self.back(sides[0], Threshold(value, equality=True))
        elif name in ROUNDERS or name == "Cast":
            inner = self.run.value(sides[-1])
            if inner.is_float and (name != "Cast" or "int" in ast.unparse(sides[0])):
                for value in _TIES:
                    yield from self.back(sides[-1], Threshold(value))

    def back(self, node: ast.expr, wanted: Threshold) -> Iterator[Threshold]:
        """What inputs give `node` that value, if the other inputs change nothing."""
        if not self.run.value(node).sources or math.isnan(wanted.value):
            return
        name, opposite = callee(node), replace(wanted, value=-wanted.value)
        if isinstance(node, ast.Subscript):
            yield from self.through_buffer(dotted(node.value), wanted)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            yield from self.back(node.operand, opposite)
        elif isinstance(node, ast.BinOp):
            yield from self.through_operator(node, replace(wanted, computed=True))
        elif isinstance(node, ast.Call) and name in ("abs", "fabs"):
            yield from self.back(node.args[0], wanted)
            yield from self.back(node.args[0], opposite)
        elif isinstance(node, ast.Call) and name in ("Cast", "Select", "if_then_else"):
            for arg in node.args[1:]:
                yield from self.back(arg, wanted)
        elif isinstance(node, ast.Call) and name in ("min", "max", *ROUNDERS):
            for arg in node.args:
                yield from self.back(arg, wanted)

    def through_buffer(self, name: str, wanted: Threshold) -> Iterator[Threshold]:
        if (name, wanted) in self.visited or len(self.visited) > _MOST_VISITS:
            return
        self.visited.add((name, wanted))
        element = ast.Subscript(ast.Name(name), ast.Constant(0))
        if name in self.run.value(element).sources:
            yield replace(wanted, source=name)
        for effect in self.run.flow.effects:
            is_sum = effect.reduction and effect.reduction.kind == "+"
            if effect.buffer == name and not is_sum:
                yield from self.back(effect.value, wanted)

    def through_operator(
        self, node: ast.BinOp, wanted: Threshold
    ) -> Iterator[Threshold]:
        if not isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Div):
            return
        scales = isinstance(node.op, ast.Mult | ast.Div)
        for side, other in ((node.left, node.right), (node.right, node.left)):
            known = self.run.value(other)
            by, result = known.low if known.is_constant else int(scales), wanted.value
            if isinstance(node.op, ast.Add):
                value = result - by
            elif isinstance(node.op, ast.Sub):
                value = result + by if side is node.left else by - result
            elif isinstance(node.op, ast.Mult):
                value = result / by if by else math.nan
            else:
                value = result * by if side is node.left else math.nan
            yield from self.back(side, replace(wanted, value=value))
