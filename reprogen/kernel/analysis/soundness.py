"""Whether a smaller kernel is still a right one, so that its failure is still the compiler's."""

from __future__ import annotations

from ...model.formulas import broken_limits, evaluate
from ...model.reproducer import Reproducer
from ..text.syntax import dotted, read_kernel
from .bounds import found_outside
from .flattening import flatten
from .flow import loads_in
from .intervals import Run


def is_sound(reproducer: Reproducer) -> bool:
    """No size is 0, no index leaves its buffer, and every buffer that is read was written.

    `reproducer` has one case and one sample.
    """
    [case], [sizes] = reproducer.pair.cases, reproducer.samples
    if reproducer.analysis.cases[0].no_inputs or broken_limits(
        reproducer.limits, sizes
    ):
        return False
    if any(evaluate(dim, sizes) < 1 for arg in case.args for dim in arg.shape or ()):
        return False
    flow = flatten(read_kernel(reproducer.pair.kernel), case)
    written = set(flow.tensors) | flow.opaque
    for effect in flow.effects:
        if any(dotted(load.value) not in written for load in loads_in(effect.value)):
            return False
        written.add(effect.buffer or "")
    run = Run(flow, sizes, {})
    # An index that comes from data was proved when the inputs were chosen.
    computed = [access for access in flow.accesses if not any(loads_in(access.index))]
    return not any(found_outside(run, access) for access in computed)
