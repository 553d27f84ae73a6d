"""What is known of a number without running the kernel, and the limits of its type."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

INF = math.inf
# A constant this large stands for infinity, as in a mask or a running maximum.
MASK = 6e4


class FloatType(NamedTuple):
    roundoff: float
    """The largest relative error of one rounding."""
    largest: float
    least_normal: float


FLOAT_TYPES = {
    "float64": FloatType(2.0**-53, 1.79e308, 2.0**-1022),
    "float32": FloatType(2.0**-24, 3.4e38, 2.0**-126),
    "float16": FloatType(2.0**-11, 65504.0, 2.0**-14),
    "bfloat16": FloatType(2.0**-8, 3.3e38, 2.0**-126),
    "float8_e4m3fn": FloatType(2.0**-4, 448.0, 2.0**-6),
    "float8_e5m2": FloatType(2.0**-3, 57344.0, 2.0**-14),
}


@functools.cache
def type_range(dtype: str | None) -> tuple[float, float]:
    if dtype in FLOAT_TYPES:
        return -FLOAT_TYPES[dtype].largest, FLOAT_TYPES[dtype].largest
    if dtype == "bool":
        return 0, 1
    if not (integer := re.fullmatch(r"(u?)int(\d+)", dtype or "")):
        return -INF, INF
    count = 2 ** int(integer[2])
    return (0, count - 1) if integer[1] else (-count // 2, count // 2 - 1)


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
        return FLOAT_TYPES[self.dtype].roundoff if self.dtype in FLOAT_TYPES else 0.0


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
def constant(number: object) -> Value:
    if isinstance(number, str) and number.lstrip("-") == "inf":
        number = float(number)
    if not isinstance(number, int | float) or math.isnan(number):
        return Value()
    is_float = isinstance(number, float)
    return Value(
        number,
        number,
        is_float,
        exact=not is_float or has_few_bits(number),
        power_of_two=abs(math.frexp(number)[0]) == 0.5,
    )


def has_few_bits(number: float) -> bool:
    return abs(number) <= 256 and float(number * 16).is_integer()


def times(a: float, b: float) -> float:
    """Zero times an infinite end is zero."""
    return a * b if a and b else 0
