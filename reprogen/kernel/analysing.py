"""Everything that a script knows about its kernel in advance: its ANALYSIS constant."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..model.analysis import Analysis, CaseAnalysis, Fill
from ..model.formulas import Sizes, broken_limits
from ..model.reproducer import Case, Pair
from .analysis import reference
from .analysis.cost import check_seconds, costs, run_seconds
from .analysis.flattening import flatten
from .analysis.intervals import Run
from .analysis.limits import find_limits
from .attention import tables as paged_cache
from .inputs.conditioning import is_sensitive
from .inputs.fills import Fills, guess_fills, has_room, settle_fills, unproved_inputs
from .inputs.rounds import plan_rounds
from .inputs.scalars import flag_rounds, is_valid_at
from .inputs.sizes import extra_sizes
from .inputs.supplied import NOTHING_SUPPLIED, Supplied
from .ir.linear import linear
from .ir.thread_ids import with_ids_as_loops
from .numpy_form import Translation, UntranslatableError, translate
from .text.digest import checksum
from .text.formulas import limits_within, variables_in
from .text.syntax import Function, expression, read_kernel

VERSION = 5
"""Raise it when a kernel's analysis may come out differently: `upgrade` then redoes it."""


def analyse(
    pair: Pair,
    choose: Callable[[list[str]], Sequence[Sizes]],
    supplied: Supplied = NOTHING_SUPPLIED,
) -> tuple[tuple[Sizes, ...], Analysis]:
    """The samples that `choose` picks under the kernel's limits, and the analysis.

    `supplied` has the values of the arguments that the user has given.
    """
    readable = with_ids_as_loops(pair.kernel)
    function = read_kernel(readable)
    flows = [flatten(function, case) for case in pair.cases]
    any_sizes = dict.fromkeys(pair.variables, 64)
    guesses: list[Fills] = []
    formulas: list[str] = []
    no_reference = None
    for case, flow in zip(pair.cases, flows, strict=True):
        found = find_limits(function, case, flow)
        guesses.append(guess_fills(flow, case, any_sizes))
        for less, more in guesses[-1].limits:
            if slack := linear(expression(f"({more}) - ({less})")):
                found.require(slack)
        formulas += limits_within(found.formulas, pair.variables)
        if found.overrun:
            no_reference = f"the kernel as written indexes outside {found.overrun}"
        formulas += limits_within(
            paged_cache.limits(function, case, supplied), pair.variables
        )
    if not reference.has_cpu_form(pair.kernel):
        formulas = [each for each in formulas if not _is_of_a_rounded_grid(each)]
    formulas = list(dict.fromkeys(formulas))
    samples = tuple(choose(formulas))
    unmet = {limit for sample in samples for limit in broken_limits(formulas, sample)}
    limits = [limit for limit in formulas if limit not in unmet]
    calls = []
    for case, flow, fills in zip(pair.cases, flows, guesses, strict=True):
        tables = paged_cache.tables(function, case, supplied)
        # On intervals, attention's running softmax looks unsafe at every range.
        given, ignore_hazards = {*supplied, *tables}, bool(tables)
        run = settle_fills(flow, fills, samples, given, ignore_hazards)
        calls.append(_Call(case, fills, run, supplied, tables))
    for call in calls:
        no_reference = no_reference or call.fills.no_reference
    tensors, roles = flows[0].tensors.values(), guesses[0].roles
    outputs = [each.dtype for each in tensors if roles[each.name].is_written]
    if not outputs:
        no_reference = "the kernel has no output"
    promote = reference.promotion(pair.kernel, outputs)
    translation, no_numpy = _translated(
        replace(pair, kernel=readable),
        function,
        promote,
        calls[0].run.found.residuals,
        samples,
    )
    if not translation and not reference.has_cpu_form(pair.kernel):
        no_reference = f"the kernel is bound to GPU threads, and has {no_numpy}"
    is_made_up = not supplied and not any(call.tables for call in calls)
    may_vary = is_made_up and not any(call.fills.no_inputs for call in calls)
    all_limits = [*pair.bounds, *limits]
    extra = _extra_samples(calls, samples, all_limits) if may_vary else []
    return samples, Analysis(
        version=VERSION,
        checksum=checksum(pair.kernel),
        entry=function.node.name,
        limits=tuple(limits),
        promote=(promote or "float64") if translation else promote,
        no_reference=no_reference,
        cases=tuple(
            _analyse_case(
                pair, function, call, [*samples, *extra], translation, may_vary
            )
            for call in calls
        ),
        numpy_kernel=translation.source if translation else None,
        no_numpy=no_numpy,
        sensitive=not may_vary
        or not translation
        or any(is_sensitive(c.run, c.fills, c.case, samples) for c in calls),
        branches=bool(translation) and reference.may_miss_a_branch(calls[0].run),
        extra_samples=tuple(extra),
        may_be_zero=tuple(
            name
            for name in pair.variables
            if may_vary and _may_be_zero(name, calls, samples, all_limits)
        ),
    )


