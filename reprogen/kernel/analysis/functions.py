"""The library functions that the analysis understands, and how exact a GPU's are."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from .values import INF, Value


class Monotone(NamedTuple):
    function: Callable[[float], float]
    least: float = -INF
    """With `most`, the ends of its domain."""
    most: float = INF

    def at(self, x: float) -> float:
        return without_overflow(self.function, min(max(x, self.least), self.most))


MONOTONE = {
    "exp": Monotone(math.exp),
    "exp2": Monotone(lambda x: 2.0**x),
    "exp10": Monotone(lambda x: 10.0**x),
    "sqrt": Monotone(math.sqrt, 0),
    "rsqrt": Monotone(lambda x: x**-0.5, 1e-30),
    "log": Monotone(math.log, 1e-30),
    "log2": Monotone(math.log2, 1e-30),
    "log10": Monotone(math.log10, 1e-30),
    "log1p": Monotone(math.log1p, -0.999),
    "asin": Monotone(math.asin, -1, 1),
    "acos": Monotone(math.acos, -1, 1),
    "acosh": Monotone(math.acosh, 1),
    "atanh": Monotone(math.atanh, -0.999, 0.999),
    "asinh": Monotone(math.asinh),
    "atan": Monotone(math.atan),
    "sinh": Monotone(math.sinh),
    "tanh": Monotone(math.tanh),
    "erf": Monotone(math.erf),
    "sigmoid": Monotone(lambda x: (1 + math.tanh(x / 2)) / 2),
}
PERIODIC = {"sin", "cos", "tan"}
LOGARITHMS = {"log", "log2", "log10"}
EXPONENTIALS = {"exp", "exp2", "exp10"}
STEEP_NEAR_ZERO = {*EXPONENTIALS, *PERIODIC, "sinh", "cosh", "tanh", "erf", "sigmoid"}
"""They pass on the absolute error of their argument, however small their result is."""
BUILT_FROM_EXP_OR_LOG = {"tanh", "sinh", "atanh", "asinh"}
"""As TVM lowers them for a CPU, so near zero they are only as exact as 1 + x is."""

_ULP = 2.0**-23


def without_overflow(function: Callable[[float], float], x: float) -> float:
    try:
        return function(x)
    except OverflowError:
        return math.copysign(INF, x)


def fast_math_error(name: str, arguments: list[Value]) -> float:
    """The relative error under nvcc's --use_fast_math, which TVM always passes.

    The figures are from the table of intrinsic functions in the CUDA Programming Guide.
    """
    x = arguments[0]
    if x.dtype == "float64":
        return 2.0**-50
    if name in ("exp", "sigmoid"):  # beyond 88, float32 has no room for the result
        return (2 + 1.173 * min(x.size, 88)) * _ULP
    if name == "exp10":
        return (2 + 2.97 * min(x.size, 39)) * _ULP
    if name == "tanh":
        return 2.0**-11
    if name in PERIODIC:
        # The guide says only "larger" beyond pi. Scaling x by 1 / 2 pi costs two ulps.
        return math.pow(2, -21.19) + 2 * _ULP * x.size
    if name == "pow":  # exp2(y * log2(x))
        logarithm = max(abs(math.log2(abs(end) or 1)) for end in (x.low, x.high))
        return (2 + 2 * min(arguments[1].size * max(logarithm, 1), 256)) * _ULP
    return 4 * _ULP
