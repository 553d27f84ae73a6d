"""Everything that a script knows about its kernel in advance: its ANALYSIS constant."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..harness.spec import broken_limits
from ..model import Case, Pair
from .cost import costs
from .fills import guess_fills, settle_fills
from .flow import flatten
from .limits import find_limits
from .linear import linear
from .syntax import SCALAR_TYPE, entry_of, expression, names_in, read_function
from .tolerance import tolerances

Samples = list[dict[str, int]]

_THREAD_BOUND = re.compile(r"\bT\.(thread_binding|launch_thread|env_thread)\(")
# Names that every supported TVM has.
_COMMON = [
    "Buffer",
    "Cast",
    "Select",
    "axis.reduce",
    "axis.remap",
    "axis.spatial",
    "cos",
    "erf",
    "exp",
    "func_attr",
    "grid",
    "handle",
    "if_then_else",
    "init",
    "match_buffer",
    "max",
    "min",
    "pow",
    "prim_func",
    "reads",
    "rsqrt",
    "sblock",
    "sblock_alloc_buffer",
    "sblock_attr",
    "sigmoid",
    "sin",
    "sqrt",
    "thread_binding",
    "writes",
]


def analyse(
    pair: Pair,
    choose: Callable[[list[str]], Samples],
    given: frozenset[str] = frozenset(),
) -> tuple[Samples, dict[str, Any]]:
    """The samples that `choose` picks under the kernel's limits, and the analysis.

    `given` names the arguments that the user has supplied values for.
    """
    function = read_function(entry_of(ast.parse(pair.kernel)))
    flows = [flatten(function, case) for case in pair.cases]
    any_sizes = dict.fromkeys(pair.variables, 64)
    guesses, formulas, no_reference = [], [], None
    for case, flow in zip(pair.cases, flows, strict=True):
        limits, fills = find_limits(function, case, flow), guess_fills(
            flow, case, any_sizes
        )
        for less, more in fills.limits:
            if slack := linear(expression(f"({more}) - ({less})")):
                limits.require(slack)
        guesses.append(fills)
        formulas += [
            f
            for f in limits.formulas
            if set(names_in(expression(f))) <= set(pair.variables)
        ]
        if limits.overrun:
            no_reference = f"the kernel as written indexes outside {limits.overrun}"
    formulas = list(dict.fromkeys(formulas))
    samples = choose(formulas)
    unmet = {limit for sample in samples for limit in broken_limits(formulas, sample)}
    cases = []
    for case, flow, fills in zip(pair.cases, flows, guesses, strict=True):
        run = settle_fills(flow, fills, samples, set(given))
        facts: dict[str, Any] = {
            "variables": case_variables(case, list(pair.variables)),
            "fill": {
                name: (role, *fills.ranges.get(name, ()))
                for name, role in fills.roles.items()
            },
        }
        if fills.no_inputs:
            facts["no_inputs"] = fills.no_inputs
        no_reference = no_reference or fills.no_reference
        cases.append(
            facts | tolerances(flow, fills, run, pair.kernel) | costs(flow, run)
        )
    analysis: dict[str, Any] = {
        "entry": function.node.name,
        "limits": [limit for limit in formulas if limit not in unmet],
        "promote": _promotion(pair, cases),
    }
    if _THREAD_BOUND.search(pair.kernel):
        no_reference = "the kernel is bound to GPU threads, so it has no CPU form"
    if no_reference:
        analysis["no_reference"] = no_reference
    if needs := unusual_names(pair.kernel):
        analysis["needs"] = needs
    return samples, analysis | {"cases": cases}


def case_variables(case: Case, known: Sequence[str]) -> list[str]:
    dims = [dim for arg in case.args for dim in (*(arg.shape or ()), arg.value)]
    used = names_in(*(expression(dim) for dim in dims if isinstance(dim, str)))
    return [name for name in known if name in used]


def unusual_names(kernel: str) -> list[str]:
    code = re.sub(r'"(?:[^"\\\n]|\\.)*"', "", kernel)
    names = set(re.findall(r"\bT\.([\w.]+)", code)) - set(_COMMON)
    return [
        f"T.{name}"
        for name in sorted(names)
        if not SCALAR_TYPE.fullmatch(name) or "_" in name
    ]


def _promotion(pair: Pair, cases: Sequence[Mapping[str, Any]]) -> str | None:
    """The type that the reference computes in. None where that would change its meaning."""
    if re.search(
        r'T\.reinterpret\("u?int|T\.call_(pure_)?extern|T\.call_packed', pair.kernel
    ):
        return None
    fills = zip(pair.cases[0].args, cases[0]["fill"].values(), strict=True)
    outputs = [arg.dtype for arg, fill in fills if fill[0] in ("out", "inout")]
    narrow = outputs and all(re.match(r"b?float(16|8)", dtype) for dtype in outputs)
    return "float32" if narrow and "float64" not in pair.kernel else "float64"
