"""Which inputs steer a kernel's accesses and loops, and which may take other values."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence

from ...model.formulas import Sizes
from ..analysis.bounds import proved_by_guards
from ..analysis.flow import loads_in
from ..analysis.intervals import Run
from ..analysis.values import FLOAT_TYPES, type_range
from .fills import Fills


def free_inputs(usual: Run, fills: Fills, samples: Sequence[Sizes]) -> list[str]:
    """Those that can't lead out of a buffer, and meet only what the analysis knows."""
    flow = usual.flow
    if flow.opaque or flow.unknown:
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
    usual: Run, fills: Fills, samples: Sequence[Sizes], name: str, value: int
) -> bool:
    """Whether an index tensor may hold `value`: it is inside, or a test keeps it from use."""
    flow = usual.flow
    least, most = type_range(flow.buffers[name].dtype)
    if flow.opaque or flow.unknown or not least <= value <= most:
        return False
    for sizes in samples:
        proof = fills.run(flow, sizes, {name: (value, value)})
        for access in flow.accesses:
            if name not in usual.value(access.index).sources:
                continue
            own = {ast.dump(load) for load in loads_in(access.index)}
            is_skipped = any(
                proof.value(guard).size == 0
                and own == {ast.dump(load) for load in loads_in(guard)}
                for guard in access.guards
            )
            if not is_skipped and not proved_by_guards(proof, access):
                return False
    return True


def _confined_coordinates(
    usual: Run, fills: Fills, samples: Sequence[Sizes], indexing: set[str]
) -> set[str]:
    """The floats among `indexing` that the kernel clamps or tests, whatever they are."""
    flow = usual.flow
    confined = {name for name in indexing if flow.buffers[name].dtype in FLOAT_TYPES}
    anything = {name: type_range(flow.buffers[name].dtype) for name in confined}
    for sizes in samples if confined else ():
        proof = fills.run(flow, sizes, anything)
        for access in flow.accesses:
            sources = usual.value(access.index).sources
            if sources & confined and not proved_by_guards(proof, access):
                confined -= sources
    return confined
