"""Rounds that choose from a few values: zeros, ties, and those around a threshold."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..analysis.values import has_few_bits
from ..ir.dtypes import FloatType, float_type, rounded, shortest
from .magnitudes import Ends, InputSpace
from .thresholds import Threshold

_SHORT_FLOATS = (-2.5, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5)
_POWERS_OF_TWO = (0.25, 0.5, 1, 2)
_MOST_THRESHOLDS = 6  # with more, each value would come up too seldom
_MARGIN = 1 / 64  # four roundings of a bfloat16


def edge_values(
    space: InputSpace, wide: Mapping[str, Ends], thresholds: list[Threshold], ties: bool
) -> dict[str, list[float]]:
    """For each input with a `wide` range. Without `ties`, no value is right on an edge."""
    values = {}
    for name, (low, high) in wide.items():
        dtype, usual = space.dtype(name), space.ends(name)
        low, high = min(low, usual[0]), max(high, usual[1])
        own = [each for each in thresholds if each.source == name]
        if limits := float_type(dtype):
            plain = [*(_SHORT_FLOATS if low < 0 else _POWERS_OF_TWO)] if ties else []
            near = [_around(each, dtype, limits, ties) for each in own]
        else:
            plain = [low, -1, 0, 1, 2, high] if ties else []
            finite = [round(each.value) for each in own if math.isfinite(each.value)]
            near = [[each - 1, each, each + 1] for each in finite if ties]
        near = [group for group in near if any(low <= x <= high for x in group)]
        chosen = {x for group in [plain, *near[:_MOST_THRESHOLDS]] for x in group}
        chosen = {x for x in chosen if low <= x <= high}
        chosen |= {each.value for each in own if _is_expected_infinity(each)}
        if len(chosen) > 1 and dtype != "bool":
            values[name] = sorted(chosen)
    return values


def _is_expected_infinity(threshold: Threshold) -> bool:
    return math.isinf(threshold.value) and threshold.equality and not threshold.computed


def _around(
    threshold: Threshold, dtype: str, limits: FloatType, ties: bool
) -> list[float]:
    """The value and its neighbours. After arithmetic, those must be clear of rounding."""
    value = rounded(threshold.value, dtype)
    if not math.isfinite(value):
        return []
    if threshold.computed or not ties or not value:
        step = _MARGIN * (abs(value) if abs(value) > _MARGIN else 1)
        if not threshold.computed and not value:
            step = max(limits.least_normal, 2.0**-24)
        on = [value] if ties and has_few_bits(value) else []
        return [float(f"{value - step:.4g}"), *on, float(f"{value + step:.4g}")]
    step = math.ldexp(limits.roundoff, math.frexp(value)[1])
    return [shortest(each, dtype) for each in (value - step, value, value + step)]
