"""TIR's scalar types: their ranges, and how they round."""

from __future__ import annotations

import functools
import math
import re
from typing import NamedTuple

INDEX = "int64"
"""The type of sizes, loop variables and plain integers."""

# Those that have a sign, and the usual meaning of their exponent.
_USUAL_FLOATS = (
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
)


class FloatType(NamedTuple):
    roundoff: float
    """The largest relative error of one rounding."""
    largest: float
    least_normal: float


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_positive_only(dtype: str) -> bool:
    """float8_e8m0fnu is an exponent alone: it has no sign, and no zero."""
    return dtype.endswith("fnu")


def numpy_has(dtype: str) -> bool:
    """With ml_dtypes, which comes with TVM. A vector or a pointer has no NumPy type."""
    pattern = (
        r"u?int(8|16|32|64)|float(16|32|64)|bfloat16|float8_e\dm\d\w*(?<!x\d)|bool"
    )
    return bool(re.fullmatch(pattern, dtype))


def bits_of(dtype: str) -> int:
    digits = re.search(r"\d+", dtype)
    return int(digits[0]) if digits else 1


@functools.cache
def float_type(dtype: str | None) -> FloatType | None:
    if dtype not in _USUAL_FLOATS:
        return None
    import ml_dtypes  # not at the top: commands that only read scripts start without it

    limits = ml_dtypes.finfo(dtype)
    return FloatType(
        float(limits.eps) / 2, float(limits.max), float(limits.smallest_normal)
    )


def roundoff(dtype: str | None) -> float:
    limits = float_type(dtype)
    return limits.roundoff if limits else 0.0


@functools.cache
def type_range(dtype: str | None) -> tuple[float, float]:
    """Unbounded for a type that isn't known here."""
    if limits := float_type(dtype):
        return -limits.largest, limits.largest
    if dtype == "bool":
        return 0, 1
    if not dtype or not re.fullmatch(r"u?int\d+", dtype):
        return -math.inf, math.inf
    count = 2 ** bits_of(dtype)
    return (0, count - 1) if dtype.startswith("u") else (-count // 2, count // 2 - 1)


def rounded(value: float, dtype: str) -> float:
    """The nearest number of a float type."""
    import numpy as np

    if not float_type(dtype):
        return value
    with np.errstate(over="ignore"):
        return float(np.dtype(dtype).type(value))


def shortest(value: float, dtype: str) -> float:
    """The number with the fewest digits that rounds to `value`, else `value` itself."""
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next((each for each in shorter if rounded(each, dtype) == value), value)
