"""How NumPy spells each operation and constant of TIR."""

from __future__ import annotations

import math
import re

from ..ir.dtypes import INDEX, is_float, rounded, shortest
from ..ir.expr import Expr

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
_RESERVED = r"(np|math|abs|int|object|range|tuple|reference|b?float\d+(_e\w+)?)_*"


def identifier(name: str) -> str:
    """A name of the kernel's, changed if it would hide one that the NumPy form uses."""
    return f"{name}_" if re.fullmatch(_RESERVED, name) else name


def exact_type(dtype: str) -> str:
    """The NumPy type itself, whatever precision the reference computes in."""
    if dtype == "bool":
        return "np.bool_"
    is_numpys = re.fullmatch(r"u?int\d+|float(16|32|64)", dtype)
    return f"np.{dtype}" if is_numpys else f'np.dtype("{dtype}").type'


def working_type(dtype: str) -> str:
    """A narrow float type is a keyword argument of the reference, so that it can be wider."""
    return dtype if is_float(dtype) and dtype != "float64" else exact_type(dtype)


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
    if dtype not in ("float16", "float32") or float(f"{held:.6g}") == held:
        return repr(held)
    return f"np.{dtype}({shortest(held, dtype)})"
