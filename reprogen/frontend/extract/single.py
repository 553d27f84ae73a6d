"""A pair from one PrimFunc, and what the user says of its arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...kernel.arguments import Passed
from ...kernel.ir.reader import read_kernel
from ...model.reproducer import Pair
from ...system.errors import ReprogenError
from .adapter import dims_of, kind
from .cases import signature_pair
from .printing import Printer
from .sizes import Sizes


def prim_func_pair(
    model_name: str,
    relax_func_name: str | None,
    name: str,
    func: Any,
    func_args: Sequence[Any] | None,
    dym_var_dict: Mapping[str, str] | None,
    weight: int,
) -> Pair:
    import tvm

    if not isinstance(func, tvm.tirx.PrimFunc):
        raise ReprogenError(
            f"{name}: func is a {type(func).__name__}. Give a PrimFunc, such as mod[{name!r}]."
        )
    printer = Printer(tvm.IRModule({name: func}))
    kernel = printer.kernel(name)
    params = read_kernel(kernel).parameters
    sizes = Sizes()
    passed = [read_argument(arg, sizes) for arg in func_args or []]
    if not passed or len(passed) == sum(param.shape is not None for param in params):
        tensors = iter(passed)
        passed = [
            None if param.shape is None else next(tensors, None) for param in params
        ]
    try:
        variables = sizes.dtypes | {
            str(k): str(v).removeprefix("T.") for k, v in (dym_var_dict or {}).items()
        }
        return signature_pair(
            model_name, relax_func_name, name, kernel, passed, variables, int(weight)
        )
    except ValueError as error:
        raise ReprogenError(
            f"{name}: {error}. Give one entry of func_args for each buffer."
        ) from None


def read_argument(arg: Any, sizes: Sizes) -> Passed:
    if isinstance(arg, int | float):
        return arg
    if isinstance(arg, tuple | list):
        dims = list(arg[0])
    elif kind(arg) in ("TensorType", "ShapeType"):
        dims = dims_of(arg) or []
        if kind(arg) == "ShapeType":
            return sizes.dim(dims[0]) if len(dims) == 1 else None
    else:
        return float(arg.value) if kind(arg) == "FloatImm" else sizes.dim(arg)
    return [
        sizes.named(dim) if isinstance(dim, str) else sizes.dim(dim) for dim in dims
    ]
