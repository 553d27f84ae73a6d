"""All that is worked out from a kernel in advance, for its job to be written from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..model.analysis import Analysis, CaseAnalysis, Fill
from ..model.formulas import Formula, Sizes, broken_limits, evaluate
from ..model.reproducer import Case, Pair
from . import reference
from .analysis.cost import Costs, check_seconds, costs, run_seconds
from .analysis.flow import flow_of
from .analysis.intervals import IntervalRun
from .analysis.limits import find_limits
from .analysis.soundness import overrun_buffers
from .attention import tables
from .attention.signatures import cache_call
from .inputs.conditioning import is_sensitive
from .inputs.fills import guess_fills, has_room, settle_fills, unproved_inputs
from .inputs.rounds import plan_rounds
from .inputs.scalars import flag_rounds, is_valid_at
from .inputs.sizes import extra_sizes, large_sizes, multiples_of_tiles
from .inputs.substitutes import with_substitutes
from .inputs.supplied import NOTHING_SUPPLIED, Supplied
from .ir.dtypes import INDEX, is_float
from .ir.formulas import limits_within, variables_in
from .ir.reader import read_kernel
from .ir.tree import Kernel
from .numpy_form.lowering import UntranslatableError
from .numpy_form.translating import Translation

_ANY_SIZE = 64  # for first guesses, which don't depend on it
_CHEAP_ROUND = 0.01  # seconds: all rounds at all further sizes then take under one


def analyse(
    pair: Pair,
    choose: Callable[[list[str]], Sequence[Sizes]],
    supplied: Supplied = NOTHING_SUPPLIED,
) -> tuple[tuple[Sizes, ...], Analysis]:
    """The samples that `choose` picks under the kernel's limits, and the analysis.

    `supplied` has the values of the arguments that the user has given.
    """
    kernel = read_kernel(pair.kernel)
    calls = [_Call(kernel, pair, case, supplied) for case in pair.cases]
    limits = list(dict.fromkeys(limit for call in calls for limit in call.limits))
    samples = tuple(choose(limits))
    limits = [each for each in limits if all(_keeps([each], s) for s in samples)]
    runs = [call.settled(samples) for call in calls]

    outputs = [calls[0].flow.buffers[name].dtype for name in calls[0].fills.outputs]
    promote, translation, no_numpy = reference.promotion(kernel, outputs), None, None
    try:
        translation = reference.useful_translation(
            kernel, pair.cases, samples, promote or "float64", runs[0].found.residuals
        )
    except UntranslatableError as error:
        no_numpy = str(error)

    may_vary = not supplied and not any(c.tables or c.fills.no_inputs for c in calls)
    plan = _Plan(
        translation,
        may_vary,
        is_sensitive=not (may_vary and translation)
        or any(
            is_sensitive(run, call.fills, call.case, samples)
            for call, run in zip(calls, runs, strict=True)
        ),
    )
    all_limits = [*pair.bounds, *limits]
    extra = _extra_samples(calls, samples, all_limits, plan) if may_vary else []
    return samples, Analysis(
        supplied=tuple(name for name in kernel.names if name in supplied),
        entry=kernel.name,
        limits=tuple(limits),
        promote=(promote or "float64") if translation else promote,
        no_reference=_why_no_reference(kernel, calls, no_numpy),
        writes_collide=any(call.fills.colliding for call in calls),
        cases=tuple(
            with_substitutes(
                call.analysis([*samples, *extra], plan),
                pair.kernel,
                call.case,
                samples,
                extra,
                all_limits,
                may_be_new=not supplied,
            )
            for call in calls
        ),
        numpy_kernel=translation.source if translation else None,
        no_numpy=no_numpy,
        sensitive=plan.is_sensitive,
        branches=bool(translation) and reference.may_miss_a_branch(runs[0]),
        extra_samples=tuple(extra),
        may_be_zero=tuple(
            name
            for name in pair.variables
            if may_vary and _may_be_zero(name, calls, samples, all_limits)
        ),
    )


def analyse_a_real_call(
    pair: Pair, samples: Sequence[Sizes], stored: Supplied
) -> Analysis:
    """Of one that a program has made. `stored` has those of its inputs that were kept."""
    analysis = analyse(pair, lambda _: samples, {**_only_compared(pair), **stored})[1]
    return replace(
        analysis, supplied=tuple(n for n in analysis.supplied if n in stored)
    )


def _only_compared(pair: Pair) -> Supplied:
    """Stand-ins for the floats, if they steer indices by their order alone, as in a sort.

    A program has run the kernel on floats in some order, so any others will do.
    """
    kernel = read_kernel(pair.kernel)
    for part in (each for each in kernel.parts if each.op in ("cast", "reinterpret")):
        if part.args[0].is_float and not part.is_float:
            return {}
    floats = (each.name for each in kernel.parameters if is_float(each.dtype))
    return {name: np.zeros(1, "uint64") for name in floats}


@dataclass(frozen=True)
class _Plan:
    """What holds for all of a kernel's calls."""

    translation: Translation | None
    may_vary: bool
    """Whether all inputs are made up, so that further rounds and sizes can be."""
    is_sensitive: bool


