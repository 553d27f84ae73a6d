"""How NumPy spells each operation and constant of TIR."""

from __future__ import annotations

import keyword
import math
import re
import struct
from collections.abc import Container

from ..ir.tree import INDEX, Expr

_SAME_NAME = "exp exp2 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil"
_INFIX = "+ - * / // % << >> & | ^ < <= > >= == !="
OPERATIONS = {
    **{name: f"np.{name}({{}})" for name in _SAME_NAME.split()},
    **{sign: f"({{}}) {sign} ({{}})" for sign in _INFIX.split()},
    "acos": "np.arccos({})",
    "acosh": "np.arccosh({})",
    "asin": "np.arcsin({})",
    "asinh": "np.arcsinh({})",
    "atan": "np.arctan({})",
    "atan2": "np.arctan2({}, {})",
    "atanh": "np.arctanh({})",
    "bitwise_not": "np.invert({})",
    "copysign": "np.copysign({}, {})",
    "erf": "np.vectorize(math.erf)({})",
    "exp10": "np.power(10.0, {})",
    "fabs": "abs({})",
    "fmod": "np.fmod({}, {})",
    "hypot": "np.hypot({}, {})",
    "isinf": "np.isinf({})",
    "isnan": "np.isnan({})",
    "max": "np.maximum({}, {})",
    "min": "np.minimum({}, {})",
    "nearbyint": "np.rint({})",
    "negative": "-({})",
    "not": "np.logical_not({})",
    "popcount": "np.vectorize(int.bit_count, [object])(np.asarray({}, object))",
    "pow": "np.power({}, {})",
    "round": "np.rint({})",
    "rsqrt": "1 / np.sqrt({})",
    "select": "np.where({}, {}, {})",
    "sigmoid": "1 / (1 + np.exp(-({})))",
    "trunc": "np.trunc({})",
}
_RESERVED = {"np", "math", "abs", "int", "object", "range", "tuple", "reference"}
_PACKING = {"float16": "e", "float32": "f"}


def free_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or with a number if that would hide something."""
    name, number = wanted, 1
    while name in taken or name in _RESERVED or re.match(r"b?float\d+$", name):
        number += 1
        name = f"{wanted}_{number}"
    return f"{name}_" if keyword.iskeyword(name) else name


def exact_type(dtype: str) -> str:
    """The NumPy type itself, whatever precision the reference computes in."""
    if dtype == "bool":
        return "np.bool_"
    is_numpys = re.fullmatch(r"u?int\d+|float(16|32|64)", dtype)
    return f"np.{dtype}" if is_numpys else f'np.dtype("{dtype}").type'


def working_type(dtype: str) -> str:
    """A narrow float type is a keyword argument of the reference, so that it can be wider."""
    return dtype if "float" in dtype and dtype != "float64" else exact_type(dtype)


def literal(constant: Expr, typed: bool = False) -> str:
    """With the value that it has in its own type: 0.1 is another number in each."""
    value, dtype = constant.value, constant.dtype
    if not constant.is_float:
        return (
            f"{exact_type(dtype)}({value})" if typed and dtype != INDEX else str(value)
        )
    if not math.isfinite(value):
        return str(value).replace("inf", "np.inf").replace("nan", "np.nan")
    held = rounded(value, dtype)
    if dtype not in _PACKING or float(f"{held:.6g}") == held:
        return repr(held)
    return f"np.{dtype}({shortest(held, dtype)})"


def shortest(value: float, dtype: str) -> float:
    """The number with the fewest digits that rounds to `value`, else `value` itself."""
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next((each for each in shorter if rounded(each, dtype) == value), value)


def rounded(value: float, dtype: str) -> float:
    """The nearest number of that type."""
    if dtype == "bfloat16" and math.isfinite(value):
        fraction, exponent = math.frexp(value)
        return math.ldexp(round(fraction * 256), exponent - 8)
    if dtype not in _PACKING:
        return value
    try:
        code = _PACKING[dtype]
        return float(struct.unpack(code, struct.pack(code, value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)
