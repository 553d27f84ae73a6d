"""Fits a user's own input arrays to one of a kernel's cases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..kernel.ir.reader import read_kernel
from ..model.formulas import Sizes, evaluate
from ..model.reproducer import Arg, Pair
from ..system.errors import ReprogenError


def fit_arrays(
    pair: Pair, name: str, arrays: Mapping[str, Any]
) -> tuple[Pair, dict[str, Any], Sizes]:
    """The pair cut down to the case that the arrays fit; its tensors; the sizes they fix."""
    names = read_kernel(pair.kernel).names
    by_position = {f"arr_{index}": param for index, param in enumerate(names)}
    given = {
        by_position.get(key, key): np.asarray(value) for key, value in arrays.items()
    }
    if given.keys() <= set(names):
        for case in pair.cases:
            args = dict(zip(names, case.args, strict=True))
            tensors = {
                key: a for key, a in given.items() if args[key].shape is not None
            }
            sizes = _sizes(pair, args, given)
            if not all(
                _fits(args[key], array, sizes) for key, array in tensors.items()
            ):
                continue
            for key in given.keys() - tensors.keys():
                _require_in_range(name, key, args[key].dtype, given[key])
                if given[key].size == 1 and args[key].value not in pair.variables:
                    args[key] = replace(args[key], value=given[key].item())
            fitted = replace(case, args=tuple(args.values()))
            return replace(pair, cases=(fitted,)), tensors, sizes
    have = ", ".join(f"{key}: {a.dtype}{list(a.shape)}" for key, a in given.items())
    want = ", ".join(
        f"{key}: {arg}" for key, arg in zip(names, pair.cases[0].args, strict=True)
    )
    raise ReprogenError(
        f"{name}: the inputs ({have}) don't fit its parameters ({want}). Match those, or "
        "choose the kernel with --only."
    )


def _require_in_range(name: str, key: str, dtype: str, scalar: Any) -> None:
    if "int" in dtype and (scalar.astype(dtype) != scalar).any():
        raise ReprogenError(
            f"{name}: its {key} is {dtype}, which can't hold the {scalar} in --inputs. "
            "Give a value that it can."
        )


def _sizes(pair: Pair, args: Mapping[str, Arg], given: Mapping[str, Any]) -> Sizes:
    """The variables that stand alone as a size of one of the arrays, or as a scalar."""
    sizes = {}
    found: list[tuple[object, int]]
    for key, array in given.items():
        if (shape := args[key].shape) is not None:
            found = list(zip(shape, array.shape, strict=False))
        else:
            found = [(args[key].value, array.item())] if array.size == 1 else []
        sizes.update({str(dim): int(n) for dim, n in found if dim in pair.variables})
    return sizes


def _fits(arg: Arg, array: Any, sizes: Sizes) -> bool:
    try:
        shape = tuple(evaluate(dim, sizes) for dim in arg.shape or ())
    except NameError:  # the arrays leave one of its variables open
        return False
    # An .npz archive holds bfloat16 and float8 as raw bytes.
    raw = array.dtype.kind == "V" and f"float{8 * array.itemsize}" in arg.dtype
    return bool(shape == array.shape and (raw or str(array.dtype) == arg.dtype))
