"""`compare`: which kernels got slower."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ...model.changes import Comparison
from ...model.options import RunOptions
from ...system.errors import ReprogenError
from ..diff.matching import match_results
from ..diff.sides import load_side
from .measuring import Pythons, judge_twice, measuring
from .verdicts import Sides, judge


def compare(
    old_label: str,
    new_label: str,
    threshold: float,
    options: RunOptions,
    pythons: Pythons,
    say: Callable[[str], None],
) -> Comparison:
    """Two result files as they are, or two sets of scripts measured in turns."""
    old, new = load_side(old_label), load_side(new_label)
    if old.holds_results or new.holds_results:
        if any(pythons):
            raise ReprogenError(
                f"{old_label}: a result file is already measured. "
                "Leave out --python, --old-python and --new-python."
            )
        before, after = old.results(), new.results()
        kernels = [
            Sides(a, b, before.get(a or ""), after.get(b or ""))
            for a, b in match_results(before, after)
        ]
        return judge(kernels, threshold)
    if len(options.schedules) > 1:
        raise ReprogenError(
            "compare takes one --schedule. To compare schedules, use `reprogen run`."
        )
    places = Path(old_label), Path(new_label)
    with measuring(places, pythons, options, say) as measures:
        return judge_twice(measures, threshold)
