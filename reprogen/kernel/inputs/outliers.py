"""Rows in which one element decides a maximum, a minimum, an `any` or an `all`.

Among random values, a reduction that loses a term nearly always keeps its result.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence

from ...model.analysis import Round
from ...model.formulas import Dim
from ..analysis.cost import count_of
from ..analysis.flow import Effect, Flow, same
from . import draws
from .magnitudes import Search
from .tolerance import Tolerance

_SHORTEST_ROW = 8


def outlier_rounds(
    search: Search, tolerance: Tolerance, free: Sequence[str]
) -> Iterator[Round]:
    """For the first such reduction that runs along an axis of an input."""
    usual, flow = search.usual, search.flow
    for effect in flow.effects:
        if not (kind := _choosing_reduction(effect)):
            continue
        extents = effect.reduced_extents
        if math.prod(usual.value(each).high for each in extents) < _SHORTEST_ROW:
            continue
        length = count_of(flow, extents)
        sources = sorted(usual.value(effect.value).sources & set(free))
        strides = {name: _stride(flow, name, length) for name in sources}
        if not (along := [name for name in sources if strides[name]]):
            continue
        name = along[0]
        low, high = search.ends(name)
        inner = [end / 2 if search.floats([name]) else end // 2 for end in (low, high)]
        for title, outlier, rest, other_kind in (
            ("one high", high, inner[0] if low < 0 else low, "min"),
            ("one low", low, inner[1] or high, "max"),
        ):
            if kind == other_kind:
                continue
            # A test such as all(a == b) holds only where its operands agree.
            alike = [n for n in along if search.ends(n) == (low, high)]
            drawn: dict[str, int | str] = dict.fromkeys(
                alike if kind == "logical" else (), draws.one_of([rest])
            )
            drawn[name] = draws.lone_outliers(outlier, rest, length, strides[name])
            yield Round(title, tolerance.of_round(usual), drawn)
        return


def _choosing_reduction(effect: Effect) -> str | None:
    if effect.reduction:
        return effect.reduction.kind if effect.reduction.kind != "+" else None
    value, target = effect.value, effect.target
    if isinstance(value, ast.BoolOp) and target:
        return "logical" if any(same(each, target) for each in value.values) else None
    return None


def _stride(flow: Flow, name: str, length: Dim) -> Dim:
    """Of the last axes that together have that length, or 0 if there are none."""
    shape = flow.buffers[name].shape or []
    for stop in range(len(shape), 0, -1):
        if any(count_of(flow, shape[start:stop]) == length for start in range(stop)):
            return count_of(flow, shape[stop:])
    return 0
