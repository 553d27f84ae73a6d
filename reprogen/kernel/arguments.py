"""How a call's arguments and a kernel's parameters fit together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..model.formulas import Dim
from ..model.reproducer import Arg, Case
from .ir.dtypes import is_float
from .ir.expr import NAMED, ONE, Expr, substituted
from .ir.formulas import formula, read_formula, tidy
from .ir.scope import cast, typed_constant
from .ir.tree import Kernel
from .text.syntax import identifier

# Each differs from the others, so that two scalars that are mixed up show.
_UNKNOWN_FLOATS = (0.5, 0.875, 0.3125, 0.75, 0.5625, 0.375, 0.9375)

Passed = Sequence[Dim | None] | Dim | float | None
"""A tensor's sizes or a scalar's value, with None for what the call site doesn't say."""


def passed_for(kernel: Kernel, case: Case) -> dict[str, Dim | float]:
    """What the call passes for each of the kernel's sizes and scalars."""
    passed: dict[str, Dim | float] = {}
    for parameter, arg in zip(kernel.parameters, case.args, strict=True):
        if arg.shape is None and arg.value is not None:
            passed.setdefault(parameter.name, arg.value)
        for dim, given in zip(parameter.shape or (), arg.shape or (), strict=False):
            if dim.op in NAMED:
                passed.setdefault(dim.value, given)
    return passed


def bind_sizes(kernel: Kernel, case: Case) -> dict[str, Expr]:
    """`passed_for`, as expressions."""
    dtypes = {each.name: each.dtype for each in kernel.parameters}
    bound = {}
    for name, value in passed_for(kernel, case).items():
        dtype = dtypes.get(name, "int64")
        if isinstance(value, str):
            bound[name] = cast(dtype, read_formula(value))
        else:
            bound[name] = typed_constant(value, dtype)
    return bound


def complete_arguments(
    kernel: Kernel,
    passed: Sequence[Passed],
    variables: dict[str, str],
    foreign: dict[str, str],
) -> tuple[Arg, ...]:
    """Fill the gaps in `passed` from the signature, adding its variables to `variables`.

    Names in `foreign` are the caller's, and mean something else than the kernel's.
    """
    bound = _sizes_given(kernel, passed)
    dtypes = {**kernel.sizes, **{p.name: p.dtype for p in kernel.parameters}}

    def size_of(name: str) -> Dim:
        if name not in bound:
            variable = identifier(name)
            while variable in foreign:
                variable += "_"
            variables.setdefault(variable, dtypes[name])
            bound[name] = variable
        return bound[name]

    def own(dim: Expr, name: str) -> Dim:
        if dim.op in NAMED:
            return size_of(dim.value)
        if not (text := formula(substituted(dim, lambda n: read_formula(size_of(n))))):
            raise ValueError(f"a size of {name} is not plain arithmetic")
        return tidy(text)

    args, floats = [], itertools.cycle(_UNKNOWN_FLOATS)
    for (name, dtype, dims), given in zip(kernel.parameters, passed, strict=True):
        if dims is not None:
            sizes = given if isinstance(given, list | tuple) else [None] * len(dims)
            pairs = zip(dims, sizes, strict=True)
            shape = (own(dim, name) if size is None else size for dim, size in pairs)
            args.append(Arg(dtype, tuple(shape)))
        elif isinstance(given, int | float | str):
            args.append(Arg(dtype, None, given))
        elif name not in bound and _indexes_a_single(kernel, name):
            args.append(Arg(dtype, None, 0))
        elif "int" in dtype:
            args.append(Arg(dtype, None, size_of(name)))
        elif is_float(dtype):
            args.append(Arg(dtype, None, next(floats)))
        else:
            args.append(Arg(dtype, None, 1 if dtype == "bool" else None))
    return tuple(args)


def _sizes_given(kernel: Kernel, passed: Sequence[Passed]) -> dict[str, Dim]:
    if len(passed) != (count := len(kernel.parameters)):
        raise ValueError(
            f"the call passes {len(passed)} arguments for {count} parameters"
        )
    bound: dict[str, Dim] = {}
    for (name, _, dims), given in zip(kernel.parameters, passed, strict=True):
        if dims is None and isinstance(given, int | str):
            bound.setdefault(name, given)
        elif dims is not None and isinstance(given, list | tuple):
            if len(given) != len(dims):
                raise ValueError(f"{name} has {len(dims)} dimensions, not {len(given)}")
            for dim, size in zip(dims, given, strict=True):
                if dim.op in NAMED and size is not None:
                    bound.setdefault(dim.value, size)
    return bound


def _indexes_a_single(kernel: Kernel, scalar: str) -> bool:
    """Whether it is the index along an argument's axis of size 1, so that it can only be 0."""
    return any(
        index.op == "scalar" and index.value == scalar and extent is ONE
        for part in kernel.parts
        if part.op == "load" and part.value.is_argument
        for index, extent in zip(part.args, part.value.shape, strict=True)
    )
