"""Which inputs steer a kernel's accesses and loops, and which may take other values."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...model.formulas import Sizes
from ..analysis.bounds import proved_by_guards
from ..analysis.intervals import IntervalRun
from ..ir.dtypes import float_type, type_range
from ..ir.expr import loads_in
from .fills import Fills


def free_inputs(
    usual: IntervalRun, fills: Fills, samples: Sequence[Sizes]
) -> list[str]:
    """Those that can't lead out of a buffer, and meet only what the analysis knows."""
    flow = usual.flow
    if not flow.is_understood:
        return []
    steering = [test for e in flow.effects for test in e.context.while_tests]
    for loop in flow.ranges.values():
        steering += [loop.start, loop.extent]
    fixed = usual.found.unknown.union(*(usual.value(n).sources for n in steering))
    indexing = {n for each in flow.accesses for n in usual.value(each.index).sources}
    fixed |= indexing - _confined_coordinates(usual, fills, samples, indexing)
    return [
        name
        for name in fills.ranges
        if name not in fixed and math.isfinite(type_range(flow.buffers[name].dtype)[1])
    ]


def is_safe_index(
    usual: IntervalRun, fills: Fills, samples: Sequence[Sizes], name: str, value: int
) -> bool:
    """Whether an index tensor may hold `value`: it is inside, or a test keeps it from use."""
    flow = usual.flow
    least, most = type_range(flow.buffers[name].dtype)
    if not flow.is_understood or not least <= value <= most:
        return False
    for sizes in samples:
        proof = fills.run(flow, sizes, {name: (value, value)})
        for access in flow.accesses:
            if name not in usual.value(access.index).sources:
                continue
            own = set(loads_in(access.index))
            is_skipped = any(
                proof.value(guard).size == 0 and own == set(loads_in(guard))
                for guard in access.guards
            )
            if not is_skipped and not proved_by_guards(proof, access):
                return False
    return True


def _confined_coordinates(
    usual: IntervalRun, fills: Fills, samples: Sequence[Sizes], indexing: set[str]
) -> set[str]:
    """The floats among `indexing` that the kernel clamps or tests, whatever they are."""
    flow = usual.flow
    confined = {name for name in indexing if float_type(flow.buffers[name].dtype)}
    anything = {name: type_range(flow.buffers[name].dtype) for name in confined}
    for sizes in samples if confined else ():
        proof = fills.run(flow, sizes, anything)
        for access in flow.accesses:
            sources = usual.value(access.index).sources
            if sources & confined and not proved_by_guards(proof, access):
                confined -= sources
    return confined
