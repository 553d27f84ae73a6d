"""How many trials each kernel gets."""

from __future__ import annotations

import math
from collections.abc import Sequence


def split_budget(
    total: int, costs: Sequence[float | None], done: Sequence[int]
) -> list[int]:
    """The trials still to run, so that in all each task's share follows its cost.

    A task of unknown cost counts as an average one.
    """
    if not costs:
        return []
    known = [cost for cost in costs if cost]
    average = sum(known) / len(known) if known else 1
    weights = [cost or average for cost in costs]
    counts = list(done)

    def claim(task: int) -> tuple[float, float]:
        return weights[task] / counts[task] if counts[task] else math.inf, weights[task]

    for _ in range(total - sum(done)):
        counts[max(range(len(costs)), key=claim)] += 1
    return [count - before for count, before in zip(counts, done, strict=True)]