class _Call:
    """One case of a pair, as its analysis takes shape."""

    run: IntervalRun
    """With the usual ranges, at the largest sample. `settled` makes it."""

    def __init__(
        self, kernel: Kernel, pair: Pair, case: Case, supplied: Supplied
    ) -> None:
        self.kernel, self.case, self.supplied = kernel, case, supplied
        self.variables = variables_in([case], pair.variables)
        self.flow = flow_of(kernel, case)
        self.costs: Costs = costs(self.flow)
        self.fills = guess_fills(
            self.flow, case, dict.fromkeys(pair.variables, _ANY_SIZE)
        )
        self.of_cache = cache_call(kernel, case)
        self.tables = tables.tables(self.of_cache, supplied) if self.of_cache else {}
        found = find_limits(self.flow, case)
        for slack in self.fills.slacks:
            found.require(slack)
        if self.of_cache and self.tables:
            found.formulas += tables.limits(self.of_cache)
        self.limits = limits_within(found.formulas, pair.variables)
        self.overrun = found.overrun

    def settled(self, samples: Sequence[Sizes]) -> IntervalRun:
        given = {*self.supplied, *self.tables}
        # On intervals, attention's running softmax looks unsafe at every range.
        self.run = settle_fills(
            self.flow, self.fills, samples, given, bool(self.tables)
        )
        return self.run

    def has_inputs_at(self, sizes: Sizes) -> bool:
        fills = self.fills
        roomy = all(has_room(self.flow, fills, name, sizes) for name in fills.distinct)
        return roomy and not unproved_inputs(fills, [sizes], self.run)

    def stays_inside_at(self, sizes: Sizes) -> bool:
        """The limits don't cover an index that is guarded, or isn't linear."""
        return not overrun_buffers(self.fills.run(self.flow, sizes))

    def is_the_same_when_large(self, sizes: Sizes) -> bool:
        """If its values grew, as a longer sum's do, all its rounds would have to be looser."""
        run = self.fills.run(self.flow, sizes)
        allowances = {each.found.function_allowance for each in (run, self.run)}
        if run.held != self.run.held or len(allowances) > 1:
            return False
        # The tree holds every index in 64 bits. A kernel with 32-bit sizes does not.
        dtypes = [*self.kernel.sizes.values()]
        dtypes += [each.dtype for each in self.kernel.parameters if each.shape is None]
        parts = (part for effect in self.flow.effects for part in effect.parts)
        indices = (run.value(part) for part in parts if part.dtype == INDEX)
        return "int32" not in dtypes or all(each.size < 2**31 for each in indices)

    def seconds(self, plan: _Plan) -> tuple[Formula, Formula]:
        """Of one round: the kernel on a CPU, and all the rest."""
        numpy = None
        if plan.translation:
            numpy = reference.numpy_seconds(plan.translation, self.kernel, self.case)
        dtypes, cost = (arg.dtype for arg in self.case.args), self.costs
        return run_seconds(cost.work, dtypes), check_seconds(
            cost.work, cost.bytes, numpy
        )

    def analysis(self, samples: Sequence[Sizes], plan: _Plan) -> CaseAnalysis:
        fills, further = self.fills, plan.may_vary and not self.fills.colliding
        planned = plan_rounds(
            self.flow, fills, samples, self.supplied, further, plan.is_sensitive
        )
        flags = flag_rounds(self.kernel, self.case, fills, samples, planned.rounds[1])
        running, checking = self.seconds(plan)
        facts = CaseAnalysis(
            variables=tuple(self.variables),
            fill=tuple(
                Fill(name, role, fills.ranges.get(name, ()))
                for name, role in fills.roles.items()
            ),
            no_inputs=fills.no_inputs,
            rounds=(*planned.rounds, *(flags if plan.may_vary else ())),
            thinned=planned.thinned,
            cpu_only=planned.cpu_only,
            repeats=planned.repeats,
            steps=self.run.found.steps,
            sums_in_half=any(
                s.effect.value.dtype == "float16" for s in self.run.found.sums
            ),
            work=self.costs.work,
            flops=self.costs.flops,
            bytes=self.costs.bytes,
            run_seconds=running,
            check_seconds=checking,
        )
        if self.of_cache:
            return tables.with_tables(self.of_cache, facts, self.tables)
        return facts


def _keeps(limits: Sequence[str], sizes: Sizes) -> bool:
    return not broken_limits(limits, sizes)


def _why_no_reference(
    kernel: Kernel, calls: Sequence[_Call], no_numpy: str | None
) -> str | None:
    if no_numpy and kernel.on_threads:
        return f"the kernel is bound to GPU threads, and has {no_numpy}"
    if not calls[0].fills.outputs:
        return "the kernel has no output"
    for name in filter(None, (call.overrun for call in calls)):
        return f"the kernel as written indexes outside {name}"
    for name in filter(None, (call.fills.colliding for call in calls)):
        return f"random values of {name} make writes collide"
    return None


def _extra_samples(
    calls: Sequence[_Call], samples: Sequence[Sizes], limits: Sequence[str], plan: _Plan
) -> list[Sizes]:
    seconds = [call.seconds(plan) for call in calls]

    def is_cheap(sizes: Sizes) -> bool:
        rounds = (sum(evaluate(part, sizes) for part in each) for each in seconds)
        return max(rounds) <= _CHEAP_ROUND

    further = list(filter(is_cheap, multiples_of_tiles(samples, limits)))
    cases = [call.case for call in calls]
    for sizes in filter(is_cheap, large_sizes(samples, cases, limits)):
        if all(call.is_the_same_when_large(sizes) for call in calls):
            further.append(sizes)
    proposed = extra_sizes(samples, limits)
    proposed += [s for s in further if all(call.stays_inside_at(s) for call in calls)]
    distinct = [s for n, s in enumerate(proposed) if s not in [*samples, *proposed[:n]]]
    return [s for s in distinct if all(call.has_inputs_at(s) for call in calls)]


def _may_be_zero(
    name: str, calls: Sequence[_Call], samples: Sequence[Sizes], limits: Sequence[str]
) -> bool:
    zeroed = [sizes | {name: 0} for sizes in samples]
    allowed = [sizes for sizes in zeroed if _keeps(limits, sizes)]
    return bool(allowed) and all(
        is_valid_at(call.flow, call.fills, call.case, sizes)
        for sizes in allowed[:2]
        for call in calls
    )
