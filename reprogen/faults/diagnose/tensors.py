"""The arguments of a call, as TVM hands them over."""

from __future__ import annotations

import math
from typing import Any

from ...kernel.analysis.indices import IndexCheck, check_indices
from ...kernel.ir.reader import read_kernel
from ...kernel.real_calls import pair_of_call
from ...model.captured import KernelCall, Signature


def is_tensor(value: Any) -> bool:
    return hasattr(value, "numpy")


def is_tuple(value: Any) -> bool:
    """A Relax tuple. A shape is a tuple to Python."""
    return type(value).__name__ == "Array"


def signature_of(args: Any) -> Signature:
    return tuple(map(_described, args))


def arrays_of(args: Any) -> list[Any]:
    return [arg.numpy() if is_tensor(arg) else None for arg in args]


def inputs_by_name(kernel: str, call: KernelCall) -> dict[str, Any]:
    """The arrays that were copied before the call, by the kernel's parameters."""
    names = read_kernel(kernel).names
    given = zip(names, call.before, strict=True)
    return {name: array for name, array in given if array is not None}


def check_indices_of(call: KernelCall) -> IndexCheck:
    if not any(each is not None and each.dtype.kind in "iu" for each in call.before):
        return IndexCheck()
    pair, sizes = pair_of_call(call.kernel.pair, call.signature)
    return check_indices(pair, sizes, inputs_by_name(pair.kernel, call))


def bytes_of(tensor: Any) -> int:
    return int(math.prod(tensor.shape) * max(tensor.dtype.bits // 8, 1))


def tensors_in(value: Any) -> list[Any]:
    if is_tuple(value):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if is_tensor(value) else []


def _described(arg: Any) -> tuple[int, ...] | int | float | None:
    if is_tensor(arg):
        return tuple(arg.shape)
    if isinstance(arg, tuple):
        return tuple(arg)
    return arg if isinstance(arg, int | float) else None
