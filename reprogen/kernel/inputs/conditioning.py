"""Whether the tolerance that is worked out in advance can be relied on by itself."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...model.formulas import Sizes, evaluate
from ...model.reproducer import Case
from ..analysis.intervals import IntervalRun
from ..ir.expr import Expr, loads_in, parts_of
from .fills import Fills

_FEWEST_OUTPUTS = (
    16  # fewer may all be near zero by chance, and so give no typical size
)
# They pass on a relative error as it is. The tolerance has a term for a sine's own.
_HARMLESS = {"load", "cast", "select", "negative", "fabs", "*", "/", "sqrt", "rsqrt"}
_HARMLESS |= {"sin", "cos"}


def is_sensitive(
    run: IntervalRun, fills: Fills, case: Case, samples: Sequence[Sizes]
) -> bool:
    """Whether the kernel may magnify its rounding. Such a script measures by how much."""
    flow, found = run.flow, run.found
    if not flow.is_understood or flow.feeds_back or not flow.effects:
        return True
    if found.residuals or found.steps or found.strains or found.unknown:
        return True
    for arg, role in zip(case.args, fills.roles.values(), strict=True):
        for sizes in samples if role.is_written else ():
            count = math.prod(evaluate(dim, sizes) for dim in arg.shape or ())
            if count < _FEWEST_OUTPUTS:
                return True
    values = [e.reduction.term if e.reduction else e.value for e in flow.effects]
    return any(_may_magnify(run, part) for part in parts_of(*values))


def _may_magnify(run: IntervalRun, part: Expr) -> bool:
    if part.op in ("+", "-"):
        return _may_cancel(run, part)
    values = [] if part.op in _HARMLESS else [run.value(arg) for arg in part.args]
    return any(each.depth and each.sources and not each.reaches_high for each in values)


def _may_cancel(run: IntervalRun, part: Expr) -> bool:
    """Two rounded values cancel in most elements only if they are alike."""
    a, b = map(run.value, part.args)
    if part.op == "-":
        b = b.spanning(-b.low, -b.high)
    if run.value(part).reaches_high:  # a row less its maximum: alike, if all are large
        return _is_rounded(run, part.args[0])
    if not (a.depth or b.depth):
        return False
    if min(a.low, b.low) >= 0 or max(a.high, b.high) <= 0:
        return False
    if not (a.low < 0 < a.high and b.low < 0 < b.high):
        return True
    left, right = ({e for e in loads_in(side) if e.is_float} for side in part.args)
    only_inputs = all(each.value.is_argument for each in left | right)
    return bool(left & right if only_inputs else a.sources & b.sources)


def _is_rounded(run: IntervalRun, part: Expr) -> bool:
    """A cast to a wider float doesn't count."""
    if part.op == "cast" and run.value(part).roundoff <= run.value(*part.args).roundoff:
        return _is_rounded(run, *part.args)
    return bool(run.value(part).depth)