@dataclass(frozen=True)
class _Call:
    case: Case
    fills: Fills
    run: Run
    """With the usual ranges, at the largest sample."""
    supplied: Supplied
    tables: dict[str, str]
    """How to draw them, for a kernel of the paged cache."""


def _is_of_a_rounded_grid(limit: str) -> bool:
    """Whoever rounds a grid up means any size. A limit that follows from it is a lost guard."""
    divisions = re.findall(r"\+ (\d+)\) // (\d+)", limit)
    return any(int(added) + 1 == int(divisor) for added, divisor in divisions)


def _translated(
    pair: Pair,
    function: Function,
    promote: str | None,
    kept_types: set[str],
    samples: Sequence[Sizes],
) -> tuple[Translation | None, str | None]:
    """The kernel in NumPy, or what it has that stands in the way."""
    try:
        translation = translate(pair.kernel, promote or "float64", kept_types)
    except UntranslatableError as error:
        return None, str(error)
    if reference.has_cpu_form(pair.kernel) and any(
        reference.loops_too_much(translation, function, case, samples)
        for case in pair.cases
    ):
        return None, "long loops whose steps depend on each other"
    return translation, None


def _extra_samples(
    calls: Sequence[_Call], samples: Sequence[Sizes], limits: Sequence[str]
) -> list[Sizes]:
    def has_inputs(call: _Call, sizes: Sizes) -> bool:
        flow, fills = call.run.flow, call.fills
        roomy = all(has_room(flow, fills, name, sizes) for name in fills.distinct)
        return roomy and not unproved_inputs(flow, fills, [sizes], call.run)

    proposed = extra_sizes(samples, limits)
    return [s for s in proposed if all(has_inputs(call, s) for call in calls)]


def _may_be_zero(
    name: str, calls: Sequence[_Call], samples: Sequence[Sizes], limits: Sequence[str]
) -> bool:
    zeroed = [sizes | {name: 0} for sizes in samples]
    allowed = [sizes for sizes in zeroed if not broken_limits(limits, sizes)]
    return bool(allowed) and all(
        is_valid_at(call.run.flow, call.fills, call.case, sizes)
        for sizes in allowed[:2]
        for call in calls
    )


def _analyse_case(
    pair: Pair,
    function: Function,
    call: _Call,
    samples: Sequence[Sizes],
    translation: Translation | None,
    may_vary: bool,
) -> CaseAnalysis:
    case, fills, run = call.case, call.fills, call.run
    planned = plan_rounds(
        run.flow,
        fills,
        samples,
        pair.kernel,
        further=may_vary and not fills.no_reference,
        supplied=call.supplied,
    )
    flags = flag_rounds(function, case, fills, samples, like=planned.rounds[1])
    cost = costs(run)
    numpy = (
        reference.numpy_seconds(translation, function, case) if translation else None
    )
    facts = CaseAnalysis(
        variables=tuple(variables_in([case], pair.variables)),
        fill=tuple(
            Fill(name, role, fills.ranges.get(name, ()))
            for name, role in fills.roles.items()
        ),
        no_inputs=fills.no_inputs,
        rounds=(*planned.rounds, *(flags if may_vary else ())),
        thinned=planned.thinned,
        cpu_only=planned.cpu_only,
        repeats=planned.repeats,
        steps=run.found.steps,
        work=cost.work,
        flops=cost.flops,
        bytes=cost.bytes,
        run_seconds=run_seconds(cost.work, (arg.dtype for arg in case.args)),
        check_seconds=check_seconds(cost.work, cost.bytes, numpy),
    )
    of_cache = paged_cache.cache_call(function, case)
    return paged_cache.with_tables(of_cache, facts, call.tables) if of_cache else facts
