"""Rows in which one element decides a maximum, a minimum, an `any` or an `all`.

Among random values, a reduction that loses a term nearly always keeps its result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...model.analysis import PlannedRound
from ...model.draws import Choice, Draw
from ...model.formulas import Dim
from ..analysis.cost import count_of
from ..analysis.flow import Flow
from ..ir.tree import reduction_of
from . import draws
from .magnitudes import InputSpace
from .tolerance import Tolerances

_SHORTEST_ROW = (
    8  # in a shorter one, random values make each element decide often enough
)


def outlier_rounds(
    space: InputSpace, tolerance: Tolerances, free: Sequence[str]
) -> Iterator[PlannedRound]:
    """For the first such reduction that runs along an axis of an input."""
    usual, flow = space.usual, space.flow
    for effect in flow.effects:
        reduction = effect.target and reduction_of(effect.target, effect.value)
        if not reduction or reduction.op in ("+", "*"):
            continue
        if usual.count(extents := flow.reduced_extents(effect)) < _SHORTEST_ROW:
            continue
        length = count_of(flow, extents)
        sources = flow.in_order(usual.value(effect.value).sources & set(free))
        strides = {name: _stride(flow, name, length) for name in sources}
        if not (along := [name for name in sources if strides[name]]):
            continue
        name = along[0]
        low, high = space.ends(name)
        inner = [end / 2 if space.floats([name]) else end // 2 for end in (low, high)]
        for title, outlier, rest, other_kind in (
            ("one high", high, inner[0] if low < 0 else low, "min"),
            ("one low", low, inner[1] or high, "max"),
        ):
            if reduction.op == other_kind:
                continue
            # A test such as all(a == b) holds only where its operands agree.
            alike = [n for n in along if space.ends(n) == (low, high)]
            drawn: dict[str, Draw] = dict.fromkeys(
                alike if reduction.op in ("&", "|") else (), Choice((rest,))
            )
            drawn[name] = draws.lone_outliers(outlier, rest, length, strides[name])
            yield PlannedRound(title, tolerance.of_round(usual), drawn)
        return


def _stride(flow: Flow, name: str, length: Dim) -> Dim:
    """Of the last axes that together have that length, or 0 if there are none."""
    shape = flow.buffers[name].shape
    for stop in range(len(shape), 0, -1):
        if any(count_of(flow, shape[start:stop]) == length for start in range(stop)):
            return count_of(flow, shape[stop:])
    return 0
