"""What a kernel is checked against: its NumPy form if it has one, else TVM's plain build."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Container, Sequence

from ..model.formulas import Formula, Sizes, evaluate
from ..model.reproducer import Case
from .analysis.intervals import IntervalRun
from .arguments import bind_sizes
from .ir.dtypes import bits_of, is_float
from .ir.expr import COMPARISONS, substituted
from .ir.formulas import formula, tidy
from .ir.tree import Kernel
from .numpy_form.lowering import UntranslatableError
from .numpy_form.spelling import identifier
from .numpy_form.translating import Translation, translate
from .text.syntax import expression

_SLOWEST_USEFUL = 2.0  # seconds of Python's own loops; TVM's build takes less
_FOREIGN_CALLS = ("T.call_extern", "T.call_pure_extern", "T.call_packed")


def promotion(kernel: Kernel, outputs: Sequence[str]) -> str | None:
    """The type that the reference computes in. None where TVM's would change its meaning."""
    for part in kernel.parts:
        takes_bits = part.op == "reinterpret" and not part.is_float
        if takes_bits or (part.op == "opaque" and part.value in _FOREIGN_CALLS):
            return None
    narrow = outputs and all(is_float(each) and bits_of(each) < 32 for each in outputs)
    magnifies = kernel.operations & {"sin", "cos", "tan", "pow"}
    is_enough = narrow and not magnifies and "float64" not in kernel.dtypes
    return "float32" if is_enough else "float64"


def useful_translation(
    kernel: Kernel,
    cases: Sequence[Case],
    samples: Sequence[Sizes],
    wide: str,
    kept_types: Container[str],
) -> Translation:
    """Raises UntranslatableError too if TVM's plain build would be much quicker."""
    translation = translate(kernel, wide, kept_types)
    for case in () if kernel.on_threads else cases:
        seconds = numpy_seconds(translation, kernel, case, only_loops=True)
        if all(evaluate(seconds, sizes) > _SLOWEST_USEFUL for sizes in samples):
            raise UntranslatableError("long loops whose steps depend on each other")
    return translation


def numpy_seconds(
    translation: Translation, kernel: Kernel, case: Case, only_loops: bool = False
) -> Formula:
    """A formula. An extent that isn't one counts as 1."""
    bound = {
        identifier(name): value for name, value in bind_sizes(kernel, case).items()
    }
    sums: dict[str, float] = defaultdict(float)
    for cost in translation.costs:
        if only_loops and cost.on_arrays:
            continue
        seconds, factors = cost.seconds, []
        for extent in (each for each in cost.extents if each.variables <= bound.keys()):
            count = tidy(formula(substituted(extent, bound.get)) or "1")
            if isinstance(count, int):
                seconds *= count
            else:
                factors.append(f"({count})")
        sums[" * ".join(["", *sorted(factors)])] += seconds
    if set(sums) <= {""}:
        return float(f"{sums['']:.1g}")
    parts = [f"{seconds:.1g}{factors}" for factors, seconds in sorted(sums.items())]
    return ast.unparse(expression(" + ".join(parts)))


def may_miss_a_branch(run: IntervalRun) -> bool:
    """Whether a choice or a clamp depends on an input or a size, not on position alone."""
    for part in (part for effect in run.flow.effects for part in effect.parts):
        if part.op in COMPARISONS:
            if run.value(part).sources or run.sizes.keys() & part.variables:
                return True
        elif part.op in ("min", "max") and run.value(part).sources:
            if any(run.value(arg).is_constant for arg in part.args):
                return True
    return False
