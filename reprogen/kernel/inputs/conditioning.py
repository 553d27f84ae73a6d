"""Whether the tolerance that is worked out in advance can be relied on by itself."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence

from ...model.formulas import Sizes, evaluate
from ...model.reproducer import Case
from ..analysis.flow import loads_in
from ..analysis.intervals import Run
from ..text.syntax import callee, dotted
from .fills import Fills

_FEWEST_OUTPUTS = 16
_HARMLESS = {"Cast", "Select", "if_then_else", "sqrt", "rsqrt", "abs", "fabs"}
_ALLOWED_FOR = {"sin", "cos"}


def is_sensitive(run: Run, fills: Fills, case: Case, samples: Sequence[Sizes]) -> bool:
    """Whether the kernel may magnify its rounding. Such a script measures by how much."""
    flow, found = run.flow, run.found
    if flow.opaque or flow.unknown or flow.feeds_back or not flow.effects:
        return True
    if found.residuals or found.steps or found.strains or found.unknown:
        return True
    for arg, role in zip(case.args, fills.roles.values(), strict=True):
        for sizes in samples if role.is_written else ():
            count = math.prod(evaluate(dim, sizes) for dim in arg.shape or ())
            if count < _FEWEST_OUTPUTS:
                return True
    for effect in flow.effects:
        value = effect.reduction.term if effect.reduction else effect.value
        if any(_may_magnify(run, node) for node in ast.walk(value)):
            return True
    return False


def _may_magnify(run: Run, node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and callee(node) not in (*_HARMLESS, *_ALLOWED_FOR):
        values = [run.value(arg) for arg in node.args]
        return any(v.depth and v.sources and not v.reaches_high for v in values)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _may_cancel(run, node)
    return False


def _may_cancel(run: Run, node: ast.BinOp) -> bool:
    """Two rounded values cancel in most elements only if they are alike."""
    a, b = run.value(node.left), run.value(node.right)
    if isinstance(node.op, ast.Sub):
        b = b.spanning(-b.low, -b.high)
    if run.value(node).reaches_high:  # a row less its maximum: alike, if all are large
        return _is_rounded(run, node.left)
    if not (a.depth or b.depth):
        return False
    if min(a.low, b.low) >= 0 or max(a.high, b.high) <= 0:
        return False
    if not (a.low < 0 < a.high and b.low < 0 < b.high):
        return True
    left, right = _float_loads(run, node.left), _float_loads(run, node.right)
    only_inputs = all(name in run.flow.tensors for name, _ in left | right)
    return bool(left & right if only_inputs else a.sources & b.sources)


def _is_rounded(run: Run, node: ast.expr) -> bool:
    """A cast to a wider float doesn't count."""
    if isinstance(node, ast.Call) and callee(node) == "Cast":
        if run.value(node).roundoff <= run.value(node.args[1]).roundoff:
            return _is_rounded(run, node.args[1])
    return bool(run.value(node).depth)


def _float_loads(run: Run, node: ast.expr) -> set[tuple[str, str]]:
    loads = (each for each in loads_in(node) if run.value(each).is_float)
    return {(dotted(each.value), ast.dump(each.slice)) for each in loads}
