"""What a kernel is checked against: its NumPy form if it has one, else TVM's plain build."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Sequence

from ...model.formulas import Formula, Sizes, evaluate
from ...model.reproducer import Case
from ..arguments import bind_sizes
from ..numpy_form import Translation
from ..text.formulas import formula, tidy
from ..text.syntax import UNKNOWN, Function, callee, expression, names_in, substitute
from .intervals import Run

_THREAD_BOUND = re.compile(
    r"\bT\.(thread_binding|launch_thread|env_thread|cta_id|thread_id)\(|device_entry"
)
_SLOWEST_USEFUL = 2.0  # seconds of Python's own loops


def promotion(kernel: str, outputs: Sequence[str]) -> str | None:
    """The type that the reference computes in. None where TVM's would change its meaning."""
    if re.search(
        r'T\.reinterpret\("u?int|T\.call_(pure_)?extern|T\.call_packed', kernel
    ):
        return None
    narrow = outputs and all(re.match(r"b?float(16|8)", dtype) for dtype in outputs)
    magnifies = re.search(r"float64|T\.(sin|cos|tan|pow)\(", kernel)
    return "float32" if narrow and not magnifies else "float64"


def has_cpu_form(kernel: str) -> bool:
    return not _THREAD_BOUND.search(kernel)


def numpy_seconds(
    translation: Translation, function: Function, case: Case, only_loops: bool = False
) -> Formula:
    """A formula. An extent that isn't one counts as 1."""
    bound = bind_sizes(function, case)
    sums: dict[str, float] = defaultdict(float)
    for cost in translation.costs:
        if only_loops and cost.on_arrays:
            continue
        seconds, factors = cost.seconds, []
        for extent in cost.extents:
            size = substitute(extent, lambda name: bound.get(name, UNKNOWN))
            if isinstance(count := tidy(formula(size) or "1"), int):
                seconds *= count
            else:
                factors.append(f"({count})")
        sums[" * ".join(["", *sorted(factors)])] += seconds
    if set(sums) <= {""}:
        return float(f"{sums['']:.1g}")
    parts = [f"{seconds:.1g}{factors}" for factors, seconds in sorted(sums.items())]
    return ast.unparse(expression(" + ".join(parts)))


def loops_too_much(
    translation: Translation, function: Function, case: Case, samples: Sequence[Sizes]
) -> bool:
    seconds = numpy_seconds(translation, function, case, only_loops=True)
    return all(evaluate(seconds, sizes) > _SLOWEST_USEFUL for sizes in samples)


def may_miss_a_branch(run: Run) -> bool:
    """Whether a choice or a clamp depends on an input or a size, not on position alone."""
    for effect in run.flow.effects:
        for node in ast.walk(effect.value):
            if isinstance(node, ast.Compare):
                if run.value(node).sources or run.sizes.keys() & names_in(node):
                    return True
            elif isinstance(node, ast.Call) and callee(node) in ("min", "max"):
                values = [run.value(arg) for arg in node.args]
                if run.value(node).sources and any(v.is_constant for v in values):
                    return True
    return False
