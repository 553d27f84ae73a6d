"""Values for the dynamic variables."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from ...model.formulas import broken_limits, evaluate
from ...model.reproducer import Case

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
_BATCH = re.compile(r"batch.*|b|bs|bsz", re.IGNORECASE)


def propose(
    variables: Sequence[str], count: int = DEFAULT_COUNT
) -> list[dict[str, int]]:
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


def extra_sizes(
    samples: Sequence[Mapping[str, int]], limits: Sequence[str]
) -> list[dict[str, int]]:
    """Sizes to check besides. A variable that was held to even sizes keeps those."""
    proposals, ladders = [dict(samples[0]) for _ in range(3)], iter(_EXTRA_LADDERS)
    for name in samples[0]:
        seen = {sample[name] for sample in samples}
        if len(seen) > 1 and any(size > 1 and size % 2 for size in seen):
            ladder = (
                _EXTRA_LADDERS[-1] if _BATCH.fullmatch(name) else next(ladders, [2] * 3)
            )
            for proposal, size in zip(proposals, ladder, strict=True):
                proposal[name] = size
    largest = max(math.prod(sample.values()) for sample in samples)
    return [
        sizes
        for sizes in fit(proposals, (), limits, ())
        if sizes not in samples
        and math.prod(sizes.values()) <= largest
        and not broken_limits(limits, sizes)
    ]


def fit(
    proposals: Sequence[Mapping[str, int]],
    cases: Sequence[Case],
    bounds: Sequence[str],
    limits: Sequence[str],
) -> list[dict[str, int]]:
    """The nearest samples that keep the bounds and, as far as any can, the limits.

    They are also made small enough for the arguments of `cases` to fit a common card.
    """
    fitted: list[dict[str, int]] = []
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


def _repair(
    sample: dict[str, int], bounds: Sequence[str], limits: Sequence[str]
) -> dict[str, int]:
    """Change one variable at a time, by as little as mends the most."""
    while any(faults := _faults(sample, bounds, limits)):
        broken = broken_limits([*bounds, *limits], sample)
        marks = {
            *sample.values(),
            *(int(n) for text in broken for n in re.findall(r"\b\d+", text)),
        }
        for side in (side for text in broken for side in re.split(r"[<>=!]=", text)):
            if not broken_limits([f"({side}) or 1"], sample):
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
                name,
                value,
            )
            for name, old in sample.items()
            if any(re.search(rf"\b{name}\b", text) for text in broken)
            for value in sorted(values)
            if 0 < value < 2**31
        ]
        if not options:
            break
        remaining, _, name, value = min(options)
        if remaining >= faults:
            break
        sample[name] = value
    return sample
