"""Roughly how long the planned steps take in NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..ir.expr import Expr, factors_of, parts_of
from .loops import Assignment, Control, Step, is_contraction

# In seconds: of one NumPy call, and of each element that it handles.
_CALL, _ELEMENT, _ERF, _BLAS = 1e-6, 1e-9, 1e-7, 3e-11


@dataclass(frozen=True)
class Cost:
    seconds: float
    extents: tuple[Expr, ...]
    """It is spent once for each iteration of loops with these extents."""
    on_arrays: bool
    """False for the cost of Python's own steps."""


def costs_of(steps: Sequence[Step], loops: tuple[Expr, ...] = ()) -> Iterator[Cost]:
    for step in steps:
        if isinstance(step, Control):
            extent = [step.expression] if step.keyword == "for" else []
            yield from costs_of(step.body, (*loops, *filter(None, extent)))
        elif isinstance(step, Assignment):
            yield from _costs_of_assignment(step, loops)


def _costs_of_assignment(step: Assignment, loops: tuple[Expr, ...]) -> Iterator[Cost]:
    def over(names: Iterable[str], seconds: float) -> Cost:
        extents = [*loops, *(step.axes[name] for name in step.axes if name in names)]
        return Cost(seconds, tuple(extents), seconds < _CALL)

    reduced = step.axes.keys() - step.target.variables
    values = [step.value]
    if step.reducer == "+" and is_contraction(step.value, step.axes, reduced):
        values = factors_of(step.value)
        yield over(step.axes, _BLAS if step.value.is_float else _ELEMENT)
    parts = [part for part in parts_of(step.target, *values, *step.masks) if part.args]
    yield over([], _CALL * (1 + len(parts)))
    for part in parts:
        yield over(part.variables, _ERF if part.op == "erf" else _ELEMENT)
