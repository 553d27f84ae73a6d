"""What is known of a number without running the kernel, and the limits of its type."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from ..ir.dtypes import is_float, roundoff

INF = math.inf
# A constant this large stands for infinity, as in a mask or a running maximum.
MASK = 6e4


class Value(NamedTuple):
    low: float = -INF
    high: float = INF
    is_float: bool = False
    sources: frozenset[str] = frozenset()
    """The input tensors that the value is computed from."""
    depth: int = 0
    """How many roundings lie behind it."""
    exact: bool = True
    """Whether it has few bits when the inputs have."""
    summed: bool = False
    dtype: str | None = None
    """None for a plain integer or a loop variable."""
    error: float = 0.0
    """How far rounding and fast math may have moved it, as a share of `size`."""
    power_of_two: bool = False
    reaches_high: bool = False
    """Whether every row holds `high` itself, as after subtracting the row's maximum."""
    is_inverse_norm: bool = False
    """Whether it is the rsqrt of a sum."""
    narrowed_to: str | None = None
    """The type of a cast that has just rounded it."""

    def spanning(self, *ends: float) -> Value:
        if any(map(math.isnan, ends)):
            ends = (-INF, INF)
        return Value(min(ends), max(ends), *self[2:])

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_constant(self) -> bool:
        return self.low == self.high and not self.sources

    @property
    def is_whole_constant(self) -> bool:
        return self.is_constant and self.size < 2**20 and float(self.low).is_integer()

    @property
    def roundoff(self) -> float:
        return roundoff(self.dtype)


def join(values: Iterable[Value]) -> Value:
    first, *others = list(values) or [Value()]
    out = first
    if not others:  # what holds of one value needn't hold of one made from it
        return first._replace(
            power_of_two=False,
            reaches_high=False,
            is_inverse_norm=False,
            narrowed_to=None,
        )
    for each in others:
        out = Value(
            min(out.low, each.low),
            max(out.high, each.high),
            out.is_float or each.is_float,
            out.sources | each.sources,
            max(out.depth, each.depth),
            out.exact and each.exact,
            out.summed or each.summed,
            out.dtype or each.dtype,
            max(out.error, each.error),
        )
    return out


@functools.lru_cache(maxsize=1024, typed=True)
def constant(number: float, dtype: str) -> Value:
    """An integer takes the type of what it meets."""
    own = Value(is_float=True, dtype=dtype) if is_float(dtype) else Value()
    if math.isnan(number):
        return own
    return own.spanning(number)._replace(
        exact=not own.is_float or has_few_bits(number),
        power_of_two=abs(math.frexp(number)[0]) == 0.5,
    )


def has_few_bits(number: float) -> bool:
    return abs(number) <= 256 and float(number * 16).is_integer()


def times(a: float, b: float) -> float:
    """Zero times an infinite end is zero."""
    return a * b if a and b else 0
