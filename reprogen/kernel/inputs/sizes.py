"""Values for the dynamic variables."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from ...model.formulas import Sizes, broken_limits, evaluate
from ...model.reproducer import Case
from ..ir.expr import COMPARISONS, parts_of
from ..ir.formulas import formula, read_formula

DEFAULT_COUNT = 4
# Of one sample's arguments together, so that it fits a common card.
MAX_ELEMENTS = 1 << 29

# 1, a prime that no tile divides, then realistic sizes. Variables get different ladders,
# so that a kernel that confuses two of them goes wrong.
_LADDERS = [
    [1, 131, 512, 2048, 32, 2, 1024, 7],
    [1, 37, 256, 1024, 16, 3, 128, 10],
    [1, 19, 64, 128, 8, 4, 32, 5],
]
_SMALL = [1, 3, 4, 8, 2, 5, 16, 6]
# Less than any tile, then either side of a multiple of the usual tiles.
_EXTRA_LADDERS = [[3, 63, 65], [5, 33, 31], [2, 15, 17]]
# Each is a multiple of one power of two and not of the next, as no other size is.
_MULTIPLES = [6, 12, 24, 48, 96]
# A prime. From 46,341 a product of two indices leaves 32 bits. A CUDA grid ends at 65,535.
_LARGE = 50_021
# Elements that it may add to the arguments: a few tens of megabytes. A kernel may read
# one row of an n by n table, which is quick and still takes gigabytes.
_MOST_GROWTH = 1 << 22
# Only for proposing which sizes to time. No analysis of a kernel goes by a name.
_BATCH = re.compile(r"batch.*|b|bs|bsz", re.IGNORECASE)


def propose(variables: Sequence[str], count: int = DEFAULT_COUNT) -> list[Sizes]:
    """Samples for all of a Relax function's variables, so that its kernels share them."""
    ladders = iter(_LADDERS)
    chosen = {
        v: _SMALL if _BATCH.fullmatch(v) else next(ladders, _SMALL) for v in variables
    }
    samples = [
        {
            v: ladder[i] if i < len(ladder) else ladder[4] + i
            for v, ladder in chosen.items()
        }
        for i in range(count)
    ]
    return sorted(samples, key=lambda sample: list(sample.values()))


def extra_sizes(samples: Sequence[Sizes], limits: Sequence[str]) -> list[Sizes]:
    """Sizes to check besides, for the remainders that they leave."""
    proposals, ladders = [dict(samples[0]) for _ in range(3)], iter(_EXTRA_LADDERS)
    for name in _free_variables(samples):
        stays_small = max(sample[name] for sample in samples) <= max(_SMALL)
        ladder = _EXTRA_LADDERS[-1] if stays_small else next(ladders, [2] * 3)
        for proposal, size in zip(proposals, ladder, strict=True):
            proposal[name] = size
    return _within_the_samples(fit(proposals, (), limits, ()), samples, limits)


def multiples_of_tiles(samples: Sequence[Sizes], limits: Sequence[str]) -> list[Sizes]:
    """A path that is taken for multiples of a number may need those of a larger one."""
    names = _free_variables(samples)
    proposals = [samples[0] | dict.fromkeys(names, size) for size in _MULTIPLES]
    return _within_the_samples(proposals, samples, limits)


def large_sizes(
    samples: Sequence[Sizes], cases: Sequence[Case], limits: Sequence[str]
) -> list[Sizes]:
    """One for each variable, with the others at their least."""
    proposals = [samples[0] | {name: _LARGE} for name in _free_variables(samples)]
    most = _elements(cases, samples[0]) + _MOST_GROWTH
    return [
        sizes
        for sizes in proposals
        if not broken_limits(limits, sizes) and _elements(cases, sizes) <= most
    ]


def _free_variables(samples: Sequence[Sizes]) -> list[str]:
    """One that was held to a single size, or to even ones, keeps to those."""
    seen = {name: {sample[name] for sample in samples} for name in samples[0]}
    return [
        name
        for name, sizes in seen.items()
        if len(sizes) > 1 and any(size > 1 and size % 2 for size in sizes)
    ]


def _within_the_samples(
    proposals: Sequence[Sizes], samples: Sequence[Sizes], limits: Sequence[str]
) -> list[Sizes]:
    largest = max(math.prod(sample.values()) for sample in samples)
    return [
        sizes
        for sizes in proposals
        if math.prod(sizes.values()) <= largest and not broken_limits(limits, sizes)
    ]


def fit(
    proposals: Sequence[Mapping[str, int]],
    cases: Sequence[Case],
    bounds: Sequence[str],
    limits: Sequence[str],
) -> list[Sizes]:
    """The nearest samples that keep the bounds and, as far as any can, the limits.

    They are also made small enough for the arguments of `cases` to fit a common card.
    """
    fitted: list[Sizes] = []
    for proposal in proposals:
        sample = _repair(dict(proposal), bounds, limits)
        while sample and cases and _elements(cases, sample) > MAX_ELEMENTS:
            name = max(sample, key=sample.__getitem__)
            smaller = _repair(
                sample | {name: max(sample[name] // 2, 1)}, bounds, limits
            )
            if _elements(cases, smaller) >= _elements(cases, sample):
                break
            sample = smaller
        if sample not in fitted:
            fitted.append(sample)
    best = min(_faults(sample, bounds, limits) for sample in fitted)
    return [sample for sample in fitted if _faults(sample, bounds, limits) == best]


def _elements(cases: Sequence[Case], sample: Mapping[str, int]) -> int:
    try:
        return max(
            sum(
                math.prod(evaluate(dim, sample) for dim in arg.shape or ())
                for arg in case.args
            )
            for case in cases
        )
    except ZeroDivisionError:
        return 0


def _faults(
    sample: Mapping[str, int], bounds: Sequence[str], limits: Sequence[str]
) -> tuple[int, int]:
    return len(broken_limits(bounds, sample)), len(broken_limits(limits, sample))


def _repair(sample: Sizes, bounds: Sequence[str], limits: Sequence[str]) -> Sizes:
    """Change one variable at a time, by as little as mends the most."""
    while any(faults := _faults(sample, bounds, limits)):
        broken = [read_formula(e) for e in broken_limits([*bounds, *limits], sample)]
        parts = parts_of(*broken)
        marks = {*sample.values(), *(abs(p.value) for p in parts if p.op == "const")}
        sides = (formula(side) for p in parts if p.op in COMPARISONS for side in p.args)
        for side in filter(None, sides):
            if not broken_limits([f"({side}) or 1"], sample):  # it may divide by zero
                marks.add(evaluate(side, sample))
        values = {*range(1, 65), *(2**power for power in range(7, 17))}
        values |= {mark + step for mark in marks for step in (-1, 0, 1)}
        values |= {abs(a - b) for a in marks for b in marks}
        values |= {
            result
            for a in marks
            for b in marks
            if b > 0
            for result in (a * b, a // b, a // b * b)
        }
        options = [
            (
                _faults(sample | {name: value}, bounds, limits),
                abs(math.log(value / old)),
                position,
                value,
            )
            # Of two changes that are as good, the later variable's is taken.
            for position, (name, old) in enumerate(reversed(sample.items()))
            if any(name in limit.variables for limit in broken)
            for value in sorted(values)
            if 0 < value < 2**31
        ]
        if not options:
            break
        remaining, _, position, value = min(options)
        if remaining >= faults:
            break
        sample[list(reversed(sample))[position]] = value
    return sample
