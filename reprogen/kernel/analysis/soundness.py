"""Whether a kernel is a right one at given sizes, so that a failure is the compiler's."""

from __future__ import annotations

from ...model.formulas import Sizes, broken_limits, evaluate
from ...model.reproducer import Case, Reproducer
from ..ir.reader import read_kernel
from .bounds import found_outside, proved_inside
from .flow import Flow, flow_of
from .intervals import IntervalRun


def has_empty_tensor(case: Case, sizes: Sizes) -> bool:
    return any(evaluate(dim, sizes) < 1 for arg in case.args for dim in arg.shape or ())


def overrun_buffers(run: IntervalRun) -> set[str]:
    """Those that an index of sizes and loop variables leaves.

    An index that comes from data is proved when the inputs are chosen.
    """
    doubtful = {
        (access.buffer, access.index, access.extent, access.guards): access
        for access in run.flow.accesses
        if not access.index.buffers and not proved_inside(run, access)
    }
    return {each.buffer for each in doubtful.values() if found_outside(run, each)}


def doubts_about(reproducer: Reproducer) -> set[str]:
    """All that may be wrong with the kernel itself. It has one case and one sample.

    A reduction may keep a doubt that it began with, and must add none.
    """
    [case], [sizes] = reproducer.pair.cases, reproducer.samples
    if broken_limits(reproducer.limits, sizes) or has_empty_tensor(case, sizes):
        return {f"its sizes are invalid at {sizes}"}
    flow = flow_of(read_kernel(reproducer.pair.kernel), case)
    overrun = overrun_buffers(IntervalRun(flow, sizes, {}))
    doubts = {f"it indexes outside {name}" for name in overrun}
    doubts |= {f"it reads {name} before writing it" for name in _read_unwritten(flow)}
    if reproducer.analysis.cases[0].no_inputs:
        doubts.add("it has no valid inputs")
    return doubts


def _read_unwritten(flow: Flow) -> set[str]:
    written: set[str | None] = {*flow.tensors, *flow.opaque}
    unwritten = set()
    for effect in flow.effects:
        unwritten |= {b.name for b in effect.value.buffers if b.name not in written}
        written.add(effect.buffer)
    return unwritten
