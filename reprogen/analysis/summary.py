"""Everything that a script knows about its kernel in advance: its ANALYSIS constant."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from ..model.analysis import Analysis, CaseAnalysis, Fill
from ..model.formulas import Sizes, broken_limits
from ..model.reproducer import Case, Pair
from ..tir.digest import checksum
from ..tir.formulas import limits_within, variables_in
from ..tir.syntax import SCALAR_TYPE, expression, read_kernel
from .cost import costs
from .fills import Fills, guess_fills, settle_fills
from .flow import Flow, flatten
from .limits import find_limits
from .linear import linear
from .tolerance import tolerances

VERSION = 1
"""Raise it when a kernel's analysis may come out differently: `upgrade` then redoes it."""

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
    choose: Callable[[list[str]], Sequence[Sizes]],
    supplied: Collection[str] = (),
) -> tuple[tuple[Sizes, ...], Analysis]:
    """The samples that `choose` picks under the kernel's limits, and the analysis.

    `supplied` names the arguments that the user has given values for.
    """
    function = read_kernel(pair.kernel)
    flows = [flatten(function, case) for case in pair.cases]
    any_sizes = dict.fromkeys(pair.variables, 64)
    guesses: list[Fills] = []
    formulas: list[str] = []
    no_reference = None
    for case, flow in zip(pair.cases, flows, strict=True):
        limits = find_limits(function, case, flow)
        guesses.append(guess_fills(flow, case, any_sizes))
        for less, more in guesses[-1].limits:
            if slack := linear(expression(f"({more}) - ({less})")):
                limits.require(slack)
        formulas += limits_within(limits.formulas, pair.variables)
        if limits.overrun:
            no_reference = f"the kernel as written indexes outside {limits.overrun}"
    formulas = list(dict.fromkeys(formulas))
    samples = tuple(choose(formulas))
    unmet = {limit for sample in samples for limit in broken_limits(formulas, sample)}
    cases = []
    for case, flow, fills in zip(pair.cases, flows, guesses, strict=True):
        cases.append(_analyse_case(pair, case, flow, fills, samples, supplied))
        no_reference = no_reference or fills.no_reference
    if _THREAD_BOUND.search(pair.kernel):
        no_reference = "the kernel is bound to GPU threads, so it has no CPU form"
    return samples, Analysis(
        version=VERSION,
        checksum=checksum(pair.kernel),
        entry=function.node.name,
        limits=tuple(limit for limit in formulas if limit not in unmet),
        promote=_promotion(pair, cases[0]),
        no_reference=no_reference,
        needs=tuple(unusual_names(pair.kernel)),
        cases=tuple(cases),
    )


def _analyse_case(
    pair: Pair,
    case: Case,
    flow: Flow,
    fills: Fills,
    samples: Sequence[Sizes],
    supplied: Collection[str],
) -> CaseAnalysis:
    run = settle_fills(flow, fills, samples, set(supplied))
    tolerance, cost = tolerances(flow, fills, run, pair.kernel), costs(flow, run)
    return CaseAnalysis(
        variables=tuple(variables_in([case], pair.variables)),
        fill=tuple(
            Fill(name, role, fills.ranges.get(name, ()))
            for name, role in fills.roles.items()
        ),
        no_inputs=fills.no_inputs,
        terms=tolerance.terms,
        sparse=tolerance.thinning,
        rtol=tolerance.rtol,
        exact_rtol=tolerance.exact_rtol,
        steps=run.steps,
        work=cost.work,
        flops=cost.flops,
        bytes=cost.bytes,
    )


def unusual_names(kernel: str) -> list[str]:
    code = re.sub(r'"(?:[^"\\\n]|\\.)*"', "", kernel)
    names = set(re.findall(r"\bT\.([\w.]+)", code)) - set(_COMMON)
    return [
        f"T.{name}"
        for name in sorted(names)
        if not SCALAR_TYPE.fullmatch(name) or "_" in name
    ]


def _promotion(pair: Pair, first_case: CaseAnalysis) -> str | None:
    """The type that the reference computes in. None where that would change its meaning."""
    uses_bits = r'T\.reinterpret\("u?int|T\.call_(pure_)?extern|T\.call_packed'
    if re.search(uses_bits, pair.kernel):
        return None
    args = zip(pair.cases[0].args, first_case.fill, strict=True)
    outputs = [arg.dtype for arg, fill in args if fill.role.is_written]
    narrow = outputs and all(re.match(r"b?float(16|8)", dtype) for dtype in outputs)
    return "float32" if narrow and "float64" not in pair.kernel else "float64"
