"""For each sample that may cost too much, a cheaper one that can be checked in its place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...model.analysis import CaseAnalysis, Substitute
from ...model.formulas import Sizes, broken_limits, evaluate
from ...model.reproducer import Case
from ..ir.reader import read_kernel
from ..text.paths import Passed, Paths

# Seconds of one round on a plain CPU. Under the default --cpu-budget, no such sample is left out.
_AFFORDABLE = 3


def with_substitutes(
    facts: CaseAnalysis,
    kernel: str,
    case: Case,
    samples: Sequence[Sizes],
    extra: Sequence[Sizes],
    limits: Sequence[str],
    may_be_new: bool,
) -> CaseAnalysis:
    """Unless they `may_be_new`, the substitutes are among the samples."""

    def seconds(sizes: Sizes) -> float:
        parts = facts.run_seconds, facts.check_seconds
        return float(sum(evaluate(part, sizes) for part in parts))

    def passed_at(sizes: Sizes) -> Passed | None:
        if broken_limits(limits, samples[0] | sizes):
            return None
        return [
            (
                evaluate(arg.value, sizes)
                if arg.shape is None
                else [evaluate(dim, sizes) for dim in arg.shape]
            )
            for arg in case.args
        ]

    def own(sizes: Sizes) -> Sizes:
        return {name: sizes[name] for name in facts.variables}

    if not facts.variables or facts.no_inputs or len(samples) + len(extra) < 2:
        return facts
    paths = Paths(kernel, read_kernel(kernel).name, passed_at)
    known = sorted(map(own, [*samples, *extra]), key=seconds)
    affordable = known[:1] + [each for each in known if seconds(each) <= _AFFORDABLE]
    costly_extra = [each for each in extra if seconds(each) > _AFFORDABLE]
    groups: dict[str, Substitute] = {}
    for sizes in map(own, [*samples, *costly_extra]):
        other = paths.first_alike(sizes, affordable)
        other = other or (paths.least_alike(sizes) if may_be_new else sizes)
        if other != sizes:
            affordable.append(other)
            group = groups.setdefault(str(other), Substitute(other, []))
            if sizes not in group.stands_for:
                group.stands_for.append(sizes)
    return replace(facts, substitutes=tuple(groups.values()))
