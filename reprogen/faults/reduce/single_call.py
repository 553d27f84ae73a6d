"""A reproducer cut down to one call at one size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...kernel.ir.formulas import limits_within
from ...model.formulas import Sizes
from ...model.reproducer import Reproducer


def first_single_call(
    reproducer: Reproducer, holds: Callable[[Reproducer], bool]
) -> Reproducer | None:
    """The first case and sample that is enough by itself."""
    cases = range(len(reproducer.pair.cases))
    samples = [*reproducer.samples, *reproducer.analysis.extra_samples]
    singles = [single_call(reproducer, c, sizes) for sizes in samples for c in cases]
    return next(filter(holds, dict.fromkeys(singles)), None)


def single_call(old: Reproducer, case: int, sizes: Sizes) -> Reproducer:
    facts = old.analysis.cases[case]
    pair = replace(
        old.pair,
        cases=(old.pair.cases[case],),
        variables={name: old.pair.variables[name] for name in facts.variables},
        bounds=limits_within(old.pair.bounds, facts.variables),
    )
    limits = limits_within(old.analysis.limits, facts.variables)
    return replace(
        old,
        pair=pair,
        samples=({name: sizes[name] for name in facts.variables},),
        analysis=replace(old.analysis, cases=(facts,), limits=limits, extra_samples=()),
    )
