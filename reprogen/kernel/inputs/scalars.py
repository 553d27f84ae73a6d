"""Which other values a kernel's sizes and integer scalars may take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...model.analysis import PlannedRound
from ...model.draws import Fixed
from ...model.formulas import Sizes
from ...model.reproducer import Case
from ..analysis.flow import Flow, flow_of
from ..analysis.soundness import has_empty_tensor, overrun_buffers
from ..ir.expr import COMPARISONS, DIVISIONS, scalar
from ..ir.tree import Kernel, Parameter, expressions_read, walk
from .fills import Fills, unproved_inputs

# Each is a round of its own. A scalar with more constants is a number, and no mode.
_MOST_MODES = 8


def is_valid_at(flow: Flow, fills: Fills, case: Case, sizes: Sizes) -> bool:
    """Whether no tensor or launch is empty, no divisor is 0 and no index is outside."""
    try:
        if flow.opaque or has_empty_tensor(case, sizes):
            return False
    except ZeroDivisionError:
        return False
    run = fills.run(flow, sizes)
    parts = (part for effect in flow.effects for part in effect.parts)
    divisors = (run.value(part.args[1]) for part in parts if part.op in DIVISIONS)
    if any(each.is_constant and not each.low for each in divisors):
        return False
    if any(run.value(loop.extent).high < 1 for loop in flow.ranges.values()):
        return False
    return not unproved_inputs(fills, [sizes], run) and not overrun_buffers(run)


def flag_rounds(
    kernel: Kernel,
    case: Case,
    fills: Fills,
    samples: Sequence[Sizes],
    like: PlannedRound,
) -> Iterator[PlannedRound]:
    """A round with each constant, for each scalar that is only compared with constants."""
    for index, parameter in enumerate(kernel.parameters):
        for value in sorted(_flag_values(kernel, parameter) - {case.args[index].value}):
            args = list(case.args)
            args[index] = replace(args[index], value=value)
            other = replace(case, args=tuple(args))
            flow = flow_of(kernel, other)
            if all(is_valid_at(flow, fills, other, sizes) for sizes in samples[:2]):
                name = parameter.name
                yield PlannedRound(f"{name}={value}", like.rtols, {name: Fixed(value)})


def _flag_values(kernel: Kernel, parameter: Parameter) -> set[int]:
    name, dtype, shape = parameter
    if shape is not None or not (dtype == "bool" or "int" in dtype):
        return set()
    if dtype == "bool":
        return {0, 1}
    flag = scalar(name, dtype)
    dims = [dim for each in kernel.parameters for dim in each.shape or ()]
    whole = [expr for each in walk(kernel.body) for expr in expressions_read(each)]
    if any(name in dim.variables for dim in dims) or flag in whole:
        return set()
    uses = [part for part in kernel.parts if flag in part.args]
    tests = (part for part in uses if part.op in COMPARISONS)
    constants = [arg.value for test in tests for arg in test.args if arg.op == "const"]
    return (
        {0, 1, *constants[:_MOST_MODES]} if 0 < len(constants) == len(uses) else set()
    )
